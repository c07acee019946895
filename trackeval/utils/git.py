"""Asking git a question that may have no answer."""

import subprocess
from pathlib import Path


def ask_git(
    *arguments: str, folder: Path | None = None, timeout: float | None = None
) -> str | None:
    """Return git's output, or None if git is absent, fails or is too slow."""
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, capture_output=True, text=True, timeout=timeout
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() if done.returncode == 0 else None
