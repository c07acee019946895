"""The libraries that a pipeline needs on a runner, besides those that trackeval brings."""

import re
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from trackeval.config.documents import leaves
from trackeval.errors import listing
from trackeval.usercode.dependencies import files_of, imported_packages, with_imports
from trackeval.usercode.importing import importing
from trackeval.usercode.references import is_code_reference, is_file_reference
from trackeval.utils.progress import log

_CODE_KEYS = {"task", "architecture", "predictor", "source", "metrics", "metric", "callbacks"}
_DRIVERS = {"s3": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs"}


def needed_libraries(trees: Sequence[dict[str, Any]], root: Path, folder: Path) -> list[str]:
    """List the requirements that the pipeline and the policy in `trees` need.

    Their relative paths start from `folder`, and `root` is the repository's.
    """
    names: set[str] = set()
    packages: set[str] = set()
    for container, key in leaves(list(trees)):
        for text in re.split(r"\s*,\s*", str(container[key[-1]])):
            if "://" in text and (driver := _DRIVERS.get(text.partition(":")[0])):
                names.add(driver)
            elif is_code_reference(text) and not _CODE_KEYS.isdisjoint(key):
                reference = str(folder / text) if is_file_reference(text) else text
                packages |= _imported_libraries(reference, root)
    packages.discard("trackeval")
    known = metadata.packages_distributions() if packages else {}
    if unknown := sorted(packages - known.keys()):
        log.warning(
            f"Your code imports {listing(unknown)}, which is not installed here. If the runner "
            "needs it, list it in a file that the workflow names under `requirements`."
        )
    names.update(name for package in packages for name in known.get(package, ()))
    ours = {_normal(each) for each in metadata.requires("trackeval-cli") or () if ";" not in each}
    return sorted(_pinned(name) for name in names if _normal(name) not in ours)


def _imported_libraries(reference: str, root: Path) -> set[str]:
    """Find the libraries that the user's code imports, through any of the repository's files."""
    with importing(reference):
        files = with_imports(files_of(reference))
    own = {
        name: path
        for name, path in files.items()
        if path.resolve().is_relative_to(root) and "site-packages" not in path.parts
    }
    packages = {name for path in own.values() for name in imported_packages(path.read_bytes())}
    if not is_file_reference(reference):
        packages.add(re.split(r"[.:]", reference)[0])
    return packages - {name.partition("/")[0].removesuffix(".py") for name in own}


def _normal(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def _pinned(name: str) -> str:
    try:
        # PyPI has no local builds, such as 2.14.1+cpu.
        return f"{name}=={metadata.version(name).partition('+')[0]}"
    except metadata.PackageNotFoundError:
        return name
