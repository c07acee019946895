"""DPR's JSON: questions, each with a positive passage, negatives and hard negatives."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trackeval.errors import TrackevalError
from trackeval.predict.passages import Passage
from trackeval.predict.text_files import read_json_value
from trackeval.tasks.retrieval.corpora import other_columns


@dataclass(frozen=True)
class Question:
    """A question with its passages. One without a positive passage cannot be scored."""

    id: str
    text: str
    positive: Passage | None
    negatives: list[Passage]
    columns: dict[str, str]


def read_questions(path: Path, negatives: int, hard_negatives: int) -> list[Question]:
    """Read the questions, each with its first positive and so many negatives of each kind."""
    entries = read_json_value(path)
    if not isinstance(entries, list) or not entries:
        raise TrackevalError(
            f"{path}: expected DPR's JSON, a list of questions. Check data.source."
        )
    questions = []
    objects = [entry if isinstance(entry, dict) else {} for entry in entries]
    columns = other_columns(objects, ("id", "question"))
    for number, entry in enumerate(entries):
        try:
            others = (entry.get("hard_negative_ctxs") or [])[:hard_negatives]
            others = others + (entry.get("negative_ctxs") or [])[:negatives]
            positives = [_passage(each) for each in entry["positive_ctxs"][:1]]
            question = Question(
                str(entry.get("id", number)),
                entry["question"].strip(),
                positives[0] if positives else None,
                [_passage(each) for each in others],
                columns[number],
            )
        except (AttributeError, KeyError, TypeError):
            raise TrackevalError(
                f"{path}, question {number}: needs `question` and `positive_ctxs`, and a `text` "
                "in each passage. Fix the entry."
            ) from None
        questions.append(question)
    return questions


def _passage(entry: dict[str, Any]) -> Passage:
    # Without its `passage_id`, which published files repeat for different texts.
    return Passage("", (entry.get("title") or "").strip(), entry["text"].strip())
