"""Entities found whole and with the right type, counted as conlleval counts them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trackeval.predict.doubts import Doubt
from trackeval.runs.panels import Panel, Table
from trackeval.runs.records import Records
from trackeval.stats import counts
from trackeval.stats.metric import SHARE, Columns, Floats, Metric
from trackeval.summary.scoring import Scoring, equal_rows
from trackeval.summary.views import Answers, ClassScores, Mark, SampleView, Text
from trackeval.tasks.token_classification.schemes import (
    Scheme,
    are_rewritten,
    scheme_of,
    with_prefixes,
)
from trackeval.tasks.token_classification.spans import (
    OUTSIDE,
    Entity,
    parse,
    plain,
    spans_of,
    strict_spans,
)

KIND = "token-classification"
_CONTEXT_WORDS = 3
_Tags = Sequence[str]


def protocol_of(strict: bool) -> dict[str, Any]:
    return {"kind": KIND, "spans": "strict" if strict else "conlleval"}


def entity_columns(
    words: Sequence[_Tags],
    labels: Sequence[str],
    said: Sequence[_Tags],
    types: Sequence[str],
    possible: Sequence[str],
    strict: bool,
    scheme: Scheme = "prefixes",
) -> dict[str, Any]:
    """Count each sentence's true, predicted and found entities by type, as record columns.

    `labels` are IOB2 tags with tabs between, and `possible` all tags that can be predicted. What
    was `said` is in `scheme`, and is recorded so. The counts have one more place than there are
    `types`, for those that the data lacks.
    """
    index = {name: place for place, name in enumerate(types)}
    marks_ends = any(parse(tag)[0] == "E" for tag in possible)
    counted, correct = np.zeros((3, len(labels), len(types) + 1), np.int32), []
    for row, (label, written) in enumerate(zip(labels, said, strict=True)):
        true_tags, tags = split_tags(label), with_prefixes(written, scheme)
        truth = set(spans_of(true_tags))
        found = set(strict_spans(tags, marks_ends) if strict else spans_of(tags))
        for place, spans in enumerate((truth & found, truth, found)):
            for span in spans:
                counted[place, row, index.get(span.kind, -1)] += 1
        correct.append(sum(a == plain(b) for a, b in zip(true_tags, tags, strict=True)))
    lists = pa.list_(pa.string())
    return dict(zip(counts.COUNTS, counted, strict=True)) | {
        "word_count": np.array(list(map(len, words))),
        "correct_words": np.array(correct),
        "words": pa.array(words, lists),
        "tags": pa.array(said, lists),
    }


def split_tags(label: str) -> list[str]:
    return label.split("\t")


METRICS = (
    *(counts.micro(name, name) for name in ("f1", "precision", "recall")),
    Metric.from_sums(
        "token_accuracy",
        ("correct_words", "word_count"),
        lambda sums: sums["correct_words"] / sums["word_count"],
        higher_is_better=True,
        bounds=SHARE,
    ),
)


class EntityScoring(Scoring):
    """Records with each sentence's `words` and predicted `tags`, and its entities' counts."""

    each_class = {"metric": "f1", "per_class": True}

    def metrics(self) -> Sequence[Metric]:
        return METRICS

    def streamed(self) -> list[str]:
        return ["f1", "token_accuracy"]

    def per_class(self, name: str, records: Records) -> dict[str, Metric]:
        return counts.rate_of_each(name, records, self.manifest.classes)

    def model_classes(self) -> list[str]:
        return [kind for tag in super().model_classes() if (kind := parse(tag)[1])]

    def labelled_classes(self, records: Records) -> list[str]:
        return list(self.per_class("f1", records))

    def sample_score(self, records: Columns) -> Floats:
        return np.asarray(-counts.mistakes(records))

    def severity(self, records: Columns) -> Floats:
        return -self.sample_score(records)

    def describe(self, row: dict[str, Any]) -> dict[str, str]:
        truth, found = self._entities(row)
        return {"expected": _marked(row["words"], truth), "got": _marked(row["words"], found)}

    def view(self, row: dict[str, Any]) -> SampleView:
        truth, found = self._entities(row)
        text, starts = " ".join(row["words"]), [0, *accumulate(len(w) + 1 for w in row["words"])]

        def span(entity: Entity, name: str, is_wrong: bool) -> Mark:
            return Mark(starts[entity.start], starts[entity.end] - 1, name, is_wrong)

        said = [span(each, each.kind, each not in truth) for each in found]
        for each in truth:
            if not any(other.start < each.end and each.start < other.end for other in found):
                said.append(span(each, f"missed {each.kind}", True))
        expected = [span(each, each.kind, False) for each in truth]
        return SampleView(Text(text, expected), Text(text, sorted(said)))

    def answers(self, row: dict[str, Any]) -> Answers:
        return Answers(*({each[1:]: each.kind for each in side} for side in self._entities(row)))

    def class_scores(self, records: Columns) -> ClassScores:
        return ClassScores.of(self._per_type(records), "f1", "labelled")

    def misreading(self, records: Records) -> str | None:
        """Say if the run misread its tags, as one that records no `tag_scheme` may have."""
        if self.manifest.extra("tag_scheme"):
            return None
        tags = {tag for each in records["tags"] for tag in each}
        true_tags = (tag for label in records["label_name"] for tag in split_tags(label))
        are_words = all(tag.startswith("B-") for tag in true_tags)
        if are_rewritten(tags, scheme_of(tags, "words" if are_words else "runs")):
            return f"tags such as {max(tags - {OUTSIDE})} were misread"
        return None

    def same_answers(self, baseline: Records, own: Records) -> NDArray[Any]:
        return equal_rows(baseline["tags"], own["tags"])

    def details(self, records: Columns) -> dict[str, Any]:
        return {"per_class": self._per_type(records)}

    def remarks(self, records: Columns) -> list[Doubt]:
        labelled, predicted = (int(records[name].sum()) for name in ("labelled", "predicted"))
        warning = (
            f"Only {predicted} entities were found for {labelled}. With data.strict, one that does "
            "not begin with B- is dropped, so it does not suit a model that tags in IOB1. "
            "For such a model, set data.strict=false."
        )
        is_odd = self.manifest.protocol["spans"] == "strict" and 2 * predicted < labelled
        return [Doubt("tag-scheme", warning)] if is_odd else []

    def panels(self, records: Columns) -> list[Panel]:
        weakest = sorted(self._per_type(records), key=lambda row: row["f1"])
        return [Table.of("per_class", weakest, "Types, the weakest first")]

    def _entities(self, row: dict[str, Any]) -> tuple[list[Entity], list[Entity]]:
        """Return a sentence's true entities and its predicted ones, as they were counted."""
        tags = with_prefixes(row["tags"], self.manifest.extra("tag_scheme") or "words")
        truth = spans_of(split_tags(row["label_name"]))
        # Each stricter reading only drops entities, so the recorded count tells which was used.
        found = spans_of(tags)
        for marks_ends in (False, True):
            if len(found) != sum(row["predicted"]):
                found = strict_spans(tags, marks_ends)
        return truth, found

    def _per_type(self, records: Columns) -> list[dict[str, Any]]:
        return counts.class_rows(records, [*self.manifest.classes, "(not in the data)"])


def _marked(words: _Tags, spans: Sequence[Entity]) -> str:
    """Write out the entities, with a few words around each."""
    marked, kept = list(words), set[int]()
    for kind, start, end in spans:
        marked[start] = f"[{marked[start]}"
        marked[end - 1] += f": {kind}]"
        kept |= {*range(start - _CONTEXT_WORDS, end + _CONTEXT_WORDS)}
    shown = (
        word if n in kept else "…" for n, word in enumerate(marked) if {n, n - 1} & kept or not n
    )
    return " ".join(shown) if spans else "no entities"
