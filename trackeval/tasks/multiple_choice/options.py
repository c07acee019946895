"""The keys of `data` that multiple choice takes."""

from typing import Literal

from trackeval.config.pipeline import ColumnNames, DataOptions, Names
from trackeval.predict.documents import Section


class QuestionPreprocess(Section):
    """`chat` asks each question as a user's message, and `bos` puts a token before it."""

    chat: bool = False
    bos: bool | Literal["each"] | None = None


class ChoiceOptions(DataOptions):
    """`choices` names a column of lists, or a column for each choice."""

    of_data = ("preprocess",)

    columns: ColumnNames = ColumnNames()
    choices: Names = []
    answers: Literal["auto", "from-0", "from-1", "letter", "text"] = "auto"
    preprocess: QuestionPreprocess = QuestionPreprocess()
