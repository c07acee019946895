"""The report in brief, for a pull-request comment or a job summary."""

from trackeval.gating.outcomes import GateResult
from trackeval.report import wording
from trackeval.report.content import Report, ReportPart
from trackeval.report.opening import opening_of
from trackeval.report.samples import describe_sample
from trackeval.runs.panels import Table
from trackeval.utils.markdown import escape, table
from trackeval.utils.numbers import cell

MAX_BYTES = 60_000  # GitHub refuses a comment over 65,536 characters.
_ROWS = 10
_MARKS = {"pass": "✅", "fail": "❌", "inconclusive": "❔"}


def render_markdown(report: Report) -> str:
    """Render a report as Markdown that fits into one comment on GitHub."""
    verdict = report.verdict
    blocks = verdict_blocks(verdict, report.title) if verdict else [f"## {escape(report.title)}"]
    blocks.append("\n".join(f"- {name}: {escape(text)}" for name, text in report.sides().items()))
    blocks += [_table(report.overview())] if report.suite.is_suite else []
    blocks += [f"⚠️ {_sentence(concern, 900)}" for concern in report.concerns[:_ROWS]]
    if verdict:
        blocks.append(table(wording.CHECK_COLUMNS, map(wording.check_row, verdict.checks)))
    notes = [f"> {_sentence(note, 600)}" for note in report.notes[:_ROWS]]
    if report.suite.is_suite:
        blocks += notes
        for part in report.parts:
            inside = "\n\n".join([*_results(part), *_details(part)])
            blocks.append(_folded(f"The set {part.name}", inside))
    else:
        blocks += [*_results(report.parts[0]), *notes, *_details(report.parts[0])]
    # Indented code, unlike a fence, cannot be closed by what it holds.
    blocks.append("\n".join("    " + " ".join(c.splitlines()) for c in report.commands))
    text = "\n\n".join(blocks) + "\n"
    if len(text.encode()) > MAX_BYTES:
        kept = text.encode()[: MAX_BYTES - 100].decode(errors="ignore").rpartition("\n")[0]
        text = kept + "\n\n*Cut short here; the HTML report has the rest.*\n"
    return text


def verdict_blocks(verdict: GateResult, title: str) -> list[str]:
    """Write a verdict's heading, its reasons and the next step, as paragraphs."""
    heading = f"## {_MARKS[verdict.verdict]} {verdict.verdict.upper()} · {escape(title)}"
    opening = opening_of(verdict)
    return [
        heading,
        f"**{opening.answer}** {_sentence(opening.reason, 600)}",
        f"Next: {_sentence(opening.step, 600)}",
        *(f"Also: {_sentence(reason, 600)}" for reason in opening.others[:_ROWS]),
    ]


def _sentence(text: str, most: int) -> str:
    def plain(part: str) -> str:
        """Escape a part, but keep the spaces that separate it from the code beside it."""
        return " " * part.startswith(" ") + escape(part, most) + " " * part.endswith(" ")

    cut = text if len(text) <= most else f"{text[:most]}…"
    return wording.with_code(cut, plain, "`{}`".format).strip()


def _results(part: ReportPart) -> list[str]:
    metrics, samples = _table(part.metrics()), f"{part.compared.records.rows:,} samples"
    if not (comparison := part.comparison):
        return [metrics, f"On {samples}."]
    return [
        metrics,
        f"Against {escape(comparison.baseline.reference)} on {samples}: "
        f"**{comparison.fixed:,} fixed, {comparison.broken:,} broken**.",
        *(f"Also differs: {escape(wording.difference(d))}" for d in comparison.differences[:_ROWS]),
    ]


def _details(part: ReportPart) -> list[str]:
    tables = [
        ("Commonest changes" if part.comparison else "Commonest mistakes", _head(part.changes())),
        ("Classes, the worst first", _head(part.classes())),
        ("Slices, the worst first", _head(part.slices())),
        ("Newly broken samples" if part.comparison else "Worst mistakes", _samples(part)),
        *(
            (p.title or p.name, _head(p).without_repeats())
            for p in part.panels
            if p.kind == "table"
        ),
        ("Provenance", part.provenance()),
    ]
    return [_folded(name, _table(grid)) for name, grid in tables if grid.rows]


def _folded(title: str, inside: str) -> str:
    return f"<details><summary>{escape(title)}</summary>\n\n{inside}\n\n</details>"


def _table(grid: Table) -> str:
    return table(grid.columns, ([cell(value) for value in row] for row in grid.rows))


def _head(whole: Table) -> Table:
    return whole.model_copy(update={"rows": whole.rows[:_ROWS]})


def _samples(part: ReportPart) -> Table:
    rows, scoring = next(iter(part.breakdown.states.values()))[:_ROWS], part.compared.scoring
    samples = [describe_sample(scoring, row) for row in part.compared.records.select(rows)]
    if paired := part.paired:
        for sample, row in zip(samples, paired.ordered.select(rows), strict=True):
            sample["before"] = paired.baseline.scoring.describe(row)["got"]
    header = dict.fromkeys(name for sample in samples for name in sample)
    return Table.of("samples", [{name: each.get(name, "") for name in header} for each in samples])
