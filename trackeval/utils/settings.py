"""The settings that were worked out rather than given, each with its source."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ResolvedSetting:
    """A value that a run used, in words, and where it came from."""

    name: str
    value: str
    source: str
    guessed: bool = False
    """True where nothing recorded the value, so that the user should check it."""
