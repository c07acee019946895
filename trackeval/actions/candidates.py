"""Finding the checkpoints that a job has to evaluate."""

from dataclasses import dataclass, replace
from pathlib import Path

from trackeval.actions.approval import Approval, read_approvals
from trackeval.actions.base_branch import names_new_checkpoint, written_checkpoints
from trackeval.actions.changes import changed_checkpoints, changed_dependencies, unwatched_weights
from trackeval.actions.inputs import Inputs
from trackeval.actions.pipeline_paths import is_among, named_paths
from trackeval.config.pipeline import Pipeline
from trackeval.config.policy import Policy
from trackeval.config.reader import ResolvedConfig
from trackeval.engine.pipeline_file import read_pipeline
from trackeval.errors import TrackevalError, UsageError, listing
from trackeval.promotion.vacancy import check_vacancy
from trackeval.registry import references
from trackeval.registry.history import read_history
from trackeval.registry.references import Reference
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import holdings
from trackeval.utils.files import short_path
from trackeval.utils.markdown import escape
from trackeval.utils.progress import log


@dataclass(frozen=True)
class Candidate:
    """A checkpoint that the job is to evaluate."""

    name: str
    source: str
    version: Reference | None = None
    """The registered version that has no results yet and is to get them, if that is the source."""
    superseded: bool = False
    """Whether it is older than the champion, and so must not be promoted automatically."""
    why: str = ""
    """Why it is evaluated, in Markdown for the comment."""
    rivals: int = 1
    """How many checkpoints are tried together. Any of them could pass by luck."""
    approval: Approval | None = None


def find_candidates(inputs: Inputs, policy: Policy, uris: MlflowUris) -> list[Candidate]:
    """List the checkpoints to evaluate. After an approval, only the approved ones count."""
    approvals = read_approvals()
    if inputs.checkpoint:
        found = _named_candidates(inputs.checkpoint, inputs.champion, uris)
    else:
        found = _changed_candidates(inputs, policy, uris)
    if not approvals:
        return [replace(each, rivals=len(found)) for each in found]
    return [
        replace(each, rivals=approval.rivals, approval=approval)
        for each in found
        for approval in approvals
        if approval.is_for(each.name)
    ]


def _changed_candidates(inputs: Inputs, policy: Policy, uris: MlflowUris) -> list[Candidate]:
    """List the changed checkpoints. If only their dependencies changed, list the champion."""
    found = [
        Candidate(p.as_posix(), str(p.absolute())) for p in changed_checkpoints(inputs.changed)
    ]
    config = read_pipeline(inputs.pipeline, inputs.overrides, checkpoint="unknown")
    _refuse_unwatched(inputs, config)
    if names_new_checkpoint(inputs.pipeline):
        config = read_pipeline(inputs.pipeline, inputs.overrides)
        source = config.settings.load.checkpoint
        if not any(Path(source).is_relative_to(each.source) for each in found):
            found.append(Candidate(short_path(config.stored()["load"]["checkpoint"]), source))
    if found:
        return found
    with open_registry(inputs.champion, uris) as registry:
        if (holder := registry.find(inputs.champion)) is None:
            history = read_history(registry, inputs.champion)
            check_vacancy(registry, history, policy, allowed=inputs.allow_no_baseline)
            log.warning(f"No checkpoint changed, and {inputs.champion} has no holder to evaluate.")
            return []
    changes = escape(listing(changed_dependencies(inputs), 3))
    why = f"No checkpoint changed. The champion's weights were evaluated, since {changes} changed."
    return [Candidate(str(holder.reference), str(holder.reference), why=why)]


def _refuse_unwatched(inputs: Inputs, config: ResolvedConfig[Pipeline]) -> None:
    """Refuse changed weights that no job evaluates, since the check would be green for them."""
    sections = [config.settings.load, config.settings.data]
    sections += [each.settings for each in config.sets.values()]
    used = named_paths([each.model_dump() for each in sections], inputs.pipeline)
    used += named_paths(written_checkpoints(inputs.pipeline), inputs.pipeline)
    if strays := [name for name in unwatched_weights(inputs.changed) if not is_among(name, used)]:
        raise UsageError(
            f"{listing(strays)} may be a checkpoint, but the workflow's `changed` does not match "
            f"it, so nothing was evaluated. Add a line to `changed` that does, or the line "
            f"!{strays[0]} if it is no checkpoint of this pipeline."
        )


def _named_candidates(named: str, champion: Reference, uris: MlflowUris) -> list[Candidate]:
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
        if not each.results
    ]
