"""Doubting a baseline that was scored in another precision than the candidate."""

from collections.abc import Sequence

from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.outcomes import CheckResult, Finding
from trackeval.gating.pairing import Pair
from trackeval.predict.doubts import Doubt
from trackeval.predict.identity import PRECISION, ModelIdentity

_ROUNDING = 0.01
"""The relative change in a metric that is put down to rounding in half precision."""


def _precision_of(run: LoadedRun) -> str | None:
    """Return the precision that the run used, or None if trackeval did not run the model."""
    how = run.manifest.evaluate
    return how.precision if how and not run.manifest.model.recipe.is_users else None


def may_be_understated(paired: Pair) -> bool:
    """Tell whether the baseline ran in a half precision that the candidate did not use."""
    old = _precision_of(paired.baseline)
    return old not in (None, "fp32", _precision_of(paired.candidate)) and not _is_one_model(paired)


def precision_doubts(paired: Pair, checks: Sequence[CheckResult]) -> list[Doubt]:
    """Doubt a difference in precision that could have decided one of this set's `checks`."""
    passed = [c for c in checks if c.verdict == "pass" and c.level == "block" and not c.searched]
    doubts = []
    for pair in (paired, *paired.earlier):
        old, new = _precision_of(pair.baseline), _precision_of(pair.candidate) or "fp32"
        if old in (None, new):
            continue
        # A version that is served in that precision has production's scores, however low.
        is_served = pair.baseline.is_registered and pair.baseline.manifest.model.precision == old
        if may_be_understated(pair) and not is_served:
            why = "it may look worse than it is"
        elif narrow := [check.metric for check in passed if _could_turn(check, pair)]:
            why = f"rounding could decide the check on {narrow[0]}"
        else:
            continue
        how = "" if old == "fp32" else ", or add --reevaluate PIPELINE"
        text = (
            f"The baseline {pair.baseline.name} was scored in {old} and the candidate in {new}, so "
            f"{why}. Score both with the same evaluate.precision{how}."
        )
        doubts.append(Doubt("precision", text))
    return doubts


def _is_one_model(paired: Pair) -> bool:
    """Whether the precision is itself the change that is judged."""
    old, new = (ModelIdentity.of(run.manifest.model) for run in (paired.baseline, paired.candidate))
    return bool(old.digest and new.digest) and old.difference(new) in (None, PRECISION)


def _could_turn(check: CheckResult, paired: Pair) -> bool:
    margins = (check.max_regression, check.max_relative_regression, check.min_improvement)
    if all(margin is None for margin in margins):
        return False
    if _is_one_model(paired):  # In one precision the two would be equal.
        return check.min_improvement is not None
    return any(_is_close(each, each.margin or check.tolerated) for each in check.values or [check])


def _is_close(found: Finding, tolerated: float) -> bool:
    if found.baseline is None or found.difference is None:
        return False
    gains = [found.sign * x for x in found.interval or [found.difference]]
    return min(gains) + tolerated < _ROUNDING * abs(found.baseline)
