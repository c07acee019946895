"""The errors that users are meant to read. Each names the cause, the place and the remedy."""

import difflib
from collections.abc import Iterable

EXIT_CODES = {"pass": 0, "fail": 3, "inconclusive": 4}
"""Of a gate, by its verdict."""


class TrackevalError(Exception):
    """Something could not be done. The message is complete without a traceback."""

    exit_code = 1


class UsageError(TrackevalError):
    """The command line, pipeline or policy is invalid."""

    exit_code = 2


class NotComparableError(TrackevalError):
    """Two runs did not score the same thing."""


class ChangedError(TrackevalError):
    """A run cannot be resumed, since it would no longer score the same thing."""


class ProcessError(TrackevalError):
    """One process of several failed, or lost another, so that the rest could not be told."""


def listing(names: Iterable[object], most: int = 5) -> str:
    """Join names for a message, cutting a long list short."""
    items = [str(name) for name in names]
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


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


def describe_os_error(error: OSError) -> str:
    place = f"{error.filename}: " if error.filename else ""
    return f"{place}{error.strerror or error}. Check the path, its permissions and the free space."
