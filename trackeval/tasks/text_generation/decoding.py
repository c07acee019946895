"""From prompts' tokens to answers' tokens, by transformers' own `generate`.

For the plain decoders of `_PLAIN_FAMILIES`, it is given a cache that already holds what all prompts
of a batch start with, and the rows that are finished are taken out of the batch as it goes.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ...predict.errors import TrackevalError
from ...predict.finite import Finite
from ...predict.quiet import quiet_transformers
from ...predict.runtime import Runtime
from .steering import SAMPLING, Ending, EnoughEnded, Sampler

FOLLOWED = (
    *("bos_token_id", "eos_token_id", "decoder_start_token_id", "forced_bos_token_id"),
    *("bad_words_ids", "suppress_tokens", "begin_suppress_tokens"),
)
"""The keys of a model's generation_config.json that hold. The others are the pipeline's to set."""
_PLAIN_FAMILIES = (
    *("gemma", "gpt2", "gpt_neox", "granite", "llama", "mistral", "olmo2", "qwen2", "qwen3"),
    "smollm3",
)
_PLAIN_SETTINGS = {"max_new_tokens", "stop", "repetition_penalty", "eos_token_id", *SAMPLING}
_GREEDY = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "use_cache": True}
_FEWEST_SHARED = 8
_FINISHED_SHARE = 1 / 8
Settings = Mapping[str, Any]


class Decoder:
    """Generates for a batch of prompts, each answer as if it were alone."""

    def __init__(self, module: Any, runtime: Runtime, tokenizer: Any, stated: Settings) -> None:
        if not hasattr(module, "generate") or not hasattr(module, "generation_config"):
            raise TrackevalError(
                f"A {type(module).__name__} has no transformers `generate`. Check `task`, or "
                "generate in a function of yours, and name that in load.predictor."
            )
        self._module, self._runtime, self._tokenizer = module, runtime, tokenizer
        self.has_encoder = bool(module.config.is_encoder_decoder)
        stored = module.generation_config.to_diff_dict()
        followed = {name: stored[name] for name in FOLLOWED if stored.get(name) is not None}
        ends = stated.get("eos_token_id") or [
            *torch.tensor(followed.pop("eos_token_id", [])).flatten().tolist(),
            tokenizer.eos_token_id,
        ]
        self.ends: list[int] = [each for each in dict.fromkeys(ends) if each is not None]
        self.ignored = {
            name: value
            for name, value in stored.items()
            if name not in FOLLOWED and not name.startswith(("_", "transformers_"))
        }
        """What the model's own settings have besides. `generate` would apply them unasked."""
        self._settings = _defaults_of(module.generation_config, self.ignored) | _GREEDY | followed
        # A finished row is filled with an end token, so that it goes on looking finished.
        self._settings |= {"eos_token_id": self.ends or None, "pad_token_id": [*self.ends, 0][0]}
        added = getattr(tokenizer, "added_tokens_decoder", {})
        self._special = {number: str(token) for number, token in added.items()}
        self._cache_name = _plain_cache(module)

    def text(self, tokens: Sequence[int]) -> str:
        kept = tokens[:-1] if tokens and tokens[-1] in self.ends else tokens
        return str(self._tokenizer.decode(kept, skip_special_tokens=True))

    def is_over(self, answer: Sequence[int], stops: Sequence[str]) -> bool:
        """Whether the last token ends the answer: it is an end token, or ends a stop string."""
        if answer[-1] in self.ends or not stops:
            return answer[-1] in self.ends
        tail = self.text(answer[-2 - max(len(stop.encode()) for stop in stops) :])
        return any(stop in tail for stop in stops) or self._special.get(answer[-1]) in stops

    def generate(self, prompts: Sequence[list[int]], settings: Settings) -> list[list[int]]:
        """Return each answer, with the token that ended it."""
        stops, most = settings["stop"], settings["max_new_tokens"]
        is_plain = self._cache_name and len(prompts) > 1 and settings.keys() <= _PLAIN_SETTINGS
        is_plain = is_plain and not self._settings.get("begin_suppress_tokens")
        shared = _shared_length(prompts) if is_plain else 0
        tokens, mask = self._padded(prompts, shared)
        cache = {self._cache_name: self._cache_of(tokens, shared)} if is_plain else {}
        start, finite = 1 if self.has_encoder else tokens.shape[1], Finite()
        answers, rows, done = list[list[int]]([[]] * len(prompts)), list(range(len(prompts))), 0
        while True:
            steering: list[Any] = [finite]
            if settings.get("do_sample"):
                steering.append(
                    Sampler(settings, [prompts[row] for row in rows], start, self._runtime)
                )
            enough = max(1, len(rows) * _FINISHED_SHARE) if is_plain else math.inf
            ending = (
                Ending(lambda answer: self.is_over(answer, stops), start, enough)
                if stops
                else EnoughEnded(self._runtime.move(torch.tensor(self.ends)), enough)
            )
            left = {**settings, "max_new_tokens": most - done}
            tokens = self._call(tokens, mask, left, steering, [ending], **cache)
            finite.require(self._runtime.precision)
            going, done = [], tokens.shape[1] - start
            for place, answer in enumerate(tokens[:, start:].tolist()):
                answers[rows[place]] = answer
                going += [] if self.is_over(answer, stops) else [place]
            if not (is_plain and going and done < most):
                return [self._trimmed(answer, stops) for answer in answers]
            kept, rows = self._runtime.move(torch.tensor(going)), [rows[n] for n in going]
            mask = torch.nn.functional.pad(mask, (0, tokens.shape[1] - mask.shape[1]), value=1)
            tokens, mask = tokens[kept], mask[kept]
            cache[self._cache_name].batch_select_indices(kept)

    def steered(
        self,
        prompts: Sequence[list[int]],
        settings: Settings,
        steering: Any,
        stop: Callable[[], bool],
    ) -> None:
        """Generate for the sake of what a logits processor sees, until `stop` says so."""
        ending = Ending(lambda _: stop(), 0, math.inf)
        self._call(*self._padded(prompts, 0), settings, [steering], [ending])

    def _call(
        self,
        tokens: Tensor,
        mask: Tensor,
        settings: Settings,
        steering: list[Any],
        endings: list[Any],
        **cache: Any,
    ) -> Tensor:
        given = {name: settings[name] for name in settings.keys() - {"stop", *SAMPLING}}
        with quiet_transformers() as transformers:
            found: Tensor = self._runtime.call(
                self._module.generate,
                input_ids=tokens,
                attention_mask=mask,
                generation_config=transformers.GenerationConfig(),
                logits_processor=transformers.LogitsProcessorList(steering),
                stopping_criteria=transformers.StoppingCriteriaList(endings),
                **self._settings | given | cache,
            )
        return found

    def _padded(self, prompts: Sequence[list[int]], shared: int) -> tuple[Tensor, Tensor]:
        """Pad prompts: a decoder's after the `shared` tokens, and an encoder's at the end.

        The padding repeats one of the prompt's own tokens, so that no other is penalized as a
        repetition.
        """
        width, tokens, mask = max(map(len, prompts)), [], []
        for prompt in prompts:
            place, spare = len(prompt) if self.has_encoder else shared, width - len(prompt)
            tokens.append(prompt[:place] + prompt[:1] * spare + prompt[place:])
            mask.append([1] * place + [0] * spare + [1] * (len(prompt) - place))
        return self._runtime.move(torch.tensor(tokens)), self._runtime.move(torch.tensor(mask))

    def _cache_of(self, tokens: Tensor, shared: int) -> Any:
        from transformers import DynamicCache

        cache = DynamicCache(config=self._module.config)
        if shared:
            given = {self._cache_name: cache, "use_cache": True}
            self._runtime.call(self._module.base_model, input_ids=tokens[:1, :shared], **given)
            cache.batch_repeat_interleave(len(tokens))
        return cache

    def _trimmed(self, answer: list[int], stops: Sequence[str]) -> list[int]:
        ends = (n for n in range(1, len(answer)) if self.is_over(answer[:n], stops))
        return answer[: next(ends, None)]


def _defaults_of(config: Any, names: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that undo these settings, which for most of them is None."""
    neutral = {"length_penalty": 1.0, "early_stopping": False, "return_dict_in_generate": False}
    known = vars(type(config)())
    return {name: neutral.get(name) for name in names if name in known}


def _plain_cache(module: Any) -> str:
    """Name the argument for the cache, if every layer attends to all tokens by position ids."""
    import transformers

    config = module.config
    if not isinstance(module, transformers.PreTrainedModel):
        return ""  # An adapter that changes the inputs.
    rope = str((getattr(config, "rope_parameters", None) or {}).get("rope_type"))
    if config.model_type not in _PLAIN_FAMILIES or rope in ("dynamic", "longrope"):
        return ""
    layers = transformers.DynamicCache(config=config).layers
    if any(type(layer) is not transformers.DynamicLayer for layer in layers):
        return ""
    return "cache" if "cache" in inspect.signature(module.forward).parameters else "past_key_values"


def _shared_length(prompts: Sequence[list[int]]) -> int:
    """Count the tokens that all prompts start with, but for each one's last."""
    first, last, most = min(prompts), max(prompts), min(map(len, prompts)) - 1
    length = next((n for n in range(most) if first[n] != last[n]), most)
    return length if length >= _FEWEST_SHARED else 0
