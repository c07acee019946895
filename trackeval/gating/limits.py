"""Refusing limits that would pass any model, by their unit or by their direction."""

from collections.abc import Sequence
from contextlib import suppress

from trackeval.config.policy import Check, Policy
from trackeval.errors import UsageError
from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.scopes import OTHER_METRICS, MissingError, scopes_of
from trackeval.runs.manifest import Manifest
from trackeval.stats.metric import SHARE, ErrorRate, Metric
from trackeval.summary.custom_metrics import stored_mean
from trackeval.summary.scoring import Scoring, find_metric
from trackeval.tasks import scoring_for

PERCENT = (0, 100)
_MOST_OF_RATE = 1.9


def writable_range(metric: Metric) -> tuple[float, float]:
    """Return the lowest and the highest limit that a policy may set on the metric."""
    return (0, _MOST_OF_RATE) if isinstance(metric, ErrorRate) else metric.bounds


def widest_margin(metric: Metric) -> float:
    """Return the size that a policy's margins on the metric must stay below."""
    return 1 if isinstance(metric, ErrorRate) else metric.width


def check_limits(policy: Policy, manifest: Manifest, run: LoadedRun | None = None) -> None:
    """Refuse a policy whose limits do not fit one set's metrics.

    Without the finished `run`, a metric that exists only for each class is not looked at.
    """
    scoring = scoring_for(manifest)
    known = [
        (check, metric)
        for check in policy.checks_on(manifest.set_name)
        if (metric := _metric_of(check, scoring, run))
    ]
    for check, metric in known:
        _check_unit(check, metric)
        if metric.name not in scoring.undirected():
            others = [other for other, its in known if its.name == metric.name]
            _check_direction(check, metric, others, scoring)


def _metric_of(check: Check, scoring: Scoring, run: LoadedRun | None) -> Metric | None:
    """Find what a check is about. If that is missing, running the check will say so."""
    if definition := scoring.manifest.own_metrics.get(check.metric):
        return stored_mean(check.metric, definition)  # For its bounds and direction alone.
    with suppress(UsageError):
        return find_metric(scoring, check.metric)
    if run is None or check.metric in OTHER_METRICS:
        return OTHER_METRICS.get(check.metric)
    with suppress(UsageError, MissingError):
        return next((scope.metric for scope in scopes_of(check, run)), None)
    return None


def _check_unit(check: Check, metric: Metric) -> None:
    """Refuse percentage points on a share, and a share as the floor of a score up to 100."""
    asked = f"{check.place} asks for {metric.name} {check.rule()}"
    is_too_large = max(check.min or 0, check.max or 0) > writable_range(metric)[1]
    is_share = isinstance(metric, ErrorRate) or tuple(metric.bounds) == SHARE
    if is_share and (is_too_large or abs(check.margin(1)) >= 1):
        raise UsageError(f"{asked}, but it is a share from 0 to 1. Write 0.02 for two points.")
    if tuple(metric.bounds) == PERCENT and 0 < (check.min or 0) < 1:
        raise UsageError(
            f"{asked}, but it goes from 0 to 100. Write 30 for what some libraries give as 0.3."
        )


def _check_direction(
    check: Check, metric: Metric, others: Sequence[Check], scoring: Scoring
) -> None:
    """Refuse a limit on a metric's good side, unless one of `others` makes a range of it.

    That one must be on the same samples, and must block if this one does.
    """
    needed, given = ("min", "max") if metric.higher_is_better else ("max", "min")
    if check.has_margin or any(
        getattr(other, needed) is not None
        and (other.slice, other.per_class) == (check.slice, check.per_class)
        and other.level in ("block", check.level)
        for other in others
    ):
        return
    limit, better = f"{getattr(check, given):g}", "higher" if metric.higher_is_better else "lower"
    remedy = f"Write `{needed}: {limit}`, or give both `min` and `max` for a range."
    if metric.name in scoring.stated_directions():
        remedy += " If the direction is wrong, import the scores again with data.lower_is_better."
    elif metric.name in scoring.manifest.own_metrics:
        remedy += " If the direction is wrong, correct the metric's higher_is_better."
    raise UsageError(
        f"{check.place} has only `{given}: {limit}` for {metric.name}, which is better when "
        f"{better}, so the worst model would pass. {remedy}"
    )
