"""A job's results as its outputs, and as Markdown for the summary and the comment."""

import json
from collections.abc import Sequence

from trackeval.actions.publish import NO_WORK
from trackeval.actions.results import GRAVITY, JobResult
from trackeval.errors import listing
from trackeval.report.markdown import MAX_BYTES
from trackeval.utils.markdown import escape, link, table
from trackeval.utils.secrets import redact

_LISTED = 20


def worst(results: Sequence[JobResult]) -> JobResult:
    return max(results, key=lambda result: GRAVITY.index(result.verdict))


def as_outputs(results: Sequence[JobResult]) -> dict[str, str]:
    """Return the action's outputs.

    They have the worst verdict. The other values are those of the last checkpoint that was
    promoted, or else of the last one.
    """
    shown = ([each for each in results if each.promoted] or [JobResult(""), *results])[-1].to_dict()
    shown["verdict"] = worst(results).verdict if results else "none"
    shown["results"] = [result.to_dict() for result in results]
    shown["pending"] = " ".join(result.pending for result in results if result.pending)
    return {k: redact(v if isinstance(v, str) else json.dumps(v)) for k, v in shown.items()}


def markdown(results: Sequence[JobResult]) -> str:
    """Render the job's summary: doubts first, then the worst verdicts, since the end may be cut."""
    if not results:
        return NO_WORK
    ordered = sorted(results, key=lambda result: -GRAVITY.index(result.verdict))
    blocks = [*_doubts(ordered), *dict.fromkeys(r for each in results for r in each.remarks)]
    if len(results) > 1:
        rows = [(each.checkpoint, each.verdict, each.consequence) for each in ordered[:_LISTED]]
        blocks.append(f"# {ordered[0].verdict.upper()} · {len(results)} checkpoints")
        blocks.append(table(("checkpoint", "verdict", "alias"), rows))
    room = MAX_BYTES + 2000 - sum(len(block.encode(errors="replace")) + 2 for block in blocks)
    sections = [section for result in ordered for section in _sections(result)]
    for shown, section in enumerate(sections):
        content = section.encode(errors="replace")
        if len(content) > room:
            if not shown:  # The report that decides is cut short, and never left out.
                blocks.append(content[:room].decode(errors="ignore").rpartition("\n")[0])
            blocks.append(f"*{len(sections) - shown} more report(s) do not fit here in full.*")
            break
        room -= len(content) + 2
        blocks.append(section)
    return redact("\n\n".join(blocks))


def _doubts(results: Sequence[JobResult]) -> list[str]:
    """List each doubt once. Among several checkpoints, it names those that it holds for."""
    holders: dict[str, list[str]] = {}
    for result in results:
        for doubt in result.doubts:
            holders.setdefault(doubt, []).append(result.checkpoint)
    return [
        f"❔ {escape(redact(doubt), 900)}" + f" ({escape(listing(names, 3))})" * (len(results) > 1)
        for doubt, names in list(holders.items())[:_LISTED]
    ]


def _sections(result: JobResult) -> list[str]:
    tracked = link("The run in its tracker", result.run_url) if result.run_url else ""
    ending = f"{escape(result.consequence, 400)} {tracked}".strip()
    if result.verdict == "error":
        heading = f"## ⚠️ ERROR · {escape(result.checkpoint)}"
        # Redacted first: escaping would hide a secret from the search for it.
        reasons = [escape(redact(reason), 1500) for reason in result.reasons]
        return ["\n\n".join(filter(None, [heading, *reasons, ending]))]
    heading, _, rest = result.reports[0].partition("\n\n")
    return ["\n\n".join([heading, ending, rest]), *result.reports[1:]]
