"""The checkpoints that a push or a pull request changed."""

import os
import subprocess
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from trackeval.errors import TrackevalError, UsageError, listing
from trackeval.runs.provenance import github_event
from trackeval.utils.files import natural_key
from trackeval.utils.progress import log


def changed_checkpoints(patterns: Sequence[str]) -> list[Path]:
    """A pattern names files or folders; a folder has changed if anything in it has."""
    event, everything = github_event(), _git("ls-files", "-z")
    if request := event.get("pull_request"):
        names = _difference(f"{request['base']['sha']}...{request['head']['sha']}")
    elif os.environ.get("GITHUB_EVENT_NAME") == "push":
        is_first = not event["before"].strip("0")
        names = everything if is_first else _difference(f"{event['before']}..HEAD")
    else:
        raise UsageError(
            "The action's input `checkpoint` is missing or empty, and `changed` applies only to "
            "a push or a pull request. Name a checkpoint."
        )
    if not _matching(everything, patterns):
        log.warning(f"Nothing in the repository matches {listing(patterns)}. Check `changed`.")
    kept = _matching(names, patterns) & _matching(everything, patterns)  # Not the deleted ones.
    return [Path(name) for name in sorted(kept, key=lambda name: (natural_key(name), name))]


def _difference(commits: str) -> list[str]:
    return _git("diff", "--name-only", "--no-renames", "-z", "--end-of-options", commits, "--")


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


def _git(*arguments: str) -> list[str]:
    done = subprocess.run(["git", *arguments], capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise TrackevalError(
            f"Git cannot tell which checkpoints changed ({cause}). Set `fetch-depth: 0` on "
            "actions/checkout; after a forced push, start the workflow by hand with a checkpoint."
        )
    return [os.fsdecode(name) for name in done.stdout.split(b"\0") if name]
