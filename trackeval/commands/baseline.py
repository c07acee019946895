"""Finding a candidate's baseline, and pairing the two."""

from dataclasses import dataclass, replace
from pathlib import Path

from trackeval.commands.holders import stored_result, with_former_holders
from trackeval.commands.reevaluate import Reevaluation
from trackeval.commands.register import attach_results
from trackeval.config.policy import Policy
from trackeval.errors import NotComparableError, TrackevalError
from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.pairing import NoBaseline, Pair, pair
from trackeval.registry import references
from trackeval.registry.base import Registry, Version
from trackeval.registry.history import read_history
from trackeval.registry.references import Reference
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import download_version, holdings, resolve, staged_holder
from trackeval.runs.card import VersionCard
from trackeval.runs.manifest import ModelCard
from trackeval.runs.run import StoredRun, find_folder
from trackeval.utils.progress import Progress, log


@dataclass(frozen=True)
class Baselines:
    """Where baselines are looked for, and how one that is not comparable is scored again."""

    progress: Progress
    registry_uri: str | None = None
    reevaluation: Reevaluation | None = None

    def resolve(
        self,
        baseline: str | StoredRun,
        candidate: LoadedRun,
        policy: Policy | None = None,
        *,
        may_be_absent: bool = False,
    ) -> Pair | NoBaseline:
        """If the policy has checks against the best holder, the pair has the former ones too."""
        if isinstance(baseline, str) and references.is_reference(baseline):
            reference = references.parse(baseline)
            with open_registry(reference, self.uris(candidate)) as registry:
                found = self._in_registry(registry, reference, candidate, may_be_absent)
                if isinstance(found, Pair) and reference.alias and policy and policy.against_best:
                    history = read_history(registry, reference)
                    return with_former_holders(found, registry, history, policy, self.progress)
        elif isinstance(baseline, StoredRun):
            found = self._of_run(baseline, candidate)
        elif may_be_absent and not find_folder(baseline).exists():
            found = NoBaseline(f"{Path(baseline).absolute()} does not exist.")
        else:
            found = self._of_run(StoredRun(find_folder(baseline)), candidate)
        if isinstance(found, Pair) and policy and policy.against_best:
            note = "The baseline is not an alias, so `against: best` has no earlier holder to add."
            return replace(found, remarks=(note,))
        return found

    def uris(self, candidate: LoadedRun) -> MlflowUris:
        return MlflowUris(self.registry_uri, run_folder=candidate.path)

    def of_version(
        self, registry: Registry, version: Version, candidate: LoadedRun, *, keep: bool = False
    ) -> Pair:
        """With `keep`, a result that had to be evaluated first is attached to the version."""
        again, stored = self.reevaluation, None
        # What is stored with someone else's version may be what the user sets out to correct.
        if not (again and again.stated and not version.identity):
            try:
                stored = stored_result(registry, version, candidate, self.progress)
                paired = _pair(stored, candidate)
            except NotComparableError:
                if again is None:
                    raise
            else:
                if again:
                    again.warn_if_ignored(str(version.reference))
                return paired
        assert again is not None
        model: ModelCard | None = stored.manifest.model if stored else None
        if version.identity and not (model and model.digest):
            model = VersionCard.find(download_version(registry, version, self.progress))
        name = str(version.reference)
        fresh = again.of_checkpoint(name, model, registry.uri, self.progress)
        fresh.origin = name
        paired = _pair_fresh(fresh, candidate)
        if keep:
            attach_results(registry, version, fresh)
        return paired

    def _in_registry(
        self, registry: Registry, reference: Reference, candidate: LoadedRun, may_be_absent: bool
    ) -> Pair | NoBaseline:
        if may_be_absent and reference.names_a_version and not registry.find(reference):
            versions = registry.versions()
            if not (staged := reference.alias and staged_holder(reference, versions)):
                return NoBaseline(f"{reference} does not exist. {holdings(registry, versions)}")
            log.warning(stage_note(reference, staged))
            return self.of_version(registry, staged, candidate)
        return self.of_version(registry, resolve(registry, reference), candidate)

    def _of_run(self, baseline: StoredRun, candidate: LoadedRun) -> Pair:
        try:
            return _pair(baseline, candidate)
        except NotComparableError:
            if self.reevaluation is None:
                raise
        return _pair_fresh(
            self.reevaluation.of_run(baseline, self.registry_uri, self.progress), candidate
        )


def stage_note(alias: Reference, staged: Version) -> str:
    return (
        f"{alias} has no holder yet, so the baseline is version {staged.number}, which is in the "
        f"stage {staged.stage}."
    )


def _pair(baseline: StoredRun, candidate: LoadedRun) -> Pair:
    return pair(LoadedRun.of(baseline, "compare with"), candidate)


def _pair_fresh(baseline: StoredRun, candidate: LoadedRun) -> Pair:
    try:
        return _pair(baseline, candidate)
    except NotComparableError as error:
        raise TrackevalError(
            f"{error} The pipeline given to --reevaluate must read the candidate's data; "
            "add data.source=… to the command if it names other data."
        ) from None
