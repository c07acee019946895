"""Finding a candidate's baseline, and pairing the two on each set."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from trackeval.config.policy import Check, Policy
from trackeval.errors import NotComparableError, TrackevalError
from trackeval.gating.loaded_run import LoadedRun, LoadedSuite, SetName
from trackeval.gating.pairing import NoBaseline, Pair, Pairs, only_pairs, pair, without_baseline
from trackeval.promotion.holders import require_metrics, with_former_holders
from trackeval.promotion.reevaluate import Reevaluation
from trackeval.promotion.register import attach_all
from trackeval.promotion.timing import with_timings
from trackeval.promotion.tries import count_refused
from trackeval.registry import references
from trackeval.registry.base import Registry, Version
from trackeval.registry.history import History, read_history
from trackeval.registry.references import Reference
from trackeval.registry.results import open_result_to_compare, result_key
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import holdings, resolve, staged_holder
from trackeval.runs.listing import find_folder, open_named
from trackeval.runs.run import StoredRun
from trackeval.runs.suite import StoredSuite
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
                if reference.alias and policy and _needs_history(policy):
                    history = read_history(registry, reference)
                    return self._with_history(found, registry, history, candidate, policy)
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
        # The version may be a former holder itself, whose results are newer than the history.
        versions = history.versions | {version.number: resolve(registry, version.reference)}
        history = replace(history, versions=versions)
        return keeping._with_history(found, registry, history, candidate, policy)

    def uris(self, candidate: LoadedSuite) -> MlflowUris:
        return MlflowUris(self.registry_uri, run_folder=candidate.first.path)

    def _of_version(
        self, registry: Registry, version: Version, candidate: LoadedSuite, policy: Policy | None
    ) -> Pairs:
        again = self._again(registry.uri)

        def stored(run: LoadedRun) -> StoredRun:
            result = open_result_to_compare(registry, version, run.manifest, self.progress)
            if again and again.overrules(version, result.manifest, run.manifest):
                raise NotComparableError(f"{version.reference} was scored with another recipe.")
            return result

        found, lacking = self._pair_stored(candidate, policy, stored)
        if again and lacking:
            like = candidate.runs[lacking[0]].manifest
            fresh = again.of_version(registry, version, like, lacking)
            found |= _pair_fresh(fresh, candidate, lacking)
            if self.keeps_results:
                attach_all(registry, version, fresh.runs)
        elif again:
            again.warn_if_ignored(str(version.reference))
            if again.same_recipe and not version.contents and _has_other_recipe(found):
                log.warning(
                    f"--same-recipe does not apply: {version.reference} has a result with another "
                    "recipe. If that is wrong, state the right one with data.preprocess=… and "
                    "data.classes=…."
                )
        return with_timings(found, policy, again) if policy and again else found

    def _with_history(
        self,
        found: Pairs,
        registry: Registry,
        history: History,
        candidate: LoadedSuite,
        policy: Policy,
    ) -> Pairs:
        """Add what the alias's past bears on the verdict: refused tries, and former holders."""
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
            pairs[name] = paired = replace(
                paired, refused=count_refused(history, candidate.runs[name])
            )
            if checks := _against_best(policy.checks_on(name)):
                with_version = partial(pair_with, name, checks)
                pairs[name] = with_former_holders(paired, name, checks, history, with_version)
        return pairs

    def _of_folder(
        self, baseline: StoredSuite, candidate: LoadedSuite, policy: Policy | None
    ) -> Pairs:
        baseline.require_finished("compare with")
        again = self._again(self.registry_uri)
        found, lacking = self._pair_stored(candidate, policy, lambda run: _like(run, baseline))
        if again and lacking:
            found |= _pair_fresh(again.of_run(baseline.first, lacking), candidate, lacking)
        return with_timings(found, policy, again) if policy and again else found

    def _again(self, registry_uri: str | None) -> Reevaluation | None:
        again = self.reevaluation
        return again and replace(again, registry_uri=registry_uri, progress=self.progress)

    def _pair_stored(
        self,
        candidate: LoadedSuite,
        policy: Policy | None,
        stored: Callable[[LoadedRun], StoredRun],
    ) -> tuple[dict[SetName, Pair | NoBaseline], list[SetName]]:
        """Return the pairs with stored results, and the sets that are still to be scored."""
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
        return found, lacking


def _has_other_recipe(found: Pairs) -> bool:
    sides = (
        (each.baseline.manifest, each.candidate.manifest) for each in only_pairs(found).values()
    )
    return any(old.model.recipe_digest != new.model.recipe_digest for old, new in sides)


def _needs_history(policy: Policy) -> bool:
    counts_tries = policy.candidates == "auto" and policy.needs_baseline
    return counts_tries or bool(_against_best(policy.checks))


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


def _pair_fresh(fresh: StoredSuite, candidate: LoadedSuite, sets: list[SetName]) -> Pairs:
    runs = {name: candidate.runs[name] for name in sets}
    try:
        return {n: pair(LoadedRun.of(_like(r, fresh), "compare with"), r) for n, r in runs.items()}
    except NotComparableError as error:
        raise TrackevalError(
            f"{error} The pipeline given to --reevaluate must read the candidate's data; "
            "add data.source=… to the command if it names other data."
        ) from None
