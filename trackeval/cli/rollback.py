"""`trackeval rollback`."""

from typing import Annotated

import typer

from trackeval.cli.options import AliasArgument, JsonFlag, Reason, RegistryUri
from trackeval.cli.render import line
from trackeval.cli.terminal import session
from trackeval.registry.references import parse_alias


def rollback(
    reference: AliasArgument,
    reason: Reason = None,
    force: Annotated[
        bool, typer.Option("--force", help="Also to a version that cannot be loaded.")
    ] = False,
    registry_uri: RegistryUri = None,
    as_json: JsonFlag = False,
) -> None:
    """Give an alias back to its previous holder. Another rollback goes further back."""
    with session(as_json) as terminal:
        from trackeval.commands import alias
        from trackeval.registry.stores import MlflowUris

        done = alias.rollback(parse_alias(reference), MlflowUris(registry_uri), reason, force=force)
        text = (
            f"{done['alias']} is now version {done['version']} (was {done['previous'] or 'none'})"
        )
        terminal.result(done, lambda console: line(console, "rolled back", text))
