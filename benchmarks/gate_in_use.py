"""How often the gate is wrong with groups, sweeps, many promotions and early stops.

    python -m benchmarks.gate_in_use [groups|selection|drift|stopping] [--trials 2000]

Each trial makes the records of two runs in memory, and has them paired and judged by the code that
`gate` and `run --stop-early` use. Seeded, so it repeats.
"""

import argparse
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.random import Generator
from ruamel.yaml import YAML

from trackeval.config.policy import Policy
from trackeval.gating.early_stop import EarlyStop, watches_of
from trackeval.gating.equal_models import EqualModels
from trackeval.gating.loaded_run import LoadedRun, LoadedSuite
from trackeval.gating.pairing import Pair, pair
from trackeval.gating.proposal import propose
from trackeval.gating.verdict import decide
from trackeval.runs.manifest import DataIdentity, Manifest, ModelInfo
from trackeval.runs.records import Records
from trackeval.runs.summary import Summary
from trackeval.stats.sampling import INDEPENDENT
from trackeval.tasks.classification.metrics import METRICS

MARGIN, DISAGREEMENT, BOTH_WRONG = 0.02, 0.1, 0.08
MANIFEST = Manifest(
    name="simulated",
    task="classification",
    model=ModelInfo(name="model", source="model"),
    data=DataIdentity(source="data"),
    protocol={"kind": "classification"},
    classes=["a", "b"],
)


@cache
def _shared_columns(size: int) -> dict[str, Any]:
    labels = np.arange(size) % 2
    names = pa.array(np.array(["a", "b"])[labels])
    return {"id": pa.array(np.arange(size).astype(str)), "label_name": names, "label": labels}


def run_of(right: Any, name: str = "run", **columns: Any) -> LoadedRun:
    shared = _shared_columns(len(right))
    predictions = np.where(right, shared["label"], 1 - shared["label"])
    table = pa.table(shared | {"prediction": predictions} | columns)
    manifest = MANIFEST.model_copy(update={"id": name})
    return LoadedRun(name, manifest, Summary(), Records(table), Path(name))


def policy_of(margin: float, metric: str = "accuracy", **others: Any) -> Policy:
    return Policy(checks=[{"metric": metric, "max_regression": margin}], **others)


def verdict(policy: Policy, paired: Pair) -> str:
    return decide(policy, LoadedSuite.of_run(paired.candidate), {None: paired}).verdict


def outcomes(luck: Any, drop: float, changed: float = DISAGREEMENT) -> tuple[Any, Any]:
    """From a uniform number for each row, whether the baseline and the candidate are right."""
    broken, fixed = (changed + drop) / 2, (changed - drop) / 2
    both = (luck > 0.5) & (luck < 0.5 + BOTH_WRONG)
    return ~(both | (luck > 1 - fixed)), ~(both | (luck < broken))


def copying(correlation: float) -> Callable[[Generator, Any], Any]:
    """A row takes its group's outcome, or has its own."""

    def luck(random: Generator, groups: Any) -> Any:
        copies = random.random(len(groups)) < math.sqrt(correlation)
        return np.where(copies, random.random(groups.max() + 1)[groups], random.random(len(groups)))

    return luck


def shifting(correlation: float) -> Callable[[Generator, Any], Any]:
    """A normal effect of the group shifts all of its rows."""

    def luck(random: Generator, groups: Any) -> Any:
        from scipy.special import ndtr

        shared = math.sqrt(correlation) * random.normal(size=groups.max() + 1)[groups]
        return ndtr(shared + math.sqrt(1 - correlation) * random.normal(size=len(groups)))

    return luck


@dataclass(frozen=True)
class Grouped:
    name: str
    luck: Callable[[Generator, Any], Any]
    size: int | None = 20
    """None for log-normal sizes with a mean of 20, of which the largest are several hundred."""
    column: str = "data.video"
    changed: float = DISAGREEMENT
    metric: str = "accuracy"

    def passes(self, count: int, drop: float, trials: int) -> float:
        random, passed = np.random.default_rng([count, drop > 0]), 0
        policy = policy_of(MARGIN, self.metric, group=None if self.column == "hash" else "video")
        for _ in range(trials):
            sizes = self.size or np.ceil(random.lognormal(math.log(19.5) - 0.5, 1, count))
            groups = np.repeat(np.arange(count), np.asarray(sizes, int))
            old, new = outcomes(self.luck(random, groups), drop, self.changed)
            column = {self.column: pa.array(groups).cast(pa.string())}
            sides = [
                run_of(right, loss=self._loss(random, right), **column) for right in (old, new)
            ]
            passed += verdict(policy, pair(*sides)) == "pass"
        return passed / trials

    @staticmethod
    def _loss(random: Generator, right: Any) -> Any:
        """A mistake costs 1 more on average, so the loss regresses as the accuracy does."""
        return random.exponential(0.1, len(right)) + ~right * random.uniform(0.5, 1.5, len(right))


GROUPED = (
    Grouped("groups of 20, rows independent", copying(0)),
    Grouped("groups of 20, correlation 0.3", copying(0.3)),
    Grouped("groups of 20, correlation 0.8", copying(0.8)),
    Grouped("groups of 20, normal effect 0.3", shifting(0.3)),
    Grouped("groups of 20, correlation 0.8, only breaks", copying(0.8), changed=MARGIN),
    Grouped("groups of 20, correlation 0.3, only breaks", copying(0.3), changed=MARGIN),
    Grouped("unequal groups, rows independent", copying(0), None),
    Grouped("unequal groups, correlation 0.3", copying(0.3), None),
    Grouped("unequal groups, correlation 0.8", copying(0.8), None),
    Grouped("unequal groups, normal effect 0.3", shifting(0.3), None),
    Grouped("every sample twice, undeclared", copying(1), 2, "hash"),
    Grouped("every sample 20 times, undeclared", copying(1), 20, "hash"),
    Grouped("loss; unequal groups, correlation 0.3", copying(0.3), None, metric="loss"),
    Grouped("f1_macro; unequal groups, correlation 0.3", copying(0.3), None, metric="f1_macro"),
)
GROUP_COUNTS = (30, 100, 500)


def groups_table(trials: int) -> Iterator[list[str]]:
    yield ["scenario", *(f"{count} groups" for count in GROUP_COUNTS)]
    for each in GROUPED:
        count = trials if METRICS[each.metric].per_sample else trials // 4  # The others resample.
        rates = [[each.passes(n, drop, count) for drop in (MARGIN, 0)] for n in GROUP_COUNTS]
        yield [each.name, *(f"{false:.1%} / {equal:.0%}" for false, equal in rates)]


def best_of_sweep(
    checkpoints: int, alike: float, drop: float, candidates: int, trials: int, size: int = 2000
) -> float:
    """Each checkpoint is worse by `drop`, and shares a part of its outcomes with the others."""
    random, passed = np.random.default_rng([checkpoints, drop > 0]), 0
    policy = policy_of(MARGIN, candidates=candidates)
    for _ in range(trials):
        old = random.random(size) < 0.87
        own = random.random((checkpoints, size))
        luck = np.where(random.random((checkpoints, size)) < alike, random.random(size), own)
        broken, fixed = (DISAGREEMENT + drop) / 2 / 0.87, (DISAGREEMENT - drop) / 2 / 0.13
        news = np.where(old, luck > broken, luck < fixed)
        passed += verdict(policy, pair(run_of(old), run_of(news[news.sum(1).argmax()]))) == "pass"
    return passed / trials


def selection_table(trials: int) -> Iterator[list[str]]:
    yield ["the best of 20, on 2,000 samples", "without `candidates`", "`candidates: 20`"]
    for name, alike in (("unlike each other", 0), ("very alike", 0.95)):
        rates = [[best_of_sweep(20, alike, d, k, trials) for d in (MARGIN, 0)] for k in (1, 20)]
        yield [name, *(f"{false:.1%} / {equal:.0%}" for false, equal in rates)]


def policy_for(*runs: LoadedRun) -> Policy:
    """What `policy` writes for a run, or for several seeds."""
    models = EqualModels(runs[0], INDEPENDENT, [each.records for each in runs[1:]])
    return Policy(**YAML(typ="safe").load(propose({None: models}).text()))


def sinking(size: int, keep: Callable[[Any], bool], trials: int) -> tuple[Any, float]:
    """Ten candidates, each half a margin worse than the holder. Returns the true losses."""
    policy = policy_for(run_of(np.random.default_rng(0).random(size) < 0.87))
    margin, limit = (policy.checks[at].max_regression for at in (1, 2))
    policy = policy.model_copy(update={"checks": list(filter(keep, policy.checks))})
    random, losses = np.random.default_rng(size), []
    for _ in range(trials):
        right, accuracy = random.random(size) < 0.87, 0.87
        holders = [run_of(right, "0")]
        for turn in range(1, 11):
            broken, fixed = (DISAGREEMENT + margin / 2) / 2, (DISAGREEMENT - margin / 2) / 2
            luck = random.random(size)
            answers = np.where(right, luck > broken / accuracy, luck < fixed / (1 - accuracy))
            new = run_of(answers, str(turn))
            *earlier, present = (pair(holder, new) for holder in holders)
            if verdict(policy, replace(present, earlier=tuple(earlier))) == "pass":
                holders.append(new)
                right, accuracy = answers, accuracy - margin / 2
        losses.append(0.87 - accuracy)
    return np.array(losses), limit


def drift_table(trials: int) -> Iterator[list[str]]:
    yield ["samples", "checks", "mean loss", "within the `against: best` margin"]
    kept = {
        "the margin alone": lambda c: c.has_margin and not c.slice and c.against != "best",
        "and `against: best`": lambda c: c.has_margin and not c.slice,
    }
    for size in (500, 2000):
        for name, keep in kept.items():
            losses, limit = sinking(size, keep, trials)
            within = f"{(losses <= limit + 1e-9).mean():.1%} (of {limit})"
            yield [f"{size:,}", name, f"{losses.mean():.3f}", within]


def stops(
    drop: float, trials: int, group: int = 1, size: int = 10_000, batch: int = 32
) -> tuple[Any, bool]:
    """One pair of runs in many orders. Returns where each stopped, and if the whole data fails."""
    units = size // group
    old, new = (np.repeat(each, group) for each in outcomes((np.arange(units) + 0.5) / units, drop))
    column = {"data.video": pa.array(np.arange(size) // group).cast(pa.string())}
    policy, candidate = policy_of(0.005, group="video"), run_of(new, "new", **column)
    paired = pair(run_of(old, "old"), candidate).grouped_by("video")
    watches, random, ends = watches_of(policy, candidate, paired), np.random.default_rng(0), []
    # Later steps are joined to save time. A rule looks at every sample, so it stops no fewer.
    cuts = [*range(0, 2048, batch), *range(2048, size - batch, 512), size - batch]
    for _ in range(trials):
        rule = EarlyStop(candidate.records, watches, policy.confidence)
        table = candidate.records.table.take(random.permutation(size))
        stopped = (b for a, b in pairwise(cuts) if rule(Records(table.slice(a, b - a))))
        ends.append(next(stopped, size))
    return np.array(ends), verdict(policy, paired) == "fail"


def just_not_failing(group: int, size: int = 10_000) -> float:
    """About the largest drop that the whole data does not fail."""
    drop = 0.005 + 1.1 * NormalDist().inv_cdf(0.95) * math.sqrt(DISAGREEMENT * group / size)
    while stops(drop, 0, group)[1]:
        drop -= 0.0002
    return drop


def stopping_table(trials: int) -> Iterator[list[str]]:
    yield ["worse by", "rows", "the whole data fails", "stopped", "median samples"]
    for group, drops in ((1, (0.1, 0.05, 0.03, 0.005, 0)), (20, (0.05,))):
        for drop in sorted([*drops, just_not_failing(group)], reverse=True):
            ends, fails = stops(drop, trials, group)
            rows = "independent" if group == 1 else f"in groups of {group}, all alike"
            share, median = f"{(ends < 10_000).mean():.1%}", f"{np.median(ends):,.0f}"
            yield [f"{drop:.4f}", rows, "yes" if fails else "no", share, median]


TABLES = {
    "groups": groups_table,
    "selection": selection_table,
    "drift": drift_table,
    "stopping": stopping_table,
}


def print_tables(usage: str, tables: dict[str, Any], trials: int) -> None:
    """Print the table that the command line names, or all of them, as Markdown."""
    parser = argparse.ArgumentParser(description=usage)
    parser.add_argument("table", nargs="?", choices=tables)
    parser.add_argument("--trials", type=int, default=trials)
    options = parser.parse_args()
    for name in [options.table] if options.table else tables:
        for number, row in enumerate(tables[name](options.trials)):
            print("| " + " | ".join(row) + " |", flush=True)
            if not number:
                print("|---" * len(row) + "|")
        print()


if __name__ == "__main__":
    print_tables(__doc__, TABLES, 2000)
