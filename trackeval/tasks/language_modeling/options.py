"""The keys of `data` that language modeling takes."""

from typing import Literal

from pydantic import PositiveInt

from trackeval.config.pipeline import ColumnNames, DataOptions
from trackeval.predict.documents import Section


class WindowPreprocess(Section):
    """How a text is cut: into windows of `max_length` tokens, which start every `stride`.

    `bos` puts a token before each text or, as `each`, at the start of each of its windows.
    """

    max_length: PositiveInt | None = None
    stride: PositiveInt | None = None
    bos: bool | Literal["each"] | None = None


class LanguageOptions(DataOptions):
    """The data of a language model. Two columns in `columns.input` are prompt and completion."""

    of_data = ("preprocess",)

    columns: ColumnNames = ColumnNames()
    preprocess: WindowPreprocess = WindowPreprocess()
    turns: Literal["all", "last"] = "all"
