"""How often the search for slices is wrong, how often it finds a fall, and how long it takes.

    python -m benchmarks.slice_search [errors|time] [--trials 1000]

Each trial makes the records of two runs in memory, and has the gate's own code judge them. Seeded.
"""

import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.doubts import texts
from benchmarks.gate_in_use import copying, outcomes, print_tables, run_of, shifting
from trackeval.config.policy import Policy
from trackeval.gating.fallen_slices import find_fallen
from trackeval.gating.loaded_run import LoadedSuite
from trackeval.gating.pairing import pair
from trackeval.gating.verdict import decide

SAMPLES, FALL, MARGIN = 5000, 0.3, 0.05
ALIKE = copying(0.3)


def columns_of(random: Generator, size: int) -> dict[str, Any]:
    return {
        "site": random.integers(25, size=size),
        "light": random.choice(5, size),
        "camera": random.choice(5, size),
        "age": random.normal(50, 15, size).round(1),
    }


FALLS = {
    "one of 25 sites": lambda columns: columns["site"] == 7,
    "a range of a number": lambda columns: (columns["age"] >= 60) & (columns["age"] < 62),
    "a pair of values": lambda columns: (columns["light"] == 2) & (columns["camera"] == 4),
}


@dataclass(frozen=True)
class Scenario:
    """Two models that disagree on a tenth of the samples."""

    name: str
    frames: int = 1
    """With more than one, the rows are frames of videos, each with one value of each column."""
    group: str | None = None
    fall: str | None = None
    drop: float = 0
    """On all the rows."""
    luck: Any = ALIKE

    def rates(self, trials: int) -> tuple[float, float, int]:
        """How often a slice is reported, how often one blocks, and the number of slices."""
        random, reported, blocked = np.random.default_rng(self.frames), 0, 0
        check = {"metric": "accuracy", "slice": "auto", "max_regression": MARGIN}
        policy, video = Policy(checks=[check], group=self.group), np.arange(SAMPLES) // self.frames
        for _ in range(trials):
            columns = {n: x[video] for n, x in columns_of(random, video[-1] + 1).items()}
            old, new = outcomes(self.luck(random, video), self.drop)
            if self.fall:
                new &= ~(FALLS[self.fall](columns) & (random.random(SAMPLES) < FALL / old.mean()))
            columns["site"] = np.char.add("s", columns["site"].astype(str))
            columns |= {"video": np.char.add("v", video.astype(str))} if self.frames > 1 else {}
            written = {f"data.{name}": texts(values) for name, values in columns.items()}
            paired = pair(run_of(old, "old", **written), run_of(new, "new", **written))
            found = decide(policy, LoadedSuite.of_run(paired.candidate), {None: paired})
            reported += any("proven worse" in concern for concern in found.concerns)
            blocked += found.verdict == "fail"
        return reported / trials, blocked / trials, found.checks[0].searched


SCENARIOS = (
    Scenario("equal models"),
    Scenario("equal models; 250 videos", 20, "video"),
    Scenario("equal models; 250 videos, undeclared", 20),
    Scenario("equal models; 50 videos with a normal effect", 100, "video", luck=shifting(0.1)),
    Scenario("worse by the margin everywhere", drop=MARGIN),
    Scenario("the same; 250 videos", 20, "video", drop=MARGIN),
    Scenario("30 points on 4% of 1,000 videos", 5, "video", "a pair of values"),
    *(Scenario(f"30 points on 4% of the rows: {name}", fall=name) for name in FALLS),
)


def errors_table(trials: int) -> Iterator[list[str]]:
    yield ["5,000 samples", "slices", "a slice is reported", "`slice: auto` blocks at 0.05"]
    for each in SCENARIOS:
        reported, blocked, slices = each.rates(trials // 2 if each.fall or each.drop else trials)
        yield [each.name, f"{slices:,}", f"{reported:.1%}", f"{blocked:.1%}"]


def time_table(_trials: int) -> Iterator[list[str]]:
    """The concerns and a check each search once. Half of the 20 columns hold numbers."""
    yield ["samples", "slices", "CPU seconds of the search"]
    for size in (50_000, 500_000):
        random, seconds = np.random.default_rng(0), []
        columns = {f"data.c{n}": texts(random.integers(3 + n, size=size)) for n in range(10)}
        columns |= {f"data.x{n}": texts(random.normal(size=size).round(3)) for n in range(10)}
        sides = [run_of(right, **columns) for right in outcomes(random.random(size), 0)]
        for _ in range(3):
            paired, started = pair(*sides), time.process_time()
            for _ in range(2):
                find_fallen(paired, paired.candidate.scoring.headline, 0.95)
            seconds.append(time.process_time() - started)
        yield [f"{size:,}", f"{paired.search.count:,}", f"{statistics.median(seconds):.2f}"]


if __name__ == "__main__":
    print_tables(__doc__, {"errors": errors_table, "time": time_table}, 1000)
