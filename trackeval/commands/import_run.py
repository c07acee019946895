"""`import`: a run from predictions that were made elsewhere."""

from collections.abc import Sequence
from pathlib import Path

from trackeval.config.pipeline import Pipeline
from trackeval.config.yaml import flow
from trackeval.engine.from_records import write_imported
from trackeval.engine.pipeline_file import read_pipeline
from trackeval.errors import UsageError, listing
from trackeval.runs.suite import StoredSuite
from trackeval.runs.writer import check_vacant
from trackeval.tasks import find_task


def import_run(
    path: Path, qrels: Path | None, overrides: Sequence[str], out: Path | None
) -> StoredSuite:
    settings = _read_settings(path, qrels, overrides)
    check_vacant(out)
    imported = find_task(settings.task).import_predictions(path, settings.data)
    flags = ["--qrels", str(qrels.absolute())] if qrels else []
    return StoredSuite.of([write_imported(path, imported, settings, [*flags, *overrides], out)])


def _read_settings(path: Path, qrels: Path | None, overrides: Sequence[str]) -> Pipeline:
    given = {"data.source": path, "load.checkpoint": path}
    words = [*([f"data.qrels={flow(str(qrels))}"] if qrels else []), *overrides]
    task = "retrieval" if qrels else "classification"
    settings = read_pipeline(given, words, default_tasks={None: task}).settings
    keys = ["task", "summarize", "data.group"]
    keys += [f"data.{key}" for key in find_task(settings.task).import_keys]
    for name in (text.partition("=")[0] for text in overrides if text != "track=none"):
        if name not in keys and name.rpartition(".")[0] not in keys:
            raise UsageError(
                f"For task={settings.task}, `import` takes only {listing(keys, 11)}, not {name}. "
                "Remove it, or name another task."
            )
    return settings
