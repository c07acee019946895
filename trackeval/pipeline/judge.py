"""Finding a candidate's baseline and gating against it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trackeval.config.reader import read_pipeline
from trackeval.errors import NotComparableError, TrackevalError, UsageError
from trackeval.gating.comparison import compare_pair
from trackeval.gating.pairing import Pair, Scored, pair
from trackeval.gating.policy import Policy
from trackeval.gating.results import Comparison, Verdict
from trackeval.gating.verdict import decide, require_absolute_check
from trackeval.pipeline.opening import open_any
from trackeval.pipeline.reevaluate import Reevaluation
from trackeval.registry import references
from trackeval.registry.base import Registry, Version
from trackeval.registry.lookup import comparable_result
from trackeval.registry.results import attach, open_result, result_key
from trackeval.registry.stores import Stores, open_registry
from trackeval.registry.versions import holdings, resolve
from trackeval.runs.run import Run, find_folder
from trackeval.support.progress import Progress


@dataclass(frozen=True)
class Judge:
    run: Run
    candidate: Scored
    progress: Progress
    registry_uri: str | None = None
    reevaluation: Reevaluation | None = None

    def gate(
        self, policy: Policy, baseline: str | Run | None, allow_no_baseline: bool
    ) -> tuple[Verdict, Pair | None]:
        relative = any(check.margin is not None for check in policy.checks)
        if baseline is None and relative and not allow_no_baseline:
            raise UsageError(
                "The policy has checks against a baseline. Name one with --baseline, or pass "
                "--allow-no-baseline to skip them."
            )
        found = (
            "No baseline was named." if baseline is None else self.find(baseline, allow_no_baseline)
        )
        if isinstance(found, Pair):
            return decide(policy, self.candidate, found), found
        require_absolute_check(policy, found)
        return decide(policy, self.candidate, None, found if relative else None), None

    def find(self, baseline: str | Run, may_be_absent: bool = False) -> Pair | str:
        """Return the pair or, for a baseline that may be absent and is, words that say so."""
        if isinstance(baseline, Run):
            return self._against_run(baseline)
        if references.is_reference(baseline):
            reference = references.parse(baseline)
            with open_registry(reference, Stores(self.registry_uri, run=self.run)) as registry:
                if may_be_absent and reference.names_a_version and not registry.find(reference):
                    return f"{reference} does not exist. {holdings(registry)}"
                return self.against_version(registry, resolve(registry, reference))
        if may_be_absent and not find_folder(baseline).exists():
            return f"{Path(baseline).absolute()} does not exist."
        return self._against_run(Run(find_folder(baseline)))

    def against_version(self, registry: Registry, version: Version, *, keep: bool = False) -> Pair:
        """With `keep`, a result that had to be evaluated first is attached to the version."""
        results = version.of_kind("result")
        entry = comparable_result(version, result_key(self.run)) or (
            results[-1] if results else None
        )
        stored = open_result(registry, version, entry, self.progress) if entry else None
        try:
            if stored is None:
                raise NotComparableError(f"{version.reference} has no results.")
            return self._pair(stored)
        except NotComparableError:
            if self.reevaluation is None:
                raise
        model = stored.manifest["model"] if stored else None
        fresh = self.reevaluation.of_checkpoint(
            str(version.reference), model, registry.uri, self.progress
        )
        fresh.origin = str(version.reference)
        paired = self._pair_fresh(fresh)
        if keep:
            attach(registry, version, fresh)
        return paired

    def _against_run(self, baseline: Run) -> Pair:
        try:
            return self._pair(baseline)
        except NotComparableError:
            if self.reevaluation is None:
                raise
        return self._pair_fresh(
            self.reevaluation.of_run(baseline, self.registry_uri, self.progress)
        )

    def _pair(self, baseline: Run) -> Pair:
        return pair(Scored.of(baseline, "compare with"), self.candidate)

    def _pair_fresh(self, baseline: Run) -> Pair:
        try:
            return self._pair(baseline)
        except NotComparableError as error:
            raise TrackevalError(
                f"{error} The pipeline given to --reevaluate must read the candidate's data; "
                "add data.source=… to the command if it names other data."
            ) from None


def make_judge(
    run: Run,
    progress: Progress,
    registry_uri: str | None = None,
    reevaluate: Path | None = None,
    overrides: Sequence[str] = (),
) -> Judge:
    if overrides and not reevaluate:
        raise UsageError(f"Unexpected {overrides[0]!r}: KEY=VALUE applies only with --reevaluate.")
    reevaluation = None
    if reevaluate:
        read_pipeline(
            reevaluate, overrides, checkpoint="baseline"
        )  # A mistake shows even if unused.
        reevaluation = Reevaluation(reevaluate, overrides)
    return Judge(run, Scored.of(run, "judge"), progress, registry_uri, reevaluation)


def compare_runs(
    baseline: str | Run,
    candidates: Sequence[str | Run],
    registry_uri: str | None,
    progress: Progress,
) -> list[Comparison]:
    comparisons = []
    for candidate in candidates:
        judge = make_judge(open_any(candidate, registry_uri, progress), progress, registry_uri)
        paired = judge.find(baseline)
        assert isinstance(paired, Pair)
        comparisons.append(compare_pair(paired))
    return comparisons
