"""The doubts of a comparison: those of its runs, and those that only the two together show."""

from collections.abc import Sequence
from dataclasses import replace

from trackeval.config.policy import Check
from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.pairing import Pair
from trackeval.predict.doubts import Doubt


def find_doubts(
    candidate: LoadedRun, paired: Pair | None, checks: Sequence[Check] = ()
) -> list[Doubt]:
    """Collect the doubts of the candidate, the baseline and their comparison.

    `checks` are those that the policy makes on this run. Only the blocking ones count.
    """
    blocking = [check for check in checks if check.level == "block"]
    doubts = [*candidate.summary.doubts, *_fitted_rates(candidate, blocking)]
    if paired is None:
        return doubts
    doubts += paired.baseline_doubts
    if paired.baseline.manifest.id != candidate.manifest.id:
        doubts += [_of(paired.baseline, doubt) for doubt in paired.baseline.summary.doubts]
    compared = [check.metric for check in blocking if check.has_margin]
    doubts += candidate.scoring.comparison_doubts(
        paired.ordered, paired.candidate.records, compared
    )
    return list(dict.fromkeys([*doubts, *_contradicted_guesses(paired)]))


def _of(baseline: LoadedRun, doubt: Doubt) -> Doubt:
    text = f"In the baseline {baseline.name}: {doubt.text}"
    if baseline.is_registered and baseline.manifest.model.digest:
        text += (
            " A version is served as it was scored, so replace it: run its checkpoint with the "
            "right setting, and promote that run with --force and a --reason."
        )
    return replace(doubt, text=text)


def _fitted_rates(candidate: LoadedRun, checks: Sequence[Check]) -> list[Doubt]:
    """Doubt a check on the rate that the threshold was fitted for, since it cannot fail."""
    threshold = candidate.manifest.threshold
    if not (threshold and threshold.in_sample):
        return []
    whole = {check.metric for check in checks if not (check.slice or check.per_class)}
    return [
        Doubt(
            "threshold",
            f"The threshold was fitted for {rate} on these very samples, so the check on {rate} "
            "shows nothing. Fit it on another set, with evaluate.threshold.fit_on.",
        )
        for rate in threshold.target or ()
        if rate in whole
    ]


def _contradicted_guesses(paired: Pair) -> list[Doubt]:
    """Doubt a baseline that was scored on a guess which the candidate's settings contradict.

    It may look worse than it is. A registered version is exempt: it is served with its guesses, so
    its scores are production's.
    """
    old, new = paired.baseline.manifest, paired.candidate.manifest
    is_alike = old.model.recipe.architecture == new.model.recipe.architecture
    if paired.baseline.is_registered or not is_alike:
        return []
    stated = {setting.name: setting.value for setting in new.guesses if not setting.guessed}
    return [
        Doubt(
            "baseline-guess",
            f"The baseline's {guess.name} was a guess ({guess.value}), and the candidate's is "
            f"otherwise ({stated[guess.name]}). Score the baseline again with that setting stated.",
        )
        for guess in old.guesses
        if guess.guessed and stated.get(guess.name, guess.value) != guess.value
    ]
