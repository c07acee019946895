"""The keys of `data` that multiple choice takes."""

from typing import Literal

from trackeval.config.pipeline import ColumnNames, DataOptions, Names
from trackeval.predict.documents import Section


class QuestionPreprocess(Section):
    """How a question is asked: with `chat` as a user's message, and with `bos` after that token."""

    chat: bool = False
    bos: bool | Literal["each"] | None = None


class ChoiceOptions(DataOptions):
    """The data of multiple choice. `choices` names a column of lists, or a column for each."""

    of_data = ("preprocess",)

    columns: ColumnNames = ColumnNames()
    choices: Names = []
    answers: Literal["auto", "from-0", "from-1", "letter", "text"] = "auto"
    preprocess: QuestionPreprocess = QuestionPreprocess()
