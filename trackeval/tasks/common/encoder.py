"""From queries and passages to vectors, with a dual encoder's own pooling and prompts."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import torch
from pydantic import PositiveInt, ValidationError
from torch import Tensor

from trackeval.config.data_options import EncoderPreprocess
from trackeval.errors import TrackevalError
from trackeval.evaluation.device import Runtime
from trackeval.evaluation.predictor import Predictions, Predictor
from trackeval.evaluation.repeatability import check_independence
from trackeval.loading.checkpoint import LoadedModel
from trackeval.predict.documents import ResolvedSetting, Section
from trackeval.predict.errors import blamed_on
from trackeval.predict.passages import Passage
from trackeval.predict.runtime import is_out_of_memory
from trackeval.predict.tokenizers import Text, Tokenizer, padded_batch
from trackeval.predict.towers import DualEncoder, Tower, live_towers


class Encoding(Section):
    """The checkpoint's settings with `data.preprocess` laid over them."""

    pooling: Literal["mean", "cls", "max", "last"]
    similarity: Literal["cosine", "dot"] = "cosine"
    query_prompt: str = ""
    passage_prompt: str = ""
    title: Literal["space", "pair"] = "space"
    max_length: PositiveInt | None = None
    scale_scores: bool = False
    lower_case: bool = False
    pool_prompt: bool = True


class Encoder(Predictor):
    """Embeds queries and passages."""

    def __init__(
        self, model: LoadedModel, given: EncoderPreprocess, runtime: Runtime, symmetric: bool
    ) -> None:
        """A `symmetric` use, such as similarity, gives both sides the model's default prompt."""
        super().__init__(model, runtime)
        self._towers = _dual_encoder(model)
        stated = given.model_dump(exclude_none=True)
        own = dict(self._towers.query.settings)
        prompt = own.pop("default_prompt", "")
        if symmetric:
            prompt = stated.get("query_prompt", prompt)
            own |= {"query_prompt": prompt, "passage_prompt": prompt, "title": "space"}
        known = own | model.checkpoint.preprocess
        self.encoding = encoding = _validated(known | stated, self._towers)
        self.recipe.preprocess = encoding.model_dump()
        self._tokenizers = {
            tower: tower.tokenizer(encoding.max_length)
            if tower.tokenizer
            else Tokenizer.of(tower.folder, tower.transformer, encoding.max_length)
            for tower in dict.fromkeys((self._towers.query, self._towers.passage))
        }
        for tokenizer in self._tokenizers.values():
            tokenizer.cached_in(runtime.disk)
        self.batch_size = 32
        words = [f"{encoding.pooling} pooling", encoding.similarity]
        words.append(f"at most {self._tokenizers[self._towers.passage].max_length} tokens")
        prompts = (encoding.query_prompt, encoding.passage_prompt)
        words.append("prompts {!r} and {!r}".format(*prompts) if any(prompts) else "no prompts")
        guessed = "similarity" not in known | stated
        sources = {"the checkpoint": known, "data.preprocess": stated, "defaults": guessed}
        source = " and ".join(name for name, used in sources.items() if used)
        self.settings.append(ResolvedSetting("encoding", ", ".join(words), source, guessed))

    @property
    def scale(self) -> float:
        if not self.encoding.scale_scores:
            return 1.0
        config: Any = self._towers.query.transformer.config
        return float(config.hidden_size**-0.5)

    def predict(
        self, inputs: Sequence[str] | Sequence[Passage], ids: Sequence[str] = ()
    ) -> Predictions:
        """Embed texts as queries, or passages as passages. `ids` name them in an error."""
        notes, tower, prompt = Counter[str](), self._towers.query, self.encoding.query_prompt
        if isinstance(inputs[0], Passage):
            tower, prompt = self._towers.passage, self.encoding.passage_prompt
        texts = [each if isinstance(each, str) else self._text_of(each) for each in inputs]
        names = ids or [
            each if isinstance(each, str) else each.id or repr(each.text[:40]) for each in inputs
        ]
        return Predictions(
            {"embedding": self._embed(tower, prompt, texts, names, notes)}, notes=notes
        )

    def probe(self, text: str) -> None:
        """Try each tower on a text, alone and padded."""
        texts = padded_batch([text])
        for tower, tokenizer in self._tokenizers.items():
            encode = partial(self._encode, tower, "", notes=Counter[str]())
            with blamed_on("Running the encoder"):
                padded = encode(texts if tokenizer.can_pad else texts[:1])[:1]
                check_independence(self, padded, partial(encode, texts[:1]))

    def _text_of(self, passage: Passage) -> Text:
        if self.encoding.title == "pair":
            return passage.title, passage.text
        return f"{passage.title} {passage.text}".strip()

    def _embed(
        self,
        tower: Tower,
        prompt: str,
        texts: Sequence[Text],
        ids: Sequence[str],
        notes: Counter[str],
    ) -> Tensor:
        """Return fp32 vectors on the device, encoding texts of like length together."""
        order = sorted(range(len(texts)), key=lambda row: -len("".join(texts[row])))
        pieces, start = [], 0
        while start < len(order):
            can_batch = self._tokenizers[tower].can_pad and not self.card.one_at_a_time
            size = self.batch_size if can_batch else 1
            rows = order[start : start + size]
            try:
                pieces.append(self._encode(tower, prompt, [texts[row] for row in rows], notes))
                start += len(rows)
            except Exception as error:
                if len(rows) == 1 or not is_out_of_memory(error):
                    raise
                self.batch_size = len(rows) // 2
        vectors = torch.cat(pieces)[torch.tensor(order).argsort()]
        self.runtime.require_finite(vectors, ids)
        cosine = self.encoding.similarity == "cosine"
        return torch.nn.functional.normalize(vectors, dim=1) if cosine else vectors

    def _encode(self, tower: Tower, prompt: str, texts: list[Text], notes: Counter[str]) -> Tensor:
        def written(text: str) -> str:
            return text.lower() if self.encoding.lower_case else text

        texts = [
            written(prompt + t) if isinstance(t, str) else (written(prompt + t[0]), written(t[1]))
            for t in texts
        ]
        tokenizer, counted = self._tokenizers[tower], Counter[str]()
        tokens = self.runtime.move(tokenizer(texts, counted))
        types = tokens.pop("token_type_ids", None)
        # DPR and Megatron give a title and its text one type.
        if types is not None and isinstance(texts[0], str) and tokenizer.has_own_types:
            tokens["token_type_ids"] = types
        output = self.runtime.call(tower.transformer, **tokens)
        if getattr(output, "last_hidden_state", None) is None:
            pooled = output.pooler_output.float()  # DPR pools, and projects, by itself.
        else:
            mask = tokens["attention_mask"].bool()
            if prompt and not self.encoding.pool_prompt:
                mask[:, : tokenizer.prompt_length(written(prompt))] = False
            pooled = _pool(output.last_hidden_state.float(), mask, self.encoding.pooling)
        notes += counted
        with torch.no_grad():
            vectors: Tensor = tower.head(pooled)
        return vectors


def _pool(hidden: Tensor, mask: Tensor, pooling: str) -> Tensor:
    if pooling == "mean":
        return (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
    if pooling == "max":
        return hidden.masked_fill(~mask[..., None], -torch.inf).amax(1)
    position = mask.int().argmax(1) if pooling == "cls" else mask.cumsum(1).argmax(1)
    return hidden[torch.arange(len(hidden)), position]


def _dual_encoder(loaded: LoadedModel) -> DualEncoder:
    model = live_towers(loaded.module) if loaded.is_live else loaded.module
    if isinstance(model, DualEncoder):
        query, passage = (type(each.transformer).__name__ for each in (model.query, model.passage))
        if query == "DPRContextEncoder" or passage == "DPRQuestionEncoder":
            raise TrackevalError(
                f"{loaded.checkpoint.path}: DPR needs its question encoder as load.checkpoint, "
                "and its context encoder as load.passage_checkpoint."
            )
        if model.query.settings != model.passage.settings:
            raise TrackevalError(
                f"{loaded.checkpoint.path}: its towers differ in their pooling, prompts or "
                "length, which is not supported. `trackeval import` a TREC run instead."
            )
        return model
    raise TrackevalError(
        "This task needs a sentence-transformers or transformers folder as load.checkpoint, or "
        "such a model in memory, or one with an `encode` method. For other encoders, `trackeval "
        "import` their results."
    )


def _validated(values: dict[str, Any], model: DualEncoder) -> Encoding:
    try:
        return Encoding.model_validate(values)
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        problem = (
            f"its {key} {values[str(key)]!r} is not supported"
            if key in values
            else "does not say how it pools"
        )
        raise TrackevalError(
            f"{model.query.folder}: {problem}. Set data.preprocess as in training, such as "
            "{pooling: mean, similarity: cosine, query_prompt: 'query: ', passage_prompt: "
            "'passage: '}."
        ) from None
