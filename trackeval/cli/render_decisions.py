"""Comparisons, verdicts and promotions as text for a terminal."""

from rich.console import Console
from rich.text import Text

from trackeval.cli.render import grid, line, render_uploaded_code
from trackeval.errors import listing
from trackeval.gating.outcomes import (
    Change,
    ComparisonResult,
    GateResult,
    Promotion,
    RecipeComparison,
)
from trackeval.report import wording
from trackeval.report.opening import opening_of
from trackeval.utils.numbers import number

_STYLES = {"pass": "green", "fail": "red", "inconclusive": "yellow", "skipped": "dim"}


def render_comparison(console: Console, comparison: ComparisonResult) -> None:
    _render_sides(console, comparison)
    for remark in (*comparison.doubts, *comparison.concerns):
        line(console, "warning", (str(remark), "yellow"))
    for name, each in (comparison.sets or {"": comparison}).items():
        if name:
            console.print()
            line(console, "set", (name, "bold"))
        _render_changes(console, each)
    _render_remarks(console, comparison)


def _render_changes(console: Console, comparison: ComparisonResult) -> None:
    def moved(entry: Change) -> list[str]:
        return [number(entry.baseline), number(entry.candidate), *wording.change_cells(entry)]

    columns = ("baseline", "candidate", "difference", "95% interval")
    rows = [(name, *moved(entry)) for name, entry in comparison.metrics.items()]
    console.print("", grid(("metric", *columns), rows), "")
    if slices := comparison.slices:
        rows = [(f"{each.column} = {each.value}", *moved(each)) for each in slices]
        console.print(grid((f"{slices[0].metric} by slice", *columns), rows), "")
    counts = f"{comparison.fixed:,} fixed, {comparison.broken:,} broken"
    line(console, "samples", f"{counts}, of {comparison.samples:,}")
    if agreement := wording.agreement(comparison):
        line(console, "agreement", agreement)


def render_recipes(console: Console, comparison: RecipeComparison) -> None:
    for side in ("candidate", "baseline"):
        runs = getattr(comparison, side)
        line(console, side, f"{len(runs)} runs: {listing(each.reference for each in runs)}")
    for doubt in comparison.doubts:
        line(console, "warning", (str(doubt), "yellow"))
    rows = [
        (
            name,
            f"{number(each.baseline)} ± {number(each.baseline_spread)}",
            f"{number(each.candidate)} ± {number(each.candidate_spread)}",
            *wording.change_cells(each),
        )
        for name, each in comparison.metrics.items()
    ]
    columns = ("metric", "baseline", "candidate", "difference", "95% interval")
    console.print("", grid(columns, rows), "")
    said = (
        f"The candidate's recipe is {comparison.verdict}, by more than seeds and samples explain."
    )
    unknown = "These runs do not show that either recipe is better."
    line(
        console,
        comparison.verdict.upper(),
        unknown if comparison.verdict == "inconclusive" else said,
    )


def render_verdict(console: Console, verdict: GateResult) -> None:
    _render_sides(console, verdict)
    if verdict.data:
        line(console, "data", verdict.data)
    for concern in wording.concerns(verdict):
        line(console, "warning", (concern, "yellow"))
    console.print()
    for check in verdict.checks:
        word, name, candidate, baseline, difference, bounds = wording.check_row(check)
        values = f"{baseline} → {candidate}, {difference}" if baseline else candidate
        values = "" if check.verdict == "skipped" else values
        values += f" ({bounds})" if bounds else ""
        text = Text.assemble((f"{word:<14} ", _STYLES[check.verdict]), name, (f"  {values}", "dim"))
        console.print(text, soft_wrap=True)
    console.print()
    _render_remarks(console, verdict)
    mark = (f"{verdict.verdict.upper():<14} ", f"bold {_STYLES[verdict.verdict]}")
    opening = opening_of(verdict)
    console.print(Text.assemble(mark, opening.reason), soft_wrap=True)
    for reason in opening.others:
        line(console, "also", reason)
    if not (isinstance(verdict, Promotion) and (verdict.promoted or verdict.already_holder)):
        line(console, "next", (opening.answer, "bold"), f" {opening.step}")


def render_promotion(console: Console, outcome: Promotion) -> None:
    render_verdict(console, outcome)
    alias, version, previous = outcome.alias, outcome.version, outcome.previous
    render_uploaded_code(console, outcome.uploaded_code)
    if (check := outcome.load_check) and check["result"] == "reproduced":
        line(console, "loaded afresh", f"version {version} reproduces {check['samples']} samples")
    if outcome.already_holder:
        line(console, "unchanged", f"version {version} already holds {alias}")
    elif outcome.promoted:
        was = f"was {previous}" if previous else "its first holder"
        forced = f", FORCED: {outcome.reason}" if outcome.forced else ""
        line(console, "promoted", f"{alias} is now version {version} ({was}){forced}")
    else:
        stays = f"stays on version {previous}" if previous else "stays without a holder"
        line(
            console, "not promoted", f"{alias} {stays}; the run is registered as version {version}"
        )


def _render_sides(console: Console, document: ComparisonResult | GateResult) -> None:
    line(console, "candidate", document.candidate.reference)
    if document.baseline:
        line(console, "baseline", document.baseline.reference)


def _render_remarks(console: Console, document: ComparisonResult | GateResult) -> None:
    for entry in document.differences:
        line(console, "also differs", wording.difference(entry))
    for note in document.notes:
        line(console, "note", note)
