"""The keys of `data` that similarity takes."""

from trackeval.config.data_options import EncoderPreprocess
from trackeval.config.pipeline import ColumnNames, DataOptions


class SimilarityOptions(DataOptions):
    """The data of a similarity model. `preprocess.query_prompt` goes before both texts."""

    columns: ColumnNames = ColumnNames()
    preprocess: EncoderPreprocess = EncoderPreprocess()
