"""The policy that `init` and `policy` write, its margins tried on equally good models."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trackeval.config.policy import Check
from trackeval.config.yaml import GUESS, flow
from trackeval.gating.equal_models import ASSUMED_DISAGREEMENT, DRAWS, EqualModels, Trials
from trackeval.gating.limits import PERCENT, widest_margin, writable_range
from trackeval.gating.loaded_run import SetName
from trackeval.gating.margins import round_up
from trackeval.stats.intervals import wilson
from trackeval.stats.metric import SHARE, Metric
from trackeval.stats.paired import tango

_BEST_MARGINS = 1.5
"""The margin against the best holder, as a multiple: the best of many was partly lucky."""
# How often an equal model may be refused by each kind of check, over all the sets together.
# One that the floor refuses is mostly refused by the margin too.
_BY_FLOOR, _BY_MARGIN, _BY_CLASS = 0.02, 0.04, 0.015
_LEAST_GAP, _SAMPLING_ERRORS = 0.02, 3.5
_SLICE_MARGINS, _USUAL_CLASS_MARGIN, _MOST_OF_SHARE = (0.05, 0.18), 0.2, 0.99
_HEAD = (
    "# Use with: trackeval gate RUN --baseline RUN --policy policy.yaml",
    "confidence: 0.95",
    "# The best of many is partly lucky; this allows for a sweep's size, and for refused versions.",
    "candidates: auto",
)


@dataclass
class Proposal:
    """A policy's checks as lines of YAML, and how equally good models fare under them."""

    lines: list[str] = field(default_factory=list)
    passes: np.typing.NDArray[np.bool_] | None = None
    """For each drawn model, whether it passes. None if none could be drawn."""
    catches: list[dict[str, Any]] = field(default_factory=list)
    """For each set, the loss of its metric that passes at most one time in twenty."""

    @property
    def equal_passes(self) -> float | None:
        return None if self.passes is None else round(float(self.passes.mean()), 2)

    def text(self, runs: int = 1) -> str:
        seeds = f"the spread of {runs} runs" if runs > 1 else "a usual spread between seeds"
        tried = (
            f"# An equally good model passed {self.equal_passes or 0:.0%} of {DRAWS:,} simulated"
        )
        told = [f"{tried} gates,", f"# with {seeds}."] if self.passes is not None else []
        return "\n".join([*_HEAD, *told, "checks:", *self.lines]) + "\n"

    def add(self, comment: str, set_name: SetName, **keys: Any) -> None:
        check = {"metric": keys.pop("metric"), **({"set": set_name} if set_name else {}), **keys}
        self.lines += [*(f"  # {line}" for line in comment.splitlines()), f"  - {flow(check)}"]

    def require(self, passing: np.typing.NDArray[np.bool_]) -> None:
        self.passes = passing if self.passes is None else self.passes & passing


def propose(sets: Mapping[SetName, EqualModels]) -> Proposal:
    """Propose checks for each set, such that an equally good model mostly passes them all."""
    proposal = Proposal()
    for name, models in sets.items():
        if trials := models.overall():
            _add_checks(proposal, name, models, trials, len(sets))
        else:
            add_guesses(proposal, name, models.metric, models.total)
    return proposal


def add_guesses(
    proposal: Proposal, name: SetName, metric: Metric, samples: int, classes: int = 0
) -> None:
    """Add checks for a score that could not be measured or bounded."""
    if metric.bounds == SHARE and metric.higher_is_better and metric.per_sample:
        _guess_floor(proposal, name, metric, classes)
        changed = samples * ASSUMED_DISAGREEMENT
        unlucky = min(changed, 1.3 * math.sqrt(changed))
        lower, _ = tango((changed - unlucky) / 2, (changed + unlucky) / 2, samples, 0.95)
        margin = min(round_up(-lower), _MOST_OF_SHARE)
        comment = (
            f"An equal model usually passes this, if {ASSUMED_DISAGREEMENT:.0%} of answers change."
        )
    else:
        margin = 0
        comment = (
            f"{GUESS} Set the margin in the metric's own unit, and add a\n"
            "`min` or `max` check, which decides the first promotion."
        )
    proposal.add(comment, name, metric=metric.name, max_regression=margin)


def _add_checks(
    proposal: Proposal, name: SetName, models: EqualModels, trials: Trials, sets: int
) -> None:
    metric = models.metric
    most = _MOST_OF_SHARE * widest_margin(metric)
    # A run without mistakes shows no spread, though an equal model makes a few.
    needed = max(np.quantile(trials.needed, 1 - _BY_MARGIN / sets), 2 * np.median(trials.needed))
    margin = min(round_up(needed), most)
    _add_floor(proposal, name, models, trials, sets)
    comment = (
        f"On {models.total:,} samples, a model that is worse by this passes one time in twenty."
    )
    proposal.add(comment, name, metric=metric.name, max_regression=margin)
    proposal.require(trials.needed < margin)
    comment = "Small losses add up over promotions; this holds a model to the best earlier holder."
    best = min(round_up(_BEST_MARGINS * margin), most)
    proposal.add(comment, name, metric=metric.name, max_regression=best, against="best")
    proposal.catches.append({"set": name, "metric": metric.name, "margin": margin})

    of_class = _add_class_check(proposal, name, models, margin, sets)
    # Other slices move with the classes that they are mostly made of.
    least = np.clip(0.6 * of_class, *_SLICE_MARGINS) if metric.bounds == SHARE else 0
    comment = "This searches all columns and the inputs' properties, and blocks on a proven fall."
    of_slice = min(round_up(max(least, 2 * margin)), most)
    proposal.add(comment, name, metric=metric.name, slice="auto", max_regression=of_slice)


def _add_floor(
    proposal: Proposal, name: SetName, models: EqualModels, trials: Trials, sets: int
) -> None:
    metric, value, measured = models.metric, float(models.values.mean()), models.run.records.rows
    classes = len(models.run.manifest.classes)
    is_accuracy = metric.bounds == SHARE and metric.per_sample and models.run.scoring.group_column
    if is_accuracy and classes and wilson(value, measured)[0] <= 1 / classes + 1e-9:
        _guess_floor(proposal, name, metric, classes)
        return
    unseen = models.deviation * math.sqrt((1 - measured / models.total) / measured)
    gap = math.hypot(np.quantile(-trials.gains, 1 - _BY_FLOOR / sets), _SAMPLING_ERRORS * unseen)
    gap = max(gap, _LEAST_GAP * (1 if metric.bounds == SHARE else abs(value)))
    sign = metric.sign
    step = 0.01 if metric.bounds == SHARE else 10.0 ** (math.floor(math.log10(gap or 1)) - 1)
    limit = sign * math.floor((sign * value - gap) / step) * step
    limit = float(f"{np.clip(limit, *writable_range(metric)):.10g}")
    if metric.bounds == PERCENT and limit < 1:  # The gate would take it for a share.
        limit = 0
    part = f"{measured:,} random" if measured < models.total else f"all {measured:,}"
    whose = "this checkpoint scores" if len(models.values) == 1 else "these runs score on average"
    comment = f"Close to the {value:.4g} that {whose} on {part} samples.\n"
    key = "min" if sign > 0 else "max"
    proposal.add(
        f"{comment}It alone decides the first promotion.", name, metric=metric.name, **{key: limit}
    )
    proposal.require(sign * (value - limit) + trials.gains >= 0)


def _guess_floor(proposal: Proposal, name: SetName, metric: Metric, classes: int) -> None:
    """Add a floor that is marked as a guess, for a score that is unknown or near chance."""
    comment = f"{GUESS} The least that you would ship; it decides the first promotion."
    floor = round((1 + 1 / classes) / 2, 2) if classes else 0.1
    proposal.add(comment, name, metric=metric.name, min=floor)


def _add_class_check(
    proposal: Proposal, name: SetName, models: EqualModels, least: float, sets: int
) -> float:
    """Add a check on each class and return its margin, or 0 if the task has no classes."""
    keys = models.run.scoring.each_class
    if not keys or not (tried := models.classes(Check(**keys, max_regression=0))):
        return 0
    needed, usual, proven = tried
    margin = max(
        np.quantile(needed, 1 - _BY_CLASS / sets), min(max(least, usual), _USUAL_CLASS_MARGIN)
    )
    margin = min(round_up(margin), _MOST_OF_SHARE)
    comment = (
        "The total can hide one class's fall. This blocks on a proven one, and else warns.\n"
        f"In a class of the usual size it proves a fall of about {min(1, margin + proven):.2f}."
    )
    proposal.add(comment, name, **keys, max_regression=margin)
    proposal.require(needed <= margin)
    return margin
