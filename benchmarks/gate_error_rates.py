"""How often the gate is wrong, on simulated runs whose true difference is known.

    python benchmarks/gate_error_rates.py [--trials 5000]

For each scenario it counts how often a candidate that is worse by exactly the margin passes, and
how often an equally good one passes a margin of four standard errors. Seeded, so it repeats.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from trackeval.stats.paired import paired_difference
from trackeval.tasks.classification.metrics import METRICS

CONFIDENCE = 0.95
SIZES = (100, 1_000, 10_000)
POPULATION = 4_000_000
_DEARER = {"f1_macro": 5, "roc_auc": 25, "calibration_error": 25}  # These trials resample.

Columns = dict[str, Any]
Draw = Callable[[Generator, int, bool], tuple[Columns, Columns]]


@dataclass(frozen=True)
class Scenario:
    metric: str
    name: str
    draw: Draw
    """Returns a baseline and a candidate, which is either worse or equally good."""
    margin: float | None = None
    """The true regression. If None, it is measured on a very large draw."""


def predictions(
    shares: list[float], changed: float, drop: float, random: Generator, size: int, worse: bool
) -> tuple[Columns, Columns]:
    """Both models miss 8%; on a further share, `changed`, exactly one of them is wrong."""
    label = random.choice(len(shares), size, p=np.array(shares) / sum(shares))
    other = (label + random.integers(1, len(shares), size)) % len(shares)
    luck, broken = random.random(size), (changed + drop * worse) / 2
    wrong_before = (luck < 0.08) | (luck > 1 - (changed - broken))
    wrong_after = luck < 0.08 + broken
    before, after = (np.where(wrong, other, label) for wrong in (wrong_before, wrong_after))
    return {"label": label, "prediction": before}, {"label": label, "prediction": after}


def rare_classes_break(random: Generator, size: int, worse: bool) -> tuple[Columns, Columns]:
    """The whole regression lies in the ten rarest of thirty classes, of which few samples show."""
    before, after = predictions(LONG_TAIL, 0.02, 0, random, size, False)
    is_lost = worse & (after["label"] >= 20) & (random.random(size) < 0.2)
    return before, after | {"prediction": np.where(is_lost, 0, after["prediction"])}


def noisy_losses(random: Generator, size: int, worse: bool) -> tuple[Columns, Columns]:
    """Cross-entropy of two models whose logit margins share most of their variation."""
    shared = random.normal(4, 3, size)
    before, after = (np.logaddexp(0, -shared - random.normal(0, 1, size)) for _ in range(2))
    return {"loss": before}, {"loss": after + 0.02 * worse}


def lognormal_losses(random: Generator, size: int, worse: bool) -> tuple[Columns, Columns]:
    """Heavy tails, and the regression is a factor, so most of it lies in the tail."""
    before, after = random.lognormal(-2, 1.5, (2, size))
    return {"loss": before}, {"loss": after * (1 + 0.5 * worse)}


def pareto_losses(random: Generator, size: int, worse: bool) -> tuple[Columns, Columns]:
    """The whole regression is an added Pareto loss whose variance is infinite."""
    shared = random.exponential(0.3, size)
    before, after = shared + random.exponential(0.05, (2, size))
    return {"loss": before}, {"loss": after + worse * 0.08 * random.pareto(1.8, size)}


def rare_blunders(random: Generator, size: int, worse: bool) -> tuple[Columns, Columns]:
    """Nearly the same model, but one sample in 200 loses 8 more: small samples often show none."""
    before = random.exponential(0.4, size)
    blunders = 8 * (random.random((2, size)) < 0.005)
    after = before * random.uniform(0.98, 1.02, size) + blunders[0]
    return {"loss": before + blunders[1] * (not worse)}, {"loss": after}


def tiny_changes(random: Generator, size: int, worse: bool) -> tuple[Columns, Columns]:
    """A model against its own half-precision copy."""
    before = random.exponential(0.8, size)
    return {"loss": before}, {"loss": before * random.normal(1 + 0.001 * worse, 0.01, size)}


def scores(random: Generator, size: int, worse: bool) -> tuple[Columns, Columns]:
    label = (random.random(size) < 0.2).astype(int)
    shared, own = random.normal(size=size), random.normal(0, 0.5, (2, size))
    before, after = shared + own[0] + 2 * label, shared + own[1] + (2 - 0.3 * worse) * label
    return {"label": label, "score": before}, {"label": label, "score": after}


def confidences(random: Generator, size: int, worse: bool) -> tuple[Columns, Columns]:
    """A calibrated baseline; the worse candidate is 0.04 too sure of everything."""
    sides = []
    for excess in (0, 0.04 * worse):
        chance = random.uniform(0.5, 0.95, size)
        wrong = (random.random(size) > chance).astype(int)
        sides.append({"label": wrong * 0, "prediction": wrong, "confidence": chance + excess})
    return sides[0], sides[1]


EVEN, SKEWED = [1.0] * 10, [0.55, 0.25, 0.12, 0.05, 0.03]
LONG_TAIL = [0.87**rank for rank in range(30)]
SCENARIOS = (
    Scenario("accuracy", "8% of answers change", partial(predictions, EVEN, 0.08, 0.02), 0.02),
    Scenario("accuracy", "only breaks, 1%", partial(predictions, EVEN, 0.01, 0.01), 0.01),
    Scenario("accuracy", "25% of answers change", partial(predictions, EVEN, 0.25, 0.05), 0.05),
    Scenario("loss", "cross-entropy, shifted", noisy_losses, 0.02),
    Scenario("loss", "log-normal (sigma 1.5), scaled", lognormal_losses, 0.5 * np.exp(-0.875)),
    Scenario("loss", "Pareto (alpha 1.8) added", pareto_losses, 0.1),
    Scenario("loss", "1 in 200 loses 8 more", rare_blunders, 0.04),
    Scenario("loss", "nearly identical models", tiny_changes, 0.0008),
    Scenario("f1_macro", "10 even classes", partial(predictions, EVEN, 0.08, 0.02)),
    Scenario("f1_macro", "10 even classes, only breaks", partial(predictions, EVEN, 0.01, 0.01)),
    Scenario("f1_macro", "5 classes, 55% to 3%", partial(predictions, SKEWED, 0.08, 0.02)),
    Scenario("f1_macro", "30 classes, 13% to 0.2%", partial(predictions, LONG_TAIL, 0.1, 0.02)),
    Scenario("f1_macro", "the same, and only rare ones break", rare_classes_break),
    Scenario("roc_auc", "20% positives", scores),
    Scenario("calibration_error", "overconfident by 0.04", confidences, 0.04),
)


def lower_bounds(scenario: Scenario, size: int, worse: bool, trials: int) -> tuple[Any, Any]:
    """Return each trial's measured improvement and its lower bound."""
    metric = METRICS[scenario.metric]
    random, sign = np.random.default_rng([size, worse]), 1 if metric.higher_is_better else -1
    measured, bounds = [], []
    for _ in range(trials):
        found = paired_difference(metric, *scenario.draw(random, size, worse))
        measured.append(sign * found.value)
        bounds.append(min(sign * bound for bound in found.bounds(CONFIDENCE)))
    return np.array(measured), np.array(bounds)


def true_regression(scenario: Scenario) -> float:
    if scenario.margin is not None:
        return scenario.margin
    metric = METRICS[scenario.metric]
    before, after = scenario.draw(np.random.default_rng(0), POPULATION, True)
    return abs(metric(after) - metric(before))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5000)
    parser.add_argument("--metric", help="only this metric's scenarios")
    options = parser.parse_args()
    print(
        "| metric | scenario | trials | "
        + " | ".join(f"n = {n:,}" for n in SIZES)
        + " | equal passes |"
    )
    print("|---" * (len(SIZES) + 4) + "|")
    for scenario in (each for each in SCENARIOS if options.metric in (None, each.metric)):
        trials = options.trials // _DEARER.get(scenario.metric, 1)
        margin = true_regression(scenario)
        rates = [(lower_bounds(scenario, n, True, trials)[1] > -margin).mean() for n in SIZES]
        measured, bounds = lower_bounds(scenario, SIZES[-1], False, trials)
        rates.append((bounds > -4 * measured.std()).mean())
        cells = " | ".join(f"{rate:.1%}" for rate in rates)
        print(f"| {scenario.metric} | {scenario.name} | {trials:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
