"""Where and with what a run was made."""

import os
import platform
import subprocess
import sys
from importlib import metadata
from typing import Any

from trackeval._version import __version__

_LIBRARIES = {
    "torch": "torch",
    "torchvision": "torchvision",
    "timm": "timm",
    "transformers": "transformers",
    "PIL": "pillow",
    "numpy": "numpy",
}


def provenance() -> dict[str, Any]:
    used = {
        name: metadata.version(name) for module, name in _LIBRARIES.items() if module in sys.modules
    }
    commit = _git("rev-parse", "HEAD")
    return {
        "versions": {"trackeval": __version__, "python": platform.python_version(), **used},
        "commit": commit,
        "dirty": bool(_git("status", "--porcelain", "--untracked-files=no")) if commit else None,
        "hardware": {"system": platform.system(), "cpu": platform.machine(), "cores": cores()},
    }


def cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _git(*arguments: str) -> str | None:
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, text=True, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() if done.returncode == 0 else None
