"""The keys of `data` that text generation takes."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, PositiveInt

from trackeval.config.pipeline import ColumnNames, DataOptions, NonEmpty, listed
from trackeval.data.languages import Language
from trackeval.data.normalizers import NormalizerName
from trackeval.predict.documents import Section

_Texts = Annotated[
    list[NonEmpty], BeforeValidator(listed, json_schema_input_type=list[NonEmpty] | NonEmpty)
]


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"should be a regular expression ({error})") from None
    return text


class PromptPreprocess(Section):
    """How prompts are cut. Without `max_length`, one that is too long is an error."""

    max_length: PositiveInt | None = None


class GenerationOptions(DataOptions):
    """Where an answer ends, which part of it counts, and how it is compared."""

    path_keys = ("references",)

    columns: ColumnNames = ColumnNames()
    preprocess: PromptPreprocess = PromptPreprocess()
    references: _Texts = []
    max_new_tokens: PositiveInt | None = None
    stop: _Texts = []
    extract: Annotated[NonEmpty, AfterValidator(_pattern)] | None = None
    language: Language | None = None
    normalize: NormalizerName = "none"
