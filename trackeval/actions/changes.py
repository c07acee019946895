"""The checkpoints that a push or a pull request changed, and what else a result depends on."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from trackeval.actions.dependencies import dependencies
from trackeval.actions.inputs import Inputs, optional
from trackeval.actions.install import requirements_files
from trackeval.actions.repository import changed_files, earlier_commit, tracked_files
from trackeval.utils.files import natural_key

_TRAINING_STATE = re.compile(
    r"(optimizer|scheduler|scaler|rng_state|random_states|training_args)(_\d+)?\.\w+"
)
_WEIGHTS = re.compile(
    r"(?i).*\.(pt|pth|pt2|ckpt|pth\.tar|safetensors|nemo|onnx|distcp)|(pytorch|adapter)_model.*\.bin"
)
_CHANGED_INPUT = re.compile(r"(?m)^( +)changed:(.*(?:\n\1 +.*)*)")


def changed_checkpoints(patterns: Sequence[str]) -> list[Path]:
    """List the checkpoints that changed. A folder has changed if anything in it has."""
    found = _checkpoints(changed_files(), patterns) & all_checkpoints(patterns)  # Not deleted ones.
    paths = [Path(name) for name in sorted(found, key=lambda name: (natural_key(name), name))]
    state = _training_state(paths, paths)
    return [path for path in paths if path not in state]


def all_checkpoints(patterns: Sequence[str]) -> set[str]:
    return _checkpoints(tracked_files(), patterns)


def unwatched_weights(patterns: Sequence[str]) -> list[str]:
    """List the changed files that look like weights, and that no workflow's `changed` covers."""
    if earlier_commit() is None:
        return []
    covered = [*patterns, *_excluded(patterns), *_patterns_of_workflows()]
    suffixes = {PurePosixPath(each).suffix for each in patterns if not each.startswith("!")} - {""}
    paths = [
        path
        for path in map(Path, changed_files())
        if (_WEIGHTS.fullmatch(path.name) or path.suffix in suffixes)
        and not _matching([path.as_posix()], covered)
        and path.exists()
    ]
    state = _training_state(paths, changed_checkpoints(patterns))
    return [path.as_posix() for path in paths if path not in state]


def changed_dependencies(inputs: Inputs) -> list[str]:
    others = [name for name in changed_files() if not _checkpoints([name], inputs.changed)]
    roots = [inputs.pipeline, inputs.policy, *requirements()]
    return dependencies(others, tracked_files(), roots, inputs.overrides)


def requirements() -> list[Path]:
    return requirements_files(Path(optional("requirements")))


def _training_state(paths: Sequence[Path], checkpoints: Sequence[Path]) -> set[Path]:
    """Pick out the files of optimizer or trainer state that lie beside a checkpoint.

    Alone in its folder, a file of such a name may be the model itself.
    """
    folders = {each.parent for each in checkpoints if not _TRAINING_STATE.fullmatch(each.name)}
    return {p for p in paths if _TRAINING_STATE.fullmatch(p.name) and p.parent in folders}


def _checkpoints(names: Iterable[str], patterns: Sequence[str]) -> set[str]:
    excluded = _excluded(patterns)
    return _matching((name for name in names if not _matching([name], excluded)), patterns)


def _excluded(patterns: Sequence[str]) -> list[str]:
    return [pattern[1:] for pattern in patterns if pattern.startswith("!")]


def _patterns_of_workflows() -> list[str]:
    """Collect the `changed` patterns of all workflows. No YAML reader is installed yet."""
    lines = [
        line
        for workflow in Path(".github/workflows").glob("*.y*ml")
        for _, value in _CHANGED_INPUT.findall(workflow.read_text("utf-8", "replace"))
        for line in value.splitlines()
    ]
    return [line.partition(" #")[0].strip().strip("\"'") for line in lines]


def _matching(names: Iterable[str], patterns: Sequence[str]) -> set[str]:
    wanted, found = [PurePosixPath(pattern).parts for pattern in patterns], set()
    for parts in (name.split("/") for name in names):
        for depth in range(1, len(parts) + 1):
            if any(_fits(parts[:depth], pattern) for pattern in wanted):
                found.add("/".join(parts[:depth]))
                break
    return found


def _fits(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Match a path as a shell does: only `**` spans folders, and wildcards skip hidden names."""
    if not parts or not pattern:
        return not parts and not pattern
    hidden = parts[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] == "**" and len(pattern) > 1:
        return _fits(parts, pattern[1:]) or (not hidden and _fits(parts[1:], pattern))
    return not hidden and fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])
