"""The settings that were worked out rather than given, each with its source."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Choice:
    name: str
    value: str
    source: str
    guessed: bool = False
    """True where nothing recorded the value, so that the user should check it."""
