"""Runs, comparisons and verdicts as Jupyter shows them: HTML with no script and no style sheet."""

from collections.abc import Mapping
from typing import Any

from trackeval.gating.outcomes import ComparisonResult, GateResult
from trackeval.report.html import template
from trackeval.report.media import address, preview
from trackeval.runs.run import StoredRun

_MISTAKES = 12


def show_run(run: StoredRun) -> str:
    mistakes = run.summary.mistakes[:_MISTAKES]
    images = (each.get("thumbnail") and preview(run.path, each["thumbnail"]) for each in mistakes)
    addresses = [image and address("image/jpeg", image) for image in images]
    return str(_macros().run(run, list(zip(mistakes, addresses, strict=True))))


def show_comparison(comparison: Mapping[str, Any]) -> str:
    return str(_macros().comparison(ComparisonResult(**comparison)))


def show_verdict(verdict: Mapping[str, Any]) -> str:
    return str(_macros().verdict(GateResult(**verdict)))


def _macros() -> Any:
    return template("notebook.html").module
