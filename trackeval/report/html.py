"""The report as one self-contained page."""

import base64
import hashlib
from functools import cache
from importlib import resources

import jinja2
from markupsafe import Markup

from trackeval.report import plots, wording
from trackeval.report.content import Report, ReportPart
from trackeval.report.samples import attached, pictures
from trackeval.utils.numbers import cell, number, span


def render_html(report: Report) -> str:
    script = asset("filter.js")
    return template("report.html").render(
        report=report,
        verdict=report.verdict,
        parts=[(part, _images(part), _attached(part)) for part in report.parts],
        style=Markup(asset("style.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _images(part: ReportPart) -> list[dict[str, str]]:
    shown = []
    for sample in part.samples:
        earlier = (part.paired.baseline.scoring, sample["earlier"]) if part.paired else None
        found = pictures(part.run.scoring, sample["row"], earlier)
        shown.append({caption: base64.b64encode(each).decode() for caption, each in found.items()})
    return shown


def _attached(part: ReportPart) -> list[tuple[str, str]]:
    return [(name, base64.b64encode(each).decode()) for name, each in attached(part.run)]


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.globals.update(wording=wording, number=number, span=span, cell=cell)
    environment.globals.update(interval_plot=plots.interval_plot, matrix_plot=plots.matrix_plot)
    environment.globals.update(curve_frame=plots.curve_frame, curve_plot=plots.curve_plot)
    return environment.from_string(asset(name))


def asset(name: str) -> str:
    return resources.files("trackeval.report").joinpath("page", name).read_text(encoding="utf-8")
