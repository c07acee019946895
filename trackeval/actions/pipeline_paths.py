"""The files and folders of the repository that a pipeline's settings name."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from trackeval.config.documents import leaves


def named_paths(settings: list[Any], pipeline: Path) -> list[Path]:
    """Read each text among the settings as a path from the pipeline's folder."""
    values = (container[key[-1]] for container, key in leaves(settings))
    texts = (value for value in values if value and isinstance(value, str))
    paths = (Path(os.path.realpath(pipeline.parent / text)) for text in texts)
    # A setting such as `images: .` says nothing about any one file.
    return [path for path in paths if path not in pipeline.resolve().parents]


def is_among(name: str, paths: Iterable[Path]) -> bool:
    """Tell whether the file is one of the paths, or lies in one."""
    file = Path(os.path.realpath(name))
    return not {file, *file.parents}.isdisjoint(paths)
