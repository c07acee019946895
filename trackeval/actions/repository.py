"""What a push or a pull request changed, as Git tells it. Only the standard library is needed."""

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trackeval.errors import TrackevalError, UsageError
from trackeval.runs.provenance import github_event
from trackeval.utils.environment import environment
from trackeval.utils.git import ask_git


def proposed_base() -> str | None:
    """Return the commit that a pull request, or a merge queue's group, is to be merged into."""
    event = github_event()
    if request := event.get("pull_request"):
        return _base_of(request)
    return str(event["merge_group"]["base_sha"]) if event.get("merge_group") else None


def _base_of(request: dict[str, Any]) -> str:
    """Find a pull request's base commit. The event's `base.sha` can lag, so it comes last."""
    branch = f"refs/remotes/origin/{request['base'].get('ref')}"
    return (
        _merged_into(request)
        or ask_git("rev-parse", "--quiet", "--verify", branch)
        or str(request["base"]["sha"])
    )


def _merged_into(request: dict[str, Any]) -> str | None:
    """Return the first parent of GitHub's trial merge, if that is what is checked out."""
    # Read from the commit itself, because a shallow checkout hides its parents from `rev-parse`.
    commit = git("cat-file", "commit", "HEAD") if ask_git("rev-parse", "HEAD") else b""
    parents = re.findall(r"(?m)^parent (\w+)$", commit.decode(errors="replace").split("\n\n")[0])
    return str(parents[0]) if parents[1:] == [request["head"]["sha"]] else None


def is_change() -> bool:
    return bool(proposed_base()) or os.environ.get("GITHUB_EVENT_NAME") == "push"


def earlier_commit() -> str | None:
    """Return the commit that the change starts from, or None for a branch's first push."""
    before = proposed_base() or str(github_event().get("before", ""))
    return before if before.strip("0") else None


def tracked_files() -> list[str]:
    return _names("ls-files", "-z")


def changed_files() -> list[str]:
    """List the files that the push or pull request changed, including deleted ones."""
    if not is_change():
        raise UsageError(
            "The action's input `checkpoint` is missing or empty, and `changed` applies only to "
            "a push or a pull request. Name a checkpoint."
        )
    if (before := earlier_commit()) is None:
        return tracked_files()
    request, commits = github_event().get("pull_request"), f"{before}..HEAD"
    if request and not _merged_into(request):
        commits = f"{before}...{request['head']['sha']}"
    return _names("diff", "--name-only", "--no-renames", "-z", "--end-of-options", commits, "--")


def fetch_commit(commit: str) -> None:
    """Fetch the commit if the checkout lacks it, as a shallow one does."""
    if (
        ask_git("rev-parse", "--quiet", "--verify", "--end-of-options", f"{commit}^{{commit}}")
        is None
    ):
        git("fetch", "--quiet", "--depth=1", "--end-of-options", "origin", commit)


def content_at(commit: str, path: Path) -> bytes | None:
    """Return a file's content at the commit, or None if the commit has no such file."""
    name = Path(os.path.relpath(path)).as_posix()  # Not resolved: a change may make it a link.
    if name.startswith("../") or not git("ls-tree", "--end-of-options", commit, "--", name):
        return None
    prefix = git("rev-parse", "--show-prefix").removesuffix(b"\n")
    request = f"{commit}:".encode() + prefix + os.fsencode(name) + b"\n"
    header, _, content = git("cat-file", "--batch", "--follow-symlinks", stdin=request).partition(
        b"\n"
    )
    if b" blob " not in header:
        raise TrackevalError(
            f"{path}: Git cannot read it as it was at {commit}. Fetch that commit."
        )
    return content[:-1]


def export(commit: str, names: Sequence[str], folder: Path) -> None:
    """Write those of the files that the commit has into the folder, also from Git LFS."""
    wanted = set(names) & set(_names("ls-tree", "-r", "--name-only", "-z", commit))
    if not wanted:
        return
    with (
        tempfile.TemporaryDirectory() as scratch,
        environment(GIT_INDEX_FILE=str(Path(scratch, "index"))),  # The checkout's stays as it is.
    ):
        git("read-tree", commit)
        listed = b"".join(os.fsencode(name) + b"\0" for name in wanted)
        git("checkout-index", f"--prefix={folder}/", "-z", "--stdin", stdin=listed)


def git(*arguments: str, stdin: bytes = b"") -> bytes:
    done = subprocess.run(["git", *arguments], input=stdin, capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise TrackevalError(
            f"Git cannot tell what changed ({cause}). Set `fetch-depth: 0` on actions/checkout; "
            "after a forced push, start the workflow by hand with a checkpoint."
        )
    return done.stdout


def _names(*arguments: str) -> list[str]:
    return [os.fsdecode(name) for name in git(*arguments).split(b"\0") if name]
