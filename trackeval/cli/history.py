"""`trackeval history`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from trackeval.cli.options import JsonFlag, RegistryUri
from trackeval.cli.render import first_metric, grid, line
from trackeval.cli.terminal import session
from trackeval.errors import UsageError
from trackeval.registry.references import is_whole_model, parse, parse_alias
from trackeval.utils.files import write_text
from trackeval.utils.numbers import number

if TYPE_CHECKING:
    from trackeval.commands.alias import AliasHistory
    from trackeval.registry.entries import Event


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
            moves = alias.alias_history(parse_alias(reference), MlflowUris(registry_uri))
            terminal.result(moves.to_dict(), lambda console: render_history(console, moves))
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


def render_history(console: Console, history: "AliasHistory") -> None:
    line(console, "alias", f"{history.alias} in {history.store}")
    line(console, "holder", history.holder or "none")
    moves = [
        (_time(e), f"{e.previous or 'none'} → {e.version or 'none'}", e.by, _what_happened(e))
        for e in history.history
    ]
    if moves:
        console.print("", grid(("time (UTC)", "version", "by", "what"), moves, left=4))
    refused = [
        (_time(each), each.version, each.by, f"{each.verdict}: {each.explanation()[0]}")
        for each in history.refusals
    ]
    if refused:
        console.print("", grid(("refused (UTC)", "version", "by", "why"), refused, left=4))


def _time(event: "Event") -> str:
    return event.time[:19].replace("T", " ")


def _what_happened(event: "Event") -> str:
    parts = [f"{event.action} (forced)" if event.forced else event.action]
    parts += (f"doubt {name}" for name in dict.fromkeys(doubt.name for doubt in event.doubts))
    if event.verdict:
        values = {check.metric: check.candidate for check in event.checks if not check.slice}
        parts += [event.verdict, *(f"{name} {number(v)}" for name, v in values.items())]
    parts += filter(None, [event.reason, event.github.get("job")])
    return ", ".join(parts)
