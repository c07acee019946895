"""What a version's page shows, worked out from the version's entries."""

import re
from dataclasses import dataclass
from typing import Any

from trackeval.registry.base import Entry, Version
from trackeval.utils import markdown
from trackeval.utils.numbers import number, span

# Markdown's way to write a comment.
_START, _END = "[//]: # (trackeval rewrites what follows)", "[//]: # (end of trackeval's part)"
_OURS = re.compile(
    rf"{re.escape(_START)}.*{re.escape(_END)}"
    r"|On [\d,]+ samples of [^\n]*, with 95% intervals:\n(\n- [^\n]*: \*\*[^\n]*)*",
    re.DOTALL,
)


@dataclass(frozen=True)
class Page:
    """Plain values for tags or metadata, and the same in words."""

    fields: dict[str, Any]
    text: str

    def description(self, present: str | None) -> str:
        """Replace our own part. A description that is wholly someone else's stays as it is."""
        ours = f"{_START}\n\n{self.text}\n\n{_END}"
        return _OURS.sub(lambda _: ours, present, count=1) if present else ours


def page_of(version: Version) -> Page:
    fields: dict[str, Any] = {}
    parts: list[str] = []
    results = version.of_kind("result")
    if decision := next(reversed(found := decisions(version)), None):
        fields |= {"verdict": verdict_of(decision)}
        if reasons := _reasons(decision):
            fields["reason"] = " ".join(reasons)[:900]
        if report := decision.get("report"):
            fields["report"] = report["link"]
        latest = {each["alias"]: each for each in found}
        parts += (_decision_text(each) for each in reversed(found) if each in latest.values())
    rollbacks = [each for each in version.of_kind("move") if each["action"] == "rollback"]
    rollbacks += version.of_kind("replaced")
    if last := max(rollbacks, key=lambda entry: entry["sequence"], default=None):
        is_current = not decision or decision.get("sequence", 0) < last["sequence"]
        parts.insert(0 if is_current else len(parts), _rollback_text(last))
    shown = list(latest_of_each_set(version).values()) or results[-1:]
    if shown:
        fields = _result_fields(shown[0]) | _set_fields(shown) | fields
        parts += map(_result_text, shown)
    if trained := next(filter(None, (each.get("training_run") for each in results)), None):
        link = trained.get("link") or ""
        fields["training_run"] = link if link.startswith("http") else trained["id"]
        parts.append(f"Trained in {_linked('run ' + trained['id'], link)}.")
    if why := version.identity.get("not_loadable"):
        parts.append(f"**This version cannot be served**: {markdown.escape(why, 400)}.")
    return Page(fields, "\n\n".join(parts))


def latest_of_each_set(version: Version) -> dict[str, Entry]:
    """Empty unless the latest result is of a suite."""
    results = version.of_kind("result")
    if not results or "set" not in results[-1]:
        return {}
    return {entry["set"]: entry for entry in results if "set" in entry}


def decisions(version: Version) -> list[Entry]:
    """The promotions that were completed or refused, oldest first."""
    moves = [
        move
        for move in version.of_kind("move")
        if move["action"] == "promote" and f"done_{move['id']}" in version.entries
    ]
    found = [*moves, *version.of_kind("refusal")]
    return sorted(found, key=lambda entry: (entry.get("attempt", 0), entry["time"]))


def verdict_of(decision: Entry) -> str:
    return "forced" if decision.get("forced") else str(decision["verdict"])


def _reasons(decision: Entry) -> list[str]:
    given = [f"Forced: {decision['reason']}"] if decision.get("forced") else []
    return [*given, *decision.get("reasons", ())]


def _decision_text(decision: Entry) -> str:
    what = "promoted to" if decision["action"] == "promote" else "not promoted to"
    alias = markdown.escape(decision["alias"])
    lines = [f"**{markdown.escape(verdict_of(decision).upper())}**: {what} {alias}"]
    if baseline := decision.get("baseline_version"):
        lines[0] += f", against version {markdown.escape(baseline)}"
    lines[0] += f" ({_who_and_when(decision)})."
    if report := decision.get("report"):
        lines[0] += f" {_linked('Open the report', report['page'] or report['link'])}."
    lines += ["", *(f"- {markdown.escape(reason, 600)}" for reason in _reasons(decision))]
    return "\n".join(lines)


def _rollback_text(move: Entry) -> str:
    what = f"{move['alias']} went from version {move['previous']} back to {move['version']}"
    why = f" {markdown.escape(move['reason'], 600)}" if move.get("reason") else ""
    return f"**ROLLBACK**: {markdown.escape(what)} ({_who_and_when(move)}).{why}"


def _who_and_when(entry: Entry) -> str:
    return markdown.escape(f"{entry['by']}, {entry['time'][:16].replace('T', ' ')} UTC")


def _result_fields(result: Entry) -> dict[str, Any]:
    defined = {name: value for name, value in result["metrics"].items() if value is not None}
    return defined | {
        "samples": result["samples"],
        "data": f"{result['data']['source']} ({result['data']['digest'][:15]})",
        "status": result["status"] + ("" if result["verified"] else ", unverified"),
        "run": result["evidence"]["link"],
    }


def _set_fields(results: list[Entry]) -> dict[str, Any]:
    """Each set's metrics, as `<set>_<metric>`. The plain ones are the first set's."""
    return {
        f"{result['set']}_{name}": value
        for result in results
        for name, value in result["metrics"].items()
        if "set" in result and value is not None
    }


def _result_text(result: Entry) -> str:
    """A list, because MLflow draws a Markdown table with no space between its cells."""
    evidence, intervals = result["evidence"], result.get("intervals", {})
    what = f"The set {result['set']}" if "set" in result else "The latest evaluation"
    run = _linked(what, evidence.get("page") or evidence["link"])
    source, status = markdown.escape(result["data"]["source"]), markdown.escape(result["status"])
    lines = [f"{run}, on {result['samples']:,} samples of {source} ({status}):", ""]
    for name, value in result["metrics"].items():
        interval = f" (95%: {span(intervals[name])})" if name in intervals else ""
        lines.append(f"- {markdown.escape(name)}: **{number(value)}**{interval}")
    return "\n".join(lines)


def _linked(text: str, address: str) -> str:
    if address.startswith(("http://", "https://", "#/")):
        return markdown.link(markdown.escape(text), address)
    return markdown.escape(f"{text} ({address})" if address else text)
