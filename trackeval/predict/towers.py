"""A dual encoder: the module that an encoder's predictor runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from .tokenizers import Tokenizer, live_tokenizer

_TOWER_NAMES = (
    ("query_encoder", "passage_encoder"),
    ("question_encoder", "ctx_encoder"),
    ("query_model", "passage_model"),
    ("query_model", "context_model"),
)


@dataclass(eq=False)
class Tower:
    """One encoder of a dual encoder."""

    folder: Path
    transformer: nn.Module
    head: nn.Sequential = field(default_factory=nn.Sequential)
    """What follows the pooling."""
    settings: dict[str, Any] = field(default_factory=dict)
    """What the folder says about its use, under the names of `data.preprocess`."""
    tokenizer: Callable[[int | None], Tokenizer] | None = None
    """Makes a tokenizer for a given length, where the folder has none of transformers'."""


class DualEncoder(nn.Module):
    """An encoder for queries and one for passages, which may be the same."""

    def __init__(self, query: Tower, passage: Tower) -> None:
        super().__init__()
        self.query, self.passage = query, passage
        towers = dict.fromkeys((query, passage))
        self.parts = nn.ModuleList(part for t in towers for part in (t.transformer, t.head))


def live_towers(module: nn.Module) -> DualEncoder | None:
    """Find the towers of a live model: one transformers encoder, or a module that has two."""

    def tower(part: nn.Module) -> Tower:
        holder = module if hasattr(module, "tokenizer") else part
        found = Tower(Path("the live model"), part, settings=dpr_settings(part))
        found.tokenizer = lambda length: Tokenizer(live_tokenizer(holder), part, length)
        return found

    for names in _TOWER_NAMES:
        if all(hasattr(getattr(module, name, None), "config") for name in names):
            return DualEncoder(*(tower(getattr(module, name)) for name in names))
    return DualEncoder(only := tower(module), only) if hasattr(module, "config") else None


def dpr_settings(transformer: nn.Module) -> dict[str, Any]:
    settings = {"pooling": "cls", "similarity": "dot", "title": "pair", "max_length": 256}
    return settings if type(transformer).__name__.startswith("DPR") else {}
