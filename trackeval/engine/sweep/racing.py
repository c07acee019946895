"""`sweep --stop-early`: a first look at each checkpoint, and dropping those that cannot win."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trackeval.config.policy import Check
from trackeval.engine.stopping import StopRule, as_run, warn_not_stopping
from trackeval.engine.sweep.state import SweepState
from trackeval.errors import NotComparableError
from trackeval.gating.early_stop import ALPHA, EarlyStop, Watch, can_follow
from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.pairing import pair
from trackeval.runs.manifest import Stop
from trackeval.runs.records import Records
from trackeval.stats.metric import Metric
from trackeval.tasks import scoring_for
from trackeval.utils.progress import Progress

if TYPE_CHECKING:
    from trackeval.engine.evaluation import Evaluation

_PILOT_SAMPLES = 256


class Pilot:
    """Stops a run after a few samples, and keeps its score on them."""

    def __init__(self, metric: Metric, samples: int) -> None:
        self._metric, self._wanted = metric, min(_PILOT_SAMPLES, samples // 10)
        self._total, self._seen = 0.0, 0

    @classmethod
    def of(cls, evaluation: Evaluation) -> Pilot | None:
        """Make a pilot, or return None if the run cannot be stopped or has only one batch."""
        metric, samples = _ranking_metric(evaluation), evaluation.data.info.samples or 0
        can_stop = evaluation.data.can_shuffle and samples > evaluation.batch_size
        is_fitting = evaluation.manifest.threshold and evaluation.manifest.threshold.in_sample
        return cls(metric, samples) if metric and can_stop and not is_fitting else None

    @property
    def score(self) -> float:
        sign = 1 if self._metric.higher_is_better else -1
        return sign * self._total / self._seen if self._seen else -math.inf

    def __call__(self, records: Records) -> Stop | None:
        self._total += self._metric.values(records).sum()
        self._seen += records.rows
        return Stop(reason="it waits for its turn") if self._seen >= self._wanted else None


@dataclass(frozen=True)
class BestSoFar:
    """Makes the rule that stops a run once it cannot beat the best finished one."""

    state: SweepState

    def __call__(self, evaluation: Evaluation, progress: Progress) -> StopRule | None:
        if (place := evaluation.manifest.suite) and place.set != place.sets[0]:
            return None  # A suite is ranked by its first set.
        if (metric := _ranking_metric(evaluation)) is None:
            warn_not_stopping("the first metric is not a mean with bounds, as accuracy is")
            return None
        sign = 1 if metric.higher_is_better else -1
        scores = [(run.metrics.get(metric.name), run) for run in self.state.first_runs().values()]
        ranked = sorted((s for s in scores if s[0] is not None), key=lambda s: -sign * (s[0] or 0))
        for _, best in ranked:
            with progress.phase("listing the samples"), suppress(NotComparableError):
                rival = pair(LoadedRun.of(best, "compare with"), as_run(evaluation))
                check = Check(metric=metric.name, max_regression=0, method="point")
                # Any of the others may be the one that the true best is held against.
                alpha = ALPHA / max(1, self.state.size - 1)
                watch = Watch(0, check, metric, sign, 0, rival)
                return EarlyStop(evaluation.listed, [watch], 0.95, alpha)
        return None


def _ranking_metric(evaluation: Evaluation) -> Metric | None:
    """Return the metric that the leaderboard ranks by, or None if it cannot stop a run."""
    scoring = scoring_for(evaluation.manifest)
    known = filter(None, (scoring.known_metric(metric.name) for metric in evaluation.metrics))
    metric = next(known, None)
    return metric if metric and can_follow(metric) else None
