"""Talking to GitHub's runner: workflow commands, outputs and the job summary."""

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from trackeval.errors import UsageError
from trackeval.utils.secrets import redact

_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})


def variable(name: str) -> str:
    if not (value := os.environ.get(name)):
        raise UsageError(f"{name} is not set. This step runs only in GitHub Actions.")
    return value


def annotate(level: str, message: str) -> None:
    """Show a message on the job's page. `level` is `error`, `warning` or `notice`."""
    _command(f"::{level} title=trackeval::{redact(message).translate(_ESCAPES)}")


@contextmanager
def commands_stopped() -> Iterator[None]:
    """Turn off workflow commands within the block, so that no file's or class's name is obeyed."""
    token = secrets.token_hex(16)
    _command(f"::stop-commands::{token}")
    try:
        yield
    finally:
        _command(f"\n::{token}::")


def set_outputs(outputs: Mapping[str, str]) -> None:
    end = secrets.token_hex(16)
    _append("GITHUB_OUTPUT", "".join(f"{k}<<{end}\n{v}\n{end}\n" for k, v in outputs.items()))


def make_folder() -> Path:
    """Make the folder for the job's results, which the later steps upload and publish."""
    folder = Path(tempfile.mkdtemp(prefix="trackeval-", dir=variable("RUNNER_TEMP")))
    set_outputs({"folder": str(folder)})
    return folder


def add_summary(markdown: str) -> None:
    _append("GITHUB_STEP_SUMMARY", markdown + "\n")


def _command(line: str) -> None:
    sys.stderr.flush()
    print(line, flush=True)


def _append(name: str, text: str) -> None:
    with Path(variable(name)).open("a", encoding="utf-8", errors="replace") as file:
        file.write(text)
