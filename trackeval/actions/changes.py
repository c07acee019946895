"""The checkpoints that a push or a pull request changed, and what else a result depends on."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from trackeval.actions.dependencies import dependencies
from trackeval.actions.inputs import Inputs, optional
from trackeval.actions.repository import changed_files, tracked_files
from trackeval.utils.files import natural_key

_TRAINING_STATE = re.compile(
    r"(.*/)?(optimizer|scheduler|scaler|rng_state|training_args)[\w-]*\.\w+"
)


def changed_checkpoints(patterns: Sequence[str]) -> list[Path]:
    """A pattern names files or folders; a folder has changed if anything in it has."""
    found = _matching(changed_files(), patterns) & all_checkpoints(patterns)  # Not deleted ones.
    return [Path(name) for name in sorted(found, key=lambda name: (natural_key(name), name))]


def all_checkpoints(patterns: Sequence[str]) -> set[str]:
    found = _matching(tracked_files(), patterns)
    return {name for name in found if not _TRAINING_STATE.fullmatch(name)}


def changed_dependencies(inputs: Inputs) -> list[str]:
    others = [name for name in changed_files() if not _matching([name], inputs.changed)]
    roots = [inputs.pipeline, inputs.policy, *map(Path, filter(None, [optional("requirements")]))]
    return dependencies(others, tracked_files(), roots, inputs.overrides)


def _matching(names: Iterable[str], patterns: Sequence[str]) -> set[str]:
    wanted, found = [PurePosixPath(pattern).parts for pattern in patterns], set()
    for parts in (name.split("/") for name in names):
        for depth in range(1, len(parts) + 1):
            if any(_fits(parts[:depth], pattern) for pattern in wanted):
                found.add("/".join(parts[:depth]))
                break
    return found


def _fits(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """As in a shell, `*` spans no folders and no hidden names, and `**` spans folders."""
    if not parts or not pattern:
        return not parts and not pattern
    hidden = parts[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] == "**" and len(pattern) > 1:
        return _fits(parts, pattern[1:]) or (not hidden and _fits(parts[1:], pattern))
    return not hidden and fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])
