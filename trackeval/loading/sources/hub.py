"""Downloading from the Hub: `hf://org/name`, with `@revision` or `/file` if need be."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from trackeval.errors import TrackevalError, UsageError, brief
from trackeval.loading.formats.folders import IGNORED

_WEIGHTS = ("[am]*odel*.safetensors", "pytorch_model*.bin", "adapter_model.bin")
# Offline, the client refuses a cached folder that lacks a file which is asked for.
_NOT_FETCHED = (*IGNORED, "*.md", "*.pdf", "*.png", "*.jpg")
_AT_ANY_DEPTH = ("{}", "{}/*", "*/{}", "*/{}/*")
_PARTS = ("", "*_Dense/", "*_encoder/", "query_model/", "passage_model/")  # Of dual encoders.


def download(reference: str) -> tuple[Path, str]:
    """Download a model, and return its path and its reference pinned to the commit.

    Of a folder, all that belongs to the model is fetched, with its weights in one format.
    """
    from huggingface_hub import snapshot_download

    repository, revision, inside = _parts(reference)
    prefix = f"{inside}/" if inside else ""
    fetch = partial(snapshot_download, repository, revision=revision)
    ignored = [prefix + place.format(name) for name in _NOT_FETCHED for place in _AT_ANY_DEPTH]
    try:
        root = Path(fetch(allow_patterns=[f"{prefix}*", inside], ignore_patterns=ignored))
        path = root / prefix
        for weights in _WEIGHTS:
            names = [part + weights for part in _PARTS]
            wanted = [*names, *(f"{name}.index.json" for name in names), "*config.json"]
            fetch(revision=root.name, allow_patterns=[inside, *(prefix + name for name in wanted)])
            if path.is_file() or any(any(path.glob(name)) for name in names):
                break
    except Exception as error:  # The client raises its own, its HTTP library's and OS errors.
        raise TrackevalError(
            f"{reference}: cannot be downloaded ({brief(error, 200)}). Check the name and the "
            "network; for a private model, set HF_TOKEN."
        ) from None
    return path, f"hf://{repository}@{root.name}/{prefix}".rstrip("/")


def download_descriptions(reference: str, names: list[str]) -> Path | None:
    """Download only the named files. On an error return None, for `download` to explain."""
    from huggingface_hub import snapshot_download

    try:
        repository, revision, inside = _parts(reference)
        patterns = [f"{inside}/{name}" if inside else name for name in names]
        root = snapshot_download(repository, revision=revision, allow_patterns=patterns)
    except Exception:
        return None
    return Path(root, inside)


def _parts(reference: str) -> tuple[str, str | None, str]:
    """Return the repository, the revision and the path within it."""
    from huggingface_hub import parse_hf_uri

    with suppress(ValueError):
        if (address := parse_hf_uri(reference)).type == "model":
            return address.id, address.revision, address.path_in_repo
    raise UsageError(f"{reference}: write a model on the Hub as hf://org/name[@revision].")
