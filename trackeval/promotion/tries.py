"""Counting the earlier tries for an alias, which `candidates: auto` allows for."""

from collections.abc import Mapping
from typing import Any

from trackeval.gating.loaded_run import LoadedRun
from trackeval.predict.identity import ModelIdentity
from trackeval.registry.base import Version
from trackeval.registry.entries import Decision
from trackeval.registry.history import History
from trackeval.runs.sweep_size import sweep_size, swept_weights


def count_refused(history: History, candidate: LoadedRun) -> int:
    """Count the other versions that were refused on this data since the last promotion.

    Those of the candidate's own sweep or workflow run are left out, since its size has them.
    """
    weights, workflow = swept_weights(candidate.path), _workflow_run(_github_of(candidate))
    refused, siblings = set[str](), set[str]()
    for refusal in _since_promotion(history):
        version = history.versions[refusal.version]
        if _was_on_data(refusal, version, candidate) and not _has_model(version, candidate):
            refused.add(version.number)
            is_same_job = workflow and workflow == _workflow_run(refusal.github)
            if is_same_job or refusal.model_digest in weights:
                siblings.add(version.number)
    return len(refused) - min(len(siblings), sweep_size(candidate.path) - 1) if refused else 0


def _since_promotion(history: History) -> list[Decision]:
    """List the refusals since the last promotion. A rollback does not reset them."""
    places = [n for n, event in enumerate(history.events) if event.action != "rollback"]
    if not places:
        return history.refusals
    last, holders = history.events[places[-1]], [e.version for e in history.events[places[-1] :]]

    def is_later(refusal: Decision) -> bool:
        """Compare by sequence, or in format 1 by the time and the holder of that moment."""
        if refusal.after_move is not None and isinstance(last, Decision):
            return refusal.after_move >= last.sequence
        return refusal.previous in holders and refusal.time >= last.time

    return list(filter(is_later, history.refusals))


def _was_on_data(refusal: Decision, version: Version, candidate: LoadedRun) -> bool:
    """Tell whether the version was refused on the candidate's data, in any set of a suite."""
    others = (result.data.digest for result in version.results if result.run in refusal.runs)
    return candidate.manifest.data.digest in (refusal.data_digest, *others)


def _has_model(version: Version, candidate: LoadedRun) -> bool:
    own = ModelIdentity.of(candidate.manifest.model)
    return any(
        result.run == candidate.manifest.id or (own.digest and not own.difference(result.model))
        for result in version.results
    )


def _github_of(run: LoadedRun) -> Mapping[str, Any]:
    return run.manifest.provenance.extra("github") or {}


def _workflow_run(github: Mapping[str, Any]) -> str:
    """Return the link to the workflow run, without a job's `/job/N` or `/attempts/N`."""
    return str(github.get("job") or "").rsplit("/", 2)[0]
