"""A job's results as its outputs, and as Markdown for the summary and the comment."""

import json
from collections.abc import Sequence

from trackeval.actions.checkpoint_job import JobResult
from trackeval.actions.publish import NO_WORK
from trackeval.report.markdown import MAX_BYTES
from trackeval.utils.markdown import escape, link, table
from trackeval.utils.secrets import redact

_GRAVITY = ("pass", "inconclusive", "fail", "error")
_LISTED = 20


def worst(results: Sequence[JobResult]) -> JobResult:
    return max(results, key=lambda result: _GRAVITY.index(result.verdict))


def as_outputs(results: Sequence[JobResult]) -> dict[str, str]:
    """Of several checkpoints: the worst verdict, and otherwise the last promoted, or the last."""
    shown = ([each for each in results if each.promoted] or [JobResult(""), *results])[-1].to_dict()
    shown["verdict"] = worst(results).verdict if results else "none"
    shown["results"] = [result.to_dict() for result in results]
    return {k: redact(v if isinstance(v, str) else json.dumps(v)) for k, v in shown.items()}


def markdown(results: Sequence[JobResult]) -> str:
    """The gravest come first, so that what does not fit is what matters least."""
    if not results:
        return NO_WORK
    ordered = sorted(results, key=lambda result: -_GRAVITY.index(result.verdict))
    blocks = list(dict.fromkeys(remark for each in results for remark in each.remarks))
    if len(results) > 1:
        rows = [(each.checkpoint, each.verdict, each.consequence) for each in ordered[:_LISTED]]
        blocks.append(f"# {ordered[0].verdict.upper()} · {len(results)} checkpoints")
        blocks.append(table(("checkpoint", "verdict", "alias"), rows))
    room = MAX_BYTES + 2000 - sum(len(block.encode(errors="replace")) for block in blocks)
    for shown, section in enumerate(map(_section, ordered)):
        if (room := room - len(section.encode(errors="replace")) - 2) < 0:
            blocks.append(f"*{len(results) - shown} more report(s) are in the job's artifact.*")
            break
        blocks.append(section)
    return redact("\n\n".join(blocks))


def _section(result: JobResult) -> str:
    tracked = link("The run in its tracker", result.run_url) if result.run_url else ""
    ending = f"{escape(result.consequence, 400)} {tracked}".strip()
    if result.verdict == "error":
        heading = f"## ⚠️ ERROR · {escape(result.checkpoint)}"
        # Redacted first: escaping would hide a secret from the search for it.
        reasons = [escape(redact(reason), 1500) for reason in result.reasons]
        return "\n\n".join(filter(None, [heading, *reasons, ending]))
    heading, _, rest = result.report.partition("\n\n")
    return "\n\n".join([heading, ending, rest])
