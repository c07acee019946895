"""Error rates: the edits of all clips, over the length of all their references."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import regex
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from trackeval.data.normalizers import UNSPACED, NormalizerName, normalizer
from trackeval.predict.doubts import Doubt
from trackeval.runs.records import Records
from trackeval.stats.chance import FEWEST_SAMPLES
from trackeval.stats.metric import Columns, ErrorRate, Floats, Metric
from trackeval.summary.scoring import Scoring
from trackeval.summary.views import Answers, SampleView, Text

KIND = "speech-recognition"
METRICS = (ErrorRate.of("wer", "word_errors", "words"), ErrorRate.of("cer", "char_errors", "chars"))

_WORD = regex.compile(rf"(?=[{UNSPACED}])\X|[^\s{UNSPACED}]+")
_NO_GAP = regex.compile(rf" (?=[{UNSPACED}])|(?<=[{UNSPACED}]) ")
_HOPELESS = 0.9


def words_of(text: str) -> list[str]:
    """Split a text into words. In a script without spaces, each character counts as one."""
    return text.split() if text.isascii() else _WORD.findall(text)


def _characters(text: str) -> str:
    text = " ".join(text.split())
    return text if text.isascii() else _NO_GAP.sub("", text)


def error_columns(
    references: Sequence[str], transcripts: Sequence[str], normalize: NormalizerName
) -> dict[str, Any]:
    truths, said = (list(map(normalizer(normalize), side)) for side in (references, transcripts))
    columns: dict[str, Any] = {"prediction": pa.array(transcripts, pa.string())}
    for unit, split in (("word", words_of), ("char", _characters)):
        expected = list(map(split, truths))
        errors = map(Levenshtein.distance, expected, map(split, said))
        columns[f"{unit}_errors"] = np.fromiter(errors, np.int64)
        columns[f"{unit}s"] = np.fromiter(map(len, expected), np.int64)
    return columns


class SpeechScoring(Scoring):
    """Records with the reference as `label_name`, the transcript as `prediction`, and counts."""

    legend = "A clip is as wrong as it has word errors. Its texts are shown as they were compared."

    def metrics(self) -> Sequence[Metric]:
        return METRICS

    def sample_score(self, records: Columns) -> Floats:
        return np.asarray(-records["word_errors"] / np.maximum(1, records["words"]))

    def severity(self, records: Columns) -> Floats:
        return records["word_errors"].astype(np.float64)

    def properties(self, records: Records) -> dict[str, pa.Array]:
        return {name: records.column(name) for name in ("duration", "words") if name in records}

    def view(self, row: dict[str, Any]) -> SampleView:
        expected, got = (Text(" ".join(words)) for words in self.answers(row))
        note = f"{row['word_errors']} error(s) in {row['words']} word(s)"
        return SampleView(expected, got, note=note, marks_words=True, audio=row.get("audio"))

    def describe(self, row: dict[str, Any]) -> dict[str, str]:
        return {"expected": row["label_name"][:200], "got": row["prediction"][:200]}

    def answers(self, row: dict[str, Any]) -> Answers:
        return Answers(self._words(row["label_name"]), self._words(row["prediction"]))

    def same_answers(self, baseline: Records, own: Records) -> NDArray[Any]:
        pairs = zip(baseline["prediction"], own["prediction"], strict=True)
        return np.array([a == b or self._words(a) == self._words(b) for a, b in pairs], bool)

    def bounded_mean(self, name: str, listed: Records, rivals: Sequence[Records]) -> Metric | None:
        """A clip's errors, up to the longest reference's length, over the mean length."""
        if name not in ("wer", "cer"):
            return None
        column, split = ("word_errors", words_of) if name == "wer" else ("char_errors", _characters)
        normalize = normalizer(self.manifest.protocol["normalize"])
        lengths = [len(split(normalize(text))) for text in listed["label_name"]]
        most, mean = max([*lengths, *(each[column].max() for each in rivals)]), np.mean(lengths)

        if not mean:
            return None

        def values(records: Columns) -> Floats:
            return np.asarray(np.minimum(records[column], most) / mean)

        bounds = (0, float(most / mean))
        return Metric(name, (column,), per_sample=values, higher_is_better=False, bounds=bounds)

    def remarks(self, records: Columns) -> list[Doubt]:
        wer, cer = (metric(records) for metric in METRICS)
        if len(records["words"]) < FEWEST_SAMPLES or not min(wer, 2 * cer) >= _HOPELESS:
            return []
        text = (
            f"The word error rate is {wer:.2f}, hardly better than saying nothing. Check the "
            "weights, data.language and data.normalize, and that the texts belong to the clips."
        )
        return [Doubt("chance", text)]

    def _words(self, text: str) -> list[str]:
        return words_of(normalizer(self.manifest.protocol["normalize"])(text))
