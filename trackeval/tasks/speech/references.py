"""The true texts in a table."""

from collections.abc import Iterable

import regex

from trackeval.data.normalizers import normalizer
from trackeval.data.tables import DataTable
from trackeval.errors import TrackevalError
from trackeval.predict.doubts import Doubt, Remark
from trackeval.tasks.speech.options import SpeechOptions

TEXT_HEADERS = (
    *("reference", "text", "sentence", "transcription", "transcript", "normalized_text", "ref"),
    *("label", "target"),
)
_NOT_LATIN = regex.compile(r"(?![\p{Latin}\p{Common}])\p{L}")
_FOREIGN = 0.1


def read_references(table: DataTable, options: SpeechOptions) -> tuple[list[str], list[str]]:
    """Return the texts and their column. An empty one is a clip in which nothing is said."""
    names = [options.columns.label] if options.columns.label else TEXT_HEADERS
    header = table.require("text", names, "Name it in data.columns.label.")
    table.require_plain(header, "text")
    texts = table.filled(header, may_be_empty=True)
    if not any(map(normalizer(options.normalize), texts)):
        raise TrackevalError(f"{table.path}: {header} has no words. Check data.columns.label.")
    return texts, [header]


def remarks_on(references: Iterable[str], options: SpeechOptions) -> list[Remark]:
    texts = list(references)
    remarks: list[Remark] = []
    if empty := texts.count(""):
        remarks.append(f"{empty} clip(s) have no text, so each word that is heard is an error.")
    foreign = sum(map(bool, map(_NOT_LATIN.search, texts))) if options.normalize == "english" else 0
    if foreign > _FOREIGN * len(texts):
        text = (
            f"{foreign} of the texts are in another script than Latin, but data.normalize=english "
            "removes the marks that tell their words apart. Set it to basic."
        )
        remarks.append(Doubt("normalizer", text))
    return remarks
