"""The metrics of generated texts. BLEU and chrF are sacrebleu's, from sums of samples' counts."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from trackeval.data.texts import PAIR_SEPARATOR
from trackeval.predict.doubts import Doubt, Remark
from trackeval.runs.records import Records
from trackeval.stats.chance import FEWEST_SAMPLES
from trackeval.stats.metric import SHARE, Columns, Floats, Metric
from trackeval.summary.scoring import Scoring
from trackeval.summary.views import Answers, SampleView, Text
from trackeval.tasks.text_generation.measures import Measures, bleu, chrf

KIND = "text-generation"
_MANY_CUT_OFF, _LARGE_RISE = 0.1, 0.05
_FEWEST_EMPTY = 10


def _bleu(sums: Mapping[str, Any]) -> float:
    return float(bleu()._compute_score_from_stats(sums["bleu_counts"].tolist()).score)


def _chrf(sums: Mapping[str, Any]) -> float:
    return float(chrf()._compute_score_from_stats(sums["chrf_counts"].tolist()).score)


def _share(name: str) -> Metric:
    return Metric.mean(name, higher_is_better=True, bounds=SHARE)


CHRF = Metric.from_sums("chrf", ("chrf_counts",), _chrf, higher_is_better=True, bounds=(0, 100))
BLEU = Metric.from_sums("bleu", ("bleu_counts",), _bleu, higher_is_better=True, bounds=(0, 100))
EXACT_MATCH = _share("exact_match")
_OF_TEXTS = (EXACT_MATCH, _share("token_f1"), CHRF, BLEU, _share("rouge_l"))
_OF_ENDS = (
    Metric.mean("truncated", higher_is_better=False, bounds=SHARE),
    Metric.mean("output_tokens", higher_is_better=False, bounds=(0, math.inf)),
)
_ON_REQUEST = (_share("json_valid"), _share("json_match"))


class GenerationScoring(Scoring):
    """Records with a `prediction`, its references as `label_name`, and `Measures`' columns.

    The manifest's `answers` says whether they are `long`, and which of `_OF_ENDS` are `known`.
    """

    legend = "An answer is as wrong as its chrF is low."

    def metrics(self) -> Sequence[Metric]:
        answers = self.manifest.extra("answers")
        first = CHRF if answers["long"] else EXACT_MATCH
        of_texts = sorted(_OF_TEXTS, key=lambda metric: metric is not first)
        return [*of_texts, *(metric for metric in _OF_ENDS if metric.name in answers["known"])]

    def metric(self, name: str) -> Metric | None:
        return next((each for each in (*self.metrics(), *_ON_REQUEST) if each.name == name), None)

    def names(self) -> Sequence[str]:
        return [metric.name for metric in (*self.metrics(), *_ON_REQUEST)]

    def streamed(self) -> Sequence[str]:
        asked = self.manifest.pipeline.get("summarize", {}).get("metrics") or ()
        return [*super().streamed(), *(each.name for each in _ON_REQUEST if each.name in asked)]

    def metric_of(self, function: Callable[..., Any]) -> Metric:
        return Metric(
            function.__name__,
            ("prediction", "row"),
            per_sample=partial(_of_each_row, function),
            higher_is_better=getattr(function, "higher_is_better", True),
            bounds=getattr(function, "bounds", (-math.inf, math.inf)),
        )

    def sample_score(self, records: Columns) -> Floats:
        """Score an answer by the headline. Of two inexact ones, the better has more right words."""
        if self.headline is not EXACT_MATCH:
            return super().sample_score(records)
        return np.where(records["exact_match"], 1, records["token_f1"] - 1)

    def severity(self, records: Columns) -> Floats:
        return np.asarray((1 - records["exact_match"]) * (1.01 - CHRF.sample_values(records) / 100))

    def describe(self, row: dict[str, Any]) -> dict[str, str]:
        return {"expected": row["label_name"][:200], "got": row["prediction"][:200]}

    def view(self, row: dict[str, Any]) -> SampleView:
        reference, *others = row["label_name"].split(PAIR_SEPARATOR)
        inputs = {"prompt": row.get("text"), "other references": "\n".join(others)}
        notes = [f"chrF {_chrf({'chrf_counts': np.array(row['chrf_counts'])}):.1f}"]
        if (answer := self._measures.answer(row["prediction"])) != row["prediction"].strip():
            notes.append(f"scored as {answer!r:.60}")
        notes += ["cut off"] if row.get("truncated") else []
        return SampleView(
            Text(reference),
            Text(row["prediction"].strip()),
            {caption: text for caption, text in inputs.items() if text},
            ", ".join(notes),
            marks_words=True,
        )

    def answers(self, row: dict[str, Any]) -> Answers:
        measures, first = self._measures, row["label_name"].partition(PAIR_SEPARATOR)[0]
        texts = measures.reference(first), measures.answer(row["prediction"])
        return Answers(*map(measures.words, texts))

    def remarks(self, records: Columns) -> list[Remark]:
        answers, found = list(map(self._measures.answer, records["prediction"])), list[Remark]()
        total, empty = len(answers), answers.count("")
        if (
            "truncated" in records
            and (cut := int(records["truncated"].sum())) > _MANY_CUT_OFF * total
        ):
            found.append(
                f"{cut:,} of {total:,} answers were cut off at the limit of tokens, and scored as "
                "they were. Raise data.max_new_tokens, or end them with data.stop."
            )
        remedy = (
            "Check the weights, data.stop and data.extract. A chat model gets its template only "
            "for rows of `messages`."
        )
        if 2 * empty > total:
            text = f"{empty:,} of {total:,} answers are empty, as far as they are scored. {remedy}"
            found.append(Doubt("chance", text) if empty >= _FEWEST_EMPTY else text)
        elif total >= FEWEST_SAMPLES and len(set(answers)) == 1 < len(set(records["label_name"])):
            found.append(Doubt("chance", f"Every answer is {answers[0]!r:.60}. {remedy}"))
        return found

    def comparison_doubts(
        self, baseline: Records, own: Records, metrics: Sequence[str]
    ) -> list[Doubt]:
        """BLEU is 0 for any answers of under four words, and no model can fall below that."""
        text = (
            "The baseline's {} is 0, so no model could fail the check on it. If the answers are "
            "short, check exact_match or token_f1 instead."
        )
        compared = [each for each in (BLEU, CHRF) if each.name in metrics]
        return [Doubt("chance", text.format(each.name)) for each in compared if not each(baseline)]

    def concerns(self, baseline: Records, own: Records) -> list[str]:
        if "truncated" not in baseline or "truncated" not in own:
            return []
        before, after = baseline["truncated"].mean(), own["truncated"].mean()
        text = f"Answers cut off at the limit of tokens rose from {before:.1%} to {after:.1%}."
        return [text] if after - before >= _LARGE_RISE else []

    def undirected(self) -> list[str]:
        return ["output_tokens"]

    @cached_property
    def _measures(self) -> Measures:
        return Measures(self.manifest.protocol)


def _of_each_row(function: Callable[..., Any], records: Columns) -> Floats:
    pairs = zip(records["prediction"], records["row"], strict=True)
    return np.array([function(text, json.loads(row)) for text, row in pairs], np.float64)
