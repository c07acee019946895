"""Tagging words with a model that tags pieces of words."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...predict.errors import TrackevalError, UsageError
from ...predict.model import Model
from ...predict.predictor import Notes, Outputs, Predictions, Predictor, Request
from ...predict.recipe import Recipe
from ...predict.token_batches import by_length
from ...predict.user import UserPredictor, entry, numbers

_WINDOWS = "{} sentence(s) were longer than the model's limit, and went in overlapping windows."
_Words = Sequence[str]


class _Window(NamedTuple):
    tokens: dict[str, list[int]]
    places: list[int]
    """Where the words that take their tags from this window have their first pieces."""


class _Sentences(NamedTuple):
    words: Sequence[_Words]
    windows: list[_Window]
    groups: list[list[int]]
    """The windows that are padded together."""


class Tagger(Predictor):
    """Predicts each word's tag and its probability, from the word's first piece."""

    has_fast_path = False

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self._tokenizer = tokenizer = model.tokenizer(recipe.preprocess["max_length"])
        tokenizer.require_offsets()
        # Such a tokenizer, RoBERTa's for one, marks a word's start by the space before it.
        adds_none = getattr(tokenizer.inner, "add_prefix_space", True) is False
        self._space = " " * recipe.preprocess.get("prefix_space", adds_none)

    def input_of(self, request: Request) -> _Words:
        return _words_of(request)

    def lengths(self, texts: Sequence[_Words]) -> list[int]:
        return list(map(len, self._encode(texts)["input_ids"]))

    def collate(self, prepared: Sequence[_Words], notes: Notes) -> _Sentences:
        windows = self._windows([words or ["."] for words in prepared], notes)
        alone = self.recipe.one_at_a_time or not self._tokenizer.can_pad
        lengths = [len(each.tokens["input_ids"]) for each in windows]
        groups = list(by_length(lengths, self.runtime.device, alone=alone))
        return _Sentences(prepared, windows, groups)

    def forward(self, batch: _Sentences) -> Outputs:
        found: dict[int, Tensor] = {}
        for rows in batch.groups:
            found |= zip(rows, self._logits([batch.windows[row] for row in rows]), strict=True)
        logits = torch.cat([found[row] for row in range(len(found))])
        return Outputs({"logits": logits, "words": batch.words})

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        """Choose each word's tag. The logits have a row for each word of each sentence in turn."""
        names, sentences = self.recipe.classes or [], columns["words"]
        pieces = columns["logits"].softmax(1).split([len(words) or 1 for words in sentences])
        chances = [each[: len(words)] for each, words in zip(pieces, sentences, strict=True)]
        tags = [[names[number] for number in each.argmax(1).tolist()] for each in chances]
        return {"words": sentences, "tags": tags, "confidences": [x.amax(1) for x in chances]}

    def _encode(self, sentences: Sequence[_Words]) -> Any:
        spaced = [[self._space + word for word in words] for words in sentences]
        return self._tokenizer.encode(spaced, is_split_into_words=True, return_attention_mask=True)

    def _windows(self, sentences: Sequence[_Words], notes: Notes) -> list[_Window]:
        encoded, windows = self._encode(sentences), []
        for row, words in enumerate(sentences):
            owners, tokens = encoded.word_ids(row), {n: each[row] for n, each in encoded.items()}
            if lost := set(range(len(words))) - set(owners):  # Such as a lone control character.
                stand_in = self._tokenizer.inner.unk_token or "?"
                again = self._encode([[stand_in if n in lost else w for n, w in enumerate(words)]])
                owners, tokens = again.word_ids(0), {n: each[0] for n, each in again.items()}
            self._tokenizer.require_embedding(max(tokens["input_ids"]))
            windows += (own := self._cut(tokens, owners))
            notes.update([_WINDOWS] * (len(own) > 1))
        return windows

    def _cut(self, tokens: dict[str, list[int]], owners: list[int | None]) -> list[_Window]:
        """Cut a sentence into windows that overlap by half. A word goes where it is central."""
        body = [place for place, owner in enumerate(owners) if owner is not None]
        begin, end = body[0], body[-1] + 1
        if (room := self._tokenizer.max_length - (len(owners) - (end - begin))) < 1:
            raise UsageError("data.preprocess.max_length leaves no room for a word. Raise it.")
        starts = [*range(begin, end - room, max(1, room // 2)), max(begin, end - room)]
        windows = [
            _Window(
                {n: t[:begin] + t[s : min(s + room, end)] + t[end:] for n, t in tokens.items()},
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
            windows[number].places.append(place - starts[number] + begin)
        return [window for window in windows if window.places]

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
        places = [row * logits.shape[1] + n for row, w in enumerate(windows) for n in w.places]
        chosen = logits.flatten(0, 1)[self.runtime.move(torch.tensor(places))].float()
        return list(torch.split(chosen, [len(w.places) for w in windows]))


class UserTagger(UserPredictor):
    """Checks the `tags` that the user's function gives the words. `confidences` default to 1."""

    def input_of(self, request: Request) -> _Words:
        return _words_of(request)

    def forward(self, batch: list[list[Any]]) -> Outputs:
        sentences = [list(words) for piece in batch for words in piece]
        outputs = super().forward(batch)
        return Outputs({**outputs.columns, "words": sentences}, outputs.raw)

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        tags, confidences = [], []
        for words, answer in zip(columns["words"], columns["answers"], strict=True):
            tags.append(said := list(entry(answer, "tags")))
            if len(said) != len(words) or not all(isinstance(tag, str) for tag in said):
                raise TrackevalError(
                    f"load.predictor's function gave the tags {said!r:.80} for {len(words)} words. "
                    "Give one for each word, by its name."
                )
            given = answer.get("confidences", [1] * len(words))
            confidences.append(numbers(given, "confidences", len(words)).float())
        return {"words": columns["words"], "tags": tags, "confidences": confidences}


def _words_of(request: Request) -> _Words:
    """Split a request's text into words, at its spaces."""
    return str(request["text"]).split()
