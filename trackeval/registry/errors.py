"""What a registry's client raises, as an error that names its true cause."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trackeval.errors import NotComparableError, TrackevalError, describe_os_error
from trackeval.utils.cache import cache_root
from trackeval.utils.progress import log
from trackeval.utils.secrets import redacted_error, without_credentials

# The clients wrap what went wrong in one or two classes of their own, so only the words tell.
_CAUSES = (
    (
        r"(?i)connection refused|failed to establish|name ?resolution|no such host|"
        r"could not translate host|connect ?timeout|unreachable",
        "could not be reached",
        "Check the address, and that the server is running",
    ),
    (
        r"(?i)timed? ?out\b|deadline exceeded",
        "did not answer in time",
        "Check its load. For MLflow, MLFLOW_HTTP_REQUEST_TIMEOUT sets the seconds to wait",
    ),
    (r"(?i)certificate|SSLError", "has a certificate that is not trusted", "Install its CA"),
    (
        r"\b401\b|UNAUTHENTICATED|not logged in|authentication failed|Access denied for user",
        "did not accept the login",
        "Check the token or password",
    ),
    (r"\b403\b|PERMISSION_DENIED", "refused the request", "Check what your login may do there"),
    (r"\b413\b", "refused a file as too large", "Raise the limit of the proxy before it"),
    (r"\b429\b|REQUEST_LIMIT_EXCEEDED", "is limiting requests", "Wait a little"),
    (r"(code|status|error|HTTP|many) 5\d\d\b|\b5\d\d Server", "had an error", "Look at its log"),
    (
        r"(code|status|error|HTTP) 404\b|ENDPOINT_NOT_FOUND",
        "does not know the request",
        "Check that the address is the registry's, with any prefix that a proxy adds",
    ),
    (
        r"RESOURCE_DOES_NOT_EXIST|not found",
        "lacks something that is needed",
        "Check that it was not deleted, and that your login may see it",
    ),
    (r"database is locked", "is locked by another program", "Wait for it"),
    (
        r"readonly database|unable to open database",
        "cannot be written",
        "Check the permissions of the file and its folder",
    ),
)


class EvidenceGoneError(NotComparableError):
    """A version has a result, but the records behind it are not to be had."""


@contextmanager
def registry_errors(what: object, store: str) -> Iterator[None]:
    try:
        yield
    except TrackevalError:
        raise
    except Exception as error:
        raise TrackevalError(f"{what}: {explain(error, store)}") from None


@contextmanager
def only_warning(consequence: str, store: str) -> Iterator[None]:
    """Turn an error in the block into a warning, so that it cannot hide what is already done."""
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, TrackevalError) else explain(error, store)
        log.warning(f"{consequence}: {cause}")


def explain(error: Exception, store: str) -> str:
    """Word a client's error as its likely cause and a remedy, without credentials."""
    if isinstance(error, OSError) and error.errno and error.filename:
        path, cache = Path(error.filename).absolute(), cache_root()
        if path.is_relative_to(cache) or cache.is_relative_to(path):
            return (
                f"trackeval cannot write to its cache, {cache} ({error.strerror}). Set "
                "TRACKEVAL_CACHE to a folder that is writable and has room."
            )
        return describe_os_error(error)
    place, said = without_credentials(store), redacted_error(error, store)
    # Addresses and settings in the message are not its cause.
    words = re.sub(r"\w+://\S+|url: \S+|port=\d+|MLFLOW_\w+", "", f"{error!r} {error.__cause__!r}")
    words += f" status {http_status(error)}"
    for pattern, cause, remedy in _CAUSES:
        if re.search(pattern, words):
            return f"{place} {cause} ({said}). {remedy}; the command is safe to repeat."
    return f"the request to {place} failed ({said}). The command is safe to repeat."


def http_status(error: BaseException | None) -> int | None:
    """Find the HTTP status among an error's causes. W&B's client omits it from messages."""
    while error is not None:
        if status := getattr(getattr(error, "response", None), "http_status", None):
            return int(status)
        error = error.__cause__ or error.__context__
    return None
