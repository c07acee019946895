"""A verdict in words, the same in the terminal, in Markdown and in HTML."""

import math
import re
from collections import Counter
from collections.abc import Callable

from trackeval.config.policy import BROKEN
from trackeval.errors import listing
from trackeval.gating.outcomes import (
    Change,
    ChangedSetting,
    CheckResult,
    ComparisonResult,
    GateResult,
)
from trackeval.predict.identity import CONFIGURATION
from trackeval.runs.manifest import Threshold
from trackeval.runs.summary import Latency
from trackeval.utils.numbers import number, span

CHECK_COLUMNS = ("result", "check", "candidate", "baseline", "difference", "bounds")
_DIGEST = re.compile(r"(v\d+:)?[0-9a-f]{16,}")
_CODE = re.compile(r"`([\w.:=, -]{3,})`")


def subject(check: CheckResult) -> str:
    """Name what a check is about: its set, its metric, and its classes or slices."""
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
    """State a check's rule, with the holder that it was compared with, if that was chosen."""
    return f"{check.rule} ({check.best})" if check.best else check.rule


def result_word(check: CheckResult) -> str:
    only_warns = check.verdict in ("fail", "inconclusive") and not check.blocking
    return f"{check.verdict} (warning)" if only_warns else check.verdict


def measured(check: CheckResult) -> str:
    """Format the value that a check measured."""
    is_count = check.metric == BROKEN and check.candidate is not None
    if check.searched and check.verdict == "pass":
        return "none proven worse"
    return f"{check.candidate:,.0f}" if is_count else number(check.candidate)


def check_row(check: CheckResult) -> list[str]:
    """Make a check's cells under `CHECK_COLUMNS`."""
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
        text += what_would_settle(check) + margin_needed(check, "This check would pass with")
    others = [
        e.value for e in check.values if e.verdict == check.verdict and e.value != check.value
    ]
    if others:
        word = "also fails on" if check.verdict == "fail" else "cannot tell either on"
        text += f" The check {word} {len(others)} more: {listing(others)}."
    return text


def what_would_settle(check: CheckResult) -> str:
    """Say what would settle an inconclusive check. Each sentence has a space before it."""
    text = ""
    if check.groups and check.effective_samples:
        text += (
            f" The samples are in only {check.groups:,} group(s), and are worth about "
            f"{check.effective_samples:,.0f} independent one(s)."
        )
    if check.samples_needed:
        text += f" About {check.samples_needed:,} samples would probably settle it."
    elif math.isclose(abs(check.difference or 0), abs(check.tolerated)):
        text += (
            " It lies on the margin, which no number of samples settles; `method: point` "
            "would compare the measured values."
        )
    return text


def margin_needed(check: CheckResult, start: str) -> str:
    """Offer the margin with which an inconclusive check would pass, or nothing."""
    if not (margin := check.margin_that_would_pass):
        return ""
    key = "max_regression" if check.margin is None else "max_relative_regression"
    return f" {start} {key if margin > 0 else 'min_improvement'}: {abs(margin):g}."


def blocking_checks(verdict: GateResult) -> list[CheckResult]:
    """List the checks that block, those that failed before those that cannot tell."""
    return sorted((c for c in verdict.checks if c.blocking), key=lambda c: c.verdict != "fail")


def outcomes(verdict: GateResult) -> dict[str, int]:
    """Count what became of the checks of a verdict in which none blocks."""
    counts = Counter(check.verdict for check in verdict.checks)
    warned = counts["fail"] + counts["inconclusive"]
    kinds = {"passed": counts["pass"], "skipped": counts["skipped"], "only warned": warned}
    return {word: count for word, count in kinds.items() if count}


def reasons(verdict: GateResult) -> list[str]:
    """List what the verdict rests on: the doubts, the objections and the blocking checks."""
    fine = "Checks: " + ", ".join(f"{n} {word}" for word, n in outcomes(verdict).items()) + "."
    doubts, blocking = map(str, verdict.doubts), blocking_checks(verdict)
    return [*doubts, *verdict.objections, *map(explanation, blocking)] or [fine]


def concerns(verdict: GateResult) -> list[str]:
    """List what a reader should know, though it does not block."""
    open_ones = [c for c in verdict.checks if c.verdict in ("fail", "inconclusive")]
    return verdict.concerns + [explanation(check) for check in open_ones if not check.blocking]


def difference(entry: ChangedSetting) -> str:
    """Name one thing that differs besides the weights, with its values unless they are hashes."""
    if any(_DIGEST.fullmatch(str(value)) for value in (entry.baseline, entry.candidate)):
        return CONFIGURATION if entry.name == "configuration" else entry.name
    old, new = (listing(v) if isinstance(v, list) else v for v in (entry.baseline, entry.candidate))
    return f"{entry.name}: {old} → {new}"


def change_cells(change: Change) -> list[str]:
    """Format a difference and its interval."""
    return [number(change.difference, signed=True), span(change.interval, signed=True)]


def direction(change: Change, *, is_undirected: bool = False) -> str:
    """Say which way a metric moved, or nothing if one of its values is unknown."""
    if change.difference is None:
        return ""
    if abs(change.difference) < 1e-12:
        return "same"
    if is_undirected:
        return "higher" if change.difference > 0 else "lower"
    return "better" if (change.difference > 0) == change.higher_is_better else "worse"


def judged(change: Change, *, is_undirected: bool) -> str:
    """Say which way a metric moved, and whether the bounds leave that open."""
    word, (low, high) = direction(change, is_undirected=is_undirected), change.interval or (1, 1)
    return f"{word}, unproven" if word not in ("", "same") and low <= 0 <= high else word


def with_code(sentence: object, plain: Callable[[str], str], code: Callable[[str], str]) -> str:
    """Give the commands and keys that a sentence has in backticks a form of their own."""
    parts = _CODE.split(str(sentence))
    return "".join((code if n % 2 else plain)(part) for n, part in enumerate(parts))


def agreement(comparison: ComparisonResult) -> str:
    """Say how many answers are equal, or nothing for a task that has no answers."""
    if comparison.agreement is None:
        return ""
    text = f"{comparison.agreement:.2%} of the answers are equal"
    most = comparison.probability_difference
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
