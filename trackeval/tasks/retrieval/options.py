"""The keys of `data` that retrieval takes."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from trackeval.config.documents import Section
from trackeval.config.pipeline import DataOptions, NonEmpty


class EncoderPreprocess(Section):
    """How texts become vectors. Each key left out keeps the checkpoint's own value."""

    max_length: PositiveInt | None = None
    pooling: Literal["mean", "cls", "max", "last"] | None = None
    similarity: Literal["cosine", "dot"] | None = None
    query_prompt: str | None = None
    passage_prompt: str | None = None
    title: Literal["space", "pair"] | None = None
    scale_scores: bool | None = None


class RetrievalOptions(DataOptions):
    """`pool` and the negatives are for DPR's questions, and the keys above them for a corpus."""

    path_keys = ("qrels",)

    preprocess: EncoderPreprocess = EncoderPreprocess()
    split: NonEmpty = "test"
    qrels: NonEmpty | None = None
    ignore_identical_ids: bool = False
    pool: PositiveInt = 1
    order: Literal["file", "megatron"] = "file"
    negatives: NonNegativeInt = 30
    hard_negatives: NonNegativeInt = 30
