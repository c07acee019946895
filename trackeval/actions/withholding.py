"""Keeping output that may quote the data out of a job's log that anyone can read.

A warning, an error and the user's own code can each name a sample, so none of them is trusted.
"""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

from trackeval.errors import TrackevalError, brief
from trackeval.utils.progress import log

HOW_TO_SEE = (
    "To see everything, run the pipeline on your own machine, or set `show-samples: true` if "
    "whoever can read this repository's jobs may see the data."
)


@contextmanager
def withheld(checkpoint: str, file: Path) -> Iterator[None]:
    """Send the block's output, warnings and error to a file that is never uploaded."""
    warnings: list[str] = []

    def hold_back(record: logging.LogRecord) -> bool:
        warnings.append(record.getMessage())
        print(warnings[-1], file=sys.stderr)
        return False

    log.addFilter(hold_back)
    try:
        with _output_to(file), _errors_replaced(checkpoint):
            yield
    finally:
        log.removeFilter(hold_back)
        if warnings:
            log.warning(f"Warnings that may quote the data are left out. {HOW_TO_SEE}")


@contextmanager
def _errors_replaced(checkpoint: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        # Our errors name their place first, and one in the checkpoint says nothing of the data.
        if isinstance(error, TrackevalError) and str(error).startswith(f"{checkpoint}: "):
            raise
        print(brief(error), file=sys.stderr)
        plain = TrackevalError(f"The error may quote the data, so it is left out. {HOW_TO_SEE}")
        plain.exit_code = error.exit_code if isinstance(error, TrackevalError) else 1
        raise plain from None


@contextmanager
def _output_to(file: Path) -> Iterator[None]:
    """Redirect stdout and stderr to a file, also those of workers and compiled libraries."""
    with ExitStack() as stack:
        target = stack.enter_context(file.open("ab"))
        for descriptor, stream in ((1, sys.__stdout__), (2, sys.__stderr__)):
            assert stream
            stream.flush()
            former = os.dup(descriptor)
            stack.callback(os.close, former)
            stack.callback(os.dup2, former, descriptor)
            stack.callback(stream.flush)
            os.dup2(target.fileno(), descriptor)
        stack.enter_context(redirect_stdout(sys.__stdout__))
        stack.enter_context(redirect_stderr(sys.__stderr__))
        yield
