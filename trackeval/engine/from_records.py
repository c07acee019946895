"""Making a run without a model, from imported predictions or from a stored run's records."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import pyarrow as pa

from trackeval.config.pipeline import NonEmpty, Pipeline, Summarize
from trackeval.data.photos import photos_by_id
from trackeval.distributed.group import Layout
from trackeval.engine.finish import finish_run
from trackeval.errors import UsageError, listing
from trackeval.predict.card import CODE
from trackeval.predict.documents import Section
from trackeval.predict.recipe import Recipe
from trackeval.runs.journal import JournalReader
from trackeval.runs.manifest import DataIdentity, Manifest, ModelInfo, SuitePlace
from trackeval.runs.records import Records
from trackeval.runs.run import StoredRun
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
from trackeval.tasks.spec import Imported
from trackeval.utils.progress import log

_NOT_INHERITED = {"records", "pictures", "pictures_dropped", "identity", "shuffled", "suite"}
_FACTS = {"seconds", "throughput", "fast_path", "skipped", "doubts", "warnings", "latency"}


class _Data(Section):
    group: NonEmpty | None = None
    positive: NonEmpty | None = None


class SummarySettings(Section):
    """The keys of a pipeline that need no model."""

    data: _Data = _Data()
    summarize: Summarize = Summarize()


def write_imported(
    path: Path, imported: Imported, settings: Pipeline, arguments: Sequence[str], out: Path | None
) -> StoredRun:
    """Store the predictions of a file as a run. `arguments` followed the file in the command."""
    _add_photos(imported, getattr(settings.data, "images", None))
    source = str(path.absolute())
    group = settings.data.model_dump(include={"group"}, exclude_none=True)
    manifest = Manifest(
        name=path.stem,
        task=imported.kind,
        command=["trackeval", "import", source, *arguments],
        guesses=imported.settings,
        model=ModelInfo(
            name=path.name,
            source=source,
            digest=None,
            recipe=Recipe(),
            recipe_digest=None,
            files={},
        ),
        data=DataIdentity.model_validate({"source": source} | group | imported.data),
        protocol={"kind": imported.kind} | imported.protocol,
        layout=asdict(Layout()),
        **imported.manifest,
    )
    metrics, table = _usable_metrics(manifest, imported.table, settings.summarize)
    with RunWriter(out, manifest) as writer:
        writer.add_records(table)
        (facts := Summary()).add_remarks(imported.warnings)
        status = "partial" if imported.partial else "complete"
        finish_run(writer, status, metrics, settings.summarize.slices, facts)
    return StoredRun(writer.path)


def write_derived(
    run: StoredRun,
    given: SummarySettings,
    overrides: Sequence[str],
    out: Path | None,
    place: SuitePlace | None = None,
) -> StoredRun:
    """Summarize a run's records again, as a new run. `overrides` are `given` as it was typed."""
    settings, scoring = given.summarize, scoring_for(run.manifest)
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
    metrics, table = _usable_metrics(manifest, run.records(), settings)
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


def _add_photos(imported: Imported, folder: str | None) -> None:
    if imported.photos is None and folder:
        imported.photos = photos_by_id(
            Path(folder), imported.table["id"].to_pylist(), "data.images"
        )
    if photos := imported.photos:
        imported.table = photos.added_to(imported.table)
        imported.data |= {"root": str(photos.root.absolute()), "exif": photos.exif}
        if lacking := imported.table["photo_bytes"].null_count:
            imported.warnings.append(f"{lacking:,} sample(s) have no image in {photos.root}.")


def _usable_metrics(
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
