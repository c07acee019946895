"""A model's results over its versions, as one self-contained page."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from markupsafe import Markup

from trackeval.report.html import asset, template

_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 440, 12, 170
_MOST_LABELS = 12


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


def render_trend(history: dict[str, Any]) -> str:
    """Results on different data do not compare, so each has its own charts."""
    versions = history["versions"]
    step = (_RIGHT - _LEFT) / len(versions)
    places = {each["version"]: _LEFT + step * (n + 0.5) for n, each in enumerate(versions)}
    by_data = defaultdict(list)
    for version in versions:
        for result in version["results"]:
            by_data[result.get("set"), result["key"]].append((version, result))
    sets = [(found[-1][1], _charts(found, places)) for found in by_data.values()]
    labels = list(places.items())[:: -(-len(places) // _MOST_LABELS)]
    page = template("trend.html")
    return page.render(history=history, sets=sets, labels=labels, style=Markup(asset("style.css")))


def _charts(found: list[tuple[Any, Any]], places: dict[str, float]) -> list[TrendChart]:
    charts = []
    for name in dict.fromkeys(name for _, result in found for name in result["metrics"]):
        values = [
            (version, value, result.get("intervals", {}).get(name) or [value, value])
            for version, result in found
            if (value := result["metrics"].get(name)) is not None
        ]
        if values:
            charts.append(_chart(name, values, places))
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
