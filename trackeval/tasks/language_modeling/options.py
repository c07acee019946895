"""The keys of `data` that language modeling takes."""

from pydantic import PositiveInt

from trackeval.config.pipeline import ColumnNames, DataOptions
from trackeval.predict.documents import Section


class WindowPreprocess(Section):
    """Windows of `max_length` tokens start every `stride`. `bos` puts a token before each text."""

    max_length: PositiveInt | None = None
    stride: PositiveInt | None = None
    bos: bool | None = None


class LanguageOptions(DataOptions):
    """Two columns in `columns.input` are a prompt and its completion."""

    of_data = ("preprocess",)

    columns: ColumnNames = ColumnNames()
    preprocess: WindowPreprocess = WindowPreprocess()
