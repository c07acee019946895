"""`report`: a run, perhaps against a baseline and a policy, as a file."""

import shlex
from pathlib import Path
from typing import Any

from trackeval.commands.gate import gate
from trackeval.config.policy import read_policy
from trackeval.errors import UsageError
from trackeval.gating.loaded_run import LoadedSuite, SetName
from trackeval.gating.pairing import Pair, baseline_of, only_pairs
from trackeval.promotion.baseline import Baselines
from trackeval.report.content import Report
from trackeval.report.html import render_html
from trackeval.report.markdown import render_markdown
from trackeval.runs.suite import StoredSuite
from trackeval.utils.files import write_text

_FORMS = {".html": render_html, ".htm": render_html, ".md": render_markdown}


def write_report(
    run: StoredSuite,
    out: Path,
    baseline: str | None,
    policy: Path | None,
    baselines: Baselines,
    *,
    allow_no_baseline: bool = False,
) -> dict[str, Any]:
    candidate = LoadedSuite.of(run, "report on")
    if out.suffix.lower() not in _FORMS:
        raise UsageError(f"{out}: end the report's name in .html or .md.")
    verdict, paired = None, dict[SetName, Pair]()
    command = ["trackeval", "report", run.reference, "--out", str(out)]
    if policy:
        rules = read_policy(policy).settings
        verdict, paired = gate(
            candidate, rules, baseline, baselines, allow_no_baseline=allow_no_baseline
        )
        command += ["--policy", str(policy)]
    elif baseline:
        found = baselines.resolve(baseline, candidate, may_be_absent=allow_no_baseline)
        paired = only_pairs(found)
    if paired:
        command += ["--baseline", baseline_of(candidate, next(iter(paired.values()))).reference]
    elif allow_no_baseline:
        command.append("--allow-no-baseline")
    content = Report(candidate, paired, verdict, shlex.join(command))
    write_text(out, _FORMS[out.suffix.lower()](content))
    return {"path": str(out.absolute()), "verdict": verdict and verdict.verdict}
