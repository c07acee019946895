"""What must be installed to load a version."""

import re
from importlib import metadata

from trackeval.predict.card import ModelCard
from trackeval.runs.manifest import Manifest
from trackeval.tasks import TASKS

_ALWAYS = ("numpy", "pandas", "pillow", "pydantic", "safetensors", "torch")
_BY_ARCHITECTURE = {
    "timm": ("timm", "torchvision"),
    "torchvision": ("torchvision",),
    "transformers": ("transformers",),
}


def requirements(manifest: Manifest, card: ModelCard) -> list[str]:
    """List the libraries that serve the model, pinned to the versions that the run used."""
    architecture, preprocess = str(card.recipe.architecture), card.recipe.preprocess
    names = {*_ALWAYS, *_BY_ARCHITECTURE.get(architecture.partition(":")[0], ())}
    if manifest.task in TASKS:
        names.update(TASKS[manifest.task].libraries)
    if "max_length" in preprocess:
        names.add("transformers")
    if "processor" in preprocess:
        names |= {"transformers", "torchvision"}
    if {"processor", "max_size"} <= preprocess.keys() and "timm" in manifest.provenance.versions:
        names.add("timm")  # Detectors have its backbones.
    if architecture == "saved:OnnxModel":
        names |= {"onnx", "onnxruntime"}
    if any(name.endswith("adapter_config.json") for name in card.files):
        names.add("peft")
    if any(name.endswith(".model") for name in card.files) and _installed("sentencepiece"):
        names |= {"sentencepiece", "protobuf"}
    evaluated = manifest.provenance.versions
    if architecture.startswith("saved:"):  # A pickle may name their classes.
        names |= {"timm", "torchvision", "transformers"} & evaluated.keys()
    versions = {name: evaluated.get(name) or _installed(name) for name in names}
    pinned = {name: f"{name}=={v}" if v else name for name, v in versions.items()}
    for code in filter(None, (card.task_code, card.user_code)):
        pinned |= {line.partition("==")[0].lower(): line for line in code.requirements}
    return sorted(map(installable, pinned.values()), key=str.lower)


def installable(line: str) -> str:
    """Turn a pin that PyPI lacks (a local build, a nightly, NVIDIA's) into one that it has.

    A build from before a release gets that release or, while that is not out, the one before.
    """
    line = re.sub(r"(==[\w.]+)\+[\w.]+$", r"\1", line)
    if not (early := re.fullmatch(r"(.+)==((\d+)\.(\d+)[\d.]*?)(a0|\.dev\d*)", line)):
        return line
    name, release, major, minor, _ = early.groups()
    earliest = f"{major}.{int(minor) - 1}" if int(minor) else max(0, int(major) - 1)
    return f"{name}>={earliest},<={release}"


def _installed(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
