"""A classifier's metrics by name, its scores for each class, and its panels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trackeval.errors import UsageError, listing
from trackeval.predict.doubts import Remark
from trackeval.predict.text_files import composed
from trackeval.predict.thresholds import decide, probability
from trackeval.runs.manifest import Manifest
from trackeval.runs.panels import Curve, Matrix, Panel, Table
from trackeval.runs.records import Records
from trackeval.stats.metric import Columns, Floats, Metric
from trackeval.stats.thresholds import fit
from trackeval.summary.scoring import Scoring
from trackeval.summary.views import Answers, ClassScores, SampleView, Text
from trackeval.tasks.classification.alignment import renumbered
from trackeval.tasks.classification.class_metrics import (
    BINARY,
    PER_CLASS,
    class_metric,
    score_curves,
)
from trackeval.tasks.classification.doubts import remarks_on
from trackeval.tasks.classification.metrics import (
    METRICS,
    calibration_bins,
    class_counts,
    macro_averages,
    top_k_accuracy,
)
from trackeval.tasks.classification.thresholds import positive_class


class ClassificationScoring(Scoring):
    """Records with a `label` and a `prediction`, which index the manifest's `classes`."""

    group_column = "label_name"
    each_class = {"metric": "accuracy", "slice": "label"}

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self._classes, titles = manifest.classes, manifest.extra("class_titles")
        named = manifest.extra("positive")
        self._positive = (
            self._classes.index(positive_class(named, self._classes, {})) if named else 1
        )
        self._titles = [title.partition(",")[0] for title in titles] if titles else self._classes
        left_out = manifest.extra("left_out_classes")
        self._metrics = METRICS | macro_averages(left_out) if left_out else METRICS

    def metrics(self) -> list[Metric]:
        metrics = [m for n, m in self._metrics.items() if n != "roc_auc" or len(self._classes) == 2]
        if len(self._classes) > 5:
            metrics.insert(1, top_k_accuracy(5))
        if len(self._classes) == 2:
            own = self.manifest.own_metrics
            metrics += [class_metric(name, self._positive) for name in BINARY if name not in own]
        return metrics

    def metric(self, name: str) -> Metric | None:
        count = len(self._classes)
        if name == "roc_auc" and count != 2:
            raise UsageError(f"roc_auc needs two classes, but the model has {count}. Remove it.")
        if match := re.fullmatch(r"top([1-9]\d{0,8})_accuracy", name):
            if int(match[1]) >= count:
                raise UsageError(f"{name} is always 1 with {count} classes. Use a smaller k.")
            return top_k_accuracy(int(match[1]))
        if name in BINARY and count != 2:
            each = "check each class with `per_class: true`, or " if name in PER_CLASS else ""
            raise UsageError(
                f"{name} is for two classes, but the model has {count}. In a policy, {each}use a "
                f"macro average such as {name if name in PER_CLASS else 'f1'}_macro."
            )
        return class_metric(name, self._positive) if name in BINARY else self._metrics.get(name)

    def per_class(self, name: str, records: Records) -> dict[str, Metric]:
        if name not in PER_CLASS:
            raise UsageError(f"per_class takes {listing(PER_CLASS)}, and not {name}.")
        return {self._classes[n]: class_metric(name, n) for n in np.unique(records["label"])}

    def class_named(self, name: str, records: Records) -> str:
        rows = self.slice_rows(records, "label_name", name)
        return name if rows is None or not len(rows) else self._classes[records["label"][rows[0]]]

    def metric_within(self, name: str, columns: Sequence[str]) -> Metric | None:
        """Adapt a metric to one class's samples, which give its recall but not its precision."""
        if "label_name" not in columns or name in self.manifest.own_metrics:
            return None
        if name in ("precision", "precision_macro", "f1", "f1_macro"):
            raise UsageError(
                f"{name} has no meaning on the samples of one class, which hold none of its false "
                "positives. Write `per_class: true` in place of the slice, or `metric: recall`."
            )
        is_recall = name in ("recall", "recall_macro")
        return replace(METRICS["accuracy"], name=name) if is_recall else None

    def names(self) -> list[str]:
        return [*METRICS, "top5_accuracy"]

    def streamed(self) -> list[str]:
        """Name the metrics of each step. Accuracy must wait for a threshold that is fitted."""
        threshold = self.manifest.threshold
        return ["loss"] if threshold and threshold.in_sample else ["loss", "accuracy"]

    def severity(self, records: Columns) -> Floats:
        wrong = records["label"] != records["prediction"]
        return np.where(wrong, 1 + records["loss"] if "loss" in records else 1.0, 0.0)

    def badness(self, records: Columns) -> Floats:
        return records["loss"] if "loss" in records else self.severity(records)

    def describe(self, row: dict[str, Any]) -> dict[str, str]:
        confidence = "" if row.get("confidence") is None else f" ({row['confidence']:.0%})"
        return {
            "expected": self._titles[row["label"]],
            "got": self._titles[row["prediction"]] + confidence,
        }

    def view(self, row: dict[str, Any]) -> SampleView:
        expected, got = (Text(self._shown[row[name]]) for name in ("label", "prediction"))
        note = "" if row.get("confidence") is None else f"{row['confidence']:.0%}"
        return replace(super().view(row), expected=expected, got=got, note=note)

    def answers(self, row: dict[str, Any]) -> Answers:
        return Answers({0: self._shown[row["label"]]}, {0: self._shown[row["prediction"]]})

    def class_scores(self, records: Columns) -> ClassScores:
        hits, sizes, _ = class_counts(records, np.ones(len(records["label"])))
        each = {self._shown[n]: (int(sizes[n]), hits[n] / sizes[n]) for n in np.flatnonzero(sizes)}
        return ClassScores("recall", "samples", each)

    def details(self, records: Columns) -> dict[str, Any]:
        return {
            "correct": int((records["label"] == records["prediction"]).sum()),
            "per_class": self._per_class(records),
            "confusion": self._confusion(records),
        }

    def remarks(self, records: Columns) -> list[Remark]:
        return remarks_on(records, self.manifest, self._titles)

    def panels(self, records: Columns) -> list[Panel]:
        weakest = sorted(self._per_class(records), key=lambda row: (not row["samples"], row["f1"]))
        panels: list[Panel] = [
            Table.of("per_class", weakest, "Classes, the weakest first"),
            Matrix(
                name="confusion",
                title="Confusion",
                axes=("label", "prediction"),
                names=self._titles,
                cells=self._confusion(records),
            ),
        ]
        return [*panels, *self.curves(records)]

    def curves(self, records: Columns) -> list[Curve]:
        curves = []
        if len(self._classes) == 2 and "score" in records:
            curves += score_curves(records, self._positive, self._titles[self._positive])
        if "confidence" in records:
            bins = zip(*calibration_bins(records, np.ones(len(records["label"]))), strict=True)
            calibration = Curve(
                name="calibration",
                title="Calibration",
                note="Below the diagonal is overconfident.",
                axes=("confidence", "accuracy"),
                points=[(sure / n, right / n, int(n)) for n, sure, right in bins if n],
            )
            curves.append(calibration)
        return curves

    def aligned(self, baseline: Records, manifest: Manifest, own: Records) -> Records:
        return Records(renumbered(baseline, own, manifest.classes, self._classes))

    def model_classes(self) -> list[str]:
        """List the model's classes, except ImageNet's, whose names vary and so may seem new."""
        return [] if self.manifest.extra("class_titles") else super().model_classes()

    def labelled_classes(self, records: Records) -> list[str]:
        return [self._classes[index] for index in np.unique(records["label"])]

    def without_classes(
        self, records: Records, names: Sequence[str], baseline: Records
    ) -> tuple[Manifest, pa.Table]:
        """Drop the samples of some classes. One that is taken for such a class is still wrong."""
        indices = list(map(self._classes.index, names))
        manifest = self.manifest.model_copy(update={"left_out_classes": indices})
        return manifest, records.taken(np.flatnonzero(~np.isin(records["label"], indices)))

    def labels_to_ignore(self, records: Records, names: Sequence[str]) -> list[str]:
        is_named = np.isin(records["label"], list(map(self._classes.index, names)))
        return sorted(set(records["label_name"][is_named]))

    def class_check(self, metric: str, name: str) -> dict[str, Any] | None:
        rate = "recall" if metric == "balanced_accuracy" else metric.removesuffix("_macro")
        if rate in PER_CLASS:
            return {"metric": rate, "per_class": [name]}
        known = self.known_metric(metric)
        return {"slice": {"label": name}} if known and known.per_sample else None

    def probability_differences(self, baseline: Records, own: Records) -> Floats | None:
        """Return how far each sample's probability moved: its label's or its prediction's."""
        found = []
        if "loss" in baseline and "loss" in own:
            found.append(np.exp(-baseline["loss"]) - np.exp(-own["loss"]))
        if "confidence" in baseline and "confidence" in own:
            found.append(baseline["confidence"] - own["confidence"])
        return np.abs(found).max(0) if found else None

    def fit_threshold(
        self, records: Records, rate: str, target: float
    ) -> tuple[float, pa.Table, str | None]:
        scores, positive = records["score"], self._positive
        value, warning = fit(
            probability(scores, positive), records["label"] == positive, rate, target
        )
        return value, records.replaced(decide(scores, positive, value)), warning

    def slice_rows(self, records: Records, column: str, value: str) -> NDArray[np.intp] | None:
        """Find a slice's rows. A class may be spelled in several ways, or given by its index."""
        written = super().slice_rows(records, column, value)
        if column != "label_name":
            return written
        if written is not None:
            return np.flatnonzero(records["label"] == records["label"][written[0]])
        numbered = self.manifest.data.label_names or []
        if value.isdecimal() and int(value) < len(numbered) and numbered[int(value)] != value:
            return self.slice_rows(records, column, numbered[int(value)])
        names = list(map(composed, self._classes))
        if composed(value) not in names:
            return None
        return np.flatnonzero(records["label"] == names.index(composed(value)))

    @cached_property
    def _shown(self) -> list[str]:
        """The classes' titles, made unique: ImageNet has two classes with the title `crane`."""
        counts, names = Counter(self._titles), zip(self._titles, self._classes, strict=True)
        return [title if counts[title] == 1 else f"{title} ({name})" for title, name in names]

    def _per_class(self, records: Columns) -> list[dict[str, Any]]:
        counts = class_counts(records, np.ones(len(records["label"])))
        hits, support, predicted = (each.tolist() for each in counts)
        labelled, first = np.unique(records["label"], return_index=True)
        written = dict(zip(labelled.tolist(), records["label_name"][first], strict=True))
        return [
            {
                "class": self._classes[index],
                "label_name": written.get(index),
                "samples": int(support[index]),
                "precision": hits[index] / predicted[index] if predicted[index] else None,
                "recall": hits[index] / support[index] if support[index] else None,
                "f1": 2 * hits[index] / (support[index] + predicted[index]),
            }
            for index in range(len(hits))
            if support[index] or predicted[index]
        ]

    def _confusion(self, records: Columns) -> list[Any]:
        size = len(self._classes)
        pairs = records["label"].astype(np.int64) * size + records["prediction"]
        cells, counts = np.unique(pairs, return_counts=True)
        return list(np.column_stack([cells // size, cells % size, counts]).tolist())
