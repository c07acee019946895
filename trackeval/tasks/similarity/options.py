"""The keys of `data` that similarity takes."""

from trackeval.config.pipeline import ColumnNames, DataOptions
from trackeval.tasks.common.options import EncoderPreprocess


class SimilarityOptions(DataOptions):
    """`preprocess.query_prompt` goes before both texts."""

    columns: ColumnNames = ColumnNames()
    preprocess: EncoderPreprocess = EncoderPreprocess()
