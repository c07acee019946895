"""Describing a verdict for the job: in full, or with numbers alone if the data is private."""

import copy
from dataclasses import dataclass, field

from trackeval.actions.withholding import HOW_TO_SEE
from trackeval.gating.outcomes import CheckResult, GateResult
from trackeval.predict.doubts import Doubt
from trackeval.report import wording
from trackeval.report.content import Report
from trackeval.report.markdown import render_markdown, verdict_blocks
from trackeval.report.opening import opening_of
from trackeval.utils.markdown import escape, table
from trackeval.utils.numbers import cell

# What the policy itself says, and numbers. The other fields name samples, classes and slices.
_PUBLIC_FIELDS = {
    *("rule", "level", "metric", "set", "slice", "per_class", "min", "max", "max_regression"),
    *("max_relative_regression", "min_improvement", "margin", "verdict", "blocking"),
    *("candidate", "baseline", "difference", "interval", "higher_is_better", "samples_needed"),
}


@dataclass(frozen=True)
class Account:
    """One verdict in words."""

    verdict: str
    report: str
    """The report in Markdown, from its heading on, without the doubts that are shown above it."""
    doubts: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    """The reasons for the job's annotation, with the doubts first."""


def full_account(verdict: GateResult, title: str, content: Report | None) -> Account:
    """Describe a verdict with its whole report. A run that was stopped early has no `content`."""
    bare = verdict.model_copy(update={"doubts": []})
    if content:
        content = copy.copy(content)
        content.verdict = bare
    report = render_markdown(content) if content else "\n\n".join(verdict_blocks(bare, title))
    doubts = [str(doubt) for doubt in verdict.doubts]
    return Account(verdict.verdict, report, doubts, wording.reasons(verdict))


def public_account(verdict: GateResult, title: str, content: Report | None) -> Account:
    """Describe a verdict without naming any sample, id, class or value of a column."""
    doubts = [
        str(Doubt(name, "see docs/doubts.md; the evidence is left out here."))
        for name in dict.fromkeys(doubt.name for doubt in verdict.doubts)
    ]
    checks = [CheckResult(**each.model_dump(include=_PUBLIC_FIELDS)) for each in verdict.checks]
    reasons = [
        f"{wording.subject(check)} did not pass." if whole.reason else wording.explanation(check)
        for check, whole in zip(checks, verdict.checks, strict=True)
        if check.blocking
    ]
    if verdict.objections:
        reasons.append(f"Besides its checks, the gate has {len(verdict.objections)} objection(s).")
    blocks = [verdict_blocks(verdict, title)[0], f"**{opening_of(verdict).answer}**"]
    blocks += [escape(reason, 600) for reason in reasons[:10]]
    blocks.append(table(wording.CHECK_COLUMNS, map(wording.check_row, checks)))
    for part in content.parts if content else ():
        metrics, samples = part.metrics(), f"{part.compared.records.rows:,} samples"
        blocks += [f"**The set {escape(part.name)}**"] if part.name else []
        blocks.append(table(metrics.columns, ([*map(cell, row)] for row in metrics.rows)))
        if moved := part.comparison:
            blocks.append(
                f"Against {escape(moved.baseline.reference)} on {samples}: "
                f"**{moved.fixed:,} fixed, {moved.broken:,} broken**."
            )
        else:
            blocks.append(f"On {samples}, with no baseline.")
    blocks.append(f"> Samples, classes, slices and notes are left out. {HOW_TO_SEE}")
    return Account(verdict.verdict, "\n\n".join(blocks), doubts, [*doubts, *reasons])
