"""Laying out the demo as a user's project: images, checkpoints, code and a pipeline.

The images are the UCI optical digits (Alpaydin and Kaynak, 1998) that scikit-learn ships.
"""

import shutil
from pathlib import Path
from typing import Any

from trackeval.errors import TrackevalError

NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
TRAINING_IMAGES = {"first": 80, "worse": 50, "better": 800}
_STEPS = 300
_MARK = ".trackeval-demo"
_FILES = ("net.py", "digits.yaml", "release.yaml", "policy.yaml")
_NOISE = 40  # Of 255.


def claim_folder(folder: Path) -> None:
    """Make an empty folder. A folder that an earlier demo made is kept, beside the new one."""
    if (folder / _MARK).is_file():
        names = (folder.with_name(f"{folder.name}.{number}") for number in range(1, 10_000))
        folder.rename(next(name for name in names if not name.exists()))
    elif folder.exists() and any(folder.iterdir()):
        raise TrackevalError(f"{folder} already exists and is not empty. Choose another --out.")
    (folder / "checkpoints").mkdir(parents=True)
    (folder / _MARK).touch()
    (folder / ".gitignore").write_text("*\n")
    for name in _FILES:
        shutil.copyfile(Path(__file__).with_name(name), folder / name)


def train_models(folder: Path) -> None:
    """Write the held-out images, clean and noisy, and the checkpoints."""
    import numpy as np
    import torch
    from PIL import Image
    from sklearn.datasets import load_digits

    digits, random = load_digits(), np.random.default_rng(0)
    order = random.permutation(len(digits.target))
    pixels, labels = (digits.images * 255 / 16).round().astype(np.uint8), digits.target
    noisy = random.normal(pixels, _NOISE).clip(0, 255).astype(np.uint8)
    most = max(TRAINING_IMAGES.values())
    for name, images in (("val", pixels), ("noisy", noisy)):
        for label in NAMES:
            (folder / name / label).mkdir(parents=True)
        for row in order[most:]:
            Image.fromarray(images[row]).save(folder / name / NAMES[labels[row]] / f"{row:04d}.png")
    inputs = torch.tensor(pixels[order[:most]]).flatten(1) / 255
    targets = torch.tensor(labels[order[:most]])
    models = {name: _trained(inputs[:n], targets[:n]) for name, n in TRAINING_IMAGES.items()}
    # Scaling each pixel by its spread helps on clean images, and magnifies noise at the borders.
    mean, spread = inputs.mean(0), inputs.std(0) + 0.02
    state = models["sensitive"] = _trained((inputs - mean) / spread, targets)
    state["1.weight"] /= spread
    state["1.bias"] -= state["1.weight"] @ mean
    for name, state in models.items():
        saved = {"model": state, "classes": NAMES, "step": _STEPS}
        torch.save(saved, folder / "checkpoints" / f"{name}.pt")


def _trained(inputs: Any, targets: Any) -> dict[str, Any]:
    """Train the network by plain gradient descent, since torch.optim takes seconds to import."""
    import torch

    from trackeval.commands.demo.net import build

    torch.manual_seed(0)
    model = build()
    for _ in range(_STEPS):
        loss = torch.nn.functional.cross_entropy(model(inputs), targets)
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        for parameter, gradient in zip(model.parameters(), gradients, strict=True):
            parameter.data -= 0.5 * gradient
    return dict(model.state_dict())
