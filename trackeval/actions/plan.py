"""The step before anything is installed: is there work, and if so, fetch the files for it."""

import base64
import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from trackeval.actions import repository, runner
from trackeval.actions.changes import (
    all_checkpoints,
    changed_checkpoints,
    changed_dependencies,
    unwatched_weights,
)
from trackeval.actions.inputs import Inputs, optional, read_inputs
from trackeval.actions.publish import JOB_SUMMARY, NO_WORK
from trackeval.actions.samples import restore_outputs
from trackeval.errors import TrackevalError, listing
from trackeval.predict.text_files import LFS_POINTER
from trackeval.utils.files import write_text
from trackeval.utils.git import ask_git


def has_work(inputs: Inputs) -> bool:
    return bool(
        inputs.checkpoint
        or changed_checkpoints(inputs.changed)
        or changed_dependencies(inputs)
        or unwatched_weights(inputs.changed)
    )


def plan() -> int:
    """Tell the later steps whether there is work, and fetch the files that it needs.

    Only this step and the last hold GitHub's token, and neither runs the user's code.
    """
    try:
        inputs = read_inputs()
        is_due, samples = has_work(inputs), restore_outputs()
    except TrackevalError:  # The step that evaluates reports it, also in the comment.
        runner.set_outputs({"due": "true"})
        return 0
    os.environ.update(_login())
    with runner.commands_stopped():
        if is_due and ask_git("rev-parse", "HEAD"):
            _fetch(inputs)
    if inputs.changed and not inputs.checkpoint and not all_checkpoints(inputs.changed):
        patterns = listing(inputs.changed)
        runner.annotate(
            "warning", f"Nothing in the repository matches {patterns}. Check `changed`."
        )
    runner.set_outputs({"due": str(is_due).lower()} | (samples if is_due else {}))
    return 0


def end_if_idle() -> bool:
    """End a job that has nothing to evaluate, with outputs that say so. Return whether it did.

    This comes before any login is needed, since a fork's unrelated pull request has none.
    """
    with suppress(TrackevalError):
        if not has_work(read_inputs()):
            write_text(runner.make_folder() / JOB_SUMMARY, NO_WORK)
            runner.set_outputs(
                {"verdict": "none", "metrics": "{}", "promoted": "false", "results": "[]"}
            )
            return True
    return False


def _fetch(inputs: Inputs) -> None:
    """Fetch what a checkout may lack: the earlier commit's files, and those in Git LFS."""
    if repository.is_change() and (commit := repository.earlier_commit()):
        if base := repository.proposed_base():
            repository.fetch_commit(base)
        for path in (inputs.policy, inputs.pipeline) if base or not inputs.checkpoint else ():
            repository.content_at(commit, path)
    large = repository.git("ls-files", "-z", "--", ":(attr:filter=lfs)").split(b"\0")
    if any(_is_pointer(Path(os.fsdecode(name))) for name in large if name):
        for command in (["install", "--local"], ["pull"]):
            if subprocess.run(["git", "lfs", *command]).returncode:
                raise TrackevalError(
                    "The files in Git LFS could not be fetched. Install git-lfs on the runner, or "
                    "set `lfs: true` on actions/checkout."
                )
    if base := repository.proposed_base():
        _fetch_base_data(base, inputs)


def _fetch_base_data(base: str, inputs: Inputs) -> None:
    """Have Git store the base branch's side of the change, which a later step writes out again."""
    # If this fails, so does that step, which says why in the comment.
    with suppress(TrackevalError), tempfile.TemporaryDirectory() as folder:
        if names := changed_dependencies(inputs):
            repository.git("diff", "--shortstat", base, "HEAD")  # Fetches all in one request.
            repository.export(base, names, Path(folder))


def _is_pointer(path: Path) -> bool:
    is_small = path.is_file() and path.stat().st_size < 1024
    return is_small and path.read_bytes().startswith(LFS_POINTER)


def _login() -> dict[str, str]:
    """Return the variables that log Git in to GitHub, unless the checkout has kept a login."""
    token, server = optional("github-token"), os.environ.get("GITHUB_SERVER_URL")
    if not (token and server) or ask_git("config", "--get-regexp", r"^http\..*extraheader$"):
        return {}
    login = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    place = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    return {
        "GIT_CONFIG_COUNT": str(place + 1),
        f"GIT_CONFIG_KEY_{place}": f"http.{server}/.extraheader",
        f"GIT_CONFIG_VALUE_{place}": f"AUTHORIZATION: basic {login}",
    }
