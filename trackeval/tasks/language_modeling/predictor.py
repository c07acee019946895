"""The loss of a causal language model on windows of tokens."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trackeval.errors import TrackevalError, UsageError
from trackeval.evaluation.device import Runtime
from trackeval.evaluation.optimize.fast_path import TOLERANCE
from trackeval.evaluation.predictor import Predictions, Predictor
from trackeval.evaluation.repeatability import check_independence
from trackeval.loading.checkpoint import LoadedModel
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.quiet import quiet_transformers
from trackeval.predict.token_batches import by_length
from trackeval.predict.tokenizers import Tokenizer, positions
from trackeval.tasks.common.inputs import tokenizer_for
from trackeval.tasks.language_modeling.logits import PiecewiseLogits
from trackeval.tasks.language_modeling.options import WindowPreprocess
from trackeval.tasks.language_modeling.windows import Window, windows_of

_USUAL_LENGTH = 1024


class LanguageModel(Predictor):
    """An input is a list of windows. Predicts its summed loss `nll`, and its `correct` tokens."""

    has_fast_path = False

    def __init__(self, model: LoadedModel, given: WindowPreprocess, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        stated = given.model_dump(exclude_none=True)
        stored = {} if "max_length" in stated else model.checkpoint.preprocess
        settings, limit = stored | stated, positions(model.module)
        self.length = int(settings.get("max_length") or min(limit, _USUAL_LENGTH))
        self.stride = int(settings.get("stride") or self.length // 2)
        if self.length < 2 or not self.stride <= self.length <= limit:
            raise UsageError(
                f"data.preprocess needs stride ({self.stride}) ≤ max_length ({self.length}) ≤ the "
                f"model's {limit} positions, and max_length ≥ 2. Correct them."
            )
        self._stated, self._bos = stated, settings.get("bos")
        self._logits = PiecewiseLogits(model.module, runtime)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return tokenizer_for(self.model, self.length).cached_in(self.runtime.disk)

    def set_protocol(self, usual_bos: bool) -> dict[str, Any]:
        """`usual_bos` suits the data, and holds unless `bos` is set. Returns the settings."""
        self._bos = self._stated.get("bos", usual_bos)
        self.recipe.preprocess = {
            "max_length": self.length,
            "stride": self.stride,
            "bos": self._bos,
        }
        first = "a BOS token first" if self._bos else "no BOS token added"
        shown = f"{self.length} tokens every {self.stride}, {first}"
        source = "data.preprocess" if self._stated else "defaults"
        self.settings.append(ResolvedSetting("windows", shown, source))
        return dict(self.recipe.preprocess)

    def encode(self, text: str) -> Any:
        with quiet_transformers():
            return self.tokenizer.inner(text, add_special_tokens=False)

    def sequence(self, tokens: list[int], skipped: int = 0) -> Window:
        """All of a text's tokens, of which the first `skipped` are only read."""
        self.tokenizer.require_embedding(max(tokens, default=0))
        start = self._start(tokens)
        whole = np.array(start + tokens, np.int64)
        return Window(whole, np.arange(len(whole)) >= len(start) + skipped)

    def document(self, text: str | Sequence[str]) -> list[Window]:
        """Of a prompt and its completion, a token that spans both is scored."""
        tokens = self.encode("".join(text))["input_ids"]
        prompt = [] if isinstance(text, str) else self.encode(text[0])["input_ids"]
        differing = (n for n, own in enumerate(prompt) if tokens[n : n + 1] != [own])
        whole = self.sequence(tokens, next(differing, len(prompt)))
        return windows_of(whole, self.length, self.stride)

    def probe(self) -> None:
        """No token may see a later one: the loss would mean nothing, and padding need a mask."""
        tokens = self.runtime.move(torch.tensor([[1, 2, 3, 4, 5, 6], [1, 2, 3, 7, 7, 7]]))
        own = self._logits.probe(tokens[:1])[0]
        if len(own) != tokens.shape[1]:
            raise TrackevalError("The model must return logits for every token, not only the last.")
        other, shared = self._logits.whole(tokens[1:])[0], int((tokens[0] == tokens[1]).sum())
        tolerance = TOLERANCE[self.runtime.precision] * own.abs().max()
        is_steady = (self._logits.whole(tokens[:1])[0] - own).abs().max() <= tolerance
        if is_steady and (own - other)[:shared].abs().max() > tolerance:
            raise TrackevalError(
                "The model's prediction of a token changes with the tokens after it, so it is not "
                "causal, and its perplexity would mean nothing. Check the model and `task`."
            )
        check_independence(
            self,
            self._logits.whole(tokens)[0].float(),
            lambda: self._logits.whole(tokens[:1])[0].float(),
        )

    def predict(self, inputs: Sequence[Sequence[Window]]) -> Predictions:
        if not self._logits.vocabulary:
            self.probe()
        windows = [window for each in inputs for window in each]
        owners = np.repeat(np.arange(len(inputs)), list(map(len, inputs)))
        alone = self.card.one_at_a_time or not self._logits.is_piecewise
        nll, correct = np.zeros((2, len(inputs)))
        for rows in by_length([len(w.tokens) for w in windows], self.runtime.device, alone=alone):
            losses, hits = self._score([windows[row] for row in rows])
            owner = np.repeat(owners[rows], [windows[row].scored.sum() for row in rows])
            nll += np.bincount(owner, losses.numpy(), len(inputs))
            correct += np.bincount(owner, hits.numpy(), len(inputs))
        tokens = np.array([sum(int(w.scored.sum()) for w in each) for each in inputs])
        return Predictions(
            {"nll": torch.from_numpy(nll), "correct": correct.astype(np.int64), "tokens": tokens}
        )

    def _start(self, tokens: list[int]) -> list[int]:
        """A text that a chat template has begun with the token keeps that one."""
        inner = self.tokenizer.inner
        token = inner.eos_token_id if inner.bos_token_id is None else inner.bos_token_id
        if self._bos and token is None:
            raise UsageError(
                "The tokenizer has no BOS or EOS token. Set data.preprocess.bos=false."
            )
        return [token] if self._bos and tokens[:1] != [token] else []

    def _score(self, windows: Sequence[Window]) -> tuple[Tensor, Tensor]:
        """Return each scored token's loss, and whether it was the most probable."""
        width = max(len(each.tokens) for each in windows)
        tokens = np.stack([np.pad(w.tokens, (0, width - len(w.tokens)), "edge") for w in windows])
        scored = np.stack([np.pad(w.scored, (0, width - len(w.tokens))) for w in windows])
        if tokens.max() >= self._logits.vocabulary or tokens.min() < 0:
            raise TrackevalError(f"The model has no token {tokens.max()}. Use its own tokenizer.")
        inputs, places, targets = self.runtime.move(
            [torch.from_numpy(x) for x in (tokens, np.roll(scored, -1, 1), tokens[scored])]
        )
        losses, hits, done = [], [], 0
        for piece in self._logits.at(inputs, places):
            logits, own = piece.float(), targets[done : (done := done + len(piece))]
            top, best = logits.max(1)
            chosen = logits.sub_(top[:, None]).gather(1, own[:, None])[:, 0]
            # Not `cross_entropy`: on a CPU, its sum over 50,000 tokens comes out 1e-5 too low.
            losses.append(logits.exp_().sum(1).log() - chosen)
            hits.append(best == own)
        return torch.cat(losses).cpu(), torch.cat(hits).cpu()
