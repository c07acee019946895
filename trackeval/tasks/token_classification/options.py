"""The keys of `data` that token classification takes."""

from typing import Literal

from pydantic import PositiveInt

from trackeval.config.data_options import ClassList
from trackeval.config.pipeline import ColumnNames, DataOptions
from trackeval.predict.documents import Section


class SentencePreprocess(Section):
    """How a sentence is tokenized. One of over `max_length` tokens goes in overlapping windows."""

    max_length: PositiveInt | None = None
    prefix_space: bool | None = None
    """Whether each word gets a space before it. By default the tokenizer decides."""


class TaggingOptions(DataOptions):
    """The data of a tagger.

    `classes` names the data's numbers, and the outputs of a model that has no such names.
    """

    path_keys = ("classes",)
    of_data = ("classes",)

    classes: ClassList = None
    columns: ColumnNames = ColumnNames()
    strict: bool = False
    bare_tags: Literal["runs", "words"] | None = None
    preprocess: SentencePreprocess = SentencePreprocess()
