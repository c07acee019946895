"""How the checkpoint scores on a random part of the data, for `init` to set a policy by."""

import math
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trackeval.distributed.group import ProcessGroup
from trackeval.engine.evaluation import Evaluation
from trackeval.engine.loop import evaluate
from trackeval.errors import TrackevalError, brief
from trackeval.predict.doubts import (
    Remark,
    doubts_among,
)
from trackeval.runs.manifest import Stop
from trackeval.runs.records import Records
from trackeval.runs.writer import RunWriter
from trackeval.stats.intervals import interval
from trackeval.summary.groups import likely_groups, named_group, sampling_of
from trackeval.tasks import scoring_for
from trackeval.utils.progress import Progress, log

_MOST_SAMPLES, _MOST_SECONDS = 2000, 30
_FEWEST_SAMPLES = 20


@dataclass(frozen=True)
class Measured:
    """The headline metric on some or all of the samples."""

    value: float
    deviation: float
    """Of one sample's value; for a metric that is no mean, what would give the same error."""
    samples: int
    group: str | None
    """The declared group, or else a column that looks like one."""
    effect: float
    """About how many samples of the whole data count as one in a gate."""


def measure(evaluation: Evaluation, group: ProcessGroup, progress: Progress) -> Measured | None:
    """None if there is no headline metric, or if a fair sample would take too long."""
    scoring, data = scoring_for(evaluation.manifest), evaluation.data
    metric = scoring.headline
    inputs = data.info.model_inputs or data.info.samples or _MOST_SAMPLES + 1
    if metric is None or (not data.can_shuffle and inputs > _MOST_SAMPLES):
        return None
    try:
        records = _some_records(replace(evaluation, callbacks=[]), group, progress)
    except TrackevalError as error:
        log.warning(f"The score could not be measured: {brief(error)}.")
        return None
    _check_doubts([*evaluation.warnings, *scoring.remarks(records)])
    total = data.info.samples or records.rows
    if records.rows < min(total, _FEWEST_SAMPLES):
        return None
    value, name = metric(records), evaluation.manifest.data.group
    if not math.isfinite(value):
        return None
    values = np.nan_to_num(scoring.sample_score(records))
    deviation = float(values.std())
    if metric.per_sample is None:
        low, high = interval(metric, records, value) or (value, value)
        deviation = (high - low) / (2 * 1.96) * math.sqrt(records.rows)
    sampling = sampling_of(records, name)
    if name is None:
        name = named_group(records) or next(iter(likely_groups(records, values, sampling)), None)
        sampling = sampling_of(records, name)
    effect = 1.0
    if sampling.groups is not None:
        spread = sampling.spread(values)
        # A group has that many more rows in the whole data than in this part of it.
        effect += (sampling.paired_effect(spread, [spread]) - 1) * total / records.rows
    return Measured(value, deviation, records.rows, name, effect)


def _check_doubts(remarks: list[Remark]) -> None:
    """A pipeline with the classes in the wrong order would make every later score wrong."""
    for doubt in doubts_among(remarks):
        if doubt.name == "class-order":
            raise TrackevalError(f"Nothing was written. {doubt.text}")
        log.warning(str(doubt))


def _some_records(evaluation: Evaluation, group: ProcessGroup, progress: Progress) -> Records:
    until, seen, shuffled = time.monotonic() + _MOST_SECONDS, 0, evaluation.data.can_shuffle

    def enough(records: Records) -> Stop | None:
        nonlocal seen
        seen += records.rows
        return Stop(reason="enough") if seen >= _MOST_SAMPLES or time.monotonic() > until else None

    manifest = evaluation.manifest.model_copy(update={"shuffled": shuffled})
    with (
        tempfile.TemporaryDirectory() as folder,
        RunWriter(Path(folder), manifest, listed=False) as writer,
    ):
        evaluate(evaluation, writer, group, progress, enough if shuffled else None)
        return Records(writer.stored_records().table)
