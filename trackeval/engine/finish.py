"""From a run's records to its finished folder. It needs no model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trackeval.gating.loaded_run import LoadedRun, LoadedSuite
from trackeval.report.content import Report
from trackeval.report.html import render_html
from trackeval.report.media import thumbnail
from trackeval.report.samples import describe_sample
from trackeval.runs.masking import masked_document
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
    """Summarize the records, write the panels and the report, and end the run.

    `facts` are what the records cannot tell: times, skipped samples, warnings and doubts.
    """
    records, scoring = writer.seal_records(), scoring_for(writer.manifest)
    facts = masked_document(facts)
    summary = summarize_records(records, scoring, metrics, slices)
    remarks = [*facts.remarks, *summary.remarks]
    if dropped := writer.manifest.pictures_dropped:
        remarks.append(f"{dropped} image(s) were not kept: the limit is {MAX_IMAGES}.")
    summary = summary.model_copy(
        update={name: getattr(facts, name) for name in facts.model_fields_set - {"metrics"}}
    )
    summary.add_remarks(remarks)
    summary.metrics |= facts.metrics
    summary.higher_is_better |= dict.fromkeys(facts.metrics, False)
    summary.skipped = facts.skipped
    summary.mistakes = _keep_worst_mistakes(writer, records, scoring)

    manifest = writer.manifest.model_copy(update={"status": status})
    run = LoadedRun(manifest.id, manifest, summary, records, writer.path)
    report = Report(LoadedSuite.of_run(run))
    write_panels(writer.path, report.parts[0].panels)
    write_text(writer.path / REPORT, render_html(report))
    writer.finish(status, summary)


def _keep_worst_mistakes(
    writer: RunWriter, records: Records, scoring: Scoring
) -> list[dict[str, Any]]:
    """Describe the worst mistakes, and copy their images so that syncing needs no data."""
    severity = scoring.severity(records)
    worst = np.argsort(-severity, kind="stable")[:WORST_MISTAKES]
    mistakes = []
    for number, row in enumerate(records.select(worst[severity[worst] > 0])):
        mistake = describe_sample(scoring, row)
        if "image" in row:
            mistake["thumbnail"] = None
        if image := thumbnail(scoring, row):
            mistake["thumbnail"] = f"{MEDIA}/mistake-{number:02d}.jpg"
            with replacing(writer.path / mistake["thumbnail"]) as temporary:
                temporary.write_bytes(image)
        mistakes.append(mistake)
    return mistakes
