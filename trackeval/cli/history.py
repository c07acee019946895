"""`trackeval history`."""

from typing import Any

from rich.console import Console

from trackeval.cli.options import AliasArgument, JsonFlag, RegistryUri
from trackeval.cli.render import grid, line
from trackeval.cli.terminal import session
from trackeval.registry.references import parse_alias
from trackeval.utils.numbers import number


def history(
    reference: AliasArgument, registry_uri: RegistryUri = None, as_json: JsonFlag = False
) -> None:
    """Show who held an alias, when and on what evidence, and who was refused."""
    with session(as_json) as terminal:
        from trackeval.commands import alias
        from trackeval.registry.stores import MlflowUris

        found = alias.alias_history(parse_alias(reference), MlflowUris(registry_uri))
        terminal.result(found, lambda console: render_history(console, found))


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
