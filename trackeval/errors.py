"""The errors that users are meant to read. Each names the cause, the place and the remedy.

Those that a served model can raise are defined in `predict/`, which a version carries.
"""

from trackeval.predict.errors import TrackevalError as TrackevalError
from trackeval.predict.errors import UsageError as UsageError
from trackeval.predict.errors import brief as brief
from trackeval.predict.errors import listing as listing
from trackeval.predict.errors import suggestion as suggestion

EXIT_CODES = {"pass": 0, "fail": 3, "inconclusive": 4}
"""A gate's exit code for each verdict."""


class NotComparableError(TrackevalError):
    """Two runs did not score the same thing."""


class OtherClassesError(NotComparableError):
    """The data has classes that the baseline does not know, and cannot be scored without."""


class NoWeightsError(NotComparableError):
    """The baseline was imported or came from an endpoint, so it cannot be scored again."""


class ChangedError(TrackevalError):
    """A run cannot be resumed, since it would no longer score the same thing."""


class ProcessError(TrackevalError):
    """One process of several failed, or lost another, so that the rest could not be told."""


def describe_os_error(error: OSError) -> str:
    place = f"{error.filename}: " if error.filename else ""
    return f"{place}{error.strerror or error}. Check the path, its permissions and the free space."
