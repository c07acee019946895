"""A verdict in words, the same in the terminal, in Markdown and in HTML."""

import math
from collections import Counter

from trackeval.config.policy import BROKEN
from trackeval.errors import listing
from trackeval.gating.outcomes import (
    Change,
    ChangedSetting,
    CheckResult,
    ComparisonResult,
    GateResult,
)
from trackeval.runs.manifest import Threshold
from trackeval.runs.summary import Latency
from trackeval.utils.numbers import number, span

CHECK_COLUMNS = ("result", "check", "candidate", "baseline", "difference", "bounds")


def subject(check: CheckResult) -> str:
    where, text = check.slice, check.metric
    worst = f" (worst: {check.value})" if check.value is not None else ""
    if check.per_class:
        classes = "each class" if check.per_class is True else listing(check.per_class)
        text += (
            f" of {classes}{worst if check.per_class is True or len(check.per_class) > 1 else ''}"
        )
    if isinstance(where, dict):
        text += " on " + ", ".join(f"{k} = {v}" for k, v in where.items())
    elif where == "auto":
        count = f" of {check.searched:,}" if check.searched else ""
        text += f" on {check.value}" if check.value else f" on any slice{count}"
    elif where:
        text += f" on each {where if isinstance(where, str) else ' and '.join(where)}{worst}"
    return f"{check.set}: {text}" if check.set else text


def rule(check: CheckResult) -> str:
    return f"{check.rule} ({check.best})" if check.best else check.rule


def result_word(check: CheckResult) -> str:
    only_warns = check.verdict in ("fail", "inconclusive") and not check.blocking
    return f"{check.verdict} (warning)" if only_warns else check.verdict


def measured(check: CheckResult) -> str:
    is_count = check.metric == BROKEN and check.candidate is not None
    if check.searched and check.verdict == "pass":
        return "none proven worse"
    return f"{check.candidate:,.0f}" if is_count else number(check.candidate)


def check_row(check: CheckResult) -> list[str]:
    relative = check.difference is not None
    return [
        result_word(check),
        f"{subject(check)}: {rule(check)}",
        measured(check),
        number(check.baseline) if relative else "",
        number(check.difference, signed=True) if relative else "",
        span(check.interval, signed=True),
    ]


def explanation(check: CheckResult) -> str:
    """Say why a check did not pass, and what would settle it."""
    if check.reason:
        return f"{subject(check)}: {check.reason}."
    if check.difference is None:
        examples = f" Such as {listing(check.examples)}." if check.examples else ""
        return f"{subject(check)} is {measured(check)}, but must be {check.rule}.{examples}"
    bounds = f" (bounds {span(check.interval, signed=True)})" if check.interval else ""
    text = f"{subject(check)} changed by {number(check.difference, signed=True)}{bounds}"
    if check.verdict == "fail":
        text += f", which misses the rule: {rule(check)}."
    else:
        text += f", which neither shows nor rules out: {rule(check)}."
        if check.groups and check.effective_samples:
            text += (
                f" The samples are in only {check.groups:,} group(s), and are worth about "
                f"{check.effective_samples:,.0f} independent one(s)."
            )
        if check.samples_needed:
            text += f" About {check.samples_needed:,} samples would probably settle it."
        elif math.isclose(abs(check.difference), abs(check.tolerated)):
            text += (
                " It lies on the margin, which no number of samples settles; `method: point` "
                "would compare the measured values."
            )
        margin, is_relative = check.margin_that_would_pass or 0, check.margin is not None
        if margin:
            key = "max_relative_regression" if is_relative else "max_regression"
            key = key if margin > 0 else "min_improvement"
            text += f" It would have passed with {key}: {abs(margin):g}."
    alike = [each.value for each in check.values if each.verdict == check.verdict]
    if len(alike) > 1:
        text += f" The same holds for {len(alike)} values in all: {listing(alike)}."
    return text


def reasons(verdict: GateResult) -> list[str]:
    """What the verdict rests on: the doubts, and then the deciding reason."""
    checks = verdict.checks
    blocking = sorted((c for c in checks if c.blocking), key=lambda c: c.verdict != "fail")
    counts = Counter(check.verdict for check in checks)
    warned = counts["fail"] + counts["inconclusive"]
    kinds = {"passed": counts["pass"], "skipped": counts["skipped"], "only warned": warned}
    fine = "Checks: " + ", ".join(f"{count} {word}" for word, count in kinds.items() if count) + "."
    doubts = map(str, verdict.doubts)
    return [*doubts, *verdict.objections, *map(explanation, blocking)] or [fine]


def concerns(verdict: GateResult) -> list[str]:
    """What a reader should know though it does not block."""
    open_ones = [c for c in verdict.checks if c.verdict in ("fail", "inconclusive")]
    return verdict.concerns + [explanation(check) for check in open_ones if not check.blocking]


def difference(entry: ChangedSetting) -> str:
    """One thing that differs between two runs besides their weights."""
    old, new = (listing(v) if isinstance(v, list) else v for v in (entry.baseline, entry.candidate))
    return f"{entry.name}: {old} → {new}"


def change_cells(change: Change) -> list[str]:
    """The difference and its interval."""
    return [number(change.difference, signed=True), span(change.interval, signed=True)]


def agreement(comparison: ComparisonResult) -> str:
    """Empty for a task that has no answers."""
    if comparison.agreement is None:
        return ""
    text, most = (
        f"{comparison.agreement:.2%} of the answers are equal",
        comparison.probability_difference,
    )
    return text if most is None else f"{text}; probabilities differ by at most {most:.2g}"


def threshold(decided: Threshold) -> str:
    text = "not fitted yet" if decided.value is None else f"{decided.value:.6g}"
    for rate, target in (decided.target or {}).items():
        where = "these samples" if decided.in_sample else f"the set {decided.fitted_on}"
        text += f", fitted for {rate} {target:g} on {where}"
    return text


def timed_on(latency: Latency) -> str:
    machine = ", ".join(f"{name} {value}" for name, value in latency.hardware.items())
    return f"{machine}; {latency.calls} calls"
