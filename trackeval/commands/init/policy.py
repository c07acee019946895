"""A first policy, set by the measured score and the size of the data."""

import math
from statistics import NormalDist

from trackeval.commands.init.measure import Measured
from trackeval.config.yaml import flow
from trackeval.engine.pipeline_file import GUESS
from trackeval.gating.margins import round_up
from trackeval.stats.intervals import wilson
from trackeval.stats.metric import SHARE, Metric
from trackeval.stats.paired import tango

ASSUMED_DISAGREEMENT = 0.1
BEST_MARGINS = 1.5
"""The margin against the best holder, in margins. The best of many was partly lucky."""
_FLOOR_GAP = (0.02, 0.05)
_SAMPLING_ERRORS = 3.5  # So that the whole data, too, is above a floor set by a part of it.
_MOST_CLASS_MARGIN = 0.2


def fair_margin(samples: float) -> float:
    """The margin that an equally good model passes nine times in ten, at confidence 0.95."""
    changed = samples * ASSUMED_DISAGREEMENT
    unlucky = min(changed, NormalDist().inv_cdf(0.9) * math.sqrt(changed))
    lower, _ = tango((changed - unlucky) / 2, (changed + unlucky) / 2, samples, 0.95)
    return min(round_up(-lower), 0.99)


def starter_policy(
    headline: Metric,
    samples: int,
    classes: int,
    measured: Measured | None,
    each_class: str | None = None,
) -> str:
    lines = [
        "# Use with: trackeval gate RUN --baseline RUN --policy policy.yaml",
        "confidence: 0.95",
        "# The best of a sweep is partly lucky; this allows for the number of checkpoints tried.",
        "candidates: auto",
    ]
    if measured and measured.group:
        lines += [
            "# Rows that share this value count together, as data.group in the pipeline says. To",
            "# hold runs that were made without it to the same, take the mark off the next line.",
            f"# group: {flow(measured.group)}",
        ]
    if headline.bounds == SHARE and headline.higher_is_better and headline.per_sample:
        checks, margin = _share_checks(headline, samples, classes, measured)
    else:
        checks, margin = _other_checks(headline, samples, measured)
    if each_class and classes > 1:
        checks += [
            "  # The total can hide one class's fall. This blocks on a proven one, and else warns.",
            f"  - {{{each_class}, max_regression: {min(margin, _MOST_CLASS_MARGIN)}}}",
        ]
    return "\n".join([*lines, "checks:", *checks]) + "\n"


def _share_checks(
    headline: Metric, samples: int, classes: int, measured: Measured | None
) -> tuple[list[str], float]:
    """Also return a margin for one class."""
    name, effective = headline.name, max(1, samples / (measured.effect if measured else 1))
    margin = fair_margin(effective)
    best = min(round_up(BEST_MARGINS * margin), 0.99)
    chance = 1 / classes if classes else 0
    if measured and wilson(measured.value, measured.samples)[0] > chance + 1e-9:
        gap = max(_FLOOR_GAP[0], min(best, _FLOOR_GAP[1]), _sampling_gap(measured, samples))
        floor = math.floor(100 * max(measured.value - gap, measured.value / 2)) / 100
        lines = [_floor_comment(measured, samples)]
    else:  # A checkpoint that does no better than chance sets no standard.
        floor = round((1 + 1 / classes) / 2, 2) if classes else 0.1
        lines = [f"  # {GUESS} The least that you would ship; it decides the first promotion."]
    lines += [
        f"  - {{metric: {name}, min: {floor}}}",
        f"  # On {samples:,} samples, an equally good model passes this about nine times in ten,",
        f"  # if {ASSUMED_DISAGREEMENT:.0%} of the samples are right in only one of the two.",
        f"  - {{metric: {name}, max_regression: {margin}}}",
        *_against_best(name, best),
    ]
    return lines, fair_margin(max(1, effective / max(1, classes)))


def _other_checks(
    headline: Metric, samples: int, measured: Measured | None
) -> tuple[list[str], float]:
    name, key, sign = headline.name, *(("min", -1) if headline.higher_is_better else ("max", 1))
    if not measured or not measured.deviation:
        return [
            f"  # {GUESS} Set the margin in the metric's own unit, and add a",
            "  # `min` or `max` check, which decides the first promotion.",
            f"  - {{metric: {name}, max_regression: 0}}",
        ], _MOST_CLASS_MARGIN
    width = headline.bounds[1] - headline.bounds[0]
    margin = min(round_up(3 * measured.deviation * math.sqrt(measured.effect / samples)), width / 2)
    best = round_up(BEST_MARGINS * margin)
    gap = max(min(best, _FLOOR_GAP[1] * width), _sampling_gap(measured, samples))
    limit = min(max(measured.value + sign * gap, headline.bounds[0]), headline.bounds[1])
    return [
        _floor_comment(measured, samples),
        f"  - {{metric: {name}, {key}: {limit:.4g}}}",
        f"  # {GUESS} Three standard errors of the score, in the metric's own unit.",
        f"  - {{metric: {name}, max_regression: {margin}}}",
        *_against_best(name, best),
    ], _MOST_CLASS_MARGIN


def _sampling_gap(measured: Measured, samples: int) -> float:
    """A part without mistakes has no spread, so one more sample's worth is allowed for."""
    unseen = max(0, 1 - measured.samples / samples)
    variance = (measured.deviation**2 + 1 / measured.samples) / measured.samples
    return _SAMPLING_ERRORS * math.sqrt(variance * unseen)


def _floor_comment(measured: Measured, samples: int) -> str:
    part = f"{measured.samples:,} random" if measured.samples < samples else f"all {samples:,}"
    return (
        f"  # Close to the {measured.value:.4g} that this checkpoint scores on {part} samples.\n"
        "  # It alone decides the first promotion."
    )


def _against_best(name: str, margin: float) -> list[str]:
    return [
        "  # Small losses add up over promotions; this holds a model to the best earlier holder.",
        f"  - {{metric: {name}, max_regression: {margin}, against: best}}",
    ]
