"""`hf://datasets/org/name[@revision][/path]`, where the path may also be a split's name."""

from fnmatch import fnmatch
from pathlib import Path

from trackeval.data.shard_files import splits_among
from trackeval.errors import TrackevalError, UsageError, brief, listing


def download_dataset(reference: str) -> Path:
    """Fetch only the files that are meant, and return their path or their pattern."""
    from huggingface_hub import HfApi, parse_hf_uri, snapshot_download

    try:
        address = parse_hf_uri(reference)
    except ValueError:
        address = None
    if address is None or address.type != "dataset":
        raise UsageError(f"{reference}: write a data set as hf://datasets/org/name[/split].")
    repository, revision, wanted = address.id, address.revision, address.path_in_repo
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


def _pattern(reference: str, wanted: str, names: list[str]) -> str:
    if not wanted:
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
