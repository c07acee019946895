"""Judging a pull request's model on the base branch's data and metrics.

This keeps a pull request from easing its own test. The checkout itself is changed meanwhile,
because fetched data and code that opens files by their paths are found nowhere else.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trackeval.actions import repository, runner
from trackeval.actions.base_branch import as_at, written_checkpoints
from trackeval.actions.changes import changed_dependencies, requirements
from trackeval.actions.inputs import Inputs
from trackeval.actions.pipeline_paths import is_among, named_paths
from trackeval.config.pipeline import Pipeline
from trackeval.config.yaml import flow, read_document
from trackeval.predict.digests import file_sha256
from trackeval.runs.manifest import Manifest
from trackeval.utils.files import write_text

_TEST_KEYS = ("task", "data", "sets", "summarize")
_MODEL_KEYS = {"classes", "preprocess"}  # They stand under `data`, but describe the model.


@dataclass(frozen=True)
class BaseData:
    """What a pull request changes apart from the model, and how the base branch has it."""

    commit: str
    pipeline: Path
    tree: dict[str, Any]
    """The pull request's pipeline, with the base branch's data and metrics."""
    keys: list[str]
    files: list[str]

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Put the base branch's side in place of the pull request's within the block."""
        pipeline = os.path.relpath(self.pipeline)
        names = sorted([*self.files, pipeline])  # A link comes before the files behind it.
        with tempfile.TemporaryDirectory(dir=runner.variable("RUNNER_TEMP")) as scratch:
            base, own = Path(scratch, "base"), Path(scratch, "own")
            repository.export(self.commit, self.files, base)
            write_text(base / pipeline, flow(self.tree))
            with _moved(names, Path(), own), _moved(names, base, Path()):
                yield


def find_base_data(inputs: Inputs, settings: Pipeline, manifest: Manifest) -> BaseData | None:
    """Find how a pull request changes the data or the metrics. Return None if it does not."""
    if (commit := repository.proposed_base()) is None:
        return None
    with as_at(commit, inputs.pipeline) as earlier:
        if earlier is None:
            return None
        base, own = read_document(earlier).tree, read_document(inputs.pipeline).tree
    of_model = _MODEL_KEYS - set(settings.data.of_data)
    tree = _with_base_data(own, base, of_model)
    keys = [key for key in _TEST_KEYS if (tree.get(key) or None) != (own.get(key) or None)]

    model = [settings.load.model_dump(), settings.data.model_dump(include=of_model)]
    kept = named_paths([*model, *written_checkpoints(inputs.pipeline)], inputs.pipeline)
    kept += [path.resolve() for path in (inputs.pipeline, inputs.policy, *requirements())]
    code = set(manifest.model.user_code.files.values()) if manifest.model.user_code else set()
    files = [
        name
        for name in changed_dependencies(inputs)
        if not is_among(name, kept)
        and not (Path(name).is_file() and file_sha256(Path(name)) in code)
    ]
    return BaseData(commit, inputs.pipeline, tree, keys, files) if keys or files else None


def _with_base_data(
    own: dict[str, Any], base: dict[str, Any], of_model: set[str]
) -> dict[str, Any]:
    def merged(theirs: Any, ours: Any) -> dict[str, Any]:
        theirs, ours = _as_section(theirs), _as_section(ours)
        model = {key: value for key, value in ours.items() if key in of_model}
        return {key: value for key, value in theirs.items() if key not in of_model} | model

    tree = {key: value for key, value in own.items() if key not in _TEST_KEYS}
    tree |= {key: value for key, value in base.items() if key in _TEST_KEYS}
    tree["data"] = merged(base.get("data"), own.get("data"))
    if isinstance(sets := base.get("sets"), dict) and sets != own.get("sets"):
        ours = _as_section(own.get("sets"))
        tree["sets"] = {name: merged(keys, ours.get(name, keys)) for name, keys in sets.items()}
    return tree


def _as_section(written: Any) -> dict[str, Any]:
    """Expand a set that is written as its source alone into a mapping."""
    if isinstance(written, dict):
        return written
    return {"source": written} if written else {}


@contextmanager
def _moved(names: Sequence[str], source: Path, target: Path) -> Iterator[None]:
    """Move those of the files that exist, and move them back afterwards."""
    done = []
    try:
        for name in names:
            if (source / name).is_symlink() or (source / name).is_file():
                _move(name, source, target)
                done.append(name)
        yield
    finally:
        for name in done:
            _move(name, target, source)


def _move(name: str, source: Path, target: Path) -> None:
    (target / name).parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source / name, target / name)
    with suppress(OSError):  # As in Git, no folder stays empty: it would count as a class.
        for folder in Path(name).parents[:-1]:
            (source / folder).rmdir()
