"""Finding a candidate's baseline, and pairing the two on each set."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from trackeval.config.policy import Policy
from trackeval.errors import NotComparableError, TrackevalError
from trackeval.gating.loaded_run import LoadedRun, LoadedSuite, SetName
from trackeval.gating.pairing import Pair, Pairs, pair, without_baseline
from trackeval.predict.card import ModelCard, VersionCard
from trackeval.promotion.holders import stored_result, with_former_holders
from trackeval.promotion.reevaluate import Reevaluation
from trackeval.promotion.register import attach_all
from trackeval.promotion.timing import timed
from trackeval.registry import references
from trackeval.registry.base import Registry, Version
from trackeval.registry.history import read_history
from trackeval.registry.references import Reference
from trackeval.registry.results import result_key
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import download_version, holdings, resolve, staged_holder
from trackeval.runs.listing import find_folder
from trackeval.runs.run import StoredRun
from trackeval.runs.suite import Stored, open_folder, runs_of
from trackeval.stats.latency import LATENCIES
from trackeval.utils.progress import Progress, log

_NO_HOLDERS = "The baseline is not an alias, so `against: best` has no earlier holder to add."


@dataclass(frozen=True)
class Baselines:
    """Where baselines are looked for, and how one that is not comparable is scored again."""

    progress: Progress
    registry_uri: str | None = None
    reevaluation: Reevaluation | None = None
    pairing: Callable[[LoadedRun, LoadedRun], Pair] = pair

    def resolve(
        self,
        baseline: str | Stored,
        candidate: LoadedSuite,
        policy: Policy | None = None,
        *,
        may_be_absent: bool = False,
    ) -> Pairs:
        """The pairs have all that the policy's checks need: former holders, and timings."""
        if not isinstance(baseline, str):
            found = self._of_folder(baseline, candidate, policy)
        elif references.is_reference(baseline):
            reference = references.parse(baseline)
            with open_registry(reference, self.uris(candidate)) as registry:
                version = _version(registry, reference, may_be_absent)
                if isinstance(version, str):
                    return without_baseline(candidate, version)
                found = self.of_version(registry, version, candidate, policy)
                if reference.alias and policy and any(c.against == "best" for c in policy.checks):
                    history = read_history(registry, reference)
                    return with_former_holders(found, registry, history, policy, self.progress)
        elif may_be_absent and not find_folder(baseline).exists():
            return without_baseline(candidate, f"{Path(baseline).absolute()} does not exist.")
        else:
            found = self._of_folder(open_folder(find_folder(baseline)), candidate, policy)
        if policy and any(check.against == "best" for check in policy.checks):
            return {
                name: replace(each, remarks=(_NO_HOLDERS,)) if isinstance(each, Pair) else each
                for name, each in found.items()
            }
        return found

    def uris(self, candidate: LoadedSuite) -> MlflowUris:
        return MlflowUris(self.registry_uri, run_folder=candidate.first.path)

    def of_version(
        self,
        registry: Registry,
        version: Version,
        candidate: LoadedSuite,
        policy: Policy | None,
        *,
        keep: bool = False,
    ) -> Pairs:
        """With `keep`, a result that had to be evaluated first is attached to the version."""
        name, again, seen = str(version.reference), self.reevaluation, list[StoredRun]()

        def stored(run: LoadedRun) -> StoredRun:
            if again and again.stated and not version.identity:
                raise NotComparableError("What is stored may be what the user sets out to correct.")
            seen.append(stored_result(registry, version, run, self.progress))
            return seen[-1]

        def evaluate(again: Reevaluation, sets: list[SetName]) -> Stored:
            models = (run.manifest.model for run in seen if run.manifest.model.digest)
            model: ModelCard | None = next(models, None)
            if version.identity and model is None:
                model = VersionCard.find(download_version(registry, version, self.progress))
            if model and model.digest:
                fresh = again.of_checkpoint(name, model, sets, registry.uri, self.progress)
            else:
                like = candidate.first.manifest
                fresh = again.of_unrecorded(name, like, sets, registry.uri, self.progress)
            for run in runs_of(fresh):
                run.origin = name
            return fresh

        found, fresh = self._pairs(candidate, policy, stored, evaluate)
        if again and seen and not fresh:
            again.warn_if_ignored(name)
            theirs, ours = seen[0].manifest.model.recipe, candidate.first.manifest.model.recipe
            if again.same_recipe and not version.identity and theirs != ours:
                log.warning(
                    f"--same-recipe does not apply: {name} has a result with another recipe. If "
                    "that is wrong, state the right one with data.preprocess=… and data.classes=…."
                )
        if fresh and keep:
            attach_all(registry, version, runs_of(fresh))
        return self._with_timings(found, policy, registry.uri)

    def _of_folder(self, baseline: Stored, candidate: LoadedSuite, policy: Policy | None) -> Pairs:
        baseline.require_finished("compare with")

        def evaluate(again: Reevaluation, sets: list[SetName]) -> Stored:
            return again.of_run(runs_of(baseline)[0], sets, self.registry_uri, self.progress)

        found, _ = self._pairs(candidate, policy, lambda run: _like(run, baseline), evaluate)
        return self._with_timings(found, policy, self.registry_uri)

    def _pairs(
        self,
        candidate: LoadedSuite,
        policy: Policy | None,
        stored: Callable[[LoadedRun], StoredRun],
        evaluate: Callable[[Reevaluation, list[SetName]], Stored],
    ) -> tuple[Pairs, Stored | None]:
        """Only the sets that the baseline lacks, and that a check needs, are evaluated."""
        found, lacking = dict(without_baseline(candidate)), []
        for name, run in candidate.runs.items():
            try:
                found[name] = self.pairing(LoadedRun.of(stored(run), "compare with"), run)
            except NotComparableError as error:
                checks = policy.checks_on(name) if policy and candidate.is_suite else None
                if checks is not None and not any(check.needs_baseline for check in checks):
                    continue
                if self.reevaluation is None:
                    where = f"In the set {name}: " if candidate.is_suite else ""
                    raise type(error)(f"{where}{error}") from None
                lacking.append(name)
        if not lacking or self.reevaluation is None:
            return found, None
        fresh = evaluate(self.reevaluation, lacking)
        for name in lacking:
            found[name] = _pair_fresh(_like(candidate.runs[name], fresh), candidate.runs[name])
        return found, fresh

    def _with_timings(self, found: Pairs, policy: Policy | None, registry_uri: str | None) -> Pairs:
        pairs = dict(found)
        for name, paired in found.items():
            checks = policy.checks_on(name) if policy else []
            wanted = any(check.metric in LATENCIES and check.has_margin for check in checks)
            if wanted and self.reevaluation and isinstance(paired, Pair):
                pairs[name] = timed(paired, name, self.reevaluation, registry_uri, self.progress)
        return pairs


def stage_note(alias: Reference, staged: Version) -> str:
    return (
        f"{alias} has no holder yet, so the baseline is version {staged.number}, which is in the "
        f"stage {staged.stage}."
    )


def _version(registry: Registry, reference: Reference, may_be_absent: bool) -> Version | str:
    """The version, or why there is none."""
    if may_be_absent and reference.names_a_version and not registry.find(reference):
        versions = registry.versions()
        if not (staged := reference.alias and staged_holder(reference, versions)):
            return f"{reference} does not exist. {holdings(registry, versions)}"
        log.warning(stage_note(reference, staged))
        return staged
    return resolve(registry, reference)


def _like(candidate: LoadedRun, baseline: Stored) -> StoredRun:
    """The baseline's run on the same data; else that of the same set, or else its first."""

    def likeness(run: StoredRun) -> tuple[bool, bool]:
        same_data = result_key(run.manifest) == result_key(candidate.manifest)
        return same_data, run.manifest.set_name == candidate.manifest.set_name

    return max(runs_of(baseline), key=likeness)


def _pair_fresh(baseline: StoredRun, candidate: LoadedRun) -> Pair:
    try:
        return pair(LoadedRun.of(baseline, "compare with"), candidate)
    except NotComparableError as error:
        raise TrackevalError(
            f"{error} The pipeline given to --reevaluate must read the candidate's data; "
            "add data.source=… to the command if it names other data."
        ) from None
