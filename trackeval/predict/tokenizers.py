"""A checkpoint's tokenizer, checked against its model, and turning texts into a batch."""

import math
import reprlib
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .cache import ArrayCache, Arrays, with_notes, without_notes
from .doubts import UNKNOWN_TOKENS
from .errors import TrackevalError, UsageError, blamed_on
from .quiet import quiet_transformers
from .token_cache import TokenCache

Text = str | tuple[str, str]

_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
_ENCODING = threading.Lock()
_NO_LIMIT = 1 << 20  # A tokenizer with no limit of its own reports 1e30.
_REMEDY = "Save the model's own there: `tokenizer.save_pretrained(folder)`."


def padded_batch(texts: Sequence[Text]) -> list[Text]:
    """Make a trial batch of two texts, of which the first is sure to need padding."""
    short, long = (pick(texts, key=lambda text: len("".join(text))) for pick in (min, max))
    if isinstance(short, str) and isinstance(long, str):
        return [short[:40] or long[:1] or ".", f"{long} {long} ."]
    return [(short[0][:40], short[1][:40]), (f"{long[0]} {long[0]} .", long[1])]


class Tokenizer:
    """Turns texts into a model's batch of tokens."""

    def __init__(self, tokenizer: Any, model: nn.Module, max_length: int | None) -> None:
        self.inner, self._cache = tokenizer, TokenCache(tokenizer, None)
        self._rows: float = getattr(getattr(model, "config", None), "vocab_size", None) or math.inf
        self._check_vocabulary()
        limit = positions(model)
        if max_length and max_length > limit:
            raise UsageError(
                f"data.preprocess.max_length is {max_length}, but the model has {limit} positions. "
                "Lower it."
            )
        self.max_length = int(max_length or min(limit, tokenizer.model_max_length))
        self._truncated = f"{{}} text(s) were cut to {self.max_length} tokens."
        own_padding = getattr(getattr(model, "config", None), "pad_token_id", 0)
        has_padding = tokenizer.pad_token_id is not None and tokenizer.pad_token_id < self._rows
        self.can_pad = has_padding and own_padding is not None
        """Whether texts can share a batch, which takes a padding token that the model knows."""

    @classmethod
    def of(cls, folder: Path, model: nn.Module, max_length: int | None) -> "Tokenizer":
        folder = folder.parent if folder.is_file() else folder
        # Without these files transformers makes up a tokenizer of five tokens, and says nothing.
        if not any(any(folder.glob(pattern)) for pattern in _VOCABULARIES):
            raise TrackevalError(f"{folder}: has no tokenizer files. {_REMEDY}")
        with quiet_transformers() as transformers, blamed_on(f"Reading the tokenizer in {folder}"):
            found = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        return cls(found, model, max_length)

    def cached_in(self, disk: ArrayCache | None) -> "Tokenizer":
        self._cache = TokenCache(self.inner, disk)
        return self

    def encode(self, texts: Any, **options: Any) -> Any:
        """Call transformers' tokenizer. It keeps a call's options, so threads must take turns."""
        with _ENCODING, quiet_transformers():
            try:
                return self.inner(texts, **options)
            except Exception as error:  # The tokenizers library has no class for its errors.
                if "UNK" not in str(error).upper() or type(error) is not Exception:
                    raise
                raise TrackevalError(
                    f"{self.inner.name_or_path}: the tokenizer has no token for a part of "
                    f"{reprlib.repr(texts)}, and none for unknown text. Give it an unk_token that "
                    "is in its vocabulary, and save it again."
                ) from None

    def require_offsets(self) -> None:
        if not self.inner.is_fast:
            raise TrackevalError(
                f"{self.inner.name_or_path}: this tokenizer does not tell which characters a token "
                "stands for, which the task needs. Save one with a tokenizer.json."
            )

    def __call__(self, texts: Sequence[Text], notes: Counter[str]) -> dict[str, Tensor]:
        """Tokenize a batch, and count the texts that are cut. Padding is on the right."""
        make = partial(self._batch, texts)
        # A single text may be a request that is being timed.
        stored = self._cache.get_or_make(self.max_length, texts, make) if len(texts) > 1 else make()
        batch = without_notes(stored, notes)
        if batch["input_ids"].size:
            self.require_embedding(int(batch["input_ids"].max()))
        names = dict.fromkeys([*self.inner.model_input_names, *batch])  # In the tokenizer's order.
        return {name: torch.from_numpy(batch[name]) for name in names if name in batch}

    def _batch(self, texts: Sequence[Text]) -> Arrays:
        batch = self.encode(
            list(texts),
            padding=len(texts) > 1,
            padding_side="right",
            truncation=True,
            max_length=self.max_length,
            return_attention_mask=True,
            return_tensors="np",
        )
        lengths = batch["attention_mask"].sum(1)
        full = [text for text, n in zip(texts, lengths, strict=True) if n >= self.max_length]
        uncut = self.encode(full)["input_ids"] if full else []
        notes = Counter(self._truncated for ids in uncut if len(ids) > self.max_length)
        self._count_unknown(batch, notes)
        return with_notes(dict(batch), notes)

    def require_embedding(self, last: int) -> None:
        if last >= self._rows:
            raise TrackevalError(
                f"A text has the token {self.inner.convert_ids_to_tokens(last)!r}, for which "
                "the model has no embedding. Remove it from the data, or use the model's own "
                "tokenizer."
            )

    def _count_unknown(self, batch: Mapping[str, Any], notes: Counter[str]) -> None:
        if (unknown := self.inner.unk_token_id) is not None:
            counts = ((batch["input_ids"] == unknown) * batch["attention_mask"]).sum(1)
            notes.update(
                UNKNOWN_TOKENS for most in 2 * counts > batch["attention_mask"].sum(1) if most
            )

    def _check_vocabulary(self) -> None:
        rows = self._rows
        added = getattr(self.inner, "added_tokens_decoder", ())
        tokens = len(self.inner) - sum(number >= rows for number in added)
        if math.isfinite(rows) and not 0 <= rows - tokens <= _most_padding(int(rows)):
            raise TrackevalError(
                f"{self.inner.name_or_path}: the tokenizer has {tokens:,} tokens, but the "
                f"model has {rows:,}, so they do not belong together. {_REMEDY}"
            )

    @cached_property
    def has_own_types(self) -> bool:
        """Whether even a single text has tokens of several types, as for XLNet."""
        return bool(np.any(self.encode(".").get("token_type_ids", 0)))

    def prompt_length(self, prompt: str) -> int:
        """Count a prompt's tokens, without a closing special token."""
        tokens = self([prompt], Counter())["input_ids"][0].tolist()
        return len(tokens) - (tokens[-1] in self.inner.all_special_ids)

    def lengths(self, texts: Sequence[Text]) -> list[int]:
        """Count each text's tokens, up to the limit."""
        lengths: list[int] = []
        for start in range(0, len(texts), 4096):
            part = list(texts[start : start + 4096])
            use, make = ["lengths", self.max_length], partial(self._lengths, part)
            lengths += self._cache.get_or_make(use, part, make)["lengths"].tolist()
        return lengths

    def long_text(self, text: str) -> Arrays:
        """Tokenize a text of any length: the tokens' `ids`, and the characters where they `end`."""

        def make() -> Arrays:
            tokens = self.encode(text, add_special_tokens=False, return_offsets_mapping=True)
            ends = [end for _, end in tokens["offset_mapping"]]
            return {"ids": np.array(tokens["input_ids"], np.int64), "end": np.array(ends, np.int64)}

        return self._cache.get_or_make("long text", [text], make)

    def _lengths(self, texts: list[Text]) -> Arrays:
        tokens = self.encode(texts, truncation=True, max_length=self.max_length)
        return {"lengths": np.array(list(map(len, tokens["input_ids"])))}


def _most_padding(rows: int) -> float:
    """How many of an embedding table's rows may have no token.

    Tables are rounded up to a multiple of a power of two, or have a few spare rows. Any more is
    another vocabulary: the cased and the uncased BERT differ by 5%.
    """
    power_of_two = rows & -rows
    return max(8, 0.02 * rows, min(power_of_two - 1, rows / 4))


def live_tokenizer(module: nn.Module) -> Any:
    """Find a live model's tokenizer: its `tokenizer`, or the one where it was loaded from."""
    if (own := getattr(module, "tokenizer", None)) is not None:
        return own
    if origin := getattr(getattr(module, "config", None), "name_or_path", None):
        with quiet_transformers() as transformers, suppress(OSError, ValueError):
            return transformers.AutoTokenizer.from_pretrained(
                origin, trust_remote_code=False, local_files_only=True
            )
    raise UsageError(
        "This live model has no tokenizer. Set `model.tokenizer` to it or, for a classifier or a "
        "language model, give tokenized samples (`input_ids`, `attention_mask` and the labels)."
    )


def _embeddings(model: Any) -> Any:
    """Return a transformers model's block of embeddings, if it has the usual one."""
    found = (each for each in model.modules() if hasattr(each, "word_embeddings"))
    return next(found, None)


def positions(model: Any) -> int:
    table = getattr(_embeddings(model), "position_embeddings", None)
    if isinstance(table, nn.Embedding):  # RoBERTa's positions start after its padding index.
        return table.num_embeddings - (0 if table.padding_idx is None else table.padding_idx + 1)
    stated = getattr(getattr(model, "config", None), "max_position_embeddings", None)
    return int(stated) if stated and stated > 0 else _NO_LIMIT  # XLNet's is -1.
