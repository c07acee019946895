"""The report as one self-contained page."""

import base64
import hashlib
from functools import cache
from importlib import resources

import jinja2
from markupsafe import Markup

from trackeval.report import plots, wording
from trackeval.report.content import Content
from trackeval.report.samples import attached, thumbnail
from trackeval.support.numbers import number, span


def render_html(content: Content) -> str:
    run, script = content.run, _asset("filter.js")
    pictures = (thumbnail(run.manifest, sample["row"]) for sample in content.samples)
    return _template().render(
        content=content,
        run=run,
        verdict=content.verdict,
        comparison=content.comparison,
        pictures=[picture and base64.b64encode(picture).decode() for picture in pictures],
        attached=[(name, base64.b64encode(each).decode()) for name, each in attached(run)],
        confusion=plots.confusion_plot(run),
        calibration=plots.calibration_plot(run),
        baseline_calibration=plots.calibration_plot(content.paired.baseline)
        if content.paired
        else [],
        style=Markup(_asset("style.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return resources.files("trackeval.report").joinpath("page", name).read_text(encoding="utf-8")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.globals.update(
        wording=wording, number=number, span=span, interval_plot=plots.interval_plot
    )
    return environment.from_string(_asset("report.html"))
