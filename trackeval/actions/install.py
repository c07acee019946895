"""Installing the action's own checkout into an environment that can be cached.

This runs as a script before anything is installed, so it uses only the standard library.
"""

from __future__ import annotations

import hashlib
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

_CHECKOUT = Path(__file__).resolve().parents[2]
_PIP_OPTIONS = ("--disable-pip-version-check", "--no-input", "--no-cache-dir")


class InstallError(Exception):
    """The message is complete, and holds none of the user's text."""


def main(step: str) -> int:
    try:
        torch, requirements = _inputs()
        folder = Path(os.environ["RUNNER_TEMP"], _key(torch, requirements))
        python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        if step == "name":
            with Path(os.environ["GITHUB_OUTPUT"]).open("a", encoding="utf-8") as outputs:
                outputs.write(f"key={folder.name}\npath={folder}\npython={python}\n")
            return 0
        if not python.exists():
            _run(sys.executable, "-m", "venv", folder)
        whole = folder / ".whole"
        # The cache outlives a change to trackeval's code, so that alone is installed each time.
        again = [["--no-deps", str(_CHECKOUT)]]
        for arguments in again if whole.exists() else pip_commands(torch, requirements):
            _run(python, "-I", "-m", "pip", "install", *_PIP_OPTIONS, *arguments)
        whole.touch()
    except InstallError as error:
        print(f"::error title=trackeval::{error}")
        return 1
    return 0


def pip_commands(torch: str, requirements: Path | None) -> list[list[str]]:
    own = [str(_CHECKOUT), *(["--requirement", str(requirements)] if requirements else [])]
    if torch == "pypi":
        return [own]
    import tomllib  # An older Python lacks it, and is to get the message in `_inputs`.

    project = tomllib.loads((_CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted = [each for each in project["dependencies"] if re.match(r"torch(vision)?\b", each)]
    # The user's own pins go to that index too, or PyPI's CUDA build would replace this one.
    lines = requirements.read_text(encoding="utf-8").splitlines() if requirements else []
    pins = (re.match(r"torch(vision|audio)?\s*[=<>~!][^\s;#\\]+", line) for line in lines)
    wanted += [pin[0] for pin in pins if pin]
    return [["--index-url", f"https://download.pytorch.org/whl/{torch}", *wanted], own]


def _inputs() -> tuple[str, Path | None]:
    if sys.version_info < (3, 11):  # noqa: UP036
        raise InstallError("trackeval needs Python 3.11 or newer. Raise `python-version`.")
    torch, file = (os.environ.get(f"INPUT_{n}", "").strip() for n in ("TORCH", "REQUIREMENTS"))
    if not re.fullmatch(r"cpu|pypi|xpu|cu\d+|rocm[\d.]+", torch):
        raise InstallError("The input `torch` is not a build. Write cpu, pypi or such as cu130.")
    if file and not Path(file).is_file():
        raise InstallError("The input `requirements` names no file. Check the path and checkout.")
    return torch, Path(file).absolute() if file else None


def _key(torch: str, requirements: Path | None) -> str:
    """An environment holds its interpreter's path, so that is part of its name."""
    digest = hashlib.sha256(f"{sys.executable} {sys.version}".encode())
    for path in filter(None, [_CHECKOUT / "pyproject.toml", requirements]):
        digest.update(path.read_bytes())
    return f"trackeval-env-{sys.platform}-{platform.machine()}-{torch}-{digest.hexdigest()[:16]}"


def _run(*command: str | Path) -> None:
    if subprocess.run(command).returncode:
        raise InstallError("trackeval could not be installed. The cause is in the log above.")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
