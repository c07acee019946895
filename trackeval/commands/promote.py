"""`promote`: moving an alias to a run's model if it passes the gate and can be loaded."""

from pathlib import Path

from trackeval.config.policy import Policy
from trackeval.config.reader import ResolvedConfig
from trackeval.gating.loaded_run import LoadedSuite, SetName
from trackeval.gating.outcomes import Promotion
from trackeval.gating.pairing import Pair, without_baseline
from trackeval.gating.verdict import decide, grouped_pairs, require_absolute_check
from trackeval.promotion.attempt import Attempt
from trackeval.promotion.baseline import Baselines
from trackeval.promotion.model_files import ModelSources
from trackeval.promotion.register import one_model, register_loadable
from trackeval.promotion.vacancy import check_vacancy, vacancy_note
from trackeval.registry.history import read_history
from trackeval.registry.moves import confirm, move_alias, record_refusal
from trackeval.registry.page import refresh_page
from trackeval.registry.references import Reference
from trackeval.registry.stores import open_registry
from trackeval.runs.suite import StoredSuite
from trackeval.utils.secrets import redact


def promote(
    stored: StoredSuite,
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
    """Register and gate a run, and move the alias if it passes or `force` is set.

    Return the outcome, and the pairs that were compared before the alias moved.
    """
    candidate, rules = LoadedSuite.of(stored, "compare or gate"), policy.settings
    run = one_model(stored, "promote")
    uris, progress = baselines.uris(candidate), baselines.progress
    with open_registry(alias, uris, create=True) as registry:
        history = read_history(registry, alias)
        confirm(registry, history)
        # What cannot be decided is refused before anything is registered.
        check_vacancy(registry, history, rules, allowed=allow_no_baseline or force)
        decide(rules, candidate, without_baseline(candidate))
        if (vacancy := vacancy_note(registry, history)) and not force:
            require_absolute_check(rules, candidate, vacancy)

        sources = ModelSources(run, checkpoint, uris, progress)
        registered = register_loadable(registry, sources, stored.runs, history.holder_number)
        version = registered.version
        baseline = baselines.of_holder(registry, history, version, candidate, rules, force=force)
        paired = grouped_pairs(rules, candidate, baseline)
        verdict = decide(rules, candidate, {**baseline, **paired})

        attempt = Attempt(registry, history, version, run, policy, verdict)
        is_holder, promoted = version.number == history.holder_number, False
        if not is_holder:
            attempt.check_rollbacks()
            if verdict.verdict == "pass" or force:
                attempt.check_loading(progress, allow_code=allow_code)
            grounds = attempt.grounds(candidate, paired)
            if promoted := verdict.verdict == "pass" or force:
                grounds.action, grounds.forced = "promote", force
                move_alias(registry, history, version, grounds, reason)
            else:
                record_refusal(registry, history, version, grounds)
        refresh_page(registry, version)

    if vacancy:
        verdict.notes.insert(0, vacancy)
    promotion = Promotion(
        **verdict.to_dict(),
        data=verdict.data,
        alias=str(alias),
        store=registry.store,
        previous=history.holder_number,
        promoted=promoted,
        forced=promoted and force,
        already_holder=is_holder,
        version=version.number,
        reference=str(version.reference),
        uploaded_code=registered.uploaded_code,
        load_check=attempt.load_check.model_dump() if attempt.load_check else None,
    )
    if promoted and reason:
        promotion.reason = redact(reason)
    return promotion, paired
