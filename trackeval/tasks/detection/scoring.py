"""A detector's metrics, its errors by kind, and its boxes drawn on an image."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trackeval.errors import UsageError
from trackeval.predict.doubts import Doubt
from trackeval.runs.panels import Curve, Panel, Table
from trackeval.runs.records import Records
from trackeval.stats.metric import SHARE, Columns, Floats, Metric, Prepared, finite
from trackeval.summary.scoring import Scoring
from trackeval.summary.views import Answers, ClassScores, Drawing, SampleView, Shape
from trackeval.tasks.detection.average_precision import COLUMNS, RECALLS, Ranking, Selection
from trackeval.tasks.detection.geometry import MOST_PER_CLASS, NEAR, SHOWN_SCORE
from trackeval.tasks.detection.matching import KINDS, THRESHOLDS
from trackeval.tasks.detection.shown import (
    box_answers,
    counted_boxes,
    detection_of_each,
    shown_detections,
)
from trackeval.tasks.reproduction import Row

_ALL = range(THRESHOLDS)
_SIZES = ("small", "medium", "large")


def coco_metric(
    name: str,
    area: str = "all",
    thresholds: Sequence[int] = _ALL,
    most: int | None = None,
    only: int | None = None,
) -> Metric:
    """Make one of COCO's metrics: the average precision, or the recall with `most` detections."""

    def select(records: Columns) -> Selection:
        return Selection(Ranking.of(records), area, thresholds, only)

    def prepare(records: Columns) -> Callable[[Floats], float]:
        return select(records).recall(most) if most else select(records).average_precision

    return Metric(
        name,
        COLUMNS,
        compute=Prepared(prepare),
        coarseness=lambda records: select(records).smallest_step(len(records["id"])),
        higher_is_better=True,
        bounds=SHARE,
    )


_PER_CLASS = {"ap": _ALL, "map": _ALL, "ap_50": [0], "map_50": [0], "ap_75": [5], "map_75": [5]}
METRICS = (
    *(coco_metric(name, thresholds=_PER_CLASS[name]) for name in ("map", "map_50", "map_75")),
    *(coco_metric(f"map_{size}", size) for size in _SIZES),
    *(coco_metric(f"mar_{most}", most=most) for most in (1, 10, MOST_PER_CLASS)),
    *(coco_metric(f"mar_{size}", size, most=MOST_PER_CLASS) for size in _SIZES),
)
IMAGE_AP = Metric.mean("image_ap", higher_is_better=True, bounds=SHARE)


def has_other_classes(records: Columns) -> bool:
    """Whether the boxes are in the right places, but their classes seem to be mixed up."""
    counts = np.bincount(np.concatenate(records["kinds"]), minlength=len(KINDS))
    right, wrong = (int(counts[KINDS.index(kind)]) for kind in ("correct", "wrong class"))
    boxes = sum(map(len, records["true_classes"]))
    return wrong >= 10 and right < min(wrong, boxes) / 5


def boxes_found(records: Columns) -> int:
    return int((np.concatenate(records["kinds"]) == KINDS.index("correct")).sum())


def finds_hardly_any(records: Columns) -> bool:
    """Whether under a tenth of the true boxes were found."""
    return boxes_found(records) < sum(map(len, records["true_classes"])) / 10


class DetectionScoring(Scoring):
    """Records with each image's detections and their matches, as `matching` makes them."""

    legend = f"Detections with a score of {SHOWN_SCORE} or more are drawn."
    each_class = {"metric": "ap", "per_class": True}
    context = "the list of classes"
    compared: Sequence[str] = ("boxes",)
    """The columns that `alike` reads."""
    overlap = "IoU"

    def metrics(self) -> Sequence[Metric]:
        return METRICS

    def metric(self, name: str) -> Metric | None:
        return IMAGE_AP if name == IMAGE_AP.name else super().metric(name)

    def streamed(self) -> list[str]:
        return [IMAGE_AP.name]

    def per_class(self, name: str, records: Records) -> dict[str, Metric]:
        if name not in _PER_CLASS and name != "recall":
            raise UsageError(f"per_class takes ap, ap_50, ap_75 or recall, and not {name}.")
        ranking, most = Ranking.of(records), MOST_PER_CLASS if name == "recall" else None
        return {
            self.manifest.classes[n]: coco_metric(name, "all", _PER_CLASS.get(name, _ALL), most, n)
            for n in np.unique(ranking.true_classes[ranking.true_areas >= 0]).tolist()
        }

    def sample_score(self, records: Columns) -> Floats:
        """Score each image by its AP. An empty one is right if nothing is shown in it."""
        values = IMAGE_AP.values(records)
        is_empty = np.array([not (areas >= 0).any() for areas in records["true_areas"]])
        return np.where(is_empty & (values > 1 - SHOWN_SCORE), 1, values)

    def severity(self, records: Columns) -> Floats:
        return 1 - self.sample_score(records)

    def describe(self, row: dict[str, Any]) -> dict[str, str]:
        boxes = zip(row["true_classes"], row["true_areas"], strict=True)
        names = Counter(self.manifest.classes[n] for n, area in boxes if area >= 0)
        shown = zip(row["kinds"], row["scores"], strict=True)
        kinds = Counter(KINDS[kind] for kind, score in shown if score >= SHOWN_SCORE)
        found = ", ".join(f"{count} {kind}" for kind, count in kinds.items()) or "nothing"
        expected = ", ".join(f"{count} {name}" for name, count in names.most_common())
        return {"expected": expected or "nothing", "got": f"{found} (AP {row['image_ap']:.2f})"}

    def view(self, row: dict[str, Any]) -> SampleView:
        reach = np.reshape(row["true_boxes"], (-1, 2, 2)).sum(1).max(0, initial=1)
        size = (row["width"] or float(reach[0]), row["height"] or float(reach[1]))
        found = [
            t for t, n in detection_of_each(row).items() if KINDS[row["kinds"][n]] == "correct"
        ]
        truth = [self.true_shape(row, n, n in found) for n in counted_boxes(row)]
        said = [self.found_shape(row, n) for n in shown_detections(row)]
        return SampleView(
            Drawing(size, truth), Drawing(size, said), note=f"AP {row['image_ap']:.2f}"
        )

    def true_shape(self, row: dict[str, Any], n: int, is_found: bool) -> Shape:
        name = self.manifest.classes[row["true_classes"][n]]
        return Shape(name, row["true_boxes"][4 * n : 4 * n + 4], fault="" if is_found else "missed")

    def found_shape(self, row: dict[str, Any], n: int) -> Shape:
        name, kind = self.manifest.classes[row["classes"][n]], KINDS[row["kinds"][n]]
        box = row["boxes"][4 * n : 4 * n + 4]
        return Shape(name, box, row["scores"][n], "" if kind == "correct" else kind)

    def answers(self, row: dict[str, Any]) -> Answers:
        return box_answers(row, self.manifest.classes)

    def class_scores(self, records: Columns) -> ClassScores:
        return ClassScores.of(self._per_class(records), "ap", "boxes")

    def labelled_classes(self, records: Records) -> list[str]:
        return list(self.per_class("ap", records))

    def properties(self, records: Records) -> dict[str, pa.Array]:
        areas = [each[each >= 0] for each in records["true_areas"]]
        sides = [np.sqrt(each).mean().round() if len(each) else np.nan for each in areas]
        objects = {
            "object size": pa.array(sides, pa.float64()),
            "objects": pa.array(map(len, areas)),
        }
        return super().properties(records) | objects

    def same_answers(self, baseline: Records, own: Records) -> NDArray[Any]:
        names = ("classes", "scores", *self.compared)
        sides = ([{n: x[n][row] for n in names} for row in range(x.rows)] for x in (baseline, own))
        pairs = zip(*sides, strict=True)
        return np.array([self._found_by(a, b) and self._found_by(b, a) for a, b in pairs])

    def _found_by(self, own: Row, other: Row) -> bool:
        """Whether all that one model shows is also in the other's answer, with a like score."""
        shown = own["scores"] >= SHOWN_SCORE
        is_same_class = own["classes"][shown, None] == other["classes"]
        is_alike = is_same_class & (other["scores"] >= SHOWN_SCORE - NEAR)
        return bool((self.alike(own, shown, other) & is_alike).any(1).all())

    def alike(self, own: Row, rows: NDArray[Any], other: Row) -> NDArray[np.bool_]:
        """For some of one record's detections, which of another's are in the same place."""
        boxes, others = own["boxes"].reshape(-1, 1, 4)[rows], other["boxes"].reshape(1, -1, 4)
        return np.asarray(
            (np.abs(boxes - others) <= NEAR * np.tile(boxes[..., 2:], 2) + 0.5).all(2)
        )

    def details(self, records: Columns) -> dict[str, Any]:
        return {"per_class": self._per_class(records)}

    def remarks(self, records: Columns) -> list[Doubt]:
        warning = (
            "Many boxes are in the right place, but few have the right class. Check that "
            "data.classes lists the model's names in its own order, its background included."
        )
        if has_other_classes(records):
            return [Doubt("class-order", warning)]
        is_import, labelled = not self.manifest.model.digest, sum(map(len, records["true_classes"]))
        if (
            is_import
            and labelled >= 10
            and not boxes_found(records)
            and not self.metrics()[0](records)
        ):
            text = (
                f"None of the {labelled:,} labelled objects was found. Check that the results are "
                "of these images, with x before y, in pixels and not as shares of the image."
            )
            return [Doubt("chance", text)]
        return []

    def panels(self, records: Columns) -> list[Panel]:
        weakest = sorted(self._per_class(records), key=lambda row: row["ap"])
        errors = Table.of("errors", self._errors(records), "Errors by kind")
        errors.note = (
            f"At an {self.overlap} of 0.5, of the detections with a score of {SHOWN_SCORE} or more."
        )
        tables = [Table.of("per_class", weakest, "Classes, the weakest first"), errors]
        return [*tables, *self.curves(records)]

    def curves(self, records: Columns) -> list[Curve]:
        precisions = self._precisions(records)[1]
        return [
            Curve(
                name=f"precision_recall_{percent}",
                title=f"Precision and recall at an {self.overlap} of {percent / 100}",
                note="The mean over the classes.",
                axes=("recall", "precision"),
                points=[(x, y, 0) for x, y in zip(RECALLS, precisions[at].mean(0), strict=True)],
                diagonal=False,
            )
            for percent, at in ((50, 0), (75, 5))
            if precisions.size
        ]

    def _precisions(self, records: Columns) -> tuple[Floats, Floats]:
        selection = Selection(Ranking.of(records), "all", _ALL)
        weights = np.ones(len(records["id"]))
        return selection.boxes(weights), selection.precisions(weights).clip(0, 1)

    def _per_class(self, records: Columns) -> list[dict[str, Any]]:
        boxes, precisions = self._precisions(records)
        return [
            {
                "class": self.manifest.classes[index],
                "boxes": int(boxes[index]),
                "ap": finite(precisions[:, place].mean()),
                "ap_50": finite(precisions[0, place].mean()),
            }
            for place, index in enumerate(np.flatnonzero(boxes))
        ]

    def _errors(self, records: Columns) -> list[dict[str, Any]]:
        kinds, scores = (np.concatenate(records[name]) for name in ("kinds", "scores"))
        counts = np.bincount(kinds[scores >= SHOWN_SCORE], minlength=len(KINDS)).tolist()
        missed = int((Ranking.of(records).true_areas >= 0).sum()) - counts[0]
        found = {**dict(zip(KINDS, counts, strict=True)), "missed": missed}
        return [{"kind": kind, "count": n} for kind, n in found.items() if kind != "ignored"]
