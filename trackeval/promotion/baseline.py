"""Finding a candidate's baseline, and pairing the two on each set."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from trackeval.config.policy import Check, Policy
from trackeval.errors import NotComparableError, TrackevalError
from trackeval.gating.loaded_run import LoadedRun, LoadedSuite, SetName
from trackeval.gating.pairing import Pair, Pairs, only_pairs, pair, without_baseline
from trackeval.predict.card import ModelCard, VersionCard
from trackeval.promotion.holders import require_metrics, with_former_holders
from trackeval.promotion.reevaluate import Reevaluation
from trackeval.promotion.register import attach_all
from trackeval.promotion.timing import timed
from trackeval.registry import references
from trackeval.registry.base import Registry, Version
from trackeval.registry.history import History, read_history
from trackeval.registry.references import Reference
from trackeval.registry.results import open_result_to_compare, result_key
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import download_version, holdings, resolve, staged_holder
from trackeval.runs.listing import find_folder, open_named
from trackeval.runs.run import StoredRun
from trackeval.runs.suite import StoredSuite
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
    keeps_results: bool = False
    """Whether a version that had to be scored gets the results attached."""

    def resolve(
        self,
        baseline: str | StoredSuite,
        candidate: LoadedSuite,
        policy: Policy | None = None,
        *,
        may_be_absent: bool = False,
    ) -> Pairs:
        """Pair the candidate with all that the policy needs: former holders too, and timings."""
        if not isinstance(baseline, str):
            found = self._of_folder(baseline, candidate, policy)
        elif references.is_reference(baseline):
            reference = references.parse(baseline)
            with open_registry(reference, self.uris(candidate)) as registry:
                version = _version(registry, reference, may_be_absent)
                if isinstance(version, str):
                    return without_baseline(candidate, version)
                found = self._of_version(registry, version, candidate, policy)
                if reference.alias and policy and _against_best(policy.checks):
                    history = read_history(registry, reference)
                    return self._with_former_holders(found, registry, history, candidate, policy)
        elif may_be_absent and not find_folder(baseline).exists():
            return without_baseline(candidate, f"{Path(baseline).absolute()} does not exist.")
        else:
            found = self._of_folder(open_named(baseline), candidate, policy)
        if policy and _against_best(policy.checks):
            pairs = only_pairs(found).items()
            return {**found, **{name: replace(p, remarks=(_NO_HOLDERS,)) for name, p in pairs}}
        return found

    def of_holder(
        self,
        registry: Registry,
        history: History,
        version: Version,
        candidate: LoadedSuite,
        policy: Policy,
        *,
        force: bool,
    ) -> Pairs:
        """Find the baselines for promoting `version`, and keep what had to be scored."""
        incumbent = history.incumbent
        if incumbent and history.holder is None:
            log.warning(_stage_note(history.alias, incumbent))
        if incumbent is None or incumbent.number == version.number or not policy.needs_baseline:
            return without_baseline(candidate)
        keeping = replace(self, keeps_results=True)
        is_repacked = version.contents and version.contents.replaces == incumbent.number
        repacked = f"It is the model of version {incumbent.number}, packed to be served."
        try:
            found = keeping._of_version(registry, incumbent, candidate, policy)
        except NotComparableError as error:
            if is_repacked:
                return without_baseline(candidate, repacked)
            if not force:
                raise
            return without_baseline(candidate, "", str(error))
        if is_repacked and not any(each.improvements.any() for each in only_pairs(found).values()):
            return without_baseline(candidate, repacked)
        return keeping._with_former_holders(found, registry, history, candidate, policy)

    def uris(self, candidate: LoadedSuite) -> MlflowUris:
        return MlflowUris(self.registry_uri, run_folder=candidate.first.path)

    def _of_version(
        self, registry: Registry, version: Version, candidate: LoadedSuite, policy: Policy | None
    ) -> Pairs:
        name, again, seen = str(version.reference), self.reevaluation, list[StoredRun]()

        def stored(run: LoadedRun) -> StoredRun:
            may_correct = again if again and not version.contents else None
            if may_correct and may_correct.stated:
                raise NotComparableError("What is stored may be what the user sets out to correct.")
            result = open_result_to_compare(registry, version, run.manifest, self.progress)
            if may_correct and may_correct.outranks(result.manifest, run.manifest):
                raise NotComparableError("It was scored on a guess that --same-recipe contradicts.")
            seen.append(result)
            return result

        def evaluate(again: Reevaluation, sets: list[SetName]) -> StoredSuite:
            models = (run.manifest.model for run in seen if run.manifest.model.digest)
            model: ModelCard | None = next(models, None)
            if version.contents and model is None:
                model = VersionCard.find(download_version(registry, version, self.progress))
            if model and model.digest:
                fresh = again.of_checkpoint(name, model, sets, registry.uri, self.progress)
            else:
                like = candidate.first.manifest
                fresh = again.of_unrecorded(name, like, sets, registry.uri, self.progress)
            for run in fresh.runs:
                run.origin = name
            return fresh

        found, fresh = self._pairs(candidate, policy, stored, evaluate)
        if again and seen and not fresh:
            again.warn_if_ignored(name)
            theirs, ours = seen[0].manifest.model.recipe, candidate.first.manifest.model.recipe
            if again.same_recipe and not version.contents and theirs != ours:
                log.warning(
                    f"--same-recipe does not apply: {name} has a result with another recipe. If "
                    "that is wrong, state the right one with data.preprocess=… and data.classes=…."
                )
        if fresh and self.keeps_results:
            attach_all(registry, version, fresh.runs)
        return self._with_timings(found, policy, registry.uri)

    def _with_former_holders(
        self,
        found: Pairs,
        registry: Registry,
        history: History,
        candidate: LoadedSuite,
        policy: Policy,
    ) -> Pairs:
        again = self.reevaluation and self.reevaluation.for_former_holders()

        def pair_with(name: SetName, checks: list[Check], version: Version) -> Pair:
            def pairing(former: LoadedRun, run: LoadedRun) -> Pair:
                return require_metrics(pair(former, run), checks)

            one_set = LoadedSuite.of_run(candidate.runs[name])
            finder = replace(self, reevaluation=again, pairing=pairing)
            (paired,) = only_pairs(finder._of_version(registry, version, one_set, None)).values()
            return paired

        pairs = dict(found)
        for name, paired in only_pairs(found).items():
            if checks := _against_best(policy.checks_on(name)):
                with_version = partial(pair_with, name, checks)
                pairs[name] = with_former_holders(paired, name, checks, history, with_version)
        return pairs

    def _of_folder(
        self, baseline: StoredSuite, candidate: LoadedSuite, policy: Policy | None
    ) -> Pairs:
        baseline.require_finished("compare with")

        def evaluate(again: Reevaluation, sets: list[SetName]) -> StoredSuite:
            return again.of_run(baseline.first, sets, self.registry_uri, self.progress)

        found, _ = self._pairs(candidate, policy, lambda run: _like(run, baseline), evaluate)
        return self._with_timings(found, policy, self.registry_uri)

    def _pairs(
        self,
        candidate: LoadedSuite,
        policy: Policy | None,
        stored: Callable[[LoadedRun], StoredRun],
        evaluate: Callable[[Reevaluation, list[SetName]], StoredSuite],
    ) -> tuple[Pairs, StoredSuite | None]:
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


def _against_best(checks: list[Check]) -> list[Check]:
    return [check for check in checks if check.against == "best"]


def _stage_note(alias: Reference, staged: Version) -> str:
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
        log.warning(_stage_note(reference, staged))
        return staged
    return resolve(registry, reference)


def _like(candidate: LoadedRun, baseline: StoredSuite) -> StoredRun:
    """The baseline's run on the same data; else that of the same set, or else its first."""

    def likeness(run: StoredRun) -> tuple[bool, bool]:
        same_data = result_key(run.manifest) == result_key(candidate.manifest)
        return same_data, run.manifest.set_name == candidate.manifest.set_name

    return max(baseline.runs, key=likeness)


def _pair_fresh(baseline: StoredRun, candidate: LoadedRun) -> Pair:
    try:
        return pair(LoadedRun.of(baseline, "compare with"), candidate)
    except NotComparableError as error:
        raise TrackevalError(
            f"{error} The pipeline given to --reevaluate must read the candidate's data; "
            "add data.source=… to the command if it names other data."
        ) from None
