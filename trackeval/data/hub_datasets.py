"""`hf://datasets/org/name[@revision][/path]`, where the path may also be a split's name."""

import re
from fnmatch import fnmatch
from pathlib import Path

from trackeval.data.shard_files import splits_among
from trackeval.errors import TrackevalError, UsageError, brief, listing

_REFERENCE = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)(?:@([\w.-]+))?(?:/(.+))?")


def download_dataset(reference: str) -> Path:
    """Fetch only the files that are meant, and return their path or their pattern."""
    from huggingface_hub import HfApi, snapshot_download

    if not (match := _REFERENCE.fullmatch(reference.rstrip("/"))):
        raise UsageError(f"{reference}: write a data set as hf://datasets/org/name[/split].")
    repository, revision, wanted = match.groups()
    try:
        info = HfApi().dataset_info(repository, revision=revision)
        pattern = _pattern(reference, wanted, [each.rfilename for each in info.siblings or ()])
        root = snapshot_download(
            repository,
            repo_type="dataset",
            revision=info.sha,
            allow_patterns=[pattern, f"{pattern}/*"] if pattern else None,
        )
    except TrackevalError:
        raise
    except Exception as error:  # The client raises its own, its HTTP library's and OS errors.
        raise TrackevalError(
            f"{reference}: cannot be downloaded ({brief(error, 200)}). Check the name and the "
            "network; for a private data set, set HF_TOKEN."
        ) from None
    return Path(root, pattern)


def _pattern(reference: str, wanted: str | None, names: list[str]) -> str:
    if wanted is None:
        if len(splits := splits_among(names)) > 1 and "corpus.jsonl" not in names:
            raise UsageError(
                f"{reference}: holds the splits {listing(splits)}. Name one, as in "
                f"{reference}/{splits[0]}."
            )
        return ""
    for stem in (wanted, f"data/{wanted}"):
        if any(fnmatch(name, stem) or name.startswith(f"{stem}/") for name in names):
            return stem
        for pattern in (f"{stem}-*", f"{stem}.*"):
            if found := [name for name in names if fnmatch(name, pattern)]:
                return pattern if len(found) > 1 else found[0]
    raise TrackevalError(
        f"{reference}: has no such file, folder or split. Name one of its files, or the start "
        f"that a split's files share: {listing([n for n in names if n[0] != '.'], 8)}."
    )
