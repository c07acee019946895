"""A segmenter's metrics, from each class's pixels summed over all images."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from trackeval.errors import UsageError
from trackeval.predict.decoding import as_png
from trackeval.predict.doubts import Doubt
from trackeval.runs.panels import Panel, Table
from trackeval.runs.records import Records
from trackeval.stats.counts import COUNTS, of_counts
from trackeval.stats.metric import Columns, Floats, Metric, finite
from trackeval.summary.scoring import Scoring
from trackeval.summary.views import Answers, ClassScores, Drawing, SampleView
from trackeval.tasks.segmentation.doubts import class_order
from trackeval.tasks.segmentation.masks import VOID, Mask

KIND = "segmentation"
_PREVIEW_SIDE = 120
_MOST_EXAMINED = 500
_Sums = Mapping[str, Any]


def mask_columns(truths: Sequence[Mask], found: Sequence[Mask], classes: int) -> dict[str, Any]:
    """Count each image's pixels by class, as record columns. A prediction of `VOID` is wrong."""
    counts = np.zeros((3, len(truths), classes), np.int64)
    for row, (truth, said) in enumerate(zip(truths, found, strict=True)):
        labels, answers = truth[truth != VOID], said[truth != VOID]
        for place, values in enumerate(
            (labels[labels == answers], labels, answers[answers != VOID])
        ):
            counts[place, row] = np.bincount(values, minlength=classes)
    return counted_columns(counts, truths, found)


def counted_columns(counts: Any, truths: Sequence[Mask], found: Sequence[Mask]) -> dict[str, Any]:
    """Make record columns of the `counts`, by image and class, and of the masks' previews."""
    previews = {"true_mask": list(map(preview, truths)), "mask": list(map(preview, found))}
    return dict(zip(COUNTS, counts, strict=True)) | previews


def preview(mask: Mask) -> bytes:
    """Make a small PNG of a mask, with 0 for void and a class's number plus 1."""
    return as_png(thinned(mask) + 1)


def thinned(mask: Any) -> Any:
    """Return the pixels of an array or a tensor that its preview shows."""
    step = -(-max(mask.shape) // _PREVIEW_SIDE)
    return mask[::step, ::step]


_OF_CLASSES: dict[str, Callable[[_Sums], Any]] = {
    "iou": lambda sums: sums["hits"] / (sums["labelled"] + sums["predicted"] - sums["hits"]),
    "dice": lambda sums: 2 * sums["hits"] / (sums["labelled"] + sums["predicted"]),
    "recall": lambda sums: sums["hits"] / sums["labelled"],
    "precision": lambda sums: sums["hits"] / np.maximum(sums["predicted"], 1),
}
_ALIASES = {"miou": "iou", "f1": "dice", "accuracy": "recall", "mean_accuracy": "recall"}


def _mean(name: str, sums: _Sums) -> float:
    """Average a rate over the classes for which it is defined."""
    values = np.atleast_1d(_OF_CLASSES[name](sums))
    return float(values[np.isfinite(values)].sum() / np.isfinite(values).sum())


def _one(name: str, index: int, sums: _Sums) -> float:
    return float(np.atleast_1d(_OF_CLASSES[name](sums))[index])


METRICS = (
    of_counts("miou", partial(_mean, "iou")),
    of_counts("pixel_accuracy", lambda sums: sums["hits"].sum() / sums["labelled"].sum()),
    of_counts("mean_accuracy", partial(_mean, "recall")),
    of_counts("dice", partial(_mean, "dice")),
)


class SegmentationScoring(Scoring):
    """Records with each class's `hits`, `labelled` and `predicted` pixels, void left out."""

    legend = f"Masks are kept and drawn with at most {_PREVIEW_SIDE} pixels on a side."
    each_class = {"metric": "iou", "per_class": True}

    def metrics(self) -> Sequence[Metric]:
        return METRICS

    def streamed(self) -> list[str]:
        return ["miou", "pixel_accuracy"]

    def per_class(self, name: str, records: Records) -> dict[str, Metric]:
        if (key := _ALIASES.get(name, name)) not in _OF_CLASSES:
            raise UsageError(f"per_class takes iou, dice, recall or precision, and not {name}.")
        present = np.flatnonzero(records["labelled"].sum(0)).tolist()
        return {self.manifest.classes[n]: of_counts(name, partial(_one, key, n)) for n in present}

    def describe(self, row: dict[str, Any]) -> dict[str, str]:
        sums, names = {name: np.array(row[name]) for name in COUNTS}, self.manifest.classes
        largest = [
            n for n in np.argsort(-sums["labelled"], kind="stable")[:4] if sums["labelled"][n]
        ]
        missed = sums["labelled"] - sums["hits"]
        with np.errstate(all="ignore"):
            got = f"mIoU {_mean('iou', sums):.2f}"
        got += f", missing most of all {names[missed.argmax()]}" if missed.any() else ""
        return {"expected": ", ".join(names[n] for n in largest) or "only void", "got": got}

    def view(self, row: dict[str, Any]) -> SampleView:
        truth, said = _classes_in(row["true_mask"]), _classes_in(row["mask"])
        size = (truth.shape[1], truth.shape[0])
        with np.errstate(all="ignore"):
            note = f"mIoU {_mean('iou', {name: np.array(row[name]) for name in COUNTS}):.2f}"
        return SampleView(Drawing(size, pixels=truth), Drawing(size, pixels=said), note=note)

    def answers(self, row: dict[str, Any]) -> Answers:
        """Say what each true class was taken for: another, if that has over a quarter of it."""
        truth, said = _classes_in(row["true_mask"]), _classes_in(row["mask"])
        names, got = self.manifest.classes, dict[Any, str]()
        for n in np.unique(truth[truth >= 0]).tolist():
            own = said[truth == n]
            others = np.bincount(own[(own != n) & (own >= 0)], minlength=1)
            got[n] = names[others.argmax() if 4 * others.max() > len(own) else n]
        return Answers({n: names[n] for n in got}, got)

    def class_scores(self, records: Columns) -> ClassScores:
        return ClassScores.of(self._per_class(records), "iou", "pixels")

    def same_answers(self, baseline: Records, own: Records) -> Floats:
        """The share of the previews' pixels that have the same class."""
        pairs = zip(map(_pixels, baseline["mask"]), map(_pixels, own["mask"]), strict=True)
        return np.array([np.mean(old == new) for old, new in pairs])

    def remarks(self, records: Columns) -> list[Doubt]:
        step = max(1, len(records["id"]) // _MOST_EXAMINED)
        pairs = zip(records["true_mask"][::step], records["mask"][::step], strict=True)
        masks = ((_classes_in(truth), _classes_in(said)) for truth, said in pairs)
        return class_order(masks, self.manifest.classes)

    def details(self, records: Columns) -> dict[str, Any]:
        return {"per_class": self._per_class(records)}

    def panels(self, records: Columns) -> list[Panel]:
        weakest = sorted(self._per_class(records), key=lambda row: row["iou"])
        return [Table.of("per_class", weakest, "Classes, the weakest first")]

    def _per_class(self, records: Columns) -> list[dict[str, Any]]:
        sums = {name: records[name].sum(0) for name in COUNTS}
        with np.errstate(all="ignore"):
            values = {name: of_classes(sums) for name, of_classes in _OF_CLASSES.items()}
        return [
            {"class": self.manifest.classes[n], "pixels": int(sums["labelled"][n])}
            | {name: finite(each[n]) for name, each in values.items()}
            for n in np.flatnonzero(sums["labelled"] + sums["predicted"])
        ]


def _pixels(preview: bytes) -> Mask:
    return np.asarray(Image.open(io.BytesIO(preview), formats=["PNG"]))


def _classes_in(preview: bytes) -> Mask:
    return _pixels(preview).astype(np.int32) - 1
