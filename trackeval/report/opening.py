"""What a verdict begins with, in the page, the terminal and a pull request's comment alike."""

from typing import NamedTuple

from trackeval.gating.outcomes import CheckResult, GateResult
from trackeval.report import wording
from trackeval.utils.numbers import number

_ANSWERS = {
    "pass": "This model may ship.",
    "fail": "Do not ship this model.",
    "inconclusive": "Do not ship this model yet.",
}
_REMEDY = "Follow the doubt's remedy, since the numbers may be wrong until then."


class Opening(NamedTuple):
    """A verdict for someone who has never used trackeval."""

    answer: str
    """Whether the model may ship."""
    reason: str
    """The one main reason."""
    step: str
    """What to do next."""
    others: list[str]
    """The further reasons."""


def opening_of(verdict: GateResult, where: str = "of the HTML report") -> Opening:
    """Put a verdict into plain words. A doubt comes first, since it may cause all else.

    `where` tells the reader where the changes and samples are.
    """
    answer, blocking = _ANSWERS[verdict.verdict], wording.blocking_checks(verdict)
    reason, *others = wording.reasons(verdict)
    if verdict.doubts:
        return Opening(answer, reason, _REMEDY, others)
    if verdict.objections:
        return Opening(answer, reason, "Remove that cause, and try again.", others)
    if blocking:
        first, look = blocking[0], f"Look for the cause in the changes and samples {where}."
        step = look if first.verdict == "fail" else _to_settle(first, not others)
        return Opening(answer, _plainly(first), step, others)
    if verdict.verdict != "pass":  # A pull request's comment has its doubts further up.
        return Opening(answer, "No check blocks it, but there is a doubt.", _REMEDY, [])
    return Opening(answer, _passed(verdict), "It can be promoted.", [])


def _passed(verdict: GateResult) -> str:
    counts, total = wording.outcomes(verdict), len(verdict.checks)
    if counts.get("passed") == total:
        text = f"It passed {'the one check' if total == 1 else f'all {total} checks'} of the policy"
    else:
        others = ", ".join(f"{n} {word}" for word, n in counts.items() if word != "passed")
        text = f"It passed {counts.get('passed', 0)} of the policy's {total} checks ({others})"
    if not verdict.baseline:
        return f"{text}, with no baseline to compare it with."
    whole = (c for c in verdict.checks if c.difference is not None and not (c.slice or c.value))
    return f"{text}; {_moved(first)}." if (first := next(whole, None)) else f"{text}."


def _plainly(check: CheckResult) -> str:
    if check.reason or check.difference is None:
        return wording.explanation(check)
    if check.verdict == "fail":
        return f"{_moved(check)}, but the policy's rule is: {wording.rule(check)}."
    return f"{_moved(check)}, and the data cannot tell if it meets the rule: {wording.rule(check)}."


def _moved(check: CheckResult) -> str:
    before, after = number(check.baseline), number(check.candidate)
    if not check.difference:
        return f"{_named(check)} stayed at {after}"
    start = f"{_named(check)} {'rose' if check.difference > 0 else 'fell'}"
    if before == after:
        return f"{start} by {number(abs(check.difference))}, to {after}"
    return f"{start} from {before} to {after}"


def _named(check: CheckResult) -> str:
    """Name what a check is about: of one on each class or slice, the one that decided."""
    if check.value is None or check.slice == "auto":
        return wording.subject(check)
    if check.per_class:
        (named := check.model_copy()).per_class = [check.value]
        return wording.subject(named)
    columns = check.slice if isinstance(check.slice, str) else ", ".join(check.slice or ())
    return wording.subject(check.model_copy(update={"slice": {columns: check.value}}))


def _to_settle(check: CheckResult, is_only_reason: bool) -> str:
    if check.reason or check.difference is None:
        return "Remove that cause, and try again."
    text = wording.what_would_settle(check)
    text = f"Score more samples.{text}" if check.samples_needed or not text else text
    margin = wording.margin_needed(check, "It would pass with") if is_only_reason else ""
    return (text + margin).strip()
