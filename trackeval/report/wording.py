"""A verdict in words, the same in the terminal, in Markdown and in HTML."""

import math
from collections import Counter

from trackeval.errors import listing
from trackeval.gating.outcomes import Change, ChangedSetting, CheckResult, GateResult
from trackeval.utils.numbers import number, span

CHECK_COLUMNS = ("result", "check", "candidate", "baseline", "difference", "bounds")


def subject(check: CheckResult) -> str:
    where = check.slice
    if isinstance(where, dict):
        return f"{check.metric} on " + ", ".join(f"{k} = {v}" for k, v in where.items())
    if where:
        worst = f" (worst: {check.value})" if check.value is not None else ""
        return f"{check.metric} on each {where}{worst}"
    return check.metric


def rule(check: CheckResult) -> str:
    return f"{check.rule} ({check.best})" if check.best else check.rule


def result_word(check: CheckResult) -> str:
    only_warns = check.verdict in ("fail", "inconclusive") and not check.blocking
    return f"{check.verdict} (warning)" if only_warns else check.verdict


def check_row(check: CheckResult) -> list[str]:
    relative = check.difference is not None
    return [
        result_word(check),
        f"{subject(check)}: {rule(check)}",
        number(check.candidate),
        number(check.baseline) if relative else "",
        number(check.difference, signed=True) if relative else "",
        span(check.interval, signed=True),
    ]


def explanation(check: CheckResult) -> str:
    """Say why a check did not pass, and what would settle it."""
    if check.reason:
        return f"{subject(check)}: {check.reason}."
    if check.difference is None:
        return f"{subject(check)} is {number(check.candidate)}, but must be {check.rule}."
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
        elif math.isclose(
            abs(check.difference), check.max_regression or check.min_improvement or 0
        ):
            text += (
                " It lies on the margin, which no number of samples settles; `method: point` "
                "would compare the measured values."
            )
        margin = check.margin_that_would_pass or 0
        key = "max_regression" if margin >= 0 else "min_improvement"
        text += f" It would have passed with {key}: {abs(margin):g}."
    alike = [each.value for each in check.values if each.verdict == check.verdict]
    if len(alike) > 1:
        text += f" The same holds for {len(alike)} values in all: {listing(alike)}."
    return text


def reasons(verdict: GateResult) -> list[str]:
    """What the verdict rests on, the deciding reason first."""
    checks = verdict.checks
    blocking = sorted((c for c in checks if c.blocking), key=lambda c: c.verdict != "fail")
    counts = Counter(check.verdict for check in checks)
    warned = counts["fail"] + counts["inconclusive"]
    kinds = {"passed": counts["pass"], "skipped": counts["skipped"], "only warned": warned}
    fine = "Checks: " + ", ".join(f"{count} {word}" for word, count in kinds.items() if count) + "."
    return [*verdict.objections, *map(explanation, blocking)] or [fine]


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
