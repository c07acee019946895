"""Transcribing clips. None is ever padded to another's length, which would change its words."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ...predict.audio import sound_of
from ...predict.errors import TrackevalError, UnreadableSampleError
from ...predict.finite import Finite
from ...predict.model import Model
from ...predict.predictor import Notes, Outputs, Predictions, Predictor, Request
from ...predict.quiet import quiet_transformers
from ...predict.recipe import Recipe
from ...predict.user import UserPredictor, entry

Samples = NDArray[np.float32]
Features = dict[str, Tensor]

_LEAST_SECONDS = 0.1  # Less is too short for some models' convolutions.
_WHOLE_SECONDS, _WINDOW_SECONDS, _CONTEXT_SECONDS = 60, 30, 5
_MOST_TOKENS = 448
_CLIPS_ON_A_CPU = 3  # More no longer fit the caches, and all wait for the longest text.
_GREEDY = {
    "do_sample": False,
    "num_beams": 1,
    "num_return_sequences": 1,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "return_dict_in_generate": False,
}


class Spoken(NamedTuple):
    """A request's audio, with the language that it names in place of the recipe's."""

    audio: Any
    language: str | None


class Clip(NamedTuple):
    """The features of a clip's parts. Most clips have one."""

    parts: list[Features]
    language: str | None = None
    kept: Sequence[tuple[float, float]] = ()
    """For parts that overlap, the share of each at which its own frames start and end."""


def recognizer(model: Model, recipe: Recipe) -> Predictor:
    return (CtcRecognizer if is_ctc(model.module) else DecodingRecognizer)(model, recipe)


def is_ctc(module: nn.Module) -> bool:
    """Whether this is one of transformers' CTC models, perhaps inside an adapter."""
    kinds = (kind for each in module.modules() for kind in type(each).__mro__)
    return hasattr(module, "config") and any(kind.__name__.endswith("ForCTC") for kind in kinds)


def language_token(settings: Any, language: str) -> str | None:
    """Find Whisper's token for a code such as `de` or `pt-BR`, or for a name such as `german`."""
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    name = language.lower().replace("_", "-").partition("-")[0]
    token = f"<|{TO_LANGUAGE_CODE.get(name, name)}|>"
    return token if token in settings.lang_to_id else None


def _spoken(given: Any, recipe: Recipe) -> tuple[Samples, str | None]:
    audio, language = given if isinstance(given, Spoken) else (given, None)
    samples = sound_of(audio).at_rate(recipe.preprocess["sampling_rate"])
    return samples, language or recipe.limits.get("language")


class _Recognizer(Predictor):
    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self._module: Any = model.module
        self._extractor, self._tokenizer = model.feature_extractor, model.tokenizer(None).inner
        self._rate: int = recipe.preprocess["sampling_rate"]

    def input_of(self, request: Request) -> Spoken:
        return Spoken(request["audio"], request.get("language"))

    def collate(self, prepared: Sequence[Clip], notes: Notes) -> Sequence[Clip]:
        return prepared

    def _features(self, samples: Samples, **options: Any) -> Features:
        samples = np.pad(samples, (0, max(0, int(_LEAST_SECONDS * self._rate) - len(samples))))
        found = self._extractor(
            samples,
            sampling_rate=self._rate,
            return_tensors="pt",
            return_attention_mask=True,
            **options,
        )
        main = found["input_features" if "input_features" in found else "input_values"]
        mask = {"attention_mask": found["attention_mask"]} if "attention_mask" in found else {}
        return {self._module.main_input_name: main, **mask}

    def _texts(self, tokens: Sequence[Tensor], **options: Any) -> list[str]:
        with quiet_transformers():
            return [self._tokenizer.decode(each.tolist(), **options).strip() for each in tokens]

    def _on_device(self, parts: Sequence[Features]) -> Features:
        joined = {name: torch.cat([each[name] for each in parts]) for name in parts[0]}
        name = self._module.main_input_name
        moved: Features = self.runtime.move(joined | {name: joined[name].to(self._module.dtype)})
        return moved


class CtcRecognizer(_Recognizer):
    """Transcribes by each frame's best token, and a long clip in windows, as transformers does."""

    def preprocess(self, given: Any) -> Clip:
        samples, _ = _spoken(given, self.recipe)
        if len(samples) <= _WHOLE_SECONDS * self._rate:
            return Clip([self._features(samples)], kept=[(0, 1)])
        size, context = _WINDOW_SECONDS * self._rate, _CONTEXT_SECONDS * self._rate
        starts = range(0, len(samples) - 2 * context, size - 2 * context)
        windows = [samples[start : start + size] for start in starts]
        kept = [
            (context / len(each) if start else 0, 1 if start == starts[-1] else 1 - context / size)
            for start, each in zip(starts, windows, strict=True)
        ]
        return Clip(list(map(self._features, windows)), kept=kept)

    def forward(self, batch: Sequence[Clip]) -> Outputs:
        parts = [each for clip in batch for each in zip(clip.parts, clip.kept, strict=True)]
        found = iter(self.runtime.call_each(self._module, self._logits, parts))
        best = [torch.cat(list(itertools.islice(found, len(c.parts)))).max(1) for c in batch]
        # With the logits, so that NaN is noticed and not read as a token.
        return Outputs({"tokens": [x.indices for x in best], "logits": [x.values for x in best]})

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        return {"text": self._texts(columns["tokens"]), "logits": columns["logits"]}

    def _logits(self, module: Any, part: tuple[Features, tuple[float, float]]) -> Tensor:
        features, (start, end) = part
        logits: Tensor = module(**self._on_device([features])).logits[0]
        return logits[round(start * len(logits)) : round(end * len(logits))]


class DecodingRecognizer(_Recognizer):
    """Transcribes by generating. Whisper's clips can share a batch, since all have one length."""

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        config, self._own = self._module.config, self._module.generation_config
        self._is_whisper = config.model_type == "whisper"
        self._window = getattr(self._extractor, "n_samples", _WINDOW_SECONDS * self._rate)
        has_languages = getattr(self._own, "lang_to_id", None)
        self._takes_language = has_languages and getattr(self._own, "is_multilingual", True)
        self._settings = _GREEDY | (recipe.generate or {})
        if most := recipe.limits.get("max_new_tokens"):
            self._settings["max_new_tokens"] = most
        elif not self._own.max_new_tokens and (self._own.max_length or 0) <= 20:
            # transformers' default would end a transcript after 20 tokens.
            decoder = getattr(config, "decoder", config)
            names = ("max_target_positions", "max_text_positions", "max_position_embeddings")
            positions = [getattr(decoder, name, None) or _MOST_TOKENS for name in names]
            self._settings["max_length"] = min(_MOST_TOKENS, *positions)

    def preprocess(self, given: Any) -> Clip:
        samples, named = _spoken(given, self.recipe)
        language = language_token(self._own, named) if named and self._takes_language else None
        if named and self._takes_language and not language:
            raise UnreadableSampleError(f"the model knows no language {named!r:.40}")
        if len(samples) > self._window and hasattr(self._own, "no_timestamps_token_id"):
            # Whisper moves its own window on, by the timestamps that it predicts.
            return Clip([self._features(samples, truncation=False, padding="longest")], language)
        return Clip(list(map(self._features, _cut_at_pauses(samples, self._window))), language)

    def forward(self, batch: Sequence[Clip]) -> Outputs:
        parts = [(part, clip.language) for clip in batch for part in clip.parts]
        groups: dict[object, list[int]] = {}
        for place, (part, language) in enumerate(parts):
            groups.setdefault((language,) if self._is_padded(part) else place, []).append(place)
        size = _CLIPS_ON_A_CPU if self.runtime.device.type == "cpu" else len(batch)
        calls = [each[n : n + size] for each in groups.values() for n in range(0, len(each), size)]
        pieces = [Clip([parts[place][0] for place in each], parts[each[0]][1]) for each in calls]
        with quiet_transformers():
            found = self.runtime.call_each(self._module, self._generate, pieces)
        tokens = dict(zip(itertools.chain(*calls), itertools.chain(*found), strict=True))
        ordered = [tokens[place] for place in range(len(parts))]
        return Outputs({"tokens": ordered, "parts": [len(clip.parts) for clip in batch]})

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        texts = iter(self._texts(columns["tokens"], skip_special_tokens=True))
        return {"text": [" ".join(itertools.islice(texts, n)).strip() for n in columns["parts"]]}

    def _is_padded(self, part: Features) -> bool:
        frames = self._is_whisper and part["input_features"].shape[-1]
        return bool(frames and frames == self._extractor.nb_max_frames)

    def _generate(self, module: Any, piece: Clip) -> Any:
        settings = self._settings | ({"language": piece.language} if piece.language else {})
        if self._is_whisper and not self._is_padded(piece.parts[0]):
            settings["return_timestamps"] = True
        settings["logits_processor"] = [finite := Finite()]
        tokens = module.generate(**self._on_device(piece.parts), **settings)
        finite.require(self.runtime.precision)
        return tokens


def _cut_at_pauses(samples: Samples, most: int) -> Iterator[Samples]:
    """Cut a long clip into parts, each at the quietest moment of its last third."""
    step = most // 150
    while len(samples) > most:
        loudness = np.square(samples[100 * step : 150 * step]).reshape(50, step).sum(1)
        end = (100 + int(loudness.argmin())) * step + step // 2
        yield samples[:end]
        samples = samples[end:]
    yield samples


class UserRecognizer(UserPredictor):
    """Gives the function mappings that transformers' pipeline would also take."""

    def input_of(self, request: Request) -> Spoken:
        return Spoken(request["audio"], request.get("language"))

    def preprocess(self, given: Any) -> dict[str, Any]:
        samples, language = _spoken(given, self.recipe)
        clip = {"array": samples, "sampling_rate": self.recipe.preprocess["sampling_rate"]}
        return clip | ({"language": language} if language else {})

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        texts = [entry(each, "text") for each in columns["answers"]]
        if others := [each for each in texts if not isinstance(each, str)]:
            raise TrackevalError(
                f"load.predictor's function gave {others[0]!r:.80} as `text`. Give a string."
            )
        return {"text": [each.strip() for each in texts]}
