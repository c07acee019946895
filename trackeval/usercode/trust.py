"""The stored code that a promotion may run unasked: what the user has run here themselves."""

from contextlib import suppress
from pathlib import Path

from trackeval.predict.card import ModelCard
from trackeval.predict.identity import executable_digest
from trackeval.utils.cache import cache_root


def remember(card: ModelCard) -> None:
    """Note that the user's own pipeline has built this model on this machine."""
    with suppress(OSError):  # Without the note, a promotion says that it did not try the model.
        _note(card).parent.mkdir(parents=True, exist_ok=True)
        _note(card).touch()


def was_run_here(card: ModelCard) -> bool:
    return _note(card).exists()


def _note(card: ModelCard) -> Path:
    return cache_root() / "evaluated" / executable_digest(card)[3:]
