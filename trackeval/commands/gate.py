"""`gate` and `compare`: a candidate against its baseline."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from trackeval.commands.open_run import open_any
from trackeval.config.policy import Policy
from trackeval.errors import (
    NotComparableError,
    NoWeightsError,
    OtherClassesError,
    TrackevalError,
    UsageError,
)
from trackeval.gating.comparison import compare_pair, compare_suite
from trackeval.gating.loaded_run import LoadedSuite, SetName
from trackeval.gating.outcomes import ComparisonResult, GateResult
from trackeval.gating.pairing import Pair, only_pairs, without_baseline
from trackeval.gating.shared import pair_shared
from trackeval.gating.verdict import check_policy, decide, grouped_pairs, require_absolute_check
from trackeval.promotion.baseline import Baselines
from trackeval.runs.suite import StoredSuite
from trackeval.utils.secrets import redact


def gate(
    candidate: LoadedSuite,
    policy: Policy,
    baseline: str | StoredSuite | None,
    baselines: Baselines,
    *,
    allow_no_baseline: bool,
) -> tuple[GateResult, dict[SetName, Pair]]:
    """Judge a candidate by a policy. Return the verdict, and the pairs that were compared."""
    check_policy(policy, candidate)  # Before a baseline is fetched or scored.
    found = without_baseline(candidate, "No baseline was named.")
    if baseline is not None:
        found = baselines.resolve(baseline, candidate, policy, may_be_absent=allow_no_baseline)
    else:
        require_baseline(policy, allow_no_baseline)
    if not only_pairs(found):
        require_absolute_check(policy, candidate, " ".join(next(iter(found.values())).notes()))
        found = found if policy.needs_baseline else without_baseline(candidate)
    pairs = grouped_pairs(policy, candidate, found)
    return decide(policy, candidate, {**found, **pairs}), pairs


def require_baseline(policy: Policy, allow_no_baseline: bool) -> None:
    if policy.needs_baseline and not allow_no_baseline:
        raise UsageError(
            "The policy has checks against a baseline. Name one with --baseline, or pass "
            "--allow-no-baseline to skip them."
        )


def compare(
    baseline: str | StoredSuite,
    candidate: str | StoredSuite,
    baselines: Baselines,
    *,
    shared: bool = False,
) -> ComparisonResult:
    stored = open_any(candidate, baselines.registry_uri, baselines.progress)
    loaded = LoadedSuite.of(stored, "compare or gate")
    baselines = replace(baselines, pairing=pair_shared) if shared else baselines
    pairs = only_pairs(baselines.resolve(baseline, loaded))
    return (
        compare_suite(loaded, pairs)
        if loaded.is_suite
        else compare_pair(next(iter(pairs.values())))
    )


@contextmanager
def offering_reevaluation(
    run: StoredSuite, command: list[str], registry_uri: str | None
) -> Iterator[None]:
    """Add to the error of a baseline that is not comparable how `command` could go on."""
    try:
        yield
    except OtherClassesError:
        raise
    except NotComparableError as error:
        words = ["trackeval", *command, *(["--registry-uri", registry_uri] if registry_uri else [])]
        manifests = [each.manifest for each in run.runs]
        if not manifests[0].model.digest:
            raise TrackevalError(
                f"{error} Import the candidate with the baseline's samples and settings, or score "
                "the baseline on the candidate's."
            ) from None
        if isinstance(error, NoWeightsError):
            raise TrackevalError(
                f"{error} The baseline has no weights to score again, so import or run it on the "
                "candidate's samples and settings, or score the candidate on the baseline's."
            ) from None
        if not manifests[0].pipeline_file and manifests[0].command:
            raise TrackevalError(
                f"{error} To score the baseline's weights on the candidate's data, repeat the "
                "candidate's `run` with --policy, --baseline and --reevaluate."
            ) from None
        words += ["--reevaluate", manifests[0].pipeline_file or "PIPELINE"]
        for manifest in manifests:
            key = f"sets.{manifest.set_name}." if manifest.suite else "data."
            sources = (word for word in manifest.command if word.startswith("data.source="))
            words += [key + word.removeprefix("data.") for word in sources]
        again = redact(shlex.join(words), registry_uri or "")
        raise TrackevalError(
            f"{error} To score the baseline's weights on the candidate's data: {again}"
        ) from None
