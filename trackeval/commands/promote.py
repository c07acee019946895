"""`promote`: moving an alias to a run's model if it passes the gate and can be loaded."""

import secrets
import tempfile
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any

from trackeval.config.policy import Policy
from trackeval.config.reader import ResolvedConfig
from trackeval.errors import NotComparableError
from trackeval.gating.loaded_run import LoadedSuite, SetName
from trackeval.gating.outcomes import GateResult, Promotion
from trackeval.gating.pairing import Pair, Pairs, only_pairs, without_baseline
from trackeval.gating.verdict import decide, grouped_pairs, require_absolute_check
from trackeval.promotion.baseline import Baselines, stage_note
from trackeval.promotion.check_version import check_version
from trackeval.promotion.first_holder import check_vacancy
from trackeval.promotion.holders import with_former_holders
from trackeval.promotion.load_check import LoadCheck
from trackeval.promotion.model_files import ModelSources
from trackeval.promotion.register import deliver_if_needed, one_model, register_loadable
from trackeval.registry.base import Entry, Registry, Version
from trackeval.registry.history import History, read_history
from trackeval.registry.moves import confirm, move_alias, record_refusal
from trackeval.registry.references import Reference
from trackeval.registry.results import refresh_page
from trackeval.registry.stores import open_registry
from trackeval.registry.versions import holdings, is_loadable
from trackeval.report import wording
from trackeval.report.content import Report
from trackeval.report.html import render_html
from trackeval.runs.run import StoredRun
from trackeval.runs.suite import Stored
from trackeval.utils.files import write_text
from trackeval.utils.progress import log
from trackeval.utils.secrets import redact

_RECORDED_FIELDS = {
    "metric",
    "set",
    "slice",
    "verdict",
    "candidate",
    "baseline",
    "interval",
    "value",
    "best",
}


def promote(
    stored: Stored,
    alias: Reference,
    policy: ResolvedConfig[Policy],
    baselines: Baselines,
    *,
    force: bool = False,
    reason: str | None = None,
    checkpoint: Path | None = None,
    allow_code: bool = False,
    allow_no_baseline: bool = False,
) -> tuple[Promotion, dict[SetName, Pair]]:
    """Also return the pairs that were gated, whose baseline may be the holder no longer."""
    candidate, rules = LoadedSuite.of(stored, "compare or gate"), policy.settings
    run, *_ = runs = one_model(stored, "promote")
    uris, progress = baselines.uris(candidate), baselines.progress
    with open_registry(alias, uris, create=True) as registry:
        history = read_history(registry, alias)
        confirm(registry, history)
        check_vacancy(registry, history, rules, allowed=allow_no_baseline or force)
        _check_policy(rules, candidate, registry, history, force)

        sources = ModelSources(run, checkpoint, uris, progress)
        registered = register_loadable(registry, sources, runs, history.holder_number)
        version, loaded = registered.version, None
        is_holder = version.number == history.holder_number
        baseline = _resolve_baseline(registry, history, version, candidate, rules, baselines, force)
        baseline = with_former_holders(baseline, registry, history, rules, progress)
        paired = grouped_pairs(rules, candidate, baseline)
        verdict = decide(rules, candidate, {**baseline, **paired})
        if not is_holder and (verdict.verdict == "pass" or force):
            with progress.phase(f"loading version {version.number} afresh"):
                loaded = check_version(registry, version, run, allow_code=allow_code)
            _add_load_check(verdict, loaded, registry, history, version)

        promoted = not is_holder and (verdict.verdict == "pass" or force)
        override: dict[str, Any] = {"forced": force and promoted}
        override |= {"reason": redact(reason)} if reason and promoted else {}
        if not is_holder:
            evidence = _evidence(candidate, policy, verdict, history.incumbent if paired else None)
            evidence["reasons"] = _reasons(verdict, loaded)
            content = Report(candidate, paired, verdict)
            evidence["report"] = _store_report(registry, version, run, content)
            if promoted:
                move_alias(registry, history, version, action="promote", **evidence, **override)
            else:
                record_refusal(registry, history, version, **evidence)
        refresh_page(registry, version)

    promotion = Promotion(
        **verdict.to_dict(),
        alias=str(alias),
        store=registry.store,
        previous=history.holder_number,
        promoted=promoted,
        already_holder=is_holder,
        version=version.number,
        reference=str(version.reference),
        uploaded_code=registered.uploaded_code,
        load_check=loaded.model_dump() if loaded else None,
        **override,
    )
    return promotion, paired


def _check_policy(
    policy: Policy, candidate: LoadedSuite, registry: Registry, history: History, force: bool
) -> None:
    """Refuse a policy that cannot decide before anything is registered."""
    decide(policy, candidate, without_baseline(candidate))
    if not force and history.incumbent is None:
        require_absolute_check(policy, _vacancy(registry, history))


def _resolve_baseline(
    registry: Registry,
    history: History,
    version: Version,
    candidate: LoadedSuite,
    policy: Policy,
    baselines: Baselines,
    force: bool,
) -> Pairs:
    if (incumbent := history.incumbent) is None:
        return without_baseline(candidate, _vacancy(registry, history))
    if history.holder is None:
        log.warning(stage_note(history.alias, incumbent))
    if version.number == incumbent.number or not policy.needs_baseline:
        return without_baseline(candidate)
    if version.identity.get("replaces") == incumbent.number:
        with suppress(NotComparableError):
            pairs = baselines.of_version(registry, incumbent, candidate, policy, keep=True)
            if any(paired.improvements.any() for paired in only_pairs(pairs).values()):
                return pairs  # Its code changed in a way that was not on record.
        why = f"It is the model of version {incumbent.number}, packed to be served."
        return without_baseline(candidate, why)
    try:
        return baselines.of_version(registry, incumbent, candidate, policy, keep=True)
    except NotComparableError as error:
        if not force:
            raise
        return without_baseline(candidate, "", str(error))


def _vacancy(registry: Registry, history: History) -> str:
    return (
        f"{history.alias} has no holder yet. {holdings(registry, list(history.versions.values()))}"
    )


def _add_load_check(
    verdict: GateResult, check: LoadCheck, registry: Registry, history: History, version: Version
) -> None:
    name, incumbent = f"Version {version.number}", history.incumbent
    objection = None
    if check.result == "failed":
        objection = f"{name} does not load and answer as it was evaluated: {check.reason}."
    elif check.result == "not_tried":
        verdict.notes.append(f"{name} was not checked against the run's records: {check.reason}.")
    elif check.result == "not_loadable" and incumbent and is_loadable(registry, incumbent):
        objection = (
            f"Version {incumbent.number} can be loaded, and its replacement cannot: "
            f"{check.reason}. --force moves the alias all the same."
        )
    elif check.result == "not_loadable":
        verdict.notes.append(f"{name} cannot be served: {check.reason}.")
    if objection:
        verdict.verdict = "fail"
        verdict.objections.append(objection)


def _store_report(registry: Registry, version: Version, run: StoredRun, content: Report) -> Entry:
    deliver_if_needed(registry, run)
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, f"version-{version.number}-{secrets.token_hex(3)}.html")
        write_text(report, render_html(content))
        return registry.store_report(version, run, report)


def _reasons(verdict: GateResult, check: LoadCheck | None) -> list[str]:
    """For the version's page, where what the registry held at the time is of no use."""
    vacant = "There was no holder before."
    notes = [vacant if "has no holder yet" in note else note for note in verdict.notes[-2:]]
    if check and check.result == "reproduced":
        notes.append(f"Loaded afresh, it reproduced {check.samples} of the run's records.")
    return [
        textwrap.shorten(text, 500)
        for text in (*wording.reasons(verdict)[:3], *verdict.concerns[:1], *notes)
    ]


def _evidence(
    candidate: LoadedSuite,
    policy: ResolvedConfig[Policy],
    verdict: GateResult,
    baseline: Version | None,
) -> dict[str, Any]:
    manifest, runs = candidate.first.manifest, [run.manifest.id for run in candidate.runs.values()]
    return {
        **({"suite": candidate.reference.id, "runs": runs} if candidate.is_suite else {}),
        "verdict": verdict.verdict,
        "run": manifest.id,
        "baseline_version": baseline and baseline.number,
        "baseline_run": verdict.baseline and verdict.baseline.id,
        "model_digest": manifest.model.digest,
        "baseline_digest": verdict.baseline and verdict.baseline.model_digest,
        "data_digest": manifest.data.digest,
        "commit": manifest.provenance.commit,
        "policy": policy.given(),
        "checks": [
            check.model_dump(include=_RECORDED_FIELDS, exclude_none=True)
            for check in verdict.checks
        ],
        "objections": verdict.objections,
    }
