"""Tagging words with a model that tags pieces of words."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from trackeval.errors import TrackevalError, UsageError
from trackeval.evaluation.device import Runtime
from trackeval.evaluation.predictor import Predictions, Predictor
from trackeval.evaluation.repeatability import check_independence
from trackeval.loading.checkpoint import LoadedModel
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.quiet import quiet_transformers
from trackeval.predict.token_batches import by_length
from trackeval.tasks.common.inputs import tokenizer_for

_WINDOWS = "{} sentence(s) were longer than the model's limit, and went in overlapping windows."
_Words = Sequence[str]


class _Window(NamedTuple):
    sentence: int
    tokens: dict[str, list[int]]
    words: list[int]
    """Those that take their tags from this window."""
    places: list[int]
    """Of their first pieces."""


class Tagger(Predictor):
    """Predicts each sentence's `probabilities`: a row for each word, from its first piece."""

    has_fast_path = False

    def __init__(self, model: LoadedModel, max_length: int | None, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        length = max_length or model.checkpoint.preprocess.get("max_length")
        self._tokenizer = tokenizer = tokenizer_for(model, length)
        tokenizer.require_offsets()
        # Such a tokenizer, RoBERTa's for one, marks a word's start by the space before it.
        self._space = " " * (getattr(tokenizer.inner, "add_prefix_space", True) is False)
        self.recipe.preprocess = {"max_length": tokenizer.max_length}
        source = "data.preprocess" if max_length else "the checkpoint"
        shown = f"windows of at most {tokenizer.max_length} tokens"
        self.settings.append(ResolvedSetting("length", shown, source))

    def lengths(self, sentences: Sequence[_Words]) -> list[int]:
        return list(map(len, self._encode(sentences)["input_ids"]))

    def probe(self, words: _Words) -> int:
        """Return the number of tags, and find whether padding changes them."""
        short, long = self._windows([words[:2], [*words[:8], *"....."]], Counter())[:2]
        padded = self._logits([short, long] if self._tokenizer.can_pad else [short])[0]
        check_independence(self, padded, lambda: self._logits([short])[0])
        return padded.shape[1]

    def predict(self, inputs: Sequence[_Words]) -> Predictions:
        windows = self._windows(inputs, notes := Counter[str]())
        alone = self.card.one_at_a_time or not self._tokenizer.can_pad
        found: dict[int, Tensor] = {}
        lengths = [len(each.tokens["input_ids"]) for each in windows]
        for rows in by_length(lengths, self.runtime.device, alone=alone):
            found |= zip(rows, self._logits([windows[row] for row in rows]), strict=True)
        chances = [torch.empty(len(words), found[0].shape[1]) for words in inputs]
        for row, window in enumerate(windows):
            chances[window.sentence][window.words] = found[row].softmax(1)
        confidence = torch.stack([each.amax(1).mean() for each in chances])
        return Predictions({"probabilities": chances, "confidence": confidence}, notes=notes)

    def _encode(self, sentences: Sequence[_Words]) -> Any:
        spaced = [[self._space + word for word in words] for words in sentences]
        with quiet_transformers():
            return self._tokenizer.inner(
                spaced, is_split_into_words=True, return_attention_mask=True
            )

    def _windows(self, sentences: Sequence[_Words], notes: Counter[str]) -> list[_Window]:
        encoded, windows = self._encode(sentences), []
        for row, words in enumerate(sentences):
            owners, tokens = encoded.word_ids(row), {n: each[row] for n, each in encoded.items()}
            if lost := set(range(len(words))) - set(owners):  # Such as a lone control character.
                stand_in = self._tokenizer.inner.unk_token or "?"
                again = self._encode([[stand_in if n in lost else w for n, w in enumerate(words)]])
                owners, tokens = again.word_ids(0), {n: each[0] for n, each in again.items()}
            self._tokenizer.require_embedding(max(tokens["input_ids"]))
            windows += (own := self._cut(row, tokens, owners))
            notes.update([_WINDOWS] * (len(own) > 1))
        return windows

    def _cut(
        self, row: int, tokens: dict[str, list[int]], owners: list[int | None]
    ) -> list[_Window]:
        """Windows overlap by half, and a word goes to the one that it is most in the middle of."""
        body = [place for place, owner in enumerate(owners) if owner is not None]
        begin, end = body[0], body[-1] + 1
        if (room := self._tokenizer.max_length - (len(owners) - (end - begin))) < 1:
            raise UsageError("data.preprocess.max_length leaves no room for a word. Raise it.")
        starts = [*range(begin, end - room, max(1, room // 2)), max(begin, end - room)]
        windows = [
            _Window(
                row,
                {n: t[:begin] + t[s : min(s + room, end)] + t[end:] for n, t in tokens.items()},
                [],
                [],
            )
            for s in starts
        ]
        number = 0
        for place in (each for each in body if each == begin or owners[each] != owners[each - 1]):
            while (
                number + 1 < len(starts) and 2 * place >= starts[number] + starts[number + 1] + room
            ):
                number += 1
            windows[number].words.append(owners[place] or 0)
            windows[number].places.append(place - starts[number] + begin)
        return [window for window in windows if window.words]

    def _logits(self, windows: Sequence[_Window]) -> list[Tensor]:
        padding = {"input_ids": self._tokenizer.inner.pad_token_id or 0}
        batch = {
            name: pad_sequence(
                [torch.tensor(w.tokens[name]) for w in windows], True, padding.get(name, 0)
            )
            for name in windows[0].tokens
        }
        output = self.runtime.call(self.model.module, **self.runtime.move(batch))
        logits = output.get("logits") if isinstance(output, dict) else output
        if not isinstance(logits, Tensor) or logits.shape[:-1] != batch["input_ids"].shape:
            raise TrackevalError(
                "A tagger must return scores of the shape [sentences, tokens, tags], alone or as "
                "`logits`. Check the model and `task`."
            )
        return [each[w.places] for each, w in zip(logits.float().cpu(), windows, strict=True)]
