"""The report as one self-contained page."""

import base64
import hashlib
from functools import cache
from importlib import resources

import jinja2
from markupsafe import Markup

from trackeval.report import plots, wording
from trackeval.report.content import ReportContent
from trackeval.report.samples import attached, thumbnail
from trackeval.utils.numbers import cell, number, span


def render_html(content: ReportContent) -> str:
    run, script = content.run, _asset("filter.js")
    images = (thumbnail(run.manifest, sample["row"]) for sample in content.samples)
    return template("report.html").render(
        content=content,
        run=run,
        verdict=content.verdict,
        comparison=content.comparison,
        images=[image and base64.b64encode(image).decode() for image in images],
        attached=[(name, base64.b64encode(each).decode()) for name, each in attached(run)],
        style=Markup(_asset("style.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.globals.update(wording=wording, number=number, span=span, cell=cell)
    environment.globals.update(interval_plot=plots.interval_plot, matrix_plot=plots.matrix_plot)
    return environment.from_string(_asset(name))


def _asset(name: str) -> str:
    return resources.files("trackeval.report").joinpath("page", name).read_text(encoding="utf-8")
