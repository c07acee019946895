"""What every command shares: its two streams, `--json`, and errors without tracebacks."""

import json
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import typer
from rich.console import Console
from rich.segment import Segment
from rich.text import Text

from trackeval.distributed.torchrun import will_be_restarted
from trackeval.errors import ProcessError, TrackevalError, brief, describe_os_error
from trackeval.utils.credentials import mask_tree
from trackeval.utils.progress import log
from trackeval.utils.secrets import redact
from trackeval.utils.signals import interrupt_once
from trackeval.utils.streams import safe_stream

INTERRUPTED = 130
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _Console(Console):
    """A console that shows escape codes and line breaks in users' text, and obeys none."""

    def print(self, *objects: Any, **options: Any) -> None:
        for each in objects:
            if isinstance(each, Text):
                each.plain = each.plain.replace("\n", "\ufffd")
        super().print(*objects, **options)

    def render(self, renderable: Any, options: Any = None) -> Iterator[Segment]:
        for segment in super().render(renderable, options):
            text = segment.text if segment.control else _CONTROL.sub("\ufffd", segment.text)
            yield segment._replace(text=text)


def _console(file: Any) -> Console:
    # Without markup, class names and paths stay text. Logs have no edge to wrap at.
    width = None if file.isatty() else 200
    file = safe_stream(file)
    return _Console(file=file, markup=False, highlight=False, emoji=False, width=width)


class Terminal:
    """A command's output. Results go to `out`; progress, warnings and errors go to `err`."""

    answered = False
    """Whether this process has printed its JSON document."""

    def __init__(self, as_json: bool, rank: int | None = None) -> None:
        """Open the streams. Under torchrun only rank 0 prints, but each machine shows errors."""
        self._as_json, self._stdout = as_json and not rank, sys.stdout
        self.err = _console(sys.stderr)
        self.out = self.err if as_json else _console(sys.stdout)
        self.err.quiet = self.out.quiet = bool(rank)

    def result(self, document: Any, render: Callable[[Console], None] | None = None) -> None:
        if self._as_json:
            self._print_json(document)
        elif render:
            render(self.out)

    def say(self, kind: str, message: str) -> None:
        style = {"error": "bold red", "warning": "yellow"}.get(kind, "bold")
        self.err.print(Text.assemble((f"{kind}: ", style), redact(message)), soft_wrap=True)

    def show_warnings(self) -> logging.Handler:
        log.addHandler(handler := _Warnings(self))
        log.propagate = False
        return handler

    def fail(self, message: str, code: int, *, shared: bool = False) -> typer.Exit:
        self.err.quiet &= shared and os.environ.get("LOCAL_RANK") != "0"
        self.say("error", message)
        if self._as_json and not Terminal.answered and not will_be_restarted():
            self._print_json({"error": redact(message), "exit_code": code})
        return typer.Exit(code)

    def _print_json(self, document: Any) -> None:
        # A runner obeys `##[` even inside a string. JSON's own escape keeps the value as it is.
        text = json.dumps(mask_tree(document), indent=2, allow_nan=False)
        print(text.replace("##", "\\u0023\\u0023"), file=self._stdout, flush=True)
        Terminal.answered = True


class _Warnings(logging.Handler):
    def __init__(self, terminal: Terminal) -> None:
        super().__init__(logging.WARNING)
        self._terminal = terminal

    def emit(self, record: logging.LogRecord) -> None:
        self._terminal.say("warning", record.getMessage())


@contextmanager
def session(as_json: bool, rank: int | None = None) -> Iterator[Terminal]:
    Terminal.answered = False
    terminal = Terminal(as_json, rank)
    if not terminal.err.is_interactive:
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    handler, former = terminal.show_warnings(), signal.getsignal(signal.SIGTERM)
    interrupt_once(signal.SIGTERM)
    try:
        # For whatever libraries and the user's code print.
        with redirect_stdout(terminal.err.file), redirect_stderr(terminal.err.file):
            yield terminal
    except TrackevalError as error:
        for note in getattr(error, "__notes__", ()):
            terminal.say("note", note)
        shared = not isinstance(error, ProcessError)
        raise terminal.fail(str(error), error.exit_code, shared=shared) from None
    except KeyboardInterrupt:
        raise terminal.fail("interrupted", INTERRUPTED, shared=True) from None
    except (typer.Exit, BrokenPipeError):
        raise
    except OSError as error:
        raise terminal.fail(describe_os_error(error), 1) from None
    except Exception as error:
        if os.environ.get("TRACKEVAL_DEBUG"):
            raise
        message = f"unexpected {brief(error)}. Set TRACKEVAL_DEBUG=1 for the traceback."
        raise terminal.fail(message, 1) from None
    finally:
        signal.signal(signal.SIGTERM, former)
        log.removeHandler(handler)
        log.propagate = True
