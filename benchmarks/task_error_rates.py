"""How often the gate passes a model that is worse by exactly the margin, for the other tasks.

    python -m benchmarks.task_error_rates [METRIC...] [--trials 1000]

Each scenario is a large population of records for a baseline, a worse model and an equal one. A
trial draws its samples from that, so the true regression is the population's. Seeded.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator

from trackeval.runs.records import Records
from trackeval.stats.correlation import SPEARMAN
from trackeval.stats.paired import paired_difference
from trackeval.tasks.detection import scoring as detection
from trackeval.tasks.detection.boxes import Detections, Truth, objects
from trackeval.tasks.detection.geometry import Geometry
from trackeval.tasks.detection.masks.geometry import MaskGeometry
from trackeval.tasks.detection.masks.run_lengths import as_run_lengths
from trackeval.tasks.detection.matching import detection_columns
from trackeval.tasks.language_modeling import scoring as language
from trackeval.tasks.regression import scoring as regression
from trackeval.tasks.segmentation import scoring as segmentation
from trackeval.tasks.text_generation import scoring as generation
from trackeval.tasks.token_classification import scoring as entities

SIZES = (100, 1000)
POPULATION = 20_000
Model = Callable[[Generator, float], dict[str, Any]]
"""Makes the population's records for a model with so much damage, from 0 to 1."""


def ellipse(box: Any) -> list[list[float]]:
    """Return the polygon that fills a box as an ellipse does."""
    turns = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    shares = (1 + np.column_stack([np.cos(turns), np.sin(turns)])) / 2
    return [(box[:2] + shares * box[2:]).ravel().round(2).tolist()]


def detector(random: Generator, has_masks: bool = False) -> Model:
    """Five classes of unequal frequency; in a hard image, all boxes are placed worse."""
    geometry, size = MaskGeometry() if has_masks else Geometry(), (560, 560)
    truths, hardness = [], random.lognormal(0, 0.5, POPULATION)
    for count in random.poisson(3, POPULATION):
        boxes = np.column_stack(
            [random.uniform(0, 400, (count, 2)), random.uniform(20, 150, (count, 2))]
        )
        classes = random.choice(5, count, p=[0.5, 0.2, 0.15, 0.1, 0.05])
        truths.append(Truth(classes, boxes, boxes[:, 2] * boxes[:, 3], np.zeros(count, bool)))
        if has_masks:
            masks = objects([as_run_lengths(ellipse(box), size) for box in boxes])
            truths[-1] = truths[-1]._replace(shapes=masks)

    def records(random: Generator, damage: float) -> dict[str, Any]:
        found = []
        for truth, hard in zip(truths, hardness, strict=True):
            rows = np.repeat(
                np.arange(len(truth.classes)),
                random.choice(3, len(truth.classes), p=[0.1, 0.7, 0.2]),
            )
            noise = random.normal(0, 4 * hard * (1 + 0.15 * damage), (len(rows), 4))
            scores = random.random(len(rows)) - np.abs(noise).mean(1) / 10
            boxes = np.abs(truth.boxes[rows] + noise)
            shapes = objects(list(map(ellipse, boxes))) if has_masks else None
            found.append(
                geometry.found(Detections(truth.classes[rows], boxes, scores, shapes), size)
            )
        return dict(Records(pa.table(detection_columns(truths, found, geometry))))

    return records


def segmenter(random: Generator) -> Model:
    """Eight classes, the rarest in a fifth of the images; the damage is to a fifth of them."""
    present = random.random((POPULATION, 8)) < np.linspace(1, 0.2, 8)
    labelled = (present * random.lognormal(np.linspace(10, 6, 8), 1, present.shape)).round()
    ease = random.normal(1.5, 1, present.shape)

    def records(random: Generator, damage: float) -> dict[str, Any]:
        hit = damage * (random.random((POPULATION, 1)) < 0.2)
        hits = labelled / (1 + np.exp(hit - ease - random.normal(0, 0.4, ease.shape)))
        lost = (labelled - hits).sum(1, keepdims=True)
        predicted = hits + lost * labelled / labelled.sum(1, keepdims=True)
        return {"hits": hits, "labelled": labelled, "predicted": predicted}

    return records


def regressor(random: Generator) -> Model:
    """Errors with heavy tails (Student's t, 5 degrees), and labels on a scale with ties."""
    labels, shared = random.integers(0, 21, POPULATION) / 4, random.standard_t(5, POPULATION)

    def records(random: Generator, damage: float) -> dict[str, Any]:
        own = random.standard_t(5, POPULATION) * (0.3 + 0.15 * damage)
        return regression.regression_columns(labels, labels + 0.6 * shared + own)

    return records


def tagger(random: Generator) -> Model:
    labelled, hard = random.poisson(1.6, (POPULATION, 1)), random.beta(0.5, 5, (POPULATION, 1))

    def records(random: Generator, damage: float) -> dict[str, Any]:
        hits = random.binomial(labelled, (1 - hard * (1 + 0.25 * damage) / 1.25).clip(0))
        wrong = random.binomial(labelled - hits, 0.7) + random.poisson(hard / 3)
        return {"hits": hits, "labelled": labelled, "predicted": hits + wrong}

    return records


def language_model(random: Generator) -> Model:
    """Documents of log-normal length; the damage is to a tenth of them."""
    tokens, loss = (
        random.lognormal(5, 1, POPULATION).round() + 1,
        random.normal(3.5, 0.5, POPULATION),
    )

    def records(random: Generator, damage: float) -> dict[str, Any]:
        own = random.normal(0, 0.1 + tokens**-0.5) + 0.5 * damage * (
            random.random(POPULATION) < 0.1
        )
        return {"nll": tokens * (loss + own), "tokens": tokens}

    return records


def translator(random: Generator) -> Model:
    """Sentences of log-normal length, some far harder than others; a tenth of them are damaged.

    An n-gram matches if all of its words are right. A damaged sentence also loses its end.
    """
    lengths = random.lognormal(2.8, 0.6, POPULATION).round().clip(1, 80)
    ease, luck = random.beta(6, 2.5, (POPULATION, 1)), random.random((POPULATION, 100))

    def records(random: Generator, damage: float) -> dict[str, Any]:
        hit = damage * (random.random(POPULATION) < 0.1)
        said = (lengths * random.normal(1 - 0.3 * hit, 0.08)).round().clip(1, 100)
        own = np.where(random.random(luck.shape) < 0.3, random.random(luck.shape), luck)
        right = (own < ease * (1 - 0.2 * hit[:, None])) & (
            np.arange(100) < np.minimum(said, lengths)[:, None]
        )
        runs = (sliding_window_view(right, n, axis=1).all(2).sum(1) for n in range(1, 5))
        totals = ((said - n).clip(0) for n in range(4))
        return {"bleu_counts": np.column_stack([said, lengths, *runs, *totals])}

    return records


def answerer(random: Generator) -> Model:
    """Most questions are answered by both models or by neither."""
    ease = random.normal(0, 4, POPULATION)

    def records(random: Generator, damage: float) -> dict[str, Any]:
        return {"exact_match": 1.0 * (ease - 0.25 * damage + random.logistic(size=POPULATION) > 0)}

    return records


SCENARIOS = {
    metric.name: (metric, model)
    for metric, model in (
        (detection.METRICS[0], detector),
        (segmentation.METRICS[0], segmenter),
        (regression.METRICS[1], regressor),
        (entities.METRICS[0], tagger),
        (language.METRICS[1], language_model),
        (SPEARMAN, regressor),
        (generation.BLEU, translator),
        (generation.EXACT_MATCH, answerer),
    )
}

SCENARIOS["mask_map"] = detection.METRICS[0], partial(detector, has_masks=True)


def gains(metric: Any, old: Any, new: Any, size: int, trials: int) -> tuple[Any, Any]:
    """Return each trial's measured improvement and its lower bound."""
    random, sign = np.random.default_rng(size), 1 if metric.higher_is_better else -1
    found = []
    for _ in range(trials):
        rows, ids = random.integers(POPULATION, size=size), {"id": np.arange(size).astype(str)}
        difference = paired_difference(
            metric, *(metric.subset(side, rows) | ids for side in (old, new))
        )
        found.append((sign * difference.value, min(sign * x for x in difference.bounds(0.95))))
    return tuple(np.array(found).T)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("metrics", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--trials", type=int, default=1000)
    options, ids = parser.parse_args(), {"id": np.arange(POPULATION).astype(str)}
    print("| metric | margin | trials | n = 100 | n = 1,000 | equal passes |\n" + "|---" * 6 + "|")
    for name in options.metrics:
        (metric, scenario), random = SCENARIOS[name], np.random.default_rng(0)
        model = scenario(random)
        old, worse, equal = (model(random, damage) | ids for damage in (0, 1, 0))
        margin = abs(metric(worse) - metric(old))
        rates = [(gains(metric, old, worse, n, options.trials)[1] > -margin).mean() for n in SIZES]
        measured, bounds = gains(metric, old, equal, SIZES[-1], options.trials // 4)
        rates.append((bounds - measured.mean() > -4 * measured.std()).mean())
        cells = " | ".join(f"{rate:.1%}" for rate in rates)
        print(f"| {name} | {margin:.3f} | {options.trials:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
