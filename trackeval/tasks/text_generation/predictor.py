"""A causal or encoder-decoder model's answer to a prompt."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from ...predict.chat import ChatTemplate
from ...predict.doubts import CUT_PROMPTS, UNKNOWN_TOKENS
from ...predict.errors import TrackevalError, UnreadableSampleError
from ...predict.model import Model
from ...predict.predictor import Notes, Outputs, Predictions, Predictor, Request
from ...predict.recipe import Recipe
from ...predict.tokenizers import positions
from ...predict.user import UserPredictor, entry
from .decoding import Decoder
from .prompts import THINKING, Prompt, before_stop, prompt_of
from .steering import Guide, GuidedToken, lead

_TURNS = 6  # How often an answer that is followed may go back to take a tie the other way.
_TOKENS_ON_A_CPU = 1 << 15  # Of prompts and answers. There, no error says that memory has run out.


class Tokenized(NamedTuple):
    """A prompt as the model gets it."""

    tokens: list[int]
    settings: dict[str, Any]
    opening: str
    """The start of the answer, if the chat template has already written it."""
    is_cut: bool


class _Groups(NamedTuple):
    prompts: Sequence[Tokenized]
    rows: list[list[int]]


class Generator(Predictor):
    """Predicts a `text`, its `finish_reason`, and the number of its `output_tokens`."""

    has_fast_path = False

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self.tokenizer = model.tokenizer(recipe.preprocess["max_length"])
        inner = self.tokenizer.inner
        self.decoder = Decoder(model.module, model.runtime, inner, recipe.generate or {})
        self._positions = positions(model.module)

    def input_of(self, request: Request) -> Prompt:
        return prompt_of(request)

    def lengths(self, texts: Sequence[Prompt]) -> list[int]:
        return [len(self._tokens(prompt)[1]) for prompt in texts]

    def preprocess(self, given: Prompt) -> Tokenized:
        settings, (text, whole) = given.settings_with(self.recipe), self._tokens(given)
        if not whole:
            raise UnreadableSampleError(f"{given.where}: the prompt has no tokens")
        self.tokenizer.require_embedding(max(whole))
        tokens = self._fitted(whole, settings["max_new_tokens"], given.where)
        room = self._positions - (1 if self.decoder.has_encoder else len(tokens))
        settings["max_new_tokens"] = min(settings["max_new_tokens"], room)
        if settings.get("min_new_tokens", 0) > settings["max_new_tokens"]:
            settings["min_new_tokens"] = settings["max_new_tokens"]
        opening = THINKING if text.rstrip().endswith(THINKING) else ""
        return Tokenized(tokens, settings, opening, len(tokens) < len(whole))

    def collate(self, prepared: Sequence[Tokenized], notes: Notes) -> _Groups:
        alike, unknown = defaultdict(list), self.tokenizer.inner.unk_token_id
        for row, each in sorted(enumerate(prepared), key=lambda entry: -len(entry[1].tokens)):
            alike[json.dumps(each.settings, sort_keys=True)].append(row)
            notes[CUT_PROMPTS] += each.is_cut
            notes[UNKNOWN_TOKENS] += 2 * each.tokens.count(unknown) > len(each.tokens)
        groups = [group for rows in alike.values() for group in self._groups(rows, prepared)]
        return _Groups(prepared, groups)

    def forward(self, batch: _Groups) -> Outputs:
        answers: dict[int, list[int]] = {}
        for rows in batch.rows:
            prompts, settings = [batch.prompts[n].tokens for n in rows], batch.prompts[rows[0]][1]
            answers.update(zip(rows, self.decoder.generate(prompts, settings), strict=True))
        tokens = [answers[row] for row in range(len(answers))]
        return Outputs({"answers": tokens, "batch": batch}, tokens)

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        texts, reasons = [], []
        for prompt, answer in zip(columns["batch"].prompts, columns["answers"], strict=True):
            stops = prompt.settings["stop"]
            texts.append(before_stop(self._text(prompt, answer), stops))
            reasons.append("stop" if self.decoder.is_over(answer, stops) else "length")
        lengths = list(map(len, columns["answers"]))
        return {"text": texts, "finish_reason": reasons, "output_tokens": lengths}

    def follow(
        self,
        prompts: Sequence[Prompt],
        texts: Sequence[str],
        have_ended: Sequence[bool],
        largest_gap: float,
    ) -> list[list[GuidedToken] | None]:
        """Lead the model along answers from elsewhere, and return the tokens that it takes.

        None is for an answer that needs a token whose logit is over `largest_gap` below the best.
        """
        given, ends = list(map(self.preprocess, prompts)), self.decoder.ends
        guides = [
            Guide(text, has_ended, partial(self._text, prompt), ends, largest_gap)
            for prompt, text, has_ended in zip(given, texts, have_ended, strict=True)
        ]
        self._lead(given, guides)
        for _ in range(_TURNS):
            if again := [row for row, guide in enumerate(guides) if guide.turn_back()]:
                self._lead([given[row] for row in again], [guides[row] for row in again])
        return [each.steps for each in guides]

    def _lead(self, given: Sequence[Tokenized], guides: Sequence[Guide]) -> None:
        for rows in self.collate(given, Notes()).rows:
            own = [guides[row] for row in rows]
            self.decoder.steered(
                [given[row].tokens for row in rows],
                given[rows[0]].settings,
                partial(lead, own),
                lambda: all(each.is_over for each in own),  # noqa: B023 (called at once)
            )

    def shown(self, prompt: Prompt) -> str:
        """Return the prompt as the model gets it, with its special tokens."""
        return str(self.tokenizer.inner.decode(self._tokens(prompt)[1]))

    @cached_property
    def _template(self) -> ChatTemplate:
        return ChatTemplate(self.tokenizer.inner)

    def _text(self, prompt: Tokenized, answer: list[int]) -> str:
        return prompt.opening + self.decoder.text(answer)

    def _tokens(self, prompt: Prompt) -> tuple[str, list[int]]:
        """Return a prompt's text, and its tokens with the template's or tokenizer's own."""
        inner, content = self.tokenizer.inner, prompt.content
        if not isinstance(content, str):
            text = self._template.render(content, len(content.messages))
            return text, self.tokenizer.encode(text, add_special_tokens=False)["input_ids"]
        found = self.tokenizer.encode(content, return_special_tokens_mask=True)
        tokens, added = list(found["input_ids"]), list(found["special_tokens_mask"])
        if tokens[:2] == [inner.bos_token_id] * 2 and added[0]:
            del tokens[0], added[0]
        closes = tokens[-1:] in ([inner.eos_token_id], [inner.sep_token_id]) and added[-1]
        return content, tokens[:-1] if closes and not self.decoder.has_encoder else tokens

    def _fitted(self, tokens: list[int], answer_length: int, where: str) -> list[int]:
        """Cut a prompt that is too long, if that is allowed.

        An encoder keeps its start, and a decoder its end and room for the answer.
        """
        inner, most = self.tokenizer.inner, self.recipe.preprocess["max_length"]
        may_cut = self.recipe.preprocess.get("cut")
        if not self.decoder.has_encoder:
            room = min(answer_length, self._positions // 2) if may_cut else 1
            most = min(most, self._positions - room)
        if len(tokens) <= most:
            return tokens
        if not may_cut:
            raise UnreadableSampleError(
                f"{where}: the prompt has {len(tokens):,} tokens, and the model takes at most "
                f"{most:,}. Only with data.preprocess.max_length is it cut"
            )
        if self.decoder.has_encoder:
            end = tokens[-1:] if tokens[-1] in inner.all_special_ids else []
            return tokens[: most - len(end)] + end
        start = tokens[:1] if tokens[0] == inner.bos_token_id else []
        return start + tokens[len(tokens) - most + len(start) :]

    def _groups(self, rows: list[int], prepared: Sequence[Tokenized]) -> Iterator[list[int]]:
        while rows:
            tokens, settings, *_ = prepared[rows[0]]
            each = (len(tokens) + settings["max_new_tokens"]) * settings.get("num_beams", 1)
            size = max(1, _TOKENS_ON_A_CPU // each) if self.runtime.device.type == "cpu" else None
            size = 1 if self.recipe.one_at_a_time else size or len(rows)
            yield rows[:size]
            rows = rows[size:]


class UserGenerator(UserPredictor):
    """Asks the user's function, with a text or a list of messages. It sets its own limit."""

    def input_of(self, request: Request) -> Prompt:
        if (prompt := prompt_of(request)).settings.keys() - {"stop"}:
            raise UnreadableSampleError(
                "this model is run by load.predictor's function, which takes no parameter but "
                "`stop`. Remove the others"
            )
        return prompt

    def preprocess(self, given: Prompt) -> Prompt:
        if "tools" in given.request():
            raise UnreadableSampleError(f"{given.where}: load.predictor's function takes no tools")
        return given

    def lengths(self, texts: Sequence[Prompt]) -> list[int]:
        return [len(str(prompt.request())) for prompt in texts]

    def collate(self, prepared: Sequence[Prompt], notes: Notes) -> list[list[Any]]:
        return [[each] for each in prepared] if self.recipe.one_at_a_time else [list(prepared)]

    def forward(self, batch: list[list[Prompt]]) -> Outputs:
        inputs = [[next(iter(prompt.request().values())) for prompt in piece] for piece in batch]
        outputs = super().forward(json.loads(json.dumps(inputs)))  # The function may change them.
        prompts = [prompt for piece in batch for prompt in piece]
        return Outputs({**outputs.columns, "prompts": prompts}, outputs.raw)

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        texts, reasons = [], []
        for prompt, answer in zip(columns["prompts"], columns["answers"], strict=True):
            text, reason = entry(answer, "text"), entry(answer, "finish_reason")
            if not isinstance(text, str) or reason not in ("stop", "length"):
                raise TrackevalError(
                    f"load.predictor's function gave {dict(answer)!r:.80}. Give a string as "
                    "`text`, and stop or length as `finish_reason`."
                )
            texts.append(before_stop(text, prompt.settings_with(self.recipe)["stop"]))
            reasons.append(reason if texts[-1] == text else "stop")
        return {"text": texts, "finish_reason": reasons}
