"""The errors that users are meant to read. Each names the cause, the place and the remedy."""

import difflib
import os
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


class TrackevalError(Exception):
    """Something could not be done. The message is complete without a traceback."""

    exit_code = 1


class UsageError(TrackevalError):
    """The command line, pipeline or policy is invalid."""

    exit_code = 2


class NotServableError(TrackevalError):
    """A model cannot be loaded from what is stored of it. The message says why, as a clause."""


class UnreadableSampleError(Exception):
    """One sample cannot be used. `data.on_error` decides what follows."""


def listing(names: Iterable[object], most: int = 5) -> str:
    """Join names for a message, cutting a long list short."""
    items = [str(name) for name in names]
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def excerpt(text: str, most: int = 300) -> str:
    """Quote a text for a message, leaving out the middle of a long one."""
    half = most // 2
    return repr(f"{text[:half]} … {text[-half:]}" if len(text) > most else text)


def suggestion(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the nearest valid name, or else lists the valid ones."""
    names = list(valid)
    if nearest := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {listing(names, 12)}."


def brief(error: BaseException, most: int = 400, message: str | None = None) -> str:
    """Describe another library's exception in one line. `message` stands in for its own."""
    text = " ".join((message or str(error)).split())
    if not isinstance(error, TrackevalError):
        text = f"{type(error).__name__}: {text}" if text else type(error).__name__
        text = text if len(text) <= most else text[:most] + "…"
    return text.rstrip(".")


def is_library_file(name: str) -> bool:
    ours, standard = Path(__file__).parents[1], Path(os.__file__).parent
    return any(part in name for part in ("site-packages", "dist-packages", "<frozen")) or any(
        Path(name).is_relative_to(folder) for folder in (ours, standard)
    )


@contextmanager
def blamed_on(action: str, remedy: str = "") -> Iterator[None]:
    """Turn an exception from foreign code into one line that points into the user's file."""
    try:
        yield
    except TrackevalError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not is_library_file(frame.filename)]
        place = f" at {own[-1].filename}, line {own[-1].lineno}" if own else ""
        raise TrackevalError(f"{action} failed{place}: {brief(error)}. {remedy}".strip()) from error
