"""From a run's records to its finished folder. It needs no model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trackeval.gating.loaded_run import LoadedRun
from trackeval.report.content import ReportContent
from trackeval.report.html import render_html
from trackeval.report.samples import describe_sample, thumbnail
from trackeval.runs.panels import write_panels
from trackeval.runs.records import Records
from trackeval.runs.run import MEDIA, REPORT
from trackeval.runs.summary import Summary
from trackeval.runs.writer import MAX_IMAGES, RunWriter
from trackeval.stats.metric import Metric
from trackeval.summary.compute import summarize_records
from trackeval.summary.scoring import Scoring
from trackeval.tasks import scoring_for
from trackeval.utils.files import replacing, write_text

WORST_MISTAKES = 24


def finish_run(
    writer: RunWriter, status: str, metrics: Sequence[Metric], slices: Sequence[str], facts: Summary
) -> None:
    """`facts` are what the records cannot tell: time taken, skipped samples and warnings."""
    records, scoring = writer.seal_records(), scoring_for(writer.manifest)
    summary = summarize_records(records, scoring, metrics, slices)
    warnings = list(dict.fromkeys([*facts.warnings, *summary.warnings]))
    if dropped := writer.manifest.pictures_dropped:
        warnings.append(f"{dropped} image(s) were not kept: the limit is {MAX_IMAGES}.")
    summary = summary.model_copy(
        update={name: getattr(facts, name) for name in facts.model_fields_set}
    )
    summary.skipped, summary.warnings = facts.skipped, warnings
    summary.mistakes = _keep_worst_mistakes(writer, records, scoring)

    manifest = writer.manifest.model_copy(update={"status": status})
    content = ReportContent(LoadedRun(manifest.id, manifest, summary, records, writer.path))
    write_panels(writer.path, content.panels)
    write_text(writer.path / REPORT, render_html(content))
    writer.finish(status, summary)


def _keep_worst_mistakes(
    writer: RunWriter, records: Records, scoring: Scoring
) -> list[dict[str, Any]]:
    """Their images are copied into the run, so that it can be synced without the data."""
    severity = scoring.severity(records)
    worst = np.argsort(-severity, kind="stable")[:WORST_MISTAKES]
    mistakes = []
    for number, row in enumerate(records.select(worst[severity[worst] > 0])):
        mistake = describe_sample(scoring, row)
        if "image" in row:
            mistake["thumbnail"] = None
        if image := thumbnail(writer.manifest, row):
            mistake["thumbnail"] = f"{MEDIA}/mistake-{number:02d}.jpg"
            with replacing(writer.path / mistake["thumbnail"]) as temporary:
                temporary.write_bytes(image)
        mistakes.append(mistake)
    return mistakes
