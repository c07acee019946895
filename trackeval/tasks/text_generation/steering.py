"""Logits processors and stopping criteria for transformers' `generate`."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...predict.runtime import CPU, Runtime

SAMPLING = ("do_sample", "seed", "temperature", "top_k", "top_p", "min_p", "typical_p")
TOP_K = 50  # transformers' default.
_CANDIDATES = 20


class Sampler:
    """Draws each token by the seed, the prompt and the token's place, and not by the batch."""

    def __init__(
        self,
        settings: Mapping[str, Any],
        prompts: Sequence[Sequence[int]],
        start: int,
        runtime: Runtime,
    ) -> None:
        """Prepare to sample the prompts' answers, which begin at `start` in their rows."""
        import transformers

        seed = settings.get("seed", 0)
        self._keys = [hashlib.sha256(f"{seed} {each}".encode()).digest() for each in prompts]
        self._start = start
        self._runtime = Runtime(CPU) if runtime.device.type == "mps" else runtime  # For float64.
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
        cumulative = scores.to(self._runtime.device).double().softmax(-1).cumsum(-1)
        shares = torch.tensor(drawn, dtype=torch.float64)[:, None] / (1 << 48)
        chosen = torch.searchsorted(cumulative, self._runtime.move(shares) * cumulative[:, -1:])
        return _only(scores, chosen.clamp_max(scores.shape[1] - 1))


class EnoughEnded:
    """Ends all rows once `enough` have an end token, and reads nothing back from the device."""

    def __init__(self, ends: Tensor, enough: float) -> None:
        self._ends, self._enough = ends, enough

    def __call__(self, tokens: Tensor, scores: Any, **_: Any) -> Tensor:
        over = (tokens[:, -1:] == self._ends).any(1)
        return over | (over.sum() >= self._enough)


class Ending:
    """Ends the rows whose answers are over by their text, and all of them once `enough` are."""

    def __init__(self, is_over: Callable[[list[int]], bool], start: int, enough: float) -> None:
        self._is_over, self._start, self._enough = is_over, start, enough

    def __call__(self, tokens: Tensor, scores: Any, **_: Any) -> Tensor:
        over = list(map(self._is_over, tokens[:, self._start :].tolist()))
        return torch.tensor(over, device=tokens.device) | (sum(over) >= self._enough)


class GuidedToken(NamedTuple):
    """One token of a text that a model was led along."""

    token: int
    log_probability: float


class Guide:
    """Leads one answer along a given text, by tokens that are as good as tied with the best.

    White space does not count, since servers and templates trim it. Several tokens may fit, such as
    `"` and `",`, of which only one leads on. The likeliest is taken, and the rest are kept.
    """

    def __init__(
        self,
        text: str,
        has_ended: bool,
        decode: Callable[[list[int]], str],
        ends: Sequence[int],
        largest_gap: float,
    ) -> None:
        """Start at the text's beginning. Unless it `has_ended`, anything may follow it."""
        self._wanted, self._has_ended = _bare(text), has_ended
        self._decode, self._ends, self._largest_gap = decode, ends, largest_gap
        self._steps: list[GuidedToken] = []
        self._repeated: list[GuidedToken] = []
        self._untried: list[list[GuidedToken]] = []
        self._is_lost = False

    @property
    def is_over(self) -> bool:
        return self._is_lost or self._has_arrived(self._tokens)

    @property
    def steps(self) -> list[GuidedToken] | None:
        """The tokens so far, or None if they have not come near the text.

        Other tokens for the same text may reach the limit a little before its end.
        """
        said = _bare(self._decode(self._tokens))
        return self._steps if not self._is_lost and 2 * len(said) >= len(self._wanted) else None

    def turn_back(self) -> bool:
        """If the way was lost, prepare to take the last tie differently. Tell whether it does."""
        if self.steps is not None or not self._untried:
            return False
        self._steps, self._repeated, self._is_lost = [], self._untried.pop(), False
        return True

    def choose(self, scores: Tensor) -> int:
        best = scores.log_softmax(-1).topk(min(_CANDIDATES, len(scores)))
        likeliest = list(map(GuidedToken, best.indices.tolist(), best.values.tolist()))
        if self.is_over:
            return likeliest[0].token
        least = likeliest[0].log_probability - self._largest_gap
        fitting = self._repeated[len(self._steps) :][:1] or [
            each for each in likeliest if each.log_probability >= least and self._fits(each.token)
        ]
        if not fitting:
            self._is_lost = True
            return likeliest[0].token
        self._untried += [[*self._steps, other] for other in reversed(fitting[1:])]
        self._steps.append(fitting[0])
        return fitting[0].token

    def _fits(self, token: int) -> bool:
        longer = [*self._tokens, token]
        goes_on = token not in self._ends and self._wanted.startswith(_bare(self._decode(longer)))
        return goes_on or self._has_arrived(longer)

    @property
    def _tokens(self) -> list[int]:
        return [step.token for step in self._steps]

    def _has_arrived(self, tokens: list[int]) -> bool:
        said = _bare(self._decode(tokens))
        if tokens and tokens[-1] in self._ends:
            return said == self._wanted
        return not self._has_ended and said.startswith(self._wanted)


def lead(guides: Sequence[Guide], tokens: Tensor, scores: Tensor) -> Tensor:
    """Force each row's next token to be its guide's choice, as a logits processor."""
    chosen = [[each.choose(row)] for each, row in zip(guides, scores, strict=True)]
    return _only(scores, torch.tensor(chosen))


def _bare(text: str) -> str:
    """Remove white space, and the mark of a character whose bytes are still to come."""
    return "".join(text.replace("\ufffd", "").split())


def _only(scores: Tensor, chosen: Tensor) -> Tensor:
    return torch.full_like(scores, -torch.inf).scatter_(1, chosen.to(scores.device), 0.0)
