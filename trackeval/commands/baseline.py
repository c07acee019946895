"""Finding a candidate's baseline, and pairing the two."""

from dataclasses import dataclass
from pathlib import Path

from trackeval.commands.reevaluate import Reevaluation
from trackeval.commands.register import attach_results
from trackeval.errors import NotComparableError, TrackevalError
from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.pairing import NoBaseline, Pair, pair
from trackeval.registry import references
from trackeval.registry.base import Registry, Version
from trackeval.registry.lookup import comparable_result
from trackeval.registry.results import open_result, result_key
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import holdings, resolve
from trackeval.runs.run import StoredRun, find_folder
from trackeval.utils.progress import Progress


@dataclass(frozen=True)
class Baselines:
    """Where baselines are looked for, and how one that is not comparable is scored again."""

    progress: Progress
    registry_uri: str | None = None
    reevaluation: Reevaluation | None = None

    def resolve(
        self, baseline: str | StoredRun, candidate: LoadedRun, *, may_be_absent: bool = False
    ) -> Pair | NoBaseline:
        if isinstance(baseline, StoredRun):
            return self._of_run(baseline, candidate)
        if references.is_reference(baseline):
            reference = references.parse(baseline)
            with open_registry(reference, self.uris(candidate)) as registry:
                if may_be_absent and reference.names_a_version and not registry.find(reference):
                    return NoBaseline(f"{reference} does not exist. {holdings(registry)}")
                return self.of_version(registry, resolve(registry, reference), candidate)
        if may_be_absent and not find_folder(baseline).exists():
            return NoBaseline(f"{Path(baseline).absolute()} does not exist.")
        return self._of_run(StoredRun(find_folder(baseline)), candidate)

    def uris(self, candidate: LoadedRun) -> MlflowUris:
        return MlflowUris(self.registry_uri, run_folder=candidate.path)

    def of_version(
        self, registry: Registry, version: Version, candidate: LoadedRun, *, keep: bool = False
    ) -> Pair:
        """With `keep`, a result that had to be evaluated first is attached to the version."""
        results = version.of_kind("result")
        entry = comparable_result(version, result_key(candidate.manifest)) or next(
            reversed(results), None
        )
        stored = open_result(registry, version, entry, self.progress) if entry else None
        try:
            if stored is None:
                raise NotComparableError(f"{version.reference} has no results.")
            return _pair(stored, candidate)
        except NotComparableError:
            if self.reevaluation is None:
                raise
        model, name = stored.manifest.model if stored else None, str(version.reference)
        fresh = self.reevaluation.of_checkpoint(name, model, registry.uri, self.progress)
        fresh.origin = name
        paired = _pair_fresh(fresh, candidate)
        if keep:
            attach_results(registry, version, fresh)
        return paired

    def _of_run(self, baseline: StoredRun, candidate: LoadedRun) -> Pair:
        try:
            return _pair(baseline, candidate)
        except NotComparableError:
            if self.reevaluation is None:
                raise
        return _pair_fresh(
            self.reevaluation.of_run(baseline, self.registry_uri, self.progress), candidate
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
