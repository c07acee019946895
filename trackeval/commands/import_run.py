"""`import`: a run from predictions that were made elsewhere."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from trackeval.commands.finish import finish_run
from trackeval.commands.resummarize import read_summary_settings, usable_metrics
from trackeval.distributed.group import Layout
from trackeval.runs.manifest import DataIdentity, Manifest, ModelInfo, Recipe
from trackeval.runs.run import StoredRun
from trackeval.runs.summary import Summary
from trackeval.runs.writer import RunWriter, check_vacant
from trackeval.tasks import find_task


def import_run(
    path: Path, qrels: Path | None, overrides: Sequence[str], out: Path | None
) -> StoredRun:
    given = read_summary_settings(overrides, "import")
    settings = given.summarize
    check_vacant(out)
    imported = find_task("retrieval" if qrels else "classification").import_predictions(path, qrels)
    source, flags = str(path.absolute()), ["--qrels", str(qrels.absolute())] if qrels else []
    manifest = Manifest(
        name=path.stem,
        task=imported.kind,
        command=["trackeval", "import", source, *flags, *overrides],
        model=ModelInfo(
            name=path.name,
            source=source,
            digest=None,
            recipe=Recipe(),
            recipe_digest=None,
            files={},
        ),
        data=DataIdentity(
            source=source, **given.data.model_dump(exclude_none=True, include={"group"})
        ),
        protocol={"kind": imported.kind},
        layout=asdict(Layout()),
        **imported.manifest,
        **given.data.model_dump(exclude_none=True, include={"positive"}),
    )
    metrics, table = usable_metrics(manifest, imported.table, settings)
    with RunWriter(out, manifest) as writer:
        writer.add_records(table)
        finish_run(
            writer, "complete", metrics, settings.slices, Summary(warnings=imported.warnings)
        )
    return StoredRun(writer.path)
