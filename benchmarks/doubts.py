"""How often the gate is wrong about what nobody declared, and how often a correct run is doubted.

    python -m benchmarks.doubts [videos|articles|ordinary|classes] [--trials 1000]

Each trial makes the records of two runs in memory, and has them summarized, paired and judged by
the code that `run` and `gate` use. Seeded, so it repeats.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.gate_in_use import (
    MANIFEST,
    MARGIN,
    copying,
    outcomes,
    policy_for,
    policy_of,
    print_tables,
    run_of,
    verdict,
)
from trackeval.config.policy import Policy
from trackeval.gating.loaded_run import LoadedRun, LoadedSuite
from trackeval.gating.pairing import pair
from trackeval.gating.verdict import decide
from trackeval.runs.records import Records
from trackeval.runs.summary import Summary


def texts(values: Any) -> pa.Array:
    return pa.array(values).cast(pa.string())


def bare(name: str, columns: dict[str, Any], **manifest: Any) -> LoadedRun:
    size = len(next(iter(columns.values())))
    records = Records(pa.table({"id": texts(np.arange(size))} | columns))
    described = MANIFEST.model_copy(update={"id": name, **manifest})
    return LoadedRun(name, described, Summary(), records, Path(name))


def loaded(name: str, columns: dict[str, Any], **manifest: Any) -> LoadedRun:
    """A run with the doubts that its records give cause for."""
    run = bare(name, columns, **manifest)
    run.summary.add_remarks(run.scoring.remarks(run.records))
    return run


@dataclass(frozen=True)
class Videos:
    """Frames that take their video's outcome with some chance. The policy names no group."""

    correlation: float
    count: int = 60
    frames: int = 100
    column: str = "video"

    def passes(self, drop: float, trials: int, group: str | None = None) -> float:
        random, passed = np.random.default_rng([self.count, drop > 0]), 0
        videos = np.repeat(np.arange(self.count), self.frames)
        column, policy = {f"data.{self.column}": texts(videos)}, policy_of(MARGIN, group=group)
        for _ in range(trials):
            sides = outcomes(copying(self.correlation)(random, videos), drop)
            passed += verdict(policy, pair(*(run_of(right, **column) for right in sides))) == "pass"
        return passed / trials


def videos_table(trials: int) -> Iterator[list[str]]:
    yield ["60 videos of 100 frames", "`group: none`", "a column `video`", "a column `lot`"]
    cases = ((MARGIN, trials), (0, trials // 4))
    for correlation in (0, 0.005, 0.02, 0.3, 1):
        ways = [("video", "none"), ("video", None), ("lot", None)]
        rates = [
            [Videos(correlation, column=name).passes(*case, group) for case in cases]
            for name, group in ways
        ]
        yield [f"correlation {correlation}", *(f"{a:.1%} / {b:.0%}" for a, b in rates)]


@dataclass(frozen=True)
class Articles:
    """One text in windows of 512 tokens. The change of the loss varies from article to article."""

    count: int = 60
    windows: int = 9
    """The mean of the articles' log-normal lengths."""
    spread: float = 0.08

    def passes(self, rise: float, trials: int, group: str | None = None) -> float:
        """The margin is 3% of the perplexity, and `rise` is its true relative change."""
        random, passed = np.random.default_rng([self.count, rise > 0]), 0
        check = {"metric": "perplexity", "max_relative_regression": 0.03}
        policy = Policy(checks=[check], group=group)
        protocol = {"kind": "language-modeling", "samples": "windows"}
        for _ in range(trials):
            lengths = random.lognormal(math.log(self.windows - 0.5) - 0.18, 0.6, self.count)
            article = np.repeat(np.arange(self.count), np.ceil(lengths).astype(int))
            old = random.normal(3.5, 0.2, self.count)[article] + random.normal(0, 0.2, len(article))
            change = random.normal(math.log1p(rise), self.spread, self.count)[article]
            new = old + change + random.normal(0, 0.03, len(article))
            sizes = {name: np.full(len(article), 512) for name in ("tokens", "bytes")}
            sides = [
                loaded(name, {"nll": 512 * loss} | sizes, protocol=protocol)
                for name, loss in (("old", old), ("new", new))
            ]
            passed += verdict(policy, pair(*sides)) == "pass"
        return passed / trials


def articles_table(trials: int) -> Iterator[list[str]]:
    yield ["articles", "windows in each", "spread", "`group: none`", "by default"]
    cases = ((0.03, trials // 2), (0, trials // 8))
    for each in (
        Articles(),
        Articles(60, 30),
        Articles(15, 40),
        Articles(300, 3),
        Articles(spread=0),
    ):
        rates = [[each.passes(*case, g) for case in cases] for g in ("none", None)]
        cells = (f"{a:.1%} / {b:.0%}" for a, b in rates)
        yield [str(each.count), str(each.windows), str(each.spread), *cells]


def classified(name: str, label: Any, prediction: Any, classes: int, **more: Any) -> LoadedRun:
    columns = {"label_name": texts(label), "label": label, "prediction": prediction} | more
    return loaded(name, columns, classes=list(map(str, range(classes))))


@dataclass(frozen=True)
class Ordinary:
    """Two equally good classifiers on independent rows, with a site and a length."""

    name: str
    samples: int
    classes: int
    accuracy: float
    skew: float = 0
    """A class's share falls with its rank to this power."""

    def doubted(self, trials: int) -> tuple[float, float]:
        """The shares of verdicts that have a doubt, and of those that take a column for a group."""
        random, doubted, regrouped = np.random.default_rng(self.samples), 0, 0
        shares = np.arange(1.0, self.classes + 1) ** -self.skew
        for _ in range(trials):
            label = random.choice(self.classes, self.samples, p=shares / shares.sum())
            length = random.integers(5, 200, self.samples)
            columns = {"data.site": texts(random.integers(25, size=self.samples))}
            columns["data.length"] = texts(length)
            # Long samples are harder, and half of the mistakes are for the next class.
            wrong = (1 - self.accuracy) * (0.5 + length / 205)
            shared, sides = random.random(self.samples), []
            for name in ("old", "new"):
                luck = np.where(
                    random.random(self.samples) < 0.7, shared, random.random(self.samples)
                )
                step = random.integers(1, self.classes, self.samples)
                other = (
                    label + np.where(random.random(self.samples) < 0.5, 1, step)
                ) % self.classes
                prediction = np.where(luck < wrong, other, label)
                sides.append(classified(name, label, prediction, self.classes, **columns))
            found = decide(policy_of(0.05), LoadedSuite.of_run(sides[1]), {None: pair(*sides)})
            doubted, regrouped = doubted + bool(found.doubts), regrouped + bool(found.group)
        return doubted / trials, regrouped / trials


ORDINARY = (
    Ordinary("2 classes, 100 samples", 100, 2, 0.8),
    Ordinary("10 classes, 2,000 samples", 2000, 10, 0.9),
    Ordinary("30 classes with a long tail, 1,000 samples", 1000, 30, 0.7, 1.5),
    Ordinary("500 classes, 5,000 samples", 5000, 500, 0.6),
)


def ordinary_table(trials: int) -> Iterator[list[str]]:
    yield ["two correct runs", "accuracy", "a doubt", "a column taken for a group"]
    for each in ORDINARY:
        yield [each.name, str(each.accuracy), *(f"{rate:.1%}" for rate in each.doubted(trials))]


def inits_policy(samples: int, classes: int, accuracy: float) -> Policy:
    label, wrong = np.arange(samples) % classes, np.random.default_rng(0).random(samples) > accuracy
    return policy_for(classified("first", label, (label + wrong) % classes, classes))


def vanishing_class_passes(policy: Policy, trials: int, vanishes: bool = True) -> float:
    """100 classes of 10 samples, on which the two models disagree a tenth of the time."""
    random, passed, label = np.random.default_rng(0), 0, np.arange(1000) // 10
    for _ in range(trials):
        old = np.where(label == 0, np.arange(1000) > 0, random.random(1000) < 0.9)
        new = np.where(old, random.random(1000) > 0.05 / 0.9, random.random(1000) < 0.5)
        sides = [
            classified(name, label, (label + ~right * random.integers(1, 100, 1000)) % 100, 100)
            for name, right in (("old", old), ("new", new & ~(vanishes & (label == 0))))
        ]
        passed += verdict(policy, pair(*sides)) == "pass"
    return passed / trials


def classes_table(trials: int) -> Iterator[list[str]]:
    yield ["100 classes of 10 samples, `init`'s policy", "passes"]
    policy = inits_policy(1000, 100, 0.9)
    for name, vanishes in (("one class falls from 0.9 to 0", True), ("an equal model", False)):
        yield [name, f"{vanishing_class_passes(policy, trials, vanishes):.1%}"]


TABLES = {
    "videos": videos_table,
    "articles": articles_table,
    "ordinary": ordinary_table,
    "classes": classes_table,
}


if __name__ == "__main__":
    print_tables(__doc__, TABLES, 1000)
