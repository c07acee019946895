"""How the checkpoint scores on a random part of the data, for `init` to set a policy by."""

import math
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from trackeval.distributed.group import ProcessGroup
from trackeval.engine.evaluation import Evaluation
from trackeval.engine.loop import evaluate
from trackeval.errors import TrackevalError, brief
from trackeval.gating.equal_models import EqualModels
from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.pairing import Pair
from trackeval.predict.doubts import Doubt
from trackeval.runs.manifest import Stop
from trackeval.runs.records import Records
from trackeval.runs.summary import Summary
from trackeval.runs.writer import RunWriter
from trackeval.summary.groups import presumed_group
from trackeval.tasks import scoring_for
from trackeval.utils.progress import Progress, log

_MOST_SAMPLES, _MOST_SECONDS = 2000, 30
_FEWEST_SAMPLES = 20


def measure(evaluation: Evaluation, group: ProcessGroup, progress: Progress) -> EqualModels | None:
    """Score the model on a random part of the data, as the basis of a policy's margins.

    Return None if there is no headline metric, or if a fair sample would take too long. Rows are
    grouped by the declared column, or else by one that looks like a group.
    """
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
    (summary := Summary()).add_remarks([*evaluation.warnings, *scoring.remarks(records)])
    _check_doubts(summary.doubts)
    total = data.info.samples or records.rows
    if records.rows < min(total, _FEWEST_SAMPLES) or not math.isfinite(metric(records)):
        return None
    manifest = evaluation.manifest.model_copy(deep=True)
    run = LoadedRun("this checkpoint", manifest, summary, records, Path())
    if manifest.data.group is None:
        manifest.data.group = presumed_group(records, scoring.sample_score(records))
    return EqualModels(run, Pair(run, run, records, True).sampling, total=total)


def _check_doubts(doubts: list[Doubt]) -> None:
    """Warn of the doubts, but refuse a wrong order of classes, which would spoil every score."""
    for doubt in doubts:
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
