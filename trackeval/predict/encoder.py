"""From queries and passages to vectors, with a dual encoder's own pooling and prompts."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import torch
from pydantic import PositiveInt
from torch import Tensor

from .documents import Section
from .errors import TrackevalError, UnreadableSampleError, UsageError
from .model import Model
from .passages import Passage
from .predictor import Notes, Outputs, Predictor, Request
from .recipe import Recipe
from .runtime import Runtime
from .tokenizers import Text
from .towers import DualEncoder, Tower, live_towers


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


def encodes_itself(model: Model) -> bool:
    """Whether it is a model in memory that embeds texts, as a SentenceTransformer does."""
    return model.path is None and callable(getattr(model.module, "encode", None))


def query_or_passage(request: Request) -> str | Passage:
    kind = request.get("kind", "passage" if "title" in request else "query")
    if kind not in ("query", "passage"):
        raise UnreadableSampleError(f"its kind is {kind!r}. Write query or passage")
    text: str = request["text"]
    return Passage("", request.get("title", ""), text) if kind == "passage" else text


class _Group(NamedTuple):
    """Texts of one side that are padded together."""

    rows: list[int]
    tower: Tower
    tokens: dict[str, Tensor]
    unpooled: int
    """How many of each text's first tokens are left out of the pooling."""


class Encoder(Predictor):
    """Predicts an `embedding`, in fp32. A plain text is a query, and a `Passage` a passage."""

    def __init__(self, model: Model, recipe: Recipe, most: int | None = None) -> None:
        """Prepare to embed texts, at `most` so many in one pass of the model."""
        super().__init__(model, recipe)
        self._towers, self._most = towers_of(model), most
        self._encoding = encoding = Encoding.model_validate(recipe.preprocess)
        self._tokenizers = {
            tower: model.tokenizer(encoding.max_length, tower)
            for tower in (self._towers.query, self._towers.passage)
        }

    @property
    def scale(self) -> float:
        """What the product of two embeddings is multiplied by, to give their score."""
        config: Any = self._towers.query.transformer.config
        return float(config.hidden_size**-0.5) if self._encoding.scale_scores else 1.0

    def input_of(self, request: Request) -> str | Passage:
        return query_or_passage(request)

    def collate(self, prepared: Sequence[str | Passage], notes: Notes) -> list[_Group]:
        """Split the texts into groups of one side and like length, which saves padding."""
        texts, groups = list(map(self._text_of, prepared)), []
        order = sorted(range(len(texts)), key=lambda row: -len("".join(texts[row])))
        for kind, tower, prompt in (
            (str, self._towers.query, self._encoding.query_prompt),
            (Passage, self._towers.passage, self._encoding.passage_prompt),
        ):
            rows = [row for row in order if isinstance(prepared[row], kind)]
            can_batch = self._tokenizers[tower].can_pad and not self.recipe.one_at_a_time
            size = (self._most or len(texts)) if can_batch else 1
            for start in range(0, len(rows), size):
                own = rows[start : start + size]
                groups.append(self._group(own, [texts[row] for row in own], tower, prompt, notes))
        return groups

    def forward(self, batch: list[_Group]) -> Outputs:
        order = [row for group in batch for row in group.rows]
        pieces = list(map(self.encode, batch))
        return _embeddings(self.runtime, pieces, order, self._encoding.similarity)

    def encode(self, group: _Group) -> Tensor:
        """Return the group's vectors before they are normalised."""
        tokens = self.runtime.move(group.tokens)
        output = self.runtime.call(group.tower.transformer, **tokens)
        if getattr(output, "last_hidden_state", None) is None:
            pooled = output.pooler_output.float()  # DPR pools, and projects, by itself.
        else:
            mask = tokens["attention_mask"].bool()
            mask[:, : group.unpooled] = False
            pooled = _pool(output.last_hidden_state.float(), mask, self._encoding.pooling)
        vectors: Tensor = Runtime(self.runtime.device).call(group.tower.head, pooled)  # In fp32.
        return vectors

    def _text_of(self, given: str | Passage) -> Text:
        if isinstance(given, Passage) and self._encoding.title == "pair":
            return given.title, given.text
        return str(given)

    def _group(
        self, rows: list[int], texts: list[Text], tower: Tower, prompt: str, notes: Notes
    ) -> _Group:
        def written(text: str) -> str:
            return text.lower() if self._encoding.lower_case else text

        texts = [
            written(prompt + t) if isinstance(t, str) else (written(prompt + t[0]), written(t[1]))
            for t in texts
        ]
        tokenizer = self._tokenizers[tower]
        tokens = tokenizer(texts, notes)
        types = tokens.pop("token_type_ids", None)
        # DPR and Megatron give a title and its text one type.
        if types is not None and isinstance(texts[0], str) and tokenizer.has_own_types:
            tokens["token_type_ids"] = types
        is_pooled = not prompt or self._encoding.pool_prompt
        unpooled = 0 if is_pooled else tokenizer.prompt_length(written(prompt))
        return _Group(rows, tower, tokens, unpooled)


class LiveEncoder(Predictor):
    """Predicts as `Encoder` does, with `encode`, or with `encode_query` and `encode_document`."""

    def __init__(self, model: Model, recipe: Recipe, *, symmetric: bool = False) -> None:
        """Find the model's methods. A `symmetric` use treats queries and passages alike."""
        super().__init__(model, recipe)
        module: Any = model.module
        self._methods: Mapping[type, Any] = {
            kind: module.encode if symmetric else getattr(module, name, module.encode)
            for kind, name in ((str, "encode_query"), (Passage, "encode_document"))
        }

    def input_of(self, request: Request) -> str | Passage:
        return query_or_passage(request)

    def collate(self, prepared: Sequence[str | Passage], notes: Notes) -> Any:
        return prepared

    def forward(self, batch: Sequence[str | Passage]) -> Outputs:
        order, pieces = [], []
        for kind, encode in self._methods.items():
            if rows := [row for row, each in enumerate(batch) if isinstance(each, kind)]:
                found = self.runtime.call(encode, [str(batch[row]) for row in rows])
                pieces.append(self.runtime.move(torch.as_tensor(found)).float())
                if pieces[-1].ndim != 2 or len(pieces[-1]) != len(rows):
                    raise UsageError(
                        "The model's `encode` must return one vector for each of its texts."
                    )
                order += rows
        return _embeddings(self.runtime, pieces, order, self.recipe.preprocess["similarity"])


def _embeddings(
    runtime: Runtime, pieces: list[Tensor], rows: list[int], similarity: str
) -> Outputs:
    """Join the pieces' vectors, which are those of `rows`, in the batch's order."""
    vectors = torch.cat(pieces)[runtime.move(torch.tensor(rows).argsort())]
    if similarity == "cosine":
        vectors = torch.nn.functional.normalize(vectors, dim=1)
    return Outputs({"embedding": vectors})


def _pool(hidden: Tensor, mask: Tensor, pooling: str) -> Tensor:
    if pooling == "mean":
        return (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
    if pooling == "max":
        return hidden.masked_fill(~mask[..., None], -torch.inf).amax(1)
    position = mask.int().argmax(1) if pooling == "cls" else mask.cumsum(1).argmax(1)
    return hidden[torch.arange(len(hidden), device=hidden.device), position]


def towers_of(loaded: Model) -> DualEncoder:
    model = live_towers(loaded.module) if loaded.path is None else loaded.module
    if isinstance(model, DualEncoder):
        query, passage = (type(each.transformer).__name__ for each in (model.query, model.passage))
        if query == "DPRContextEncoder" or passage == "DPRQuestionEncoder":
            raise TrackevalError(
                f"{loaded.name}: DPR needs its question encoder as load.checkpoint, "
                "and its context encoder as load.passage_checkpoint."
            )
        if model.query.settings != model.passage.settings:
            raise TrackevalError(
                f"{loaded.name}: its towers differ in their pooling, prompts or "
                "length, which is not supported. `trackeval import` a TREC run instead."
            )
        return model
    raise TrackevalError(
        "This task needs a sentence-transformers or transformers folder as load.checkpoint, or "
        "such a model in memory, or one with an `encode` method. For other encoders, `trackeval "
        "import` their results."
    )
