"""Doubts: evidence that a number may be wrong. A gate does not pass while one stands."""

from dataclasses import dataclass
from typing import Literal

DoubtName = Literal[
    "class-order",
    "direction",
    "former-holders",
    "load-check",
    "prompts",
]
"""The names that a policy may allow. docs/doubts.md describes each."""


@dataclass(frozen=True)
class Doubt:
    """One piece of evidence that a run's numbers, or a verdict, may be wrong."""

    name: str
    """A `DoubtName`, unless a later release stored the run."""
    text: str
    """What was seen, and the remedy."""
