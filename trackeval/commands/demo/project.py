"""Laying out the demo as a user's project: images, checkpoints, code and a pipeline.

The images are the UCI optical digits (Alpaydin and Kaynak, 1998) that scikit-learn ships.
"""

import shutil
from pathlib import Path

from trackeval.errors import TrackevalError

NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
TRAINING_IMAGES = {"first": 80, "worse": 50, "better": 800}
_MARK = ".trackeval-demo"
_FILES = ("net.py", "digits.yaml", "policy.yaml")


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
    """Write the held-out images, and one checkpoint for each amount of training data."""
    import numpy as np
    import torch
    from PIL import Image
    from sklearn.datasets import load_digits

    from trackeval.commands.demo.net import build

    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    pixels, labels = (digits.images * 255 / 16).round().astype(np.uint8), digits.target
    for name in NAMES:
        (folder / "val" / name).mkdir(parents=True)
    for row in order[max(TRAINING_IMAGES.values()) :]:
        Image.fromarray(pixels[row]).save(folder / "val" / NAMES[labels[row]] / f"{row:04d}.png")
    for name, count in TRAINING_IMAGES.items():
        torch.manual_seed(0)
        inputs, targets = (
            torch.tensor(pixels[order[:count]]) / 255,
            torch.tensor(labels[order[:count]]),
        )
        model = build()
        for _ in range(300):  # Plain gradient descent: torch.optim takes seconds to import.
            loss = torch.nn.functional.cross_entropy(model(inputs), targets)
            gradients = torch.autograd.grad(loss, list(model.parameters()))
            for parameter, gradient in zip(model.parameters(), gradients, strict=True):
                parameter.data -= 0.5 * gradient
        saved = {"model": model.state_dict(), "classes": NAMES, "step": 300}
        torch.save(saved, folder / "checkpoints" / f"{name}.pt")
