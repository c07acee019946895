"""`summarize`: other metrics or slices from a stored run's records, as a new run."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from trackeval.config.documents import Document
from trackeval.config.pipeline import NonEmpty, Summarize
from trackeval.config.reader import apply_overrides, resolve_config
from trackeval.engine.finish import finish_run
from trackeval.engine.suite import write_suite_report
from trackeval.errors import UsageError, listing
from trackeval.predict.card import CODE
from trackeval.predict.documents import Section
from trackeval.runs.journal import JournalReader
from trackeval.runs.manifest import Manifest, SuitePlace
from trackeval.runs.records import Records
from trackeval.runs.run import StoredRun
from trackeval.runs.suite import StoredSuite, read_suite
from trackeval.runs.suite_writer import open_suite
from trackeval.runs.summary import Summary
from trackeval.runs.sweep_size import sweep_size, write_sweep_size
from trackeval.runs.writer import RunWriter
from trackeval.stats.latency import LATENCIES
from trackeval.stats.metric import Metric
from trackeval.summary.custom_metrics import with_values
from trackeval.summary.groups import group_column
from trackeval.summary.scoring import choose_metrics
from trackeval.summary.slices import slice_column
from trackeval.tasks import scoring_for
from trackeval.utils.progress import log

_NOT_INHERITED = {"records", "pictures", "pictures_dropped", "identity", "shuffled", "suite"}
_FACTS = {"seconds", "throughput", "fast_path", "skipped", "doubts", "warnings", "latency"}


class _Data(Section):
    group: NonEmpty | None = None
    positive: NonEmpty | None = None


class _Settings(Section):
    """The keys of a pipeline that need no model."""

    data: _Data = _Data()
    summarize: Summarize = Summarize()


def resummarize(stored: StoredSuite, overrides: Sequence[str], out: Path | None) -> StoredSuite:
    stored.require_finished("summarize")
    if not stored.is_suite:
        return StoredSuite.of([_resummarize(stored.first, overrides, out, None)])
    with open_suite(out, stored.manifest.name, list(stored.sets)) as suite:
        for name, run in stored.sets.items():
            place = SuitePlace(id=suite.id, set=name, sets=suite.manifest.sets)
            _resummarize(run, overrides, suite.path / name, place)
        write_suite_report(read_suite(suite.path))
    return read_suite(suite.path)


def _resummarize(
    run: StoredRun, overrides: Sequence[str], out: Path | None, place: SuitePlace | None
) -> StoredRun:
    given, scoring = _read_settings(overrides), scoring_for(run.manifest)
    settings = given.summarize
    known = [name for name in run.metrics if scoring.known_metric(name)]
    if not settings.metrics and (lost := [n for n in run.metrics if n not in (*known, *LATENCIES)]):
        log.warning(f"Left out {listing(lost)}. To keep such a metric, name it as file.py:name.")
    kept = {"metrics": known or None, "slices": list(run.summary.slices)}
    settings = Summarize.model_validate(kept | settings.model_dump(exclude_unset=True))

    manifest = Manifest(**run.manifest.model_dump(exclude_unset=True, exclude=_NOT_INHERITED))
    manifest.derived_from = run.id
    if place:
        manifest.suite = place
    if given.data.positive:
        manifest = manifest.model_copy(update={"positive": given.data.positive})
    if "group" in given.data.model_fields_set:
        manifest.data.group = given.data.group
    if manifest.pipeline:
        manifest.pipeline["data"]["group"] = manifest.data.group
        manifest.pipeline["summarize"] = settings.model_dump()
    if manifest.command:
        manifest.command += overrides
    metrics, table = usable_metrics(manifest, run.records(), settings)
    facts = Summary(**run.summary.model_dump(exclude_unset=True, include=_FACTS))
    facts.metrics = {name: run.metrics[name] for name in LATENCIES if name in run.metrics}
    with RunWriter(out, manifest) as writer:
        code = run.path / CODE
        files = filter(Path.is_file, code.rglob("*"))
        writer.add_code({path.relative_to(code).as_posix(): path.read_bytes() for path in files})
        if (size := sweep_size(run.path)) > 1:
            write_sweep_size(writer.path, size)
        writer.add_records(table)
        for step in JournalReader(run.path).steps():
            writer.add_step(step["step"], step["samples"], step["metrics"])
        finish_run(writer, run.status, metrics, settings.slices, facts)
    return StoredRun(writer.path)


def _read_settings(overrides: Sequence[str]) -> _Settings:
    keys = ("summarize.", "summarize=", "data.group=", "data.positive=")
    if others := [text.partition("=")[0] for text in overrides if not text.startswith(keys)]:
        raise UsageError(
            "`summarize` takes only summarize.metrics, summarize.slices, data.group and "
            f"data.positive, not {others[0]}."
        )
    apply_overrides(document := Document(), overrides)
    return resolve_config(document, _Settings).settings


def usable_metrics(
    manifest: Manifest, table: pa.Table, settings: Summarize
) -> tuple[list[Metric], pa.Table]:
    """Return the metrics that the records allow, and the records with custom means added."""
    metrics, custom = choose_metrics(scoring_for(manifest), settings.metrics)
    if not metrics:
        raise UsageError("The run's metrics need their code. Set summarize.metrics=file.py:name.")
    records = Records(with_values(table, custom))
    for name in settings.slices:
        slice_column(name, records)
    if manifest.data.group:
        group_column(manifest.data.group, records)
    for metric in metrics if settings.metrics else ():
        if lacking := [name for name in metric.columns if name not in records]:
            raise UsageError(
                f"{metric.name} needs `{lacking[0]}` for every sample, which these predictions "
                "lack. Add that column to the file, or remove the metric."
            )
    return [metric for metric in metrics if metric.applies_to(records)], records.table
