"""`promote`: moving an alias to a run's model if it passes the gate."""

import difflib
from pathlib import Path
from typing import Any

from trackeval.commands.baseline import Baselines
from trackeval.commands.register import existing_version, register_in
from trackeval.config.policy import Policy
from trackeval.config.reader import ResolvedConfig
from trackeval.errors import NotComparableError
from trackeval.gating.checks import run_check
from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.outcomes import GateResult, Promotion
from trackeval.gating.pairing import NoBaseline, Pair
from trackeval.gating.verdict import decide, require_absolute_check
from trackeval.registry.base import Registry, Version
from trackeval.registry.history import History, confirm, move_alias, read_history
from trackeval.registry.references import Reference
from trackeval.registry.stores import open_registry
from trackeval.registry.versions import holdings
from trackeval.runs.run import StoredRun
from trackeval.utils.progress import Progress, log
from trackeval.utils.secrets import redact

_RECORDED_FIELDS = {"metric", "slice", "verdict", "candidate", "baseline", "interval", "value"}


def promote(
    run: StoredRun,
    alias: Reference,
    policy: ResolvedConfig[Policy],
    baselines: Baselines,
    *,
    force: bool = False,
    reason: str | None = None,
    checkpoint: Path | None = None,
) -> tuple[Promotion, Pair | None]:
    """Also return the pair that was gated, whose baseline may be the holder no longer."""
    candidate, rules = LoadedRun.of(run, "compare or gate"), policy.settings
    with open_registry(alias, baselines.uris(candidate), create=True) as registry:
        history = read_history(registry, alias)
        confirm(registry, history)
        _check_policy(rules, candidate, registry, history, force)

        version = _register(registry, history, run, baselines.progress, checkpoint)
        baseline = _resolve_baseline(registry, history, version, candidate, rules, baselines, force)
        verdict = decide(rules, candidate, baseline)
        is_holder = version.number == history.holder_number
        promoted = not is_holder and (verdict.verdict == "pass" or force)
        override: dict[str, Any] = {"forced": force and promoted}
        if promoted:
            override |= {"reason": redact(reason)} if reason else {}
            evidence = _evidence(candidate, policy, verdict)
            move_alias(registry, history, version, action="promote", **evidence, **override)

    promotion = Promotion(
        **verdict.to_dict(),
        alias=str(alias),
        store=registry.store,
        previous=history.holder_number,
        promoted=promoted,
        already_holder=is_holder,
        version=version.number,
        reference=str(version.reference),
        **override,
    )
    return promotion, baseline if isinstance(baseline, Pair) else None


def _check_policy(
    policy: Policy, candidate: LoadedRun, registry: Registry, history: History, force: bool
) -> None:
    """Refuse a policy that cannot decide before anything is registered."""
    for check in policy.checks:
        run_check(check, policy.confidence, candidate, None)
    if history.holder:
        return
    held = [name for version in history.versions.values() for name in version.aliases]
    if near := difflib.get_close_matches(str(history.alias.alias), held, n=1):
        log.warning(
            f"{history.alias} is a new alias, so nothing is compared. Did you mean {near[0]!r}?"
        )
    if not force:
        require_absolute_check(policy, _vacancy(registry, history))


def _register(
    registry: Registry,
    history: History,
    run: StoredRun,
    progress: Progress,
    checkpoint: Path | None,
) -> Version:
    """The holder's own results are left as they are."""
    version = existing_version(registry, run, progress)
    if version and version.number == history.holder_number:
        return version
    target = version.reference if version else history.alias.model
    return register_in(registry, run, target, progress, checkpoint)[0]


def _resolve_baseline(
    registry: Registry,
    history: History,
    version: Version,
    candidate: LoadedRun,
    policy: Policy,
    baselines: Baselines,
    force: bool,
) -> Pair | NoBaseline:
    if history.holder is None:
        return NoBaseline(_vacancy(registry, history))
    if version.number == history.holder_number or not policy.needs_baseline:
        return NoBaseline()
    try:
        return baselines.of_version(registry, history.holder, candidate, keep=True)
    except NotComparableError as error:
        if not force:
            raise
        return NoBaseline(objections=(str(error),))


def _vacancy(registry: Registry, history: History) -> str:
    return (
        f"{history.alias} has no holder yet. {holdings(registry, list(history.versions.values()))}"
    )


def _evidence(
    candidate: LoadedRun, policy: ResolvedConfig[Policy], verdict: GateResult
) -> dict[str, Any]:
    manifest = candidate.manifest
    return {
        "verdict": verdict.verdict,
        "run": manifest.id,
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
