"""`report`: a run, perhaps against a baseline and a policy, as a file."""

import shlex
from pathlib import Path
from typing import Any

from trackeval.errors import UsageError
from trackeval.gating.pairing import Pair
from trackeval.gating.policy import read_policy
from trackeval.pipeline.judge import Judge
from trackeval.report.content import gather
from trackeval.report.html import render_html
from trackeval.report.markdown import render_markdown
from trackeval.support.files import write_text

_FORMS = {".html": render_html, ".htm": render_html, ".md": render_markdown}


def write_report(
    judge: Judge, out: Path, baseline: str | None, policy: Path | None, allow_no_baseline: bool
) -> dict[str, Any]:
    if out.suffix.lower() not in _FORMS:
        raise UsageError(f"{out}: end the report's name in .html or .md.")
    verdict = paired = None
    command = ["trackeval", "report", judge.run.reference, "--out", str(out)]
    if policy:
        verdict, paired = judge.gate(read_policy(policy).settings, baseline, allow_no_baseline)
        command += ["--policy", str(policy)]
    elif baseline and isinstance(found := judge.find(baseline, allow_no_baseline), Pair):
        paired = found
    command += (
        ["--baseline", paired.baseline.name]
        if paired
        else ["--allow-no-baseline"] * allow_no_baseline
    )
    content = gather(judge.candidate, paired, verdict, shlex.join(command))
    write_text(out, _FORMS[out.suffix.lower()](content))
    return {"path": str(out.absolute()), "verdict": None if verdict is None else verdict.verdict}
