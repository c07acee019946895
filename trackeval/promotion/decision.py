"""What a promotion adds to the gate's verdict, and what the registry keeps of it."""

import secrets
import textwrap
from collections.abc import Collection
from contextlib import suppress

from trackeval.config.policy import Policy
from trackeval.config.reader import ResolvedConfig
from trackeval.gating.loaded_run import LoadedSuite
from trackeval.gating.outcomes import GateResult
from trackeval.predict.doubts import Doubt
from trackeval.promotion.check_version import check_version
from trackeval.promotion.load_check import LoadCheck
from trackeval.promotion.register import deliver_if_needed
from trackeval.promotion.rollback import describe_rollback, standing_rollback
from trackeval.registry.base import Registry, Version
from trackeval.registry.entries import Grounds, Link, RecordedCheck
from trackeval.registry.errors import EvidenceGoneError
from trackeval.registry.history import History
from trackeval.registry.results import open_result
from trackeval.registry.versions import is_loadable
from trackeval.report import wording
from trackeval.report.content import Report
from trackeval.report.html import render_html
from trackeval.runs.run import StoredRun
from trackeval.utils.cache import scratch
from trackeval.utils.files import write_text
from trackeval.utils.progress import Progress

_FORCE = "--force moves the alias all the same."


def add_rollback(verdict: GateResult, history: History, version: Version) -> None:
    """Fail a version that was rolled back. The gate passed it once, so it would pass it again."""
    if rollback := standing_rollback(history, version):
        name = f"Version {rollback.previous}"
        if rollback.previous != version.number:
            name += f", which has the weights of version {version.number},"
        _object(verdict, f"{name} {describe_rollback(rollback)} {_FORCE}")
    verdict.concerns += [
        f"As {each.alias}, version {version.number} {describe_rollback(each)}"
        for each in version.takebacks
        if each.alias != history.alias.alias_key
    ]


def load_check(
    registry: Registry, version: Version, run: StoredRun, progress: Progress, *, allow_code: bool
) -> LoadCheck:
    """Find out whether production will be able to load the version."""
    if why := registry.why_out_of_reach(version):
        return LoadCheck(result="failed", reason=f"{why}. Delete the version, and repeat")
    evaluated = [result for result in version.results if result.verified]
    if evaluated and not run.manifest.model.digest:  # An import has nothing to reproduce.
        with suppress(EvidenceGoneError):
            run = open_result(registry, version, evaluated[0], progress)
    with progress.phase(f"loading version {version.number} afresh"):
        return check_version(registry, version, run, allow_code=allow_code)


def add_load_check(
    verdict: GateResult,
    check: LoadCheck,
    registry: Registry,
    history: History,
    version: Version,
    allowed_doubts: Collection[str],
) -> None:
    """Fail a version that would break production, and doubt one that may."""
    name, incumbent, doubt = f"Version {version.number}", history.incumbent, None
    match check.result:
        case "failed":
            _object(
                verdict, f"{name} does not load and answer as it was evaluated: {check.reason}."
            )
        case "not_loadable" if incumbent and is_loadable(registry, incumbent):
            cannot = f"can be loaded, and its replacement cannot: {check.reason}"
            _object(verdict, f"Version {incumbent.number} {cannot}. {_FORCE}")
        case "not_loadable":
            doubt = (
                f"{name} cannot be served: {check.reason}. If production loads its files in a way "
                "of its own, add `allow: {doubts: [load-check]}` to the policy."
            )
        case "not_tried":
            doubt = f"{name} was not shown to load and answer as it was evaluated: {check.reason}."
        case "external" if incumbent and incumbent.contents and registry.has_mlmodel(incumbent):
            doubt = (
                f"{name} may not take the requests that version {incumbent.number} takes: "
                f"{check.reason}. Promote a run of its checkpoint, or pass --force once "
                "production is ready for that."
            )
        case "external":
            verdict.notes.append(f"{name} was evaluated from its own files: {check.reason}.")
    verdict.add_doubts([Doubt("load-check", doubt)] if doubt else [], allowed_doubts)


def grounds_of(
    verdict: GateResult,
    candidate: LoadedSuite,
    policy: ResolvedConfig[Policy],
    history: History,
    check: LoadCheck | None,
) -> Grounds:
    """Describe a verdict for the registry, as a refusal until the caller says otherwise."""
    manifest, baseline = candidate.first.manifest, verdict.baseline
    kept = set(RecordedCheck.model_fields)
    grounds = Grounds(
        action="refuse",
        verdict=verdict.verdict,
        doubts=[Doubt(doubt.name, _short(doubt.text)) for doubt in verdict.doubts],
        reasons=_reasons(verdict, history, check),
        objections=verdict.objections,
        checks=[
            RecordedCheck(**each.model_dump(include=kept, exclude_none=True))
            for each in verdict.checks
        ],
        policy=policy.given(),
        run=manifest.id,
        commit=manifest.provenance.commit,
        model_digest=manifest.model.digest,
        data_digest=manifest.data.digest,
        baseline_version=history.incumbent.number if baseline and history.incumbent else None,
        baseline_run=baseline.id if baseline else None,
        baseline_digest=baseline.model_digest if baseline else None,
    )
    if candidate.is_suite:
        grounds.suite = candidate.reference.id
        grounds.runs = [run.manifest.id for run in candidate.runs.values()]
    return grounds


def store_report(registry: Registry, version: Version, run: StoredRun, content: Report) -> Link:
    deliver_if_needed(registry, run)
    with scratch("evidence") as folder:
        report = folder / f"version-{version.number}-{secrets.token_hex(3)}.html"
        write_text(report, render_html(content))
        return registry.store_report(version, run, report)


def _object(verdict: GateResult, objection: str) -> None:
    verdict.verdict = "fail"
    verdict.objections.append(objection)


def _reasons(verdict: GateResult, history: History, check: LoadCheck | None) -> list[str]:
    """Choose the few sentences that the version's page shows below the doubts."""
    deciding = wording.reasons(verdict.model_copy(update={"doubts": []}))
    reasons = [*deciding[:3], *verdict.concerns[:1], *verdict.notes[-2:]]
    if history.incumbent is None:
        reasons.append("There was no holder before.")
    if check and check.result == "reproduced":
        reasons.append(f"Loaded afresh, it reproduced {check.samples} of the run's records.")
    return list(map(_short, reasons))


def _short(text: str) -> str:
    return textwrap.shorten(text, 500)
