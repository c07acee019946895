"""The input of an encoder that has a title or other fields besides its text."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Passage:
    """A document or a query."""

    id: str
    title: str
    text: str
    entry: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """Everything that its line holds."""

    def __str__(self) -> str:
        return f"{self.title} {self.text}".strip()
