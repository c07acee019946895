"""What must be installed to load a version."""

from importlib import metadata

from trackeval.predict.card import ModelCard
from trackeval.runs.manifest import Manifest

_ALWAYS = ("numpy", "pandas", "pillow", "pydantic", "safetensors", "torch")
_BY_ARCHITECTURE = {
    "timm": ("timm", "torchvision"),
    "torchvision": ("torchvision",),
    "transformers": ("transformers",),
}


def requirements(manifest: Manifest, card: ModelCard) -> list[str]:
    """The libraries that computed the answers have the versions that they had in the run."""
    architecture, preprocess = str(card.recipe.architecture), card.recipe.preprocess
    names = {*_ALWAYS, *_BY_ARCHITECTURE.get(architecture.partition(":")[0], ())}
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
    # PyPI has no local builds, such as 2.14.1+cpu.
    pinned = {name: f"{name}=={v.partition('+')[0]}" if v else name for name, v in versions.items()}
    for code in filter(None, (card.task_code, card.user_code)):
        pinned |= {line.partition("==")[0].lower(): line for line in code.requirements}
    return sorted(pinned.values(), key=str.lower)


def _installed(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
