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
from trackeval.registry.errors import EvidenceGoneError
from trackeval.registry.lookup import results_to_compare
from trackeval.registry.references import Reference
from trackeval.registry.results import open_result, result_key
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import download_version, holdings, resolve, staged_holder
from trackeval.runs.card import VersionCard
from trackeval.runs.manifest import ModelCard
from trackeval.runs.records import Records, data_digest
from trackeval.runs.run import StoredRun, find_folder
from trackeval.utils.progress import Progress, log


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
                    versions = registry.versions()
                    if not (staged := reference.alias and staged_holder(reference, versions)):
                        why = f"{reference} does not exist. {holdings(registry, versions)}"
                        return NoBaseline(why)
                    log.warning(stage_note(reference, staged))
                    return self.of_version(registry, staged, candidate)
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
        stored = None
        try:
            stored = self._stored_result(registry, version, candidate)
            return _pair(stored, candidate)
        except NotComparableError:
            if self.reevaluation is None:
                raise
        model: ModelCard | None = stored.manifest.model if stored else None
        if version.identity and not (model and model.digest):
            model = VersionCard.find(download_version(registry, version, self.progress))
        name = str(version.reference)
        fresh = self.reevaluation.of_checkpoint(name, model, registry.uri, self.progress)
        fresh.origin = name
        paired = _pair_fresh(fresh, candidate)
        if keep:
            attach_results(registry, version, fresh)
        return paired

    def _stored_result(
        self, registry: Registry, version: Version, candidate: LoadedRun
    ) -> StoredRun:
        gone = []
        for entry in results_to_compare(version, _keys(candidate)):
            try:
                return open_result(registry, version, entry, self.progress)
            except EvidenceGoneError as error:
                gone.append(error)
        raise gone[0] if gone else NotComparableError(f"{version.reference} has no results.")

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


def _keys(candidate: LoadedRun) -> list[str]:
    """Its own, and the one that release 0.1.0 gave the user's data set or task."""
    manifest, table = candidate.manifest, candidate.records.table
    unhashed = Records(table.select([n for n in ("id", "label_name") if n in table.column_names]))
    earlier = manifest.model_copy(update={"protocol": manifest.protocol_without_code})
    return [result_key(manifest), result_key(earlier, data_digest(unhashed))]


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
