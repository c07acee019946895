"""Multi-label metrics, with scikit-learn's conventions.

In `f1_macro`, a label that is neither true nor predicted counts as 0. `average_precision` is the
mean over the labels that have a sample, and `roc_auc` over those that also have one without.
"""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trackeval.predict.digests import json_digest
from trackeval.predict.thresholds import labels_chosen, sigmoid
from trackeval.runs.manifest import Manifest
from trackeval.runs.panels import Curve, Panel, Table
from trackeval.runs.records import Records
from trackeval.stats import counts
from trackeval.stats.metric import SHARE, Columns, Floats, Metric, Prepared
from trackeval.stats.thresholds import RatesByScore, fit
from trackeval.summary.scoring import Scoring
from trackeval.summary.views import Answers, ClassScores, Mark, SampleView, Text
from trackeval.tasks.multi_label.labels import as_label

KIND = "multi-label"
_CURVE_POINTS = 200
_Flags = NDArray[np.int8]


def indicators(label_sets: Sequence[Sequence[str]], classes: Sequence[str]) -> _Flags:
    index = {name: number for number, name in enumerate(classes)}
    flags = np.zeros((len(label_sets), len(classes)), np.int8)
    for row, names in enumerate(label_sets):
        flags[row, [index[name] for name in names]] = 1
    return flags


def decided_columns(truth: _Flags, said: _Flags) -> dict[str, Any]:
    exact = (truth == said).all(1).astype(np.int8)
    return {"labelled": truth, "predicted": said, "hits": truth & said, "exact_match": exact}


def scored_columns(truth: _Flags, logits: NDArray[Any], threshold: float | None) -> dict[str, Any]:
    loss = np.logaddexp(0, np.where(truth, -logits, logits).astype(np.float64)).mean(1)
    return decided_columns(truth, labels_chosen(logits, threshold)) | {
        "logits": logits,
        "loss": loss,
    }


def _ranked(name: str, labels: slice, records: Columns) -> Callable[[Floats], float]:
    """Prepare average precision or ROC AUC as a function of the samples' weights.

    Each label's samples are sorted only once. Equal scores are one step of its curve.
    """
    scores, truth = (records[column][:, labels].T for column in ("logits", "labelled"))
    size, samples = scores.shape
    order = np.argsort(-scores, kind="stable")
    scores, truth = (np.take_along_axis(each, order, 1).ravel() for each in (scores, truth))
    is_first = np.append(True, scores[1:] != scores[:-1]) | (np.arange(len(scores)) % samples == 0)
    edges = np.append(np.flatnonzero(is_first), len(scores))
    positives, order = np.flatnonzero(truth), order.ravel()
    label, step = positives // samples, np.cumsum(is_first)[positives] - 1
    places = (label * samples, edges[step], edges[step + 1])  # Of its label, its ties, their end.
    among_positives = [np.searchsorted(positives, each) for each in places]

    def weighted(weights: Floats) -> float:
        own = weights[order[positives]]
        seen, found = (np.append(0, np.cumsum(each)) for each in (weights[order], own))
        start, before, through = (seen[each] for each in places)
        hits_start, hits_before, hits = (found[each] for each in among_positives)
        count = np.bincount(label, own, size)
        if name == "average_precision":
            values, defined = (hits - hits_start) / np.maximum(through - start, 1e-300), count > 0
        else:
            others = weights.sum() - count
            above = (before - hits_before + through - hits) / 2 - (start - hits_start)
            values = 1 - above / np.maximum(others[label], 1e-300)
            defined = (count > 0) & (others > 1e-9)
        means = np.bincount(label, own * values, size)[defined] / count[defined]
        return float(np.clip(means.mean(), 0, 1)) if defined.any() else math.nan

    return weighted


def _ranking_metric(name: str, labels: slice = slice(None)) -> Metric:
    def coarseness(records: Columns) -> float:
        """What one sample of the rarest label is worth in the mean."""
        support = records["labelled"][:, labels].sum(0, np.float64)
        support = support[support > 0]
        return 1 / (len(support) * support.min()) if len(support) else math.inf

    return Metric(
        name,
        ("loss", "logits", "labelled"),
        compute=Prepared(partial(_ranked, name, labels)),
        coarseness=coarseness,
        higher_is_better=True,
        bounds=SHARE,
    )


METRICS = (
    counts.micro("f1_micro", "f1"),
    counts.of_counts("f1_macro", lambda sums: np.mean(counts.RATES["f1"](sums))),
    Metric.mean("exact_match", higher_is_better=True, bounds=SHARE),
    _ranking_metric("average_precision"),
    _ranking_metric("roc_auc"),
    Metric.mean("loss", higher_is_better=False, bounds=(0, math.inf)),
)
_ON_REQUEST = {name: counts.micro(name, name) for name in ("precision", "recall")}


class MultiLabelScoring(Scoring):
    """Records with a 0 or 1 for each class in `labelled`, `predicted` and `hits`."""

    each_class = {"metric": "f1", "per_class": True}
    context = "the list of labels"

    def metrics(self) -> Sequence[Metric]:
        return METRICS

    def metric(self, name: str) -> Metric | None:
        return _ON_REQUEST.get(name) or super().metric(name)

    def streamed(self) -> list[str]:
        return ["loss", "f1_micro", "exact_match"]

    def per_class(self, name: str, records: Records) -> dict[str, Metric]:
        classes = self.manifest.classes
        if name not in ("ap", "average_precision", "roc_auc"):
            return counts.rate_of_each("f1" if name.startswith("f1_") else name, records, classes)
        name = "average_precision" if name == "ap" else name
        present = np.flatnonzero(records["labelled"].sum(0)).tolist()
        return {classes[n]: _ranking_metric(name, slice(n, n + 1)) for n in present}

    def sample_score(self, records: Columns) -> Floats:
        return np.asarray(-counts.mistakes(records))

    def severity(self, records: Columns) -> Floats:
        return -self.sample_score(records)

    def describe(self, row: dict[str, Any]) -> dict[str, str]:
        expected, got = (", ".join(self._names(row, each)) for each in ("labelled", "predicted"))
        return {"expected": expected or "none", "got": got or "none"}

    def view(self, row: dict[str, Any]) -> SampleView:
        truth, said = self._names(row, "labelled"), self._names(row, "predicted")
        missed = {name: "missed" for name in truth if name not in said}
        faults = {name: "" if name in truth else "added" for name in said} | missed
        expected, got = _listed(dict.fromkeys(truth, "")), _listed(faults)
        return replace(super().view(row), expected=expected, got=got)

    def answers(self, row: dict[str, Any]) -> Answers:
        sides = (self._names(row, column) for column in ("labelled", "predicted"))
        return Answers(*({name: name for name in side} for side in sides))

    def class_scores(self, records: Columns) -> ClassScores:
        return ClassScores.of(counts.class_rows(records, self.manifest.classes), "f1", "labelled")

    def _names(self, row: dict[str, Any], column: str) -> list[str]:
        return [self.manifest.classes[n] for n in np.flatnonzero(row[column])]

    def details(self, records: Columns) -> dict[str, Any]:
        return {"per_class": counts.class_rows(records, self.manifest.classes)}

    def panels(self, records: Columns) -> list[Panel]:
        rows = sorted(counts.class_rows(records, self.manifest.classes), key=lambda row: row["f1"])
        return [Table.of("per_class", rows, "Labels, the weakest first"), *self.curves(records)]

    def curves(self, records: Columns) -> list[Curve]:
        if "logits" not in records or not records["labelled"].any():
            return []
        cuts = RatesByScore.of(records["logits"].ravel(), records["labelled"].ravel() > 0)
        recalls, precisions = cuts.rate("recall"), cuts.rate("precision")
        kept = np.unique(np.searchsorted(recalls, np.linspace(0, 1, _CURVE_POINTS)))
        curve = Curve(
            name="precision_recall",
            title="Precision and recall",
            note="Of all labels together. The dot is the threshold.",
            axes=("recall", "precision"),
            points=[(recalls[n], precisions[n], 0) for n in kept],
            marked=(_ON_REQUEST["recall"](records), _ON_REQUEST["precision"](records)),
            diagonal=False,
        )
        return [curve]

    def aligned(self, baseline: Records, manifest: Manifest, own: Records) -> Records:
        """Put the baseline's columns for the labels into this run's order."""
        if manifest.classes == self.manifest.classes:
            return baseline
        order = [manifest.classes.index(name) for name in self.manifest.classes]
        vectors = [name for name in (*counts.COUNTS, "logits") if name in baseline]
        return Records(baseline.replaced({name: baseline[name][:, order] for name in vectors}))

    def labelled_classes(self, records: Records) -> list[str]:
        return [self.manifest.classes[n] for n in np.flatnonzero(records["labelled"].sum(0))]

    def without_classes(
        self, records: Records, names: Sequence[str], baseline: Records
    ) -> tuple[Manifest, pa.Table]:
        """Drop those labels from every sample, and the samples that were added with them.

        A custom metric's stored values are of all labels, so they go too.
        """
        is_kept = np.array([name not in names for name in self.manifest.classes])
        classes = [name for name in self.manifest.classes if name not in names]
        truth, said = (records[name][:, is_kept] for name in ("labelled", "predicted"))
        columns = decided_columns(truth, said)
        if "logits" in records:
            columns = scored_columns(truth, records["logits"][:, is_kept], None) | columns
        labels = (set(json.loads(text)).difference(names) for text in records["label_name"])
        kind = records.column("label_name").type
        columns["label_name"] = pa.array(map(as_label, labels), kind)
        table = records.replaced(columns)
        table = table.drop_columns([n for n in records.names if n.startswith("metric.")])
        scored = set(baseline["id"])
        has_none = ~records["labelled"][:, ~is_kept].any(1)
        rows = has_none | np.array([name in scored for name in records["id"]])
        data = self.manifest.data.model_copy(update={"context": json_digest(sorted(classes))})
        manifest = self.manifest.model_copy(update={"classes": classes, "data": data})
        return manifest, table.filter(pa.array(rows))

    def class_check(self, metric: str, name: str) -> dict[str, Any] | None:
        rate = "f1" if metric in ("f1_micro", "f1_macro") else metric
        is_rate = rate in ("f1", *_ON_REQUEST, "average_precision", "roc_auc")
        return {"metric": rate, "per_class": [name]} if is_rate else None

    def same_answers(self, baseline: Records, own: Records) -> NDArray[Any]:
        return np.asarray((baseline["predicted"] == own["predicted"]).all(1))

    def probability_differences(self, baseline: Records, own: Records) -> Floats | None:
        if not ("logits" in baseline and "logits" in own):
            return None
        return np.asarray(np.abs(sigmoid(baseline["logits"]) - sigmoid(own["logits"])).max(1))

    def fit_threshold(
        self, records: Records, rate: str, target: float
    ) -> tuple[float, pa.Table, str | None]:
        """Fit one threshold for all labels, by the rate over all of their decisions."""
        logits, truth = records["logits"], records["labelled"]
        chances = sigmoid(logits.astype(np.float64)).ravel()
        value, warning = fit(chances, truth.ravel() > 0, rate, target)
        return (
            value,
            records.replaced(decided_columns(truth, labels_chosen(logits, value))),
            warning,
        )


def _listed(faults: dict[str, str]) -> Text:
    """Join the labels, and mark those that have a fault."""
    spans, start = [], 0
    for name, fault in faults.items():
        spans += [Mark(start, start + len(name), fault, True)] if fault else []
        start += len(name) + 2
    return Text(", ".join(faults) or "none", spans)
