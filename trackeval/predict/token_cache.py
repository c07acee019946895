"""A tokenizer's results, kept in the disk cache."""

import json
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from .cache import ArrayCache, Arrays
from .digests import file_sha256, json_digest

_LEAST_CHARACTERS = 2000  # Fewer are tokenized as quickly as a file is read.
_SETTINGS = (
    *("truncation_side", "split_special_tokens", "model_input_names", "add_prefix_space"),
    *("pad_token_id", "pad_token_type_id", "unk_token_id"),
)


class TokenCache:
    """Caches tokens by the texts, the tokenizer's whole definition and the libraries' versions."""

    def __init__(self, tokenizer: Any, disk: ArrayCache | None) -> None:
        self._tokenizer, self._disk = tokenizer, disk

    def get_or_make(self, use: object, texts: Sequence[Any], make: Callable[[], Arrays]) -> Arrays:
        """Return the cached arrays, or make them. `use` names what is made, with its options."""
        characters = sum(len(t) if isinstance(t, str) else len(t[0]) + len(t[1]) for t in texts)
        if self._disk is None or characters < _LEAST_CHARACTERS or not self._identity:
            return make()
        return self._disk.get_or_make([self._identity, use, texts], make)

    @cached_property
    def _identity(self) -> str | None:
        """A digest of the tokenizer, or None if it has custom Python code or is random."""
        tokenizer, kind = self._tokenizer, type(self._tokenizer)
        if not (kind.__module__.startswith("transformers.") and tokenizer.is_fast):
            return None
        backend = tokenizer.backend_tokenizer
        if getattr(backend.model, "dropout", None) or getattr(backend.model, "alpha", None):
            return None
        try:
            definition = json.loads(backend.to_str())
        except Exception:  # The library raises no narrower kind for a part written in Python.
            return None
        # transformers sets these two anew for every call.
        definition |= {"truncation": None, "padding": None}
        settings = [getattr(tokenizer, name, None) for name in _SETTINGS]
        versions = [version("transformers"), version("tokenizers")]
        code = file_sha256(Path(__file__).with_name("tokenizers.py"))
        return json_digest([kind.__name__, definition, settings, versions, code])
