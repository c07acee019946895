"""The loss of a causal language model on windows of tokens."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...predict.chat import ChatTemplate, Conversation
from ...predict.errors import TrackevalError, UnreadableSampleError, UsageError
from ...predict.inputs import text_of
from ...predict.logits import PiecewiseLogits
from ...predict.model import Model
from ...predict.predictor import Notes, Outputs, Predictions, Predictor, Request
from ...predict.recipe import Recipe
from ...predict.token_batches import by_length
from ...predict.tokenizers import Text, Tokenizer
from ...predict.user import UserPredictor, number_each
from .windows import Window, windows_of


class _Group(NamedTuple):
    """Windows that are padded to one length."""

    tokens: NDArray[np.int64]
    scored: NDArray[np.bool_]
    owners: NDArray[np.intp]
    """For each scored token, the input that it belongs to."""


class _Windows(NamedTuple):
    inputs: int
    groups: list[_Group]


class LanguageModel(Predictor):
    """Predicts the mean `loss` of an input's `tokens`, their sum `nll`, and how many are `correct`.

    An input is a text, a prompt with its completion, a conversation, a sequence of tokens, or a
    list of windows.
    """

    has_fast_path = False

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self.length, self.stride = recipe.preprocess["max_length"], recipe.preprocess["stride"]
        self.restarts = recipe.preprocess["bos"] == "each"
        self.logits = PiecewiseLogits(model.module, model.runtime)

    @property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer, read only when a text needs it: a model that gets tokens may have none."""
        return self.model.tokenizer(self.length)

    @cached_property
    def template(self) -> ChatTemplate:
        self.tokenizer.require_offsets()
        return ChatTemplate(self.tokenizer.inner)

    def input_of(self, request: Request) -> list[Window]:
        """Make a request's windows. A `text_pair` is scored as the completion of `text`."""
        if not (windows := self.preprocess(text_of(request, raw=True))):
            raise UnreadableSampleError("it has no token to score. Give a longer text")
        return windows

    def preprocess(self, given: Text | Conversation | Window | list[Window]) -> list[Window]:
        if isinstance(given, list):
            return given
        whole = given if isinstance(given, Window) else self.tokenized(given)
        return windows_of(whole, self.length, self.stride, restart=self.restarts)

    def tokenized(self, given: Text | Conversation) -> Window:
        """Return all of an input's tokens, before they are cut into windows."""
        return self._chat(given) if isinstance(given, Conversation) else self._document(given)

    def collate(self, prepared: Sequence[list[Window]], notes: Notes) -> _Windows:
        windows = [window for each in prepared for window in each]
        owners = np.repeat(np.arange(len(prepared)), list(map(len, prepared)))
        alone = self.recipe.one_at_a_time or not self.logits.is_piecewise
        groups = by_length([len(w.tokens) for w in windows], self.runtime.device, alone=alone)
        padded = [self._padded([windows[row] for row in rows], owners[rows]) for rows in groups]
        return _Windows(len(prepared), padded)

    def forward(self, batch: _Windows) -> Outputs:
        scores = list(map(self._score, batch.groups))
        losses, hits = [each[0] for each in scores], [each[1] for each in scores]
        return Outputs({"losses": losses, "hits": hits, "batch": batch})

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        inputs, groups = columns["batch"]
        nll, correct, tokens = np.zeros((3, inputs))
        for group, losses, hits in zip(groups, columns["losses"], columns["hits"], strict=True):
            nll += np.bincount(group.owners, losses.numpy(), inputs)
            correct += np.bincount(group.owners, hits.numpy(), inputs)
            tokens += np.bincount(group.owners, minlength=inputs)
        return {
            "loss": nll / np.maximum(tokens, 1),
            "nll": torch.from_numpy(nll),
            "correct": correct.astype(np.int64),
            "tokens": tokens.astype(np.int64),
        }

    def sequence(self, tokens: list[int], skipped: int = 0) -> Window:
        """Return all of a text's tokens, of which the first `skipped` are only read."""
        self.tokenizer.require_embedding(max(tokens, default=0))
        start = self._start(tokens)
        whole = np.array(start + tokens, np.int64)
        return Window(whole, np.arange(len(whole)) >= len(start) + skipped)

    def _document(self, text: Text) -> Window:
        """Tokenize a text, or a prompt and its completion. A token that spans both is scored."""
        encode = partial(self.tokenizer.encode, add_special_tokens=False)
        tokens = encode("".join(text))["input_ids"]
        prompt = [] if isinstance(text, str) else encode(text[0])["input_ids"]
        differing = (n for n, own in enumerate(prompt) if tokens[n : n + 1] != [own])
        return self.sequence(tokens, next(differing, len(prompt)))

    def _chat(self, conversation: Conversation) -> Window:
        """Tokenize a conversation whole, and score each token that overlaps a scored turn."""
        text = self.template.render(conversation)
        found = self.tokenizer.encode(text, add_special_tokens=False, return_offsets_mapping=True)
        whole = self.sequence(found["input_ids"])
        starts, ends = np.array(found["offset_mapping"]).reshape(-1, 2).T
        scored = np.zeros(len(starts), np.bool_)
        for start, end in self.template.answers(conversation, text):
            scored |= (ends > start) & (starts < end)
        return Window(whole.tokens, np.pad(scored, (len(whole.tokens) - len(scored), 0)))

    def _start(self, tokens: list[int]) -> list[int]:
        """Return the BOS token to put first, unless none is wanted or the tokens begin with it."""
        inner, bos = self.tokenizer.inner, self.recipe.preprocess["bos"]
        token = inner.eos_token_id if inner.bos_token_id is None else inner.bos_token_id
        if bos and token is None:
            raise UsageError(
                "The tokenizer has no BOS or EOS token. Set data.preprocess.bos=false."
            )
        return [token] if bos and tokens[:1] != [token] else []

    def _padded(self, windows: Sequence[Window], owners: NDArray[np.intp]) -> _Group:
        width = max(len(each.tokens) for each in windows)
        tokens = np.stack([np.pad(w.tokens, (0, width - len(w.tokens)), "edge") for w in windows])
        scored = np.stack([np.pad(w.scored, (0, width - len(w.tokens))) for w in windows])
        if tokens.max() >= self.logits.vocabulary or tokens.min() < 0:
            raise TrackevalError(f"The model has no token {tokens.max()}. Use its own tokenizer.")
        return _Group(tokens, scored, np.repeat(owners, scored.sum(1)))

    def _score(self, group: _Group) -> tuple[Tensor, Tensor]:
        """Return each scored token's loss, and whether it was the most probable."""
        tokens, scored, _ = group
        inputs, targets = self.runtime.move([torch.from_numpy(x) for x in (tokens, tokens[scored])])
        places = torch.from_numpy(np.roll(scored, -1, 1))
        losses, hits, done = [], [], 0
        for piece in self.logits.at(inputs, places):
            logits, own = piece.float(), targets[done : (done := done + len(piece))]
            top, best = logits.max(1)
            chosen = logits.sub_(top[:, None]).gather(1, own[:, None])[:, 0]
            # Not `cross_entropy`: on a CPU, its sum over 50,000 tokens comes out 1e-5 too low.
            losses.append(logits.exp_().sum(1).log() - chosen)
            hits.append(best == own)
        return torch.cat(losses), torch.cat(hits)


class UserLanguageModel(UserPredictor):
    """Predicts the loss that the user's function gives for a text, or a prompt's completion."""

    def input_of(self, request: Request) -> Text:
        return text_of(request, raw=True)

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        loss, tokens = (number_each(columns["answers"], name) for name in ("loss", "tokens"))
        return {"loss": loss, "nll": loss * tokens, "tokens": tokens.long().numpy()}
