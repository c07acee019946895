"""Ranking runs, and telling which of them the data cannot tell from the best."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from trackeval.errors import NotComparableError
from trackeval.gating.comparison import Levels, as_change, difference_by_name
from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.outcomes import Change
from trackeval.gating.pairing import pair
from trackeval.runs.run import StoredRun
from trackeval.runs.suite import StoredSuite
from trackeval.stats.metric import finite

_TAIL = 0.025
_APART = dict.fromkeys(("rank", "value", "difference", "interval")) | {"tied_with_best": False}


def leaderboard(stored: Sequence[StoredSuite]) -> tuple[str | None, list[dict[str, Any]]]:
    """Rank runs or suites, and return the metric and the places. A suite's first set counts."""
    by_first = {each.first.id: each for each in stored if each.finished}
    unfinished = [each for each in stored if not each.finished]
    name, places = _ranking([each.first for each in by_first.values()], len(unfinished))
    for place in places:
        each = by_first[place["id"]]
        place["id"] = each.id
        if each.is_suite:
            place["sets"] = dict(_on_sets(each, name))
    return name, places + [{"id": each.id} | _APART for each in unfinished]


def _on_sets(suite: StoredSuite, metric: str | None) -> Iterator[tuple[str, float | None]]:
    """Yield a suite's value on each set. A set without the metric shows its own first one."""
    for name, run in suite.sets.items():
        if run.task == suite.first.task and metric in run.metrics:
            yield name, run.metrics[metric]
        else:
            yield from islice(((f"{name}/{own}", v) for own, v in run.metrics.items()), 1)


def _ranking(runs: Sequence[StoredRun], stopped: int) -> tuple[str | None, list[dict[str, Any]]]:
    """Return the ranking metric and the runs' places, best first.

    Runs on other data than the latest come last. A run is tied with the best unless a paired test
    proves it worse, corrected for the number of rivals.
    """
    if not runs:
        return None, []
    latest = LoadedRun.of(max(runs, key=lambda run: run.manifest.created), "rank")
    name = latest.leading_metric
    higher = latest.higher_is_better(name)
    values = {run.id: _value(name, run, latest) for run in runs}
    scores = {
        key: -value if higher else value for key, value in values.items() if value is not None
    }
    ranked = sorted((run for run in runs if run.id in scores), key=lambda run: scores[run.id])
    best = LoadedRun.of((ranked or runs)[0], "rank")
    levels = Levels.of(1 - _TAIL / max(1, len(ranked) + stopped - 1))
    places = []
    for run in ranked:
        found = difference_by_name(name, pair(best, LoadedRun.of(run, "rank")))
        change = as_change(found, levels, higher) if found else Change()
        low, high = change.interval or (0, 0)
        rank = 1 + sum(score < scores[run.id] for score in scores.values())
        places.append(
            {"id": run.id, "rank": rank, "value": values[run.id]}
            | {"difference": change.difference, "interval": change.interval}
            | {"tied_with_best": rank == 1 or (high >= 0 if higher else low <= 0)}
        )
    return name, places + [{"id": run.id} | _APART for run in runs if run.id not in scores]


def _value(name: str, run: StoredRun, latest: LoadedRun) -> float | None:
    try:
        records = pair(LoadedRun.of(run, "rank"), latest).aligned
    except NotComparableError:
        return None
    metric = latest.scoring.known_metric(name)
    return finite(metric(records)) if metric else run.metrics.get(name)
