"""The keys of `data` that reranking takes."""

from pydantic import PositiveInt

from trackeval.config.pipeline import DataOptions, NonEmpty
from trackeval.predict.documents import Section


class PairPreprocess(Section):
    """The most tokens that a query and a passage may have together."""

    max_length: PositiveInt | None = None


class RerankingOptions(DataOptions):
    """The data of a reranker. The keys after `preprocess` are for a corpus and its TREC run."""

    path_keys = ("candidates", "qrels")

    preprocess: PairPreprocess = PairPreprocess()
    candidates: NonEmpty | None = None
    depth: PositiveInt | None = None
    split: NonEmpty = "test"
    qrels: NonEmpty | None = None
    ignore_identical_ids: bool = False
