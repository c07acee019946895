"""The report as one self-contained page."""

import base64
import hashlib
from functools import cache
from importlib import resources
from itertools import count
from typing import Any

import jinja2
from markupsafe import Markup, escape

from trackeval.report import plots, wording
from trackeval.report.content import Report
from trackeval.report.gallery import Gallery
from trackeval.report.marks import pieces
from trackeval.report.media import attached
from trackeval.report.palette import TONES
from trackeval.utils.numbers import cell, number, span

_SAMPLE_BYTES = 7_000_000  # All sets' together, so that a page stays under 10 MB.
_TABLE_BYTES = 100_000  # What a further set's tables and plots take from that.


def render_html(report: Report) -> str:
    """Render a report, with as many samples as fit into the page's size."""
    script, numbers = asset("report.js"), count()
    macros: Any = template("samples.html").module
    room = max(_SAMPLE_BYTES // len(report.parts) - _TABLE_BYTES, _TABLE_BYTES // 5)
    galleries = [
        Gallery(part.breakdown, room, lambda card: macros.sample(card, next(numbers)))
        for part in report.parts
    ]
    return template("report.html").render(
        report=report,
        verdict=report.verdict,
        galleries=galleries,
        style=Markup(asset("style.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _sentence(text: object) -> Markup:
    return Markup(wording.with_code(text, escape, Markup("<code>{}</code>").format))


def template(name: str) -> jinja2.Template:
    return _environment().get_template(name)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(asset), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["sentence"] = _sentence
    environment.globals.update(wording=wording, number=number, span=span, cell=cell)
    environment.globals.update(pieces=pieces, attached=attached, tones=TONES)
    environment.globals.update(interval_plot=plots.interval_plot, matrix_plot=plots.matrix_plot)
    environment.globals.update(curve_frame=plots.curve_frame, curve_plot=plots.curve_plot)
    return environment


def asset(name: str) -> str:
    """Read one of the templates, the style sheet or the script."""
    return resources.files("trackeval.report").joinpath("page", name).read_text(encoding="utf-8")
