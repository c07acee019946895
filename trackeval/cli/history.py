"""`trackeval history`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from trackeval.cli.options import JsonFlag, RegistryUri
from trackeval.cli.render import first_metric, grid, line
from trackeval.cli.terminal import session
from trackeval.errors import UsageError
from trackeval.registry.references import is_whole_model, parse, parse_alias
from trackeval.utils.files import write_text
from trackeval.utils.numbers import number


def history(
    reference: Annotated[
        str, typer.Argument(metavar="REF", help="models:/name, or models:/name@champion.")
    ],
    out: Annotated[
        Path | None, typer.Option(help="Write the model's trend as an HTML page.")
    ] = None,
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a model's versions with their results, or who held an alias and who was refused."""
    with session(as_json) as terminal:
        from trackeval.commands import alias, trend
        from trackeval.registry.stores import MlflowUris

        if out and (out.suffix != ".html" or not is_whole_model(reference)):
            raise UsageError("--out writes a model's trend. Name models:/NAME, and a .html file.")
        if not is_whole_model(reference):
            found = alias.alias_history(parse_alias(reference), MlflowUris(registry_uri))
            terminal.result(found, lambda console: render_history(console, found))
            return
        found = trend.model_history(parse(reference), MlflowUris(registry_uri))
        if out:
            from trackeval.report.trend import render_trend

            write_text(out, render_trend(found))
            found["report"] = str(out.absolute())
        terminal.result(found, lambda console: _render_versions(console, found))


def _render_versions(console: Console, history: dict[str, Any]) -> None:
    line(console, "model", f"{history['model']} in {history['store']}")
    rows = (
        (each["version"], ", ".join(each["aliases"]), each["verdict"] or "", _headlines(each))
        for each in history["versions"]
    )
    console.print("", grid(("version", "aliases", "verdict", "results"), rows, left=4))
    if "report" in history:
        line(console, "trend", history["report"])


def _headlines(version: dict[str, Any]) -> list[str]:
    return [
        f"{first_metric(each['metrics'])} on {each.get('set') or Path(each['data']['source']).name}"
        for each in version["results"]
    ]


def render_history(console: Console, history: dict[str, Any]) -> None:
    line(console, "alias", f"{history['alias']} in {history['store']}")
    line(console, "holder", history["holder"] or "none")
    rows = [
        (
            _time(event),
            f"{event['previous'] or 'none'} → {event['version'] or 'none'}",
            event.get("by", ""),
            _what_happened(event),
        )
        for event in history["history"]
    ]
    if rows:
        console.print("", grid(("time (UTC)", "version", "by", "what"), rows, left=4))
    refused = [
        (_time(each), each["version"], each["by"], f"{each['verdict']}: {each['reasons'][0]}")
        for each in history["refusals"]
    ]
    if refused:
        console.print("", grid(("refused (UTC)", "version", "by", "why"), refused, left=4))


def _time(event: dict[str, Any]) -> str:
    return str(event.get("time", "")[:19].replace("T", " "))


def _what_happened(event: dict[str, Any]) -> str:
    parts = [f"{event['action']} (forced)" if event.get("forced") else event["action"]]
    if "verdict" in event:
        values = {c["metric"]: c.get("candidate") for c in event["checks"] if "slice" not in c}
        parts += [event["verdict"], *(f"{name} {number(v)}" for name, v in values.items())]
    parts += filter(None, [event.get("reason"), event.get("github", {}).get("job")])
    return ", ".join(parts)
