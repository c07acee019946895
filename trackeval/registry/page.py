"""What a version's page shows, worked out from the version's entries."""

import re
from dataclasses import dataclass
from typing import Any

from trackeval.registry.base import Registry, Version
from trackeval.registry.entries import Decision, Result
from trackeval.registry.errors import only_warning
from trackeval.registry.versions import resolve
from trackeval.utils import markdown
from trackeval.utils.numbers import number, span

MAX_DESCRIPTION = 5000
"""The width of MLflow's column, which every database but SQLite enforces."""
# Markdown's way to write a comment.
_START, _END = "[//]: # (trackeval rewrites what follows)", "[//]: # (end of trackeval's part)"
_OURS = re.compile(f"{re.escape(_START)}.*{re.escape(_END)}", re.DOTALL)


@dataclass(frozen=True)
class Page:
    """What a version's page shows: plain values for tags or metadata, and a description."""

    fields: dict[str, Any]
    text: str
    short_text: str
    """The description with only the first metric of each result."""

    def description(self, present: str | None) -> str:
        """Return the description with our part replaced. One without our part stays as it is."""
        frame = f"{_START}\n\n{{}}\n\n{_END}"
        room = MAX_DESCRIPTION - len(_OURS.sub("", present or "", count=1)) - len(frame)
        text = self.text if len(self.text) <= room else self.short_text
        if len(text) > room:
            text = text[: max(room - 2, 0)].rpartition("\n")[0] + "\n…"
        ours = frame.format(text)
        return _OURS.sub(lambda _: ours, present, count=1) if present else ours


def refresh_page(registry: Registry, version: Version) -> None:
    """Make the version's page agree with its entries. Nothing is ever decided by the page."""
    with only_warning(f"The page of {version.reference} is not up to date", registry.store):
        stored = resolve(registry, version.reference)
        registry.show_result(stored, page_of(stored))


def page_of(version: Version) -> Page:
    results = list(version.latest_of_each_set.values()) or version.results[-1:]
    fields, above, below = _result_fields(results), _decision_texts(version), []
    if version.decisions:
        fields |= _decision_fields(version.decisions[-1])
    if version.contents and (why := version.contents.not_loadable):
        above.append(f"**This version cannot be served**: {markdown.escape(why, 400)}.")
    if trained := next(filter(None, (each.training_run for each in version.results)), None):
        link = trained.link or ""
        fields["training_run"] = link if link.startswith("http") else trained.id
        below.append(f"Trained in {_linked('run ' + trained.id, link)}.")

    def text(most: int | None) -> str:
        return "\n\n".join([*above, *(_result_text(each, most) for each in results), *below])

    return Page(fields, text(None), text(1))


def _decision_fields(decision: Decision) -> dict[str, str]:
    fields = {"verdict": decision.outcome}
    if reasons := decision.explanation():
        fields["reason"] = " ".join(reasons)[:900]
    if decision.report:
        fields["report"] = decision.report.link
    return fields


def _decision_texts(version: Version) -> list[str]:
    """Describe each alias's last decision and the last rollback, the latest first."""
    latest = {each.alias: each for each in version.decisions}.values()
    texts = [_decision_text(each) for each in reversed(version.decisions) if each in latest]
    rollbacks = [each for each in version.moves if each.action == "rollback"] + version.takebacks
    if last := max(rollbacks, key=lambda entry: entry.sequence, default=None):
        is_current = not texts or version.decisions[-1].sequence < last.sequence
        texts.insert(0 if is_current else len(texts), _rollback_text(last))
    return texts


def _decision_text(decision: Decision) -> str:
    what = "promoted to" if decision.action == "promote" else "not promoted to"
    line = f"**{markdown.escape(decision.outcome.upper())}**: {what} "
    line += markdown.escape(decision.alias)
    if decision.baseline_version:
        line += f", against version {markdown.escape(decision.baseline_version)}"
    line += f" ({_who_and_when(decision)})."
    if report := decision.report:
        line += f" {_linked('Open the report', report.page or report.link)}."
    return "\n".join([line, "", *(f"- {markdown.escape(e, 600)}" for e in decision.explanation())])


def _rollback_text(move: Decision) -> str:
    what = f"{move.alias} went from version {move.previous} back to {move.version}"
    why = f" {markdown.escape(move.reason, 600)}" if move.reason else ""
    return f"**ROLLBACK**: {markdown.escape(what)} ({_who_and_when(move)}).{why}"


def _who_and_when(decision: Decision) -> str:
    return markdown.escape(f"{decision.by}, {decision.time[:16].replace('T', ' ')} UTC")


def _result_fields(results: list[Result]) -> dict[str, Any]:
    """Return the results as plain values: the first one's, and each set's as `<set>_<metric>`."""
    if not results:
        return {}
    first = results[0]
    fields: dict[str, Any] = first.metrics | {
        "samples": first.samples,
        "data": f"{first.data.source} ({str(first.data.digest)[:15]})",
        "status": _status(first),
        "run": first.evidence.link,
    }
    for result in results:
        if result.set:
            fields |= {f"{result.set}_{name}": value for name, value in result.metrics.items()}
    return {name: value for name, value in fields.items() if value is not None}


def _result_text(result: Result, most_metrics: int | None) -> str:
    """Describe a result as a list, since MLflow draws Markdown tables without any spacing."""
    what = f"The set {result.set}" if result.set else "The latest evaluation"
    run = _linked(what, result.evidence.page or result.evidence.link)
    source, status = markdown.escape(result.data.source), markdown.escape(_status(result))
    lines = [f"{run}, on {result.samples:,} samples of {source} ({status}):", ""]
    lines += (f"- {markdown.escape(doubt, 600)}" for doubt in result.doubts)
    for name, value in list(result.metrics.items())[:most_metrics]:
        interval = f" (95%: {span(result.intervals[name])})" if name in result.intervals else ""
        lines.append(f"- {markdown.escape(name)}: **{number(value)}**{interval}")
    return "\n".join(lines)


def _status(result: Result) -> str:
    return result.status if result.verified else f"{result.status}, unverified"


def _linked(text: str, address: str) -> str:
    if address.startswith(("http://", "https://", "#/")):
        return markdown.link(markdown.escape(text), address)
    return markdown.escape(f"{text} ({address})" if address else text)
