"""`import`: a run from predictions that were made elsewhere."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from trackeval.commands.resummarize import usable_metrics
from trackeval.config.pipeline import Pipeline
from trackeval.config.yaml import flow
from trackeval.data.photos import photos_by_id
from trackeval.distributed.group import Layout
from trackeval.engine.finish import finish_run
from trackeval.engine.pipeline_file import read_pipeline
from trackeval.errors import UsageError, listing
from trackeval.predict.recipe import Recipe
from trackeval.runs.manifest import DataIdentity, Manifest, ModelInfo
from trackeval.runs.suite import StoredSuite, open_folder
from trackeval.runs.summary import Summary
from trackeval.runs.writer import RunWriter, check_vacant
from trackeval.tasks import find_task


def import_run(
    path: Path, qrels: Path | None, overrides: Sequence[str], out: Path | None
) -> StoredSuite:
    settings = _read_settings(path, qrels, overrides)
    check_vacant(out)
    imported = find_task(settings.task).import_predictions(path, settings.data)
    if imported.photos is None and (folder := getattr(settings.data, "images", None)):
        imported.photos = photos_by_id(
            Path(folder), imported.table["id"].to_pylist(), "data.images"
        )
    if photos := imported.photos:
        imported.table = photos.added_to(imported.table)
        imported.data |= {"root": str(photos.root.absolute()), "exif": photos.exif}
        if lacking := imported.table["photo_bytes"].null_count:
            imported.warnings.append(f"{lacking:,} sample(s) have no image in {photos.root}.")
    source, flags = str(path.absolute()), ["--qrels", str(qrels.absolute())] if qrels else []
    group = settings.data.model_dump(include={"group"}, exclude_none=True)
    manifest = Manifest(
        name=path.stem,
        task=imported.kind,
        command=["trackeval", "import", source, *flags, *overrides],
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
    metrics, table = usable_metrics(manifest, imported.table, settings.summarize)
    with RunWriter(out, manifest) as writer:
        writer.add_records(table)
        (facts := Summary()).add_remarks(imported.warnings)
        status = "partial" if imported.partial else "complete"
        finish_run(writer, status, metrics, settings.summarize.slices, facts)
    return open_folder(writer.path)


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
