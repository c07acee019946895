"""A model's results over its versions, as one self-contained page."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from markupsafe import Markup

from trackeval.report.html import asset, template
from trackeval.runs.panels import Table
from trackeval.utils.numbers import number, span

_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 440, 12, 170
_MOST_LABELS, _MOST_COLUMNS = 12, 8


class TrendPoint(NamedTuple):
    """A version's value and its interval, each with its height in the chart."""

    version: dict[str, Any]
    x: float
    value: float
    interval: list[float]
    heights: list[float]


@dataclass
class TrendChart:
    """One metric on one set of data."""

    metric: str
    points: list[TrendPoint]
    ticks: list[tuple[float, float]]
    """Values and their heights."""
    holder: TrendPoint | None = None
    """The point of the version that has the first alias."""


class TrendSet(NamedTuple):
    """All versions' results on one set of data."""

    result: dict[str, Any]
    """The latest version's result."""
    charts: list[TrendChart]
    table: Table


class TrendHolder(NamedTuple):
    """The version that has an alias, and what is known of it."""

    alias: str
    version: str
    facts: dict[str, str]


def render_trend(history: dict[str, Any]) -> str:
    """Render a model's history, with separate charts for results on different data."""
    versions = history["versions"]
    step = (_RIGHT - _LEFT) / len(versions)
    places = {v["version"]: round(_LEFT + step * (n + 0.5), 1) for n, v in enumerate(versions)}
    by_data = defaultdict(list)
    for version in versions:
        for result in version["results"]:
            by_data[result.get("set"), result["key"]].append((version, result))
    holders = [_holder(alias, each, versions) for each in versions for alias in each["aliases"]]
    holders.sort(key=lambda holder: (holder.alias != "champion", "Since" not in holder.facts))
    first = holders[0].version if holders else None
    sets = [TrendSet(f[-1][1], _charts(f, places, first), _table(f)) for f in by_data.values()]
    return template("trend.html").render(
        history=history,
        holders=holders,
        sets=sorted(sets, key=lambda each: not any(chart.holder for chart in each.charts)),
        labels=list(places.items())[:: -(-len(places) // _MOST_LABELS)],
        size=round(max(1.5, min(4.5, step / 2.5)), 1),
        outcome=_outcome,
        name_of=_name_of,
        style=Markup(asset("style.css")),
    )


def _outcome(version: dict[str, Any]) -> str:
    actions = {decision["action"] for decision in version["decisions"]}
    return "promoted" if "promote" in actions else "refused" if "refuse" in actions else "undecided"


def _name_of(version: dict[str, Any]) -> str:
    return " ".join([f"version {version['version']}", *(f"({a})" for a in version["aliases"])])


def _holder(alias: str, version: dict[str, Any], versions: list[dict[str, Any]]) -> TrendHolder:
    facts = {}
    moves = [d for d in version["decisions"] if d["alias"] == alias and d["action"] != "refuse"]
    if moves:
        move = moves[-1]
        how = "forced" if move["verdict"] == "forced" else move["action"]
        facts["Since"] = f"{move['time'][:16].replace('T', ' ')} UTC, by {move['by']} ({how})"
    scores = []
    for result in version["results"]:
        for name, value in list(result["metrics"].items())[:1]:
            bounds = span(result.get("intervals", {}).get(name))
            data = result.get("set") or f"{result['samples']:,} samples"
            scores.append(f"{name} {number(value)}{f' ({bounds})' * bool(bounds)} on {data}")
    facts |= {"Score": "; ".join(scores)} if scores else {}
    if later := versions[versions.index(version) + 1 :]:
        counts = Counter(map(_outcome, later))
        facts["Later versions"] = ", ".join(f"{count} {word}" for word, count in counts.items())
    return TrendHolder(alias, version["version"], facts)


def _metrics(found: list[tuple[Any, Any]]) -> list[str]:
    return list(dict.fromkeys(name for _, result in found for name in result["metrics"]))


def _table(found: list[tuple[Any, Any]]) -> Table:
    names = _metrics(found)[:_MOST_COLUMNS]
    rows = [
        [_name_of(version), _outcome(version), *map(result["metrics"].get, names)]
        for version, result in reversed(found)
    ]
    return Table(name="versions", columns=["version", "verdict", *names], rows=rows)


def _charts(
    found: list[tuple[Any, Any]], places: dict[str, float], holder: str | None
) -> list[TrendChart]:
    charts = []
    for name in _metrics(found):
        values = [
            (version, value, result.get("intervals", {}).get(name) or [value, value])
            for version, result in found
            if (value := result["metrics"].get(name)) is not None
        ]
        if values:
            charts.append(chart := _chart(name, values, places))
            chart.holder = next((p for p in chart.points if p.version["version"] == holder), None)
    return charts


def _chart(
    name: str, values: list[tuple[Any, float, list[float]]], places: dict[str, float]
) -> TrendChart:
    ends = [end for _, value, interval in values for end in (value, *interval)]
    low, high = min(ends), max(ends)

    def height(value: float) -> float:
        share = (value - low) / (high - low) if high > low else 0.5
        return round(_BOTTOM - share * (_BOTTOM - _TOP), 1)

    points = [
        TrendPoint(version, places[version["version"]], value, ends, [*map(height, (value, *ends))])
        for version, value, ends in values
    ]
    return TrendChart(
        name, points, [(each, height(each)) for each in {low, (low + high) / 2, high}]
    )
