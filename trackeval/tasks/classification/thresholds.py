"""A binary classifier's positive class."""

from collections.abc import Mapping

from trackeval.errors import UsageError, suggestion


def positive_class(named: str, classes: list[str], labels: Mapping[str, int]) -> str:
    """Find the class that `data.positive` means, by its name or by its label in the data."""
    if len(classes) != 2:
        raise UsageError(
            f"data.positive is for two classes, but there are {len(classes)}. Remove it."
        )
    if named not in classes and named not in labels:
        raise UsageError(f"data.positive: no class is {named!r}. {suggestion(named, classes)}")
    return named if named in classes else classes[labels[named]]
