"""What a registry's client raises, as an error for the user."""

from collections.abc import Iterator
from contextlib import contextmanager

from trackeval.errors import TrackevalError
from trackeval.utils.secrets import redacted_error, without_credentials


@contextmanager
def registry_errors(what: object, store: str) -> Iterator[None]:
    try:
        yield
    except TrackevalError:
        raise
    except Exception as error:
        raise TrackevalError(
            f"{what}: the request to {without_credentials(store)} failed "
            f"({redacted_error(error, store)}). Check the address and the login; the command is "
            "safe to repeat."
        ) from None
