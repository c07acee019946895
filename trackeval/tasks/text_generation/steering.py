"""Logits processors and stopping criteria for transformers' `generate`."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...predict.errors import TrackevalError

SAMPLING = ("do_sample", "seed", "temperature", "top_k", "top_p", "min_p", "typical_p")
TOP_K = 50  # transformers' default.
_CANDIDATES = 20


class Finite:
    """Notices NaN, of which `argmax` would make an ordinary token."""

    def __init__(self) -> None:
        self._seen: Tensor | bool = False

    def __call__(self, tokens: Tensor, scores: Tensor) -> Tensor:
        self._seen = ~scores.amax().isfinite() | self._seen
        return scores

    def require(self, precision: str) -> None:
        if self._seen:
            remedy = "Check the weights" if precision == "fp32" else "Try evaluate.precision=fp32"
            raise TrackevalError(
                f"The model's logits are not finite (NaN or infinity) in {precision}. {remedy}."
            )


class Sampler:
    """Draws each token by the seed, the prompt and the token's place, and not by the batch."""

    def __init__(
        self, settings: Mapping[str, Any], prompts: Sequence[Sequence[int]], start: int
    ) -> None:
        """`start` is where the answers begin in the rows of tokens."""
        import transformers

        seed = settings.get("seed", 0)
        self._keys = [hashlib.sha256(f"{seed} {each}".encode()).digest() for each in prompts]
        self._start = start
        warpers = (
            (transformers.TemperatureLogitsWarper, float(settings.get("temperature", 1)), 1),
            (transformers.TopKLogitsWarper, settings.get("top_k", TOP_K), 0),
            (transformers.TopPLogitsWarper, settings.get("top_p", 1), 1),
            (transformers.MinPLogitsWarper, settings.get("min_p", 0), 0),
            (transformers.TypicalLogitsWarper, settings.get("typical_p", 1), 1),
        )
        self._warpers = [kind(value) for kind, value, neutral in warpers if value != neutral]

    def __call__(self, tokens: Tensor, scores: Tensor) -> Tensor:
        for warper in self._warpers:
            scores = warper(tokens, scores)
        place = (tokens.shape[1] - self._start).to_bytes(4)
        drawn = [int.from_bytes(hashlib.sha256(key + place).digest()[:6]) + 1 for key in self._keys]
        cumulative = scores.cpu().double().softmax(-1).cumsum(-1)
        shares = torch.tensor(drawn, dtype=torch.float64)[:, None] / (1 << 48)
        chosen = torch.searchsorted(cumulative, shares * cumulative[:, -1:])
        return _only(scores, chosen.clamp_max(scores.shape[1] - 1))


class Ending:
    """Ends the rows whose answers are over, and all of them once `enough` are."""

    def __init__(self, is_over: Callable[[list[int]], bool], start: int, enough: float) -> None:
        self._is_over, self._start, self._enough = is_over, start, enough

    def __call__(self, tokens: Tensor, scores: Any, **_: Any) -> Tensor:
        over = list(map(self._is_over, tokens[:, self._start :].tolist()))
        return torch.tensor(over, device=tokens.device) | (sum(over) >= self._enough)


class Step(NamedTuple):
    """One token of a text that a model was led along."""

    token: int
    log_probability: float
    gap: float
    """By how much the logit of the model's own choice was higher."""


class Follower:
    """Leads one prompt's answer along a given text, by the likeliest token that fits it."""

    def __init__(self, fits: Callable[[list[int]], bool]) -> None:
        self._fits = fits
        self.steps: list[Step] = []
        self.is_lost = False
        """Whether none of the likeliest tokens has fitted."""

    @property
    def tokens(self) -> list[int]:
        return [step.token for step in self.steps]

    def __call__(self, tokens: Tensor, scores: Tensor) -> Tensor:
        best = scores[0].log_softmax(-1).topk(min(_CANDIDATES, scores.shape[1]))
        said, values = self.tokens, best.values.tolist()
        for value, token in zip(values, best.indices.tolist(), strict=True):
            if not self.is_lost and self._fits([*said, token]):
                self.steps.append(Step(token, value, values[0] - value))
                return _only(scores, torch.tensor([[token]]))
        self.is_lost = True
        return scores


def _only(scores: Tensor, chosen: Tensor) -> Tensor:
    return torch.full_like(scores, -torch.inf).scatter_(1, chosen.to(scores.device), 0.0)
