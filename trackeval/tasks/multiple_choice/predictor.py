"""The log-likelihood of each choice after its question, as lm-evaluation-harness computes it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...predict.chat import ChatTemplate, Conversation
from ...predict.errors import UnreadableSampleError
from ...predict.logits import PiecewiseLogits
from ...predict.model import Model
from ...predict.predictor import Notes, Outputs, Predictions, Predictor, Request
from ...predict.recipe import Recipe
from ...predict.token_batches import by_length
from ...predict.user import UserPredictor, entry, numbers
from .trees import Tree, TreeRows, has_branches, padded, tree_inputs, trees_of, widest_tree


class ChoiceQuestion(NamedTuple):
    text: str
    choices: list[str]
    where: str = "the question"
    """The file and the line that it came from, for errors."""


class _Prepared(NamedTuple):
    choices: list[str]
    trees: list[Tree]


class _Group(NamedTuple):
    """The rows of one forward pass, and what is scored of them in the order of its places."""

    rows: TreeRows
    has_branches: bool
    places: NDArray[np.int64]
    """Where the scored tokens are predicted, in the flattened rows."""
    targets: NDArray[np.int64]
    owners: NDArray[np.int64]
    """Each target's choice, counted through the whole batch."""


class _Questions(NamedTuple):
    choices: list[list[str]]
    groups: list[_Group]


class Chooser(Predictor):
    """Predicts each choice's log-likelihood in `scores`, and the likeliest `choice`."""

    has_fast_path = False

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self._tokenizer, self._limit = model.tokenizer(None), recipe.preprocess["max_length"]
        self._template = ChatTemplate(self._tokenizer.inner) if recipe.preprocess["chat"] else None
        self._logits = PiecewiseLogits(model.module, model.runtime)
        self._widest = 0 if recipe.one_at_a_time else widest_tree(model, self._logits)

    def input_of(self, request: Request) -> ChoiceQuestion:
        return question_of(request)

    def preprocess(self, given: ChoiceQuestion) -> _Prepared:
        """Tokenize a question and its choices, each as a whole text, and lay them out as trees."""
        prompt, gap = given.text, " "
        if self._template:
            asked = Conversation([{"role": "user", "content": prompt}], [], None, given.where)
            prompt, gap = self._template.render(asked, 1), ""
        texts = [prompt.rstrip(), *(prompt + gap + choice for choice in given.choices)]
        question, *wholes = self._tokenizer.encode(texts, add_special_tokens=False)["input_ids"]
        choices = [whole[len(question) :] for whole in wholes]
        if not (question and all(choices)):
            raise UnreadableSampleError(f"{given.where} has a text with no token of its own")
        start = self.recipe.preprocess["start"]
        question = question if question[: len(start)] == start else start + question
        if (length := len(question) + max(map(len, choices)) - 1) > self._limit:
            raise UnreadableSampleError(
                f"{given.where} has {length:,} tokens with its longest choice, and the model "
                f"takes {self._limit:,}"
            )
        self._tokenizer.require_embedding(max(map(max, [question, *choices])))
        return _Prepared(given.choices, trees_of(question, choices, self._widest))

    def collate(self, prepared: Sequence[_Prepared], notes: Notes) -> _Questions:
        firsts = accumulate((len(each.choices) for each in prepared), initial=0)
        trees = [(t, n) for each, n in zip(prepared, firsts, strict=False) for t in each.trees]
        # A text that is too long for our mask must not share a pass with a tree that needs it.
        short = [each for each in trees if len(each[0].tokens) <= self._widest]
        long = [each for each in trees if len(each[0].tokens) > self._widest]
        groups = [*self._groups(long), *self._groups(short)]
        return _Questions([each.choices for each in prepared], groups)

    def forward(self, batch: _Questions) -> Outputs:
        return Outputs({"found": list(map(self._log_probabilities, batch.groups)), "batch": batch})

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        choices, groups = columns["batch"]
        counts = list(map(len, choices))
        owners = np.concatenate([group.owners for group in groups])
        totals = np.bincount(owners, torch.cat(columns["found"]).numpy(), sum(counts))
        return _chosen(choices, torch.split(torch.from_numpy(totals), counts))

    def _groups(self, trees: list[tuple[Tree, int]]) -> Iterator[_Group]:
        """Group trees by length. Each comes with the number of its question's first choice."""
        alone = self.recipe.one_at_a_time or not self._logits.is_piecewise
        lengths = [len(tree.tokens) for tree, _ in trees]
        for members in by_length(lengths, self.runtime.device, alone=alone):
            own, width = [trees[n][0] for n in members], lengths[members[0]]
            scored = sorted(
                (row * width + place, token, trees[n][1] + choice)
                for row, n in enumerate(members)
                for place, token, choice in trees[n][0].scored
            )
            yield _Group(padded(own), any(map(has_branches, own)), *np.array(scored).T.copy())

    def _log_probabilities(self, group: _Group) -> Tensor:
        places, sources = np.unique(group.places, return_inverse=True)
        wanted = np.zeros(group.rows.tokens.shape, np.bool_)
        wanted.flat[places] = True
        arrays = (group.rows.tokens, sources, group.targets)
        tokens, rows, targets = self.runtime.move(list(map(torch.from_numpy, arrays)))
        named = tree_inputs(self.model, group.rows) if group.has_branches else {}
        found, done = [], 0
        for piece in self._logits.at(tokens, torch.from_numpy(wanted), **named):
            own = slice(*np.searchsorted(sources, [done, done + len(piece)]))
            logits, within = piece.float(), rows[own] - done
            chosen = logits.sub_(logits.amax(1, keepdim=True))[within, targets[own]]
            found.append(chosen - logits.exp_().sum(1).log()[within])
            done += len(piece)
        return torch.cat(found)


class UserChooser(UserPredictor):
    """Chooses by the `scores` that the user's function gives a `question` and its `choices`."""

    def input_of(self, request: Request) -> ChoiceQuestion:
        return question_of(request)

    def preprocess(self, given: ChoiceQuestion) -> dict[str, Any]:
        return {"question": given.text, "choices": given.choices}

    def forward(self, batch: list[list[Any]]) -> Outputs:
        choices = [each["choices"] for piece in batch for each in piece]
        outputs = super().forward(batch)
        return Outputs({**outputs.columns, "choices": choices}, outputs.raw)

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        pairs = zip(columns["answers"], columns["choices"], strict=True)
        scores = [numbers(entry(answer, "scores"), "scores", len(own)) for answer, own in pairs]
        return _chosen(columns["choices"], scores)


def question_of(request: Request) -> ChoiceQuestion:
    choices = list(request.get("choices", ()))
    if len(choices) < 2 or not all(isinstance(each, str) and each.strip() for each in choices):
        raise UnreadableSampleError("it needs two or more texts in `choices`, and none empty")
    return ChoiceQuestion(request["question"], choices)


def _chosen(choices: list[list[str]], scores: Sequence[Tensor]) -> Predictions:
    """Pick each question's best choice, plainly and by the character. A tie goes to the first."""
    columns: dict[str, Any] = {"scores": list(scores)}
    pairs = zip(scores, choices, strict=True)
    by_character = [each / torch.tensor(list(map(len, own))) for each, own in pairs]
    for suffix, values in (("", scores), ("_norm", by_character)):
        best = columns[f"prediction{suffix}"] = [int(each.argmax()) for each in values]
        columns[f"choice{suffix}"] = [own[n] for own, n in zip(choices, best, strict=True)]
    return columns
