"""Which checkpoints a job is about."""

from collections.abc import Sequence
from dataclasses import dataclass

from trackeval.actions.changes import changed_checkpoints
from trackeval.errors import TrackevalError, UsageError
from trackeval.registry import references
from trackeval.registry.references import Reference
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import holdings


@dataclass(frozen=True)
class Candidate:
    name: str
    source: str
    version: Reference | None = None
    """A version that was found without results, and is to get them."""
    superseded: bool = False
    """It is older than the champion, whose place it must not take unasked."""


def changed_candidates(patterns: Sequence[str]) -> list[Candidate]:
    paths = changed_checkpoints(patterns)
    return [Candidate(path.as_posix(), str(path.absolute())) for path in paths]


def named_candidates(named: str, champion: Reference, uris: MlflowUris) -> list[Candidate]:
    if references.is_whole_model(named):
        return _without_results(references.parse(named), champion, uris)
    return [Candidate(named, named)]


def _without_results(model: Reference, champion: Reference, uris: MlflowUris) -> list[Candidate]:
    if model != champion.model:
        raise UsageError(
            f"`checkpoint` stands for the new versions of {model}, but `champion` is an alias of "
            f"{champion.model}. Name the same model in both."
        )
    with open_registry(model, uris) as registry:
        if not (versions := registry.versions()):
            raise TrackevalError(f"{holdings(registry)} Check the name and the store's address.")
        holder = registry.find(champion)
    numbers = [version.number for version in versions]
    older = numbers[: numbers.index(holder.number)] if holder else []
    return [
        Candidate(str(each.reference), str(each.reference), each.reference, each.number in older)
        for each in versions
        if not each.of_kind("result")
    ]
