"""Where and with what a run was made."""

import os
import platform
import sys
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from trackeval._version import __version__
from trackeval.predict.text_files import read_json
from trackeval.utils.git import ask_git

_GIT_SECONDS = 5
_LIBRARIES = {
    "torch": "torch",
    "torchvision": "torchvision",
    "timm": "timm",
    "transformers": "transformers",
    "PIL": "pillow",
    "numpy": "numpy",
}
_version = cache(metadata.version)  # An imported library stays the same.


def provenance() -> dict[str, Any]:
    used = {name: _version(name) for module, name in _LIBRARIES.items() if module in sys.modules}
    commit = ask_git("rev-parse", "HEAD", timeout=_GIT_SECONDS)
    edits = commit and ask_git(
        "status", "--porcelain", "--untracked-files=no", timeout=_GIT_SECONDS
    )
    return {
        "versions": {"trackeval": __version__, "python": platform.python_version(), **used},
        "commit": commit,
        "dirty": bool(edits) if commit else None,
        "hardware": {"system": platform.system(), "cpu": platform.machine(), "cores": cores()},
        **github_job(),
    }


def github_job() -> dict[str, Any]:
    """Describe the GitHub job, if this is one: its commit, its pull request and its link."""
    repository, run = os.environ.get("GITHUB_REPOSITORY"), os.environ.get("GITHUB_RUN_ID")
    if os.environ.get("GITHUB_ACTIONS") != "true" or not repository or not run:
        return {}
    home = f"{os.environ.get('GITHUB_SERVER_URL', 'https://github.com')}/{repository}"
    # GitHub has no variable for the job's number, so only our own action can supply it.
    job, attempt = os.environ.get("TRACKEVAL_JOB_ID"), os.environ.get("GITHUB_RUN_ATTEMPT", "1")
    facts = {
        "repository": repository,
        "commit": os.environ.get("GITHUB_SHA"),
        "job": f"{home}/actions/runs/{run}/" + (f"job/{job}" if job else f"attempts/{attempt}"),
    }
    if request := github_event().get("pull_request"):
        # There, GITHUB_SHA is a trial merge that the pull request does not show.
        facts["commit"] = request.get("head", {}).get("sha")
        facts["pull_request"] = f"{home}/pull/{request.get('number')}"
    return {"github": facts}


def github_event() -> dict[str, Any]:
    """The payload that started the workflow. A container may not have the file."""
    path = Path(os.environ.get("GITHUB_EVENT_PATH", ""))
    return read_json(path) if path.is_file() else {}


def cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
