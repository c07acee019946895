"""COCO's average precision and recall, with a weight for each image.

A weight counts the image that many times. The sorting is done once, so that each of a bootstrap's
draws costs only a few sums.
"""

import math
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trackeval.stats.metric import Columns, Floats
from trackeval.tasks.detection.matching import AREAS, THRESHOLDS, ranks_within
from trackeval.utils.files import natural_key

COLUMNS = ("id", "classes", "scores", "matched", "ignored", "true_classes", "true_areas")
RECALLS = np.linspace(0, 1, 101)
_Ints = NDArray[np.intp]


class Ranking:
    """All detections by class and falling score. Ties go by the image's id, then by their order."""

    _latest: deque[tuple[Any, "Ranking"]] = deque(maxlen=2)

    @classmethod
    def of(cls, records: Columns) -> "Ranking":
        """Rank a run's detections, or reuse the ranking: all of a run's metrics share one."""
        for scores, ranking in cls._latest:
            if scores is records["scores"]:
                return ranking
        cls._latest.append((records["scores"], ranking := cls(records)))
        return ranking

    def __init__(self, records: Columns) -> None:
        images, ids = _owners(records["scores"]), records["id"].tolist()
        places = np.argsort(sorted(range(len(ids)), key=lambda row: natural_key(ids[row])))
        classes, scores = (np.concatenate(records[name]) for name in ("classes", "scores"))
        order = np.lexsort((places[images], -scores, classes))
        self.images, self.classes = images[order], classes[order]
        self.matched = np.concatenate(records["matched"])[order]
        self.ignored = np.concatenate(records["ignored"])[order]
        self.true_images = _owners(records["true_classes"])
        self.true_classes = np.concatenate(records["true_classes"])
        self.true_areas = np.concatenate(records["true_areas"])
        self.size = 1 + int(max(classes.max(initial=0), self.true_classes.max(initial=0)))

    @cached_property
    def ranks(self) -> _Ints:
        """Each detection's place among those of its class in its image."""
        return ranks_within(self.images * self.size + self.classes)


class Selection:
    """The part of a ranking that a metric counts: some areas, some IoUs, and perhaps a class."""

    def __init__(
        self, ranking: Ranking, area: str, thresholds: Sequence[int], only: int | None = None
    ) -> None:
        self._ranking, self._size, self._thresholds = ranking, ranking.size, len(thresholds)
        low, high = AREAS[area]
        boxes = (ranking.true_areas >= low) & (ranking.true_areas <= high)
        self._span = slice(None)
        if only is not None:
            boxes &= ranking.true_classes == only
            self._span = slice(*np.searchsorted(ranking.classes, [only, only + 1]))
        self._true = ranking.true_images[boxes], ranking.true_classes[boxes]
        self._bits = [1 << THRESHOLDS * list(AREAS).index(area) + each for each in thresholds]

    def boxes(self, weights: Floats) -> Floats:
        """Return the weighted number of true boxes in each class."""
        return np.bincount(self._true[1], weights[self._true[0]], self._size).astype(np.float64)

    def smallest_step(self, images: int) -> float:
        """What one box of the rarest class is worth in the mean."""
        counts = self.boxes(np.ones(images))
        return (
            1 / (np.count_nonzero(counts) * counts[counts > 0].min()) if counts.any() else math.inf
        )

    def recall(self, most: int) -> Any:
        """Prepare the mean recall with `most` detections of a class in each image."""
        ranking, span = self._ranking, self._span
        hits = np.bitwise_count(ranking.matched[span] & ~ranking.ignored[span] & sum(self._bits))
        rows = np.flatnonzero((hits > 0) & (ranking.ranks[span] < most))
        images, classes, hits = ranking.images[span][rows], ranking.classes[span][rows], hits[rows]

        def weighted(weights: Floats) -> float:
            boxes = self.boxes(weights)
            found = np.bincount(classes, weights[images] * hits, self._size)
            return _mean(found[boxes > 0] / boxes[boxes > 0] / self._thresholds)

        return weighted

    def average_precision(self, weights: Floats) -> float:
        return _mean(self.precisions(weights))

    def precisions(self, weights: Floats) -> Floats:
        """Return the best precision at each recall or more, by threshold, class and recall."""
        plan, boxes = self._plan, self.boxes(weights)
        present = np.flatnonzero(boxes)
        curves = (np.arange(self._thresholds)[:, None] * self._size + present).reshape(-1)
        found = _sums(weights[plan.hit_images])
        counted, skipped = _sums(weights[plan.images]), _sums(weights[plan.skipped_images])
        hits = found[1:] - np.repeat(found[plan.starts[:-1]], plan.lengths)
        before = counted[plan.first_counted] - skipped[plan.first_skipped]
        tried = counted[plan.counted] - skipped[plan.skipped] - np.repeat(before, plan.lengths)
        # Each curve is lifted above the later ones, so that one running maximum serves for all.
        lifted = hits / np.maximum(tried, 1) + plan.lift
        best = np.append(np.maximum.accumulate(lifted[::-1])[::-1] - plan.lift, 0)
        needed = np.tile(_hits_needed(boxes[present, None]), (self._thresholds, 1))
        starts, ends = plan.starts[curves, None], plan.starts[curves + 1, None]
        at = np.maximum(np.searchsorted(found[1:], found[starts] + needed), starts)
        return np.where(at < ends, best[at], 0).reshape(self._thresholds, -1, len(RECALLS))

    @cached_property
    def _plan(self) -> "_Plan":
        ranking, span = self._ranking, self._span
        columns = (ranking.images, ranking.classes, ranking.matched, ranking.ignored)
        images, classes, matched, ignored = (each[span] for each in columns)
        return _Plan(images, classes, matched, ignored, self._bits, self._size)


class _Plan:
    """Where the hits stand in the ranking. A curve is one class at one threshold."""

    def __init__(
        self, images: _Ints, classes: _Ints, matched: Any, ignored: Any, bits: list[int], size: int
    ) -> None:
        # What is always ignored, or comes after its class's last hit, changes no precision.
        mask, last = sum(bits), np.full(size, -1)
        ever = np.flatnonzero(matched & ~ignored & mask)
        last[classes[ever]] = ever
        kept = np.flatnonzero((ignored & mask != mask) & (np.arange(len(images)) <= last[classes]))
        images, classes, matched, ignored = (x[kept] for x in (images, classes, matched, ignored))
        firsts = np.searchsorted(classes, np.arange(size))
        hits = [np.flatnonzero(matched & ~ignored & bit) for bit in bits]
        skips = [np.flatnonzero(ignored & bit) for bit in bits]
        offsets = np.cumsum([0, *map(len, skips)])

        def skipped_before(places: Sequence[_Ints]) -> _Ints:
            parts = zip(offsets, skips, places, strict=False)
            return np.concatenate([start + np.searchsorted(own, at) for start, own, at in parts])

        self.images, self.skipped_images = images, images[np.concatenate(skips)]
        self.hit_images, self.counted = images[np.concatenate(hits)], np.concatenate(hits) + 1
        self.skipped = skipped_before(hits)
        self.first_counted = np.tile(firsts, len(bits))
        self.first_skipped = skipped_before([firsts] * len(bits))
        self.lengths = np.concatenate([np.bincount(classes[each], minlength=size) for each in hits])
        self.starts = np.cumsum([0, *self.lengths])
        self.lift = np.repeat(2.0 * np.arange(len(self.lengths), 0, -1), self.lengths)


def _owners(lists: NDArray[Any]) -> _Ints:
    return np.repeat(np.arange(len(lists)), list(map(len, lists)))


def _sums(values: Floats) -> Floats:
    """Return the running sums, beginning with 0."""
    sums = np.zeros(len(values) + 1)
    np.cumsum(values, out=sums[1:])
    return sums


def _hits_needed(boxes: Floats) -> Floats:
    """The fewest hits that reach each recall, with the rounding of pycocotools' own comparison."""
    needed = np.ceil(RECALLS * boxes)
    needed -= (needed - 1) / boxes >= RECALLS
    return np.asarray(needed + (needed / boxes < RECALLS))


def _mean(values: Floats) -> float:
    return float(np.clip(values.mean(), 0, 1)) if values.size else math.nan
