"""The report in brief, for a pull-request comment or a job summary."""

from trackeval.gating.outcomes import GateResult
from trackeval.report import wording
from trackeval.report.content import ReportContent
from trackeval.runs.panels import Table
from trackeval.utils.markdown import escape, table
from trackeval.utils.numbers import cell

MAX_BYTES = 60_000  # GitHub refuses a comment over 65,536 characters.
_ROWS = 10
_MARKS = {"pass": "✅", "fail": "❌", "inconclusive": "❔"}


def render_markdown(content: ReportContent) -> str:
    verdict, comparison = content.verdict, content.comparison
    blocks = verdict_blocks(verdict, content.title) if verdict else [f"## {escape(content.title)}"]
    blocks += [f"⚠️ {escape(concern, 900)}" for concern in content.concerns[:_ROWS]]
    if verdict:
        blocks.append(table(wording.CHECK_COLUMNS, map(wording.check_row, verdict.checks)))
    blocks.append(_table(content.metrics()))
    samples = f"{content.run.records.rows:,} samples"
    if comparison:
        blocks.append(
            f"Against {escape(comparison.baseline.reference)} on {samples}: "
            f"**{comparison.fixed:,} fixed, {comparison.broken:,} broken**."
        )
        blocks += [
            f"Also differs: {escape(wording.difference(d))}" for d in comparison.differences[:_ROWS]
        ]
    else:
        blocks.append(f"On {samples}.")
    blocks += [f"> {escape(note, 600)}" for note in content.notes[:_ROWS]]
    blocks += [
        f"<details><summary>{escape(name)}</summary>\n\n{_table(grid)}\n\n</details>"
        for name, grid in (
            ("Worst slices", content.worst_slices()),
            ("Newly broken samples" if comparison else "Worst mistakes", _samples(content)),
            *(
                (panel.title or panel.name, _head(panel))
                for panel in content.panels
                if panel.kind == "table"
            ),
            ("Provenance", content.provenance()),
        )
        if grid.rows
    ]
    # Indented code, unlike a fence, cannot be closed by what it holds.
    blocks.append("\n".join("    " + " ".join(c.splitlines()) for c in content.commands))
    text = "\n\n".join(blocks) + "\n"
    if len(text.encode()) > MAX_BYTES:
        kept = text.encode()[: MAX_BYTES - 100].decode(errors="ignore").rpartition("\n")[0]
        text = kept + "\n\n*Cut short here; the HTML report has the rest.*\n"
    return text


def verdict_blocks(verdict: GateResult, title: str) -> list[str]:
    heading = f"## {_MARKS[verdict.verdict]} {verdict.verdict.upper()} · {escape(title)}"
    return [heading, *(escape(reason, 600) for reason in wording.reasons(verdict)[:_ROWS])]


def _table(grid: Table) -> str:
    return table(grid.columns, ([cell(value) for value in row] for row in grid.rows))


def _head(whole: Table) -> Table:
    return whole.model_copy(update={"rows": whole.rows[:_ROWS]}).without_repeats()


def _samples(content: ReportContent) -> Table:
    shown = content.samples[:_ROWS]
    header = tuple(
        n for n in ("id", "text", "expected", "got", "before") if shown and n in shown[0]
    )
    return Table.of(
        "samples", [{name: sample.get(name, "") for name in header} for sample in shown]
    )
