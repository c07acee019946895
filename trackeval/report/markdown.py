"""The report in brief, for a pull-request comment or a job summary."""

from trackeval.gating.outcomes import GateResult
from trackeval.report import wording
from trackeval.report.content import Report, ReportPart
from trackeval.runs.panels import Table
from trackeval.utils.markdown import escape, table
from trackeval.utils.numbers import cell

MAX_BYTES = 60_000  # GitHub refuses a comment over 65,536 characters.
_ROWS = 10
_MARKS = {"pass": "✅", "fail": "❌", "inconclusive": "❔"}


def render_markdown(report: Report) -> str:
    verdict = report.verdict
    blocks = verdict_blocks(verdict, report.title) if verdict else [f"## {escape(report.title)}"]
    blocks += [f"⚠️ {escape(concern, 900)}" for concern in report.concerns[:_ROWS]]
    if verdict:
        blocks.append(table(wording.CHECK_COLUMNS, map(wording.check_row, verdict.checks)))
    notes = [f"> {escape(note, 600)}" for note in report.notes[:_ROWS]]
    if report.suite.is_suite:
        blocks += [_table(report.overview()), *notes]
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
    heading = f"## {_MARKS[verdict.verdict]} {verdict.verdict.upper()} · {escape(title)}"
    return [heading, *(escape(reason, 600) for reason in wording.reasons(verdict)[:_ROWS])]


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
        ("Worst slices", part.worst_slices()),
        ("Newly broken samples" if part.comparison else "Worst mistakes", _samples(part)),
        *((p.title or p.name, _head(p)) for p in part.panels if p.kind == "table"),
        ("Provenance", part.provenance()),
    ]
    return [_folded(name, _table(grid)) for name, grid in tables if grid.rows]


def _folded(title: str, inside: str) -> str:
    return f"<details><summary>{escape(title)}</summary>\n\n{inside}\n\n</details>"


def _table(grid: Table) -> str:
    return table(grid.columns, ([cell(value) for value in row] for row in grid.rows))


def _head(whole: Table) -> Table:
    return whole.model_copy(update={"rows": whole.rows[:_ROWS]}).without_repeats()


def _samples(part: ReportPart) -> Table:
    shown = part.samples[:_ROWS]
    header = tuple(
        n for n in ("id", "text", "expected", "got", "before") if shown and n in shown[0]
    )
    return Table.of(
        "samples", [{name: sample.get(name, "") for name in header} for sample in shown]
    )
