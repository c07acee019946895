"""The keys of `data` that retrieval takes."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from trackeval.config.data_options import EncoderPreprocess
from trackeval.config.pipeline import DataOptions, NonEmpty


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
