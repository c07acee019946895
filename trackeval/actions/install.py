"""Installing the action's own checkout into an environment that can be cached.

This runs as a script before anything is installed, so it uses only the standard library.
"""

from __future__ import annotations

import codecs
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

_CHECKOUT = Path(__file__).resolve().parents[2]
_PIP_OPTIONS = ("--disable-pip-version-check", "--no-input", "--no-cache-dir")
_INCLUDE = re.compile(r"""(?:-[rc]|--requirement|--constraint)[\s=]*["']?(.+?)["']?""")
_TORCH_PIN = re.compile(r"(?i)torch(vision|audio)?(\s*,?\s*[=<>~!]=*\s*[\w.*+]+)+")


class InstallError(Exception):
    """A failure to install. Its message holds none of the user's text, so needs no escaping."""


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
        # The cache outlives a change to trackeval's code, and to whatever the requirements name by
        # a path or an address. pip leaves alone what is already satisfied.
        again = [["--no-deps", str(_CHECKOUT)]]
        again += [["--requirement", str(requirements)]] if requirements else []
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
    files = requirements_files(requirements) if requirements else []
    pins = (_TORCH_PIN.match(line) for file in files for line in _lines(file))
    wanted += [pin[0] for pin in pins if pin]
    return [["--index-url", f"https://download.pytorch.org/whl/{torch}", *wanted], own]


def requirements_files(first: Path) -> list[Path]:
    """List a requirements file and all that it includes with `-r` or `-c`, at any depth."""
    found: list[Path] = []
    pending = [first]
    while pending:
        path = pending.pop(0)
        if path.is_file() and not any(map(path.samefile, found)):
            found.append(path)
            includes = filter(None, map(_INCLUDE.fullmatch, _lines(path)))
            pending += [path.parent / os.path.expandvars(each[1]) for each in includes]
    return found


def _lines(path: Path) -> list[str]:
    """Read a requirements file as pip does, without comments and with continued lines joined."""
    content = path.read_bytes()
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # From PowerShell.
    text = "\n".join(content.decode("utf-16" if is_wide else "utf-8-sig", "replace").splitlines())
    joined = re.sub(r"(?m)(^|[ \t])#.*", "", text).replace("\\\n", "")
    return [line.strip() for line in joined.splitlines()]


def _inputs() -> tuple[str, Path | None]:
    if sys.version_info < (3, 11):  # noqa: UP036
        raise InstallError("trackeval needs Python 3.11 or newer. Raise `python-version`.")
    torch, file = (os.environ.get(f"INPUT_{n}", "").strip() for n in ("TORCH", "REQUIREMENTS"))
    if not re.fullmatch(r"auto|cpu|pypi|xpu|cu\d+|rocm[\d.]+", torch):
        raise InstallError("The input `torch` is not a build. Write auto, cpu, pypi or cu130.")
    if file and not Path(file).is_file():
        raise InstallError("The input `requirements` names no file. Check the path and checkout.")
    return _runners_build() if torch == "auto" else torch, Path(file).absolute() if file else None


def _runners_build() -> str:
    """Choose the build of torch that the runner's NVIDIA driver can run, or else the CPU's."""
    if not (program := shutil.which("nvidia-smi")):
        return "cpu"
    asked = subprocess.run([program], capture_output=True, text=True, errors="replace")
    if asked.returncode:  # The program is installed, but there is no GPU.
        return "cpu"
    found = re.search(r"CUDA [\w ]*Version *: *(\d+)\.(\d+)", asked.stdout)
    supported = (int(found[1]), int(found[2])) if found else (0, 0)
    for needed, build in (((13, 0), "cu130"), ((12, 8), "cu128"), ((12, 0), "cu126")):
        if supported >= needed:
            return build
    raise InstallError(
        "nvidia-smi shows no support for CUDA 12 or newer. Update the runner's driver, or name "
        "a build in the input `torch`, such as cpu."
    )


def _key(torch: str, requirements: Path | None) -> str:
    """Name the cached environment after all that it depends on, its interpreter's path too."""
    digest = hashlib.sha256(f"{sys.executable} {sys.version}".encode())
    files = requirements_files(requirements) if requirements else []
    for path in (_CHECKOUT / "pyproject.toml", *files):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return f"trackeval-env-{sys.platform}-{platform.machine()}-{torch}-{digest.hexdigest()[:16]}"


def _run(*command: str | Path) -> None:
    if subprocess.run(command).returncode:
        raise InstallError("trackeval could not be installed. The cause is in the log above.")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
