"""`compare --seeds`: whether one recipe is better than another, from several trainings of each.

A difference between two runs may be their seeds' luck. The interval here allows for that, by the
spread among each recipe's runs, and for the choice of samples, by a bootstrap of them.
"""

from collections.abc import Sequence

import numpy as np

from trackeval.errors import UsageError
from trackeval.gating.comparison import shown_interval
from trackeval.gating.doubts import find_doubts
from trackeval.gating.loaded_run import LoadedRun, LoadedSuite
from trackeval.gating.outcomes import RecipeChange, RecipeComparison
from trackeval.gating.pairing import Pair, pair
from trackeval.stats.intervals import bootstrap
from trackeval.stats.metric import Columns, Floats, Metric, finite
from trackeval.stats.sampling import Sampling

FEWEST_SEEDS = 3


def compare_recipes(
    baselines: Sequence[LoadedSuite], candidates: Sequence[LoadedSuite]
) -> RecipeComparison:
    """Compare two recipes by their runs. The first metric decides; in a suite, each set's."""
    first, metrics, verdicts, doubts = candidates[0], dict[str, RecipeChange](), set(), {}
    for name, run in first.runs.items():
        pairs = paired_seeds([*baselines, *candidates], name, run)
        sampling = (pairs[0].regrouped or pairs)[0].sampling
        sides = [each.aligned for each in pairs]
        old, new = sides[: len(baselines)], sides[len(baselines) :]
        known = filter(None, map(run.scoring.known_metric, run.summary.metrics))
        usable = [each for each in known if all(map(each.applies_to, sides))]
        if not usable:
            raise UsageError(f"{run.name}: its metrics need their code, so add one that is a mean.")
        if usable[0].name in (undirected := run.scoring.undirected()):
            raise UsageError(
                f"{run.name}: nothing says whether {usable[0].name}, which would decide, is better "
                "when higher or lower. Put another metric first, or import the scores again with "
                "data.lower_is_better or data.higher_is_better."
            )
        changes = {each.name: _recipe_change(each, old, new, sampling) for each in usable}
        for key in changes.keys() & undirected:
            if changes[key].verdict != "inconclusive":
                changes[key].verdict = "higher" if (changes[key].difference or 0) > 0 else "lower"
        verdicts.add(changes[usable[0].name].verdict)
        metrics |= {f"{name}/{key}" if first.is_suite else key: c for key, c in changes.items()}
        doubts[name] = [doubt for each in pairs for doubt in find_doubts(run, each)]
    standing, proven = first.doubted(doubts), verdicts - {"inconclusive"}
    return RecipeComparison(
        verdict=proven.pop() if len(proven) == 1 and not standing else "inconclusive",
        doubts=standing,
        baseline=[each.reference for each in baselines],
        candidate=[each.reference for each in candidates],
        metrics=metrics,
    )


def paired_seeds(suites: Sequence[LoadedSuite], name: str | None, run: LoadedRun) -> list[Pair]:
    """Line each training's run on one set up with `run`."""
    seen: dict[object, str] = {}
    for each in suites:
        if name not in each.runs:
            raise UsageError(f"{each.reference.reference} lacks the set {name} of the other runs.")
        model = each.runs[name].manifest.model
        key = (model.digest, model.recipe_digest) if model.digest else each.reference.id
        if key in seen:
            raise UsageError(
                f"{seen[key]} and {each.reference.reference} are of one model, and would count as "
                "two trainings. Name one run for each seed."
            )
        seen[key] = each.reference.reference
    return [pair(each.runs[name], run) for each in suites]


def _recipe_change(
    metric: Metric, old: Sequence[Columns], new: Sequence[Columns], sampling: Sampling
) -> RecipeChange:
    """Compare one metric by Welch's interval over the seeds, widened by the sampling error."""
    from scipy.special import stdtrit

    before, after = (np.array([metric(run) for run in side]) for side in (old, new))
    difference = float(after.mean() - before.mean())
    seeds = np.array([side.var(ddof=1) / len(side) for side in (before, after)])
    variance = float(seeds.sum()) + _sampling_variance(metric, old, new, sampling)
    uncertain = seeds**2 @ [1 / (len(side) - 1) for side in (before, after)]
    half = float(stdtrit(variance**2 / uncertain if uncertain else 1e9, 0.975)) * variance**0.5
    gain = metric.sign * difference
    return RecipeChange(
        verdict="better" if gain > half else "worse" if -gain > half else "inconclusive",
        baseline=finite(before.mean()),
        candidate=finite(after.mean()),
        difference=finite(difference),
        interval=shown_interval(difference - half, difference + half, metric.width),
        higher_is_better=metric.higher_is_better,
        baseline_spread=finite(before.std(ddof=1)),
        candidate_spread=finite(after.std(ddof=1)),
    )


def _sampling_variance(
    metric: Metric, old: Sequence[Columns], new: Sequence[Columns], sampling: Sampling
) -> float:
    """Estimate how the choice of samples varies the difference between the recipes' means."""

    def change(values: Sequence[Floats]) -> Floats:
        return np.asarray(np.mean(values[len(old) :], 0) - np.mean(values[: len(old)], 0))

    runs = [*old, *new]
    if metric.per_sample:
        each_row = change([metric.values(run) for run in runs])
        variance = each_row.var() / len(each_row)
        spreads = [] if sampling.groups is None else [sampling.spread(each_row)]
    else:
        draws, own = bootstrap(metric, runs, sampling)
        variance, spreads = np.nanvar(change(draws)), list(filter(None, own))
    effect = max(map(sampling.effect, spreads), default=1)
    return float(effect * variance + (effect * metric.resolution(runs[0])) ** 2)
