"""Finding a candidate's baseline, and pairing the two on each set."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from trackeval.config.policy import Check, Policy
from trackeval.errors import NotComparableError, OtherClassesError, TrackevalError
from trackeval.gating.data_changes import describe_changes
from trackeval.gating.loaded_run import LoadedRun, LoadedSuite, SetName
from trackeval.gating.new_classes import doubt_new_classes, pair_on_known_classes
from trackeval.gating.pairing import Pair, Pairs, only_pairs, without_baseline
from trackeval.gating.precision import may_be_understated
from trackeval.promotion.baseline_sources import (
    BaselineSource,
    FolderSource,
    VersionSource,
    most_alike,
)
from trackeval.promotion.holders import require_metrics, with_former_holders
from trackeval.promotion.reevaluate import Reevaluation
from trackeval.promotion.register import attach_all
from trackeval.promotion.rescored import find_kept, keep
from trackeval.promotion.rolled_back import rollback_notes
from trackeval.promotion.timing import with_timings
from trackeval.promotion.tries import count_refused
from trackeval.registry import references
from trackeval.registry.base import Registry, Version
from trackeval.registry.history import History, read_history
from trackeval.registry.references import Reference
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import holdings, resolve, staged_holder
from trackeval.runs.listing import find_folder, open_named
from trackeval.runs.run import StoredRun
from trackeval.runs.suite import StoredSuite, open_folder
from trackeval.utils.progress import Progress, log

_NO_HOLDERS = "The baseline is not an alias, so `against: best` has no earlier holder to add."


@dataclass(frozen=True)
class Baselines:
    """Where baselines are looked for, and how one that is not comparable is scored again."""

    progress: Progress
    registry_uri: str | None = None
    reevaluation: Reevaluation | None = None
    pairing: Callable[[LoadedRun, LoadedRun], Pair] = pair_on_known_classes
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
                if reference.alias and policy and policy.needs_baseline:
                    history = read_history(registry, reference)
                    weights = candidate.first.manifest.model.digest
                    found = _noting(found, *rollback_notes(history, weights))
                    return self._with_history(found, registry, history, candidate, policy)
        elif may_be_absent and not find_folder(baseline).exists():
            return without_baseline(candidate, f"{Path(baseline).absolute()} does not exist.")
        else:
            found = self._of_folder(open_named(baseline), candidate, policy)
        return _noting(found, _NO_HOLDERS) if policy and _against_best(policy.checks) else found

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
        source = VersionSource(registry, version, again, self.progress)
        found, scored = self._pairs(candidate, policy, source)
        if not scored:
            source.warn_of_unused_options(candidate.first.manifest)
        elif self.keeps_results:
            attach_all(registry, version, scored)
        return with_timings(found, candidate, policy, again) if policy and again else found

    def _with_history(
        self,
        found: Pairs,
        registry: Registry,
        history: History,
        candidate: LoadedSuite,
        policy: Policy,
    ) -> Pairs:
        """Add what the policy needs of the alias's past: refused tries, and former holders."""
        again = self.reevaluation and self.reevaluation.for_former_holders()

        def pair_with(name: SetName, checks: list[Check], version: Version) -> Pair:
            def pairing(former: LoadedRun, run: LoadedRun) -> Pair:
                return require_metrics(self.pairing(former, run), checks)

            one_set = LoadedSuite.of_run(candidate.runs[name])
            finder = replace(self, reevaluation=again, pairing=pairing)
            (paired,) = only_pairs(finder._of_version(registry, version, one_set, None)).values()
            return paired

        pairs = dict(found)
        for name, paired in only_pairs(found).items():
            if policy.candidates == "auto":
                refused = count_refused(history, candidate.runs[name])
                pairs[name] = paired = replace(paired, refused=refused)
            if checks := _against_best(policy.checks_on(name)):
                with_version = partial(pair_with, name, checks)
                pairs[name] = with_former_holders(paired, name, checks, history, with_version)
        return pairs

    def _of_folder(
        self, baseline: StoredSuite, candidate: LoadedSuite, policy: Policy | None
    ) -> Pairs:
        baseline.require_finished("compare with")
        again = self._again(self.registry_uri)
        found, _ = self._pairs(candidate, policy, FolderSource(baseline, again))
        return with_timings(found, candidate, policy, again) if policy and again else found

    def _again(self, registry_uri: str | None) -> Reevaluation | None:
        again = self.reevaluation
        return again and replace(again, registry_uri=registry_uri, progress=self.progress)

    def _pairs(
        self, candidate: LoadedSuite, policy: Policy | None, source: BaselineSource
    ) -> tuple[Pairs, list[StoredRun]]:
        """Pair each set with the baseline, scoring it on those that it lacks and a check needs.

        Return the pairs, and the runs that took the place of the baseline's stored results.
        """
        found, lacking, scored = dict(without_baseline(candidate)), [], []
        stored: dict[SetName, LoadedRun] = {}
        for name, run in candidate.runs.items():
            try:
                stored[name] = LoadedRun.of(source.stored(run), "compare with")
                paired = self.pairing(stored[name], run)
                if not (self.reevaluation and may_be_understated(paired)):
                    found[name] = paired
                    continue
                refusal = None  # It is comparable, but is to be scored in another precision.
            except NotComparableError as error:
                refusal = error
            checks = policy.checks_on(name) if policy and candidate.is_suite else None
            if checks is not None and not any(check.needs_baseline for check in checks):
                continue
            if kept := self._kept(source, run):
                scored.append(kept[0])
                found[name] = kept[1]
            elif refusal and (not self.reevaluation or isinstance(refusal, OtherClassesError)):
                where = f"In the set {name}: " if candidate.is_suite else ""
                raise type(refusal)(f"{where}{refusal}")
            else:
                lacking.append(name)
        if lacking and source.again:
            again = _in_fair_precision(source.again, candidate.first, stored.values())
            fresh = source.score(again, {n: candidate.runs[n] for n in lacking})
            for name in lacking:
                scored.append(own := most_alike(candidate.runs[name], fresh))
                found[name] = _pair_fresh(own, candidate.runs[name])
                keep(own, candidate.runs[name].manifest)
        for name, paired in only_pairs(found).items() if policy else ():
            found[name] = _with_changes(paired, stored.get(name), candidate.runs[name], source)
        return found, scored

    def _kept(self, source: BaselineSource, candidate: LoadedRun) -> tuple[StoredRun, Pair] | None:
        """Find the run in which an earlier command scored the baseline on this data."""
        if (model := source.model()) and (run := find_kept(model, candidate.manifest)):
            run.origin = source.origin
            with suppress(NotComparableError):
                paired = self.pairing(LoadedRun.of(run, "compare with"), candidate)
                note = f"The baseline was scored on this data before, in the run {run.id}."
                return run, replace(paired, remarks=(*paired.remarks, note))
        return None


def pin_baseline(baseline: str, uris: MlflowUris, *, may_be_absent: bool) -> str | None:
    """Check a baseline before a run, and name it so that `latest` cannot come to mean that run."""
    if references.is_reference(baseline):
        reference = references.parse(baseline)
        with open_registry(reference, uris) as registry:
            if may_be_absent and not registry.find(reference):
                return baseline
            version = resolve(registry, reference)
        return baseline if reference.alias else str(version.reference)
    if may_be_absent and not find_folder(baseline).exists():
        return None if baseline == "latest" else baseline
    open_folder(folder := find_folder(baseline)).require_finished("compare with")
    return str(folder)


def _in_fair_precision(
    again: Reevaluation, candidate: LoadedRun, results: Iterable[LoadedRun]
) -> Reevaluation:
    """Score a baseline in the candidate's precision, unless that would lower its own."""
    precision = candidate.manifest.model.precision
    was_half = any(each.manifest.model.precision != "fp32" for each in results)
    return again.in_precision(precision) if precision == "fp32" or was_half else again


def _with_changes(
    paired: Pair, stored: LoadedRun | None, whole: LoadedRun, source: BaselineSource
) -> Pair:
    """Say how the candidate's data differs from that of the baseline's stored result."""
    if stored is None:
        return paired
    if paired.new_classes:
        # A result that was scored for this very change no longer shows what the data was.
        stored = source.original(whole) or stored
        paired = replace(paired, baseline_doubts=tuple(doubt_new_classes(stored, whole)))
    is_unchanged = stored is paired.baseline and not paired.new_classes
    if is_unchanged or stored.manifest.set_name != whole.manifest.set_name:
        return paired
    return replace(paired, remarks=(*describe_changes(stored, whole), *paired.remarks))


def _noting(found: Pairs, *notes: str) -> Pairs:
    pairs = only_pairs(found).items()
    return {**found, **{name: replace(p, remarks=(*p.remarks, *notes)) for name, p in pairs}}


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


def _pair_fresh(baseline: StoredRun, candidate: LoadedRun) -> Pair:
    try:
        return pair_on_known_classes(LoadedRun.of(baseline, "compare with"), candidate)
    except OtherClassesError:
        raise
    except NotComparableError as error:
        raise TrackevalError(
            f"{error} The pipeline given to --reevaluate must read the candidate's data; "
            "add data.source=… to the command if it names other data."
        ) from None
