"""Runs that need no model: `import` of predictions, and `summarize` of a stored run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trackeval.config.reader import apply_overrides, configure
from trackeval.config.schema import Summarize
from trackeval.data.predictions import read_predictions
from trackeval.errors import UsageError
from trackeval.metrics.base import Metric
from trackeval.metrics.catalog import family_of, find_metric
from trackeval.metrics.slices import slice_column
from trackeval.pipeline.conclude import conclude
from trackeval.runs.journal import JournalReader
from trackeval.runs.records import Records
from trackeval.runs.run import Run
from trackeval.runs.writer import RunWriter, check_vacant
from trackeval.support.documents import Document, Section

_OWN_TO_EACH_RUN = ("format", "id", "status", "created", "records")


class _Settings(Section):
    summarize: Summarize = Summarize()


def import_predictions(path: Path, overrides: Sequence[str], out: Path | None) -> Run:
    settings = _read_settings(overrides, "import")
    check_vacant(out)
    table, classes = read_predictions(path)
    source = str(path.absolute())
    manifest = {
        "name": path.stem,
        "task": "classification",
        "command": ["trackeval", "import", source, *overrides],
        "model": {"name": path.name, "source": source, "digest": None}
        | {"recipe": {}, "recipe_digest": None, "files": {}},
        "data": {"source": source},
        "protocol": {"kind": "classification"},
        "layout": {"processes": 1, "tensor": 1, "pipeline": 1},
        "classes": classes,
    }
    metrics = _metrics(manifest, Records(table), settings)
    with RunWriter(out, manifest) as writer:
        writer.add_records(table)
        conclude(writer, "complete", metrics, settings.slices, {})
    return Run(writer.path)


def summarize_again(run: Run, overrides: Sequence[str], out: Path | None) -> Run:
    run.require_finished("summarize")
    settings = _read_settings(overrides, "summarize")
    kept = {"metrics": list(run.metrics), "slices": list(run.summary["slices"])}
    settings = Summarize(**(kept | settings.model_dump(exclude_unset=True)))
    manifest = {key: value for key, value in run.manifest.items() if key not in _OWN_TO_EACH_RUN}
    manifest["derived_from"] = run.id
    if "pipeline" in manifest:
        manifest["pipeline"] = manifest["pipeline"] | {"summarize": settings.model_dump()}
    manifest["command"] = [*manifest["command"], *overrides]
    table = run.records()
    metrics = _metrics(manifest, Records(table), settings)
    facts: dict[str, Any] = {
        k: run.summary[k]
        for k in ("seconds", "throughput", "skipped", "warnings")
        if k in run.summary
    }
    with RunWriter(out, manifest) as writer:
        writer.add_records(table)
        for step in JournalReader(run.path).steps():
            writer.add_step(step["step"], step["samples"], step["metrics"])
        conclude(writer, run.status, metrics, settings.slices, facts)
    return Run(writer.path)


def _read_settings(overrides: Sequence[str], command: str) -> Summarize:
    if others := [text for text in overrides if not text.startswith(("summarize.", "summarize="))]:
        name = others[0].partition("=")[0]
        raise UsageError(
            f"`{command}` takes only summarize.metrics and summarize.slices, not {name}."
        )
    apply_overrides(document := Document(), overrides)
    return configure(document, _Settings).settings.summarize


def _metrics(manifest: dict[str, Any], records: Records, settings: Summarize) -> list[Metric]:
    family = family_of(manifest)
    for name in settings.slices:
        slice_column(name, records)
    metrics = [find_metric(family, name) for name in settings.metrics or family.defaults()]
    for metric in metrics if settings.metrics else ():
        if lacking := [name for name in metric.columns if name not in records]:
            raise UsageError(
                f"{metric.name} needs `{lacking[0]}` for every sample, which these predictions "
                "lack. Add that column to the file, or remove the metric."
            )
    return [metric for metric in metrics if metric.applies_to(records)]
