"""`--stop-early`: making the rule that ends a run once it is sure to fail its policy."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trackeval.config.policy import Policy
from trackeval.engine.stopping import StopRule, as_run, warn_not_stopping
from trackeval.errors import NotComparableError, brief
from trackeval.gating.early_stop import ALPHA, EarlyStop, watches_of
from trackeval.gating.loaded_run import LoadedSuite
from trackeval.gating.pairing import only_pairs, pair
from trackeval.promotion.baseline import Baselines
from trackeval.summary.groups import has_column
from trackeval.utils.progress import Progress

if TYPE_CHECKING:
    from trackeval.engine.evaluation import Evaluation


def policy_rule(
    policy: Policy,
    baseline: str | None,
    registry_uri: str | None,
    evaluation: Evaluation,
    progress: Progress,
) -> StopRule | None:
    """Make the stop rule for a policy. Warn and return None if the run cannot stop early."""
    name, place = evaluation.manifest.set_name, evaluation.manifest.suite
    with progress.phase("listing the samples"):
        listed, paired = as_run(evaluation), None
    if baseline and any(check.has_margin for check in policy.checks_on(name)):
        try:
            # Samples are followed by their place, so the baseline must have every one.
            found = Baselines(progress, registry_uri, pairing=pair).resolve(
                baseline, LoadedSuite.of_run(listed), policy, may_be_absent=True
            )
        except NotComparableError as error:
            warn_not_stopping(brief(error))
            return None
        paired = only_pairs(found).get(name)
    if paired and policy.group and has_column(policy.group, [*listed.records, *paired.aligned]):
        paired = paired.grouped_by(policy.group)
    if not (watches := watches_of(policy, listed, paired)):
        warn_not_stopping(
            "that takes a blocking check on the whole data, of a mean with bounds such as accuracy"
        )
        return None
    return EarlyStop(
        listed.records, watches, policy.confidence, ALPHA / len(place.sets) if place else ALPHA
    )
