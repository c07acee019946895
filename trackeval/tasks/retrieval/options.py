"""The keys of `data` that retrieval takes."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from trackeval.config.data_options import EncoderPreprocess
from trackeval.config.pipeline import DataOptions, NonEmpty


class RetrievalOptions(DataOptions):
    """The data of a retriever. The keys from `pool` on are for DPR's questions, not a corpus."""

    path_keys = ("qrels",)

    preprocess: EncoderPreprocess = EncoderPreprocess()
    split: NonEmpty = "test"
    qrels: NonEmpty | None = None
    ignore_identical_ids: bool = False
    pool: PositiveInt = 1
    order: Literal["file", "megatron"] = "file"
    negatives: NonNegativeInt = 30
    hard_negatives: NonNegativeInt = 30
