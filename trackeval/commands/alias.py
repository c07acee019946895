"""`rollback` and `history`: giving an alias back, and listing who held it."""

from typing import Any

from trackeval.errors import TrackevalError
from trackeval.registry.history import confirm, move_alias, read_history
from trackeval.registry.references import Reference
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import holdings
from trackeval.utils.secrets import redact


def rollback(alias: Reference, uris: MlflowUris, reason: str | None) -> dict[str, Any]:
    with open_registry(alias, uris) as registry:
        history = read_history(registry, alias)
        confirm(registry, history)
        move = history.unconfirmed
        if not move or move["action"] != "rollback":  # Otherwise this repeats a killed rollback.
            if (number := history.former_holder()) is None:
                raise TrackevalError(
                    f"{alias} has no earlier holder on record. {holdings(registry)} "
                    "Promote the version that you want instead."
                )
            if number not in history.versions:
                raise TrackevalError(
                    f"{alias.at(number)}, the former holder, was deleted. "
                    "Promote the version that you want instead."
                )
            why = {"reason": redact(reason)} if reason else {}
            move = move_alias(registry, history, history.versions[number], action="rollback", **why)
        where = {"reference": str(alias.at(move["version"])), "store": registry.store}
    return {"alias": str(alias), "version": move["version"], "previous": move["previous"], **where}


def alias_history(reference: Reference, uris: MlflowUris) -> dict[str, Any]:
    """Return the moves of an alias, oldest first."""
    with open_registry(reference, uris) as registry:
        history = read_history(registry, reference)
        if not history.events:
            raise TrackevalError(
                f"{reference} has never had a holder. {holdings(registry)} Check the reference."
            )
    internal = ("format", "id", "sequence", "model", "alias")
    events = [{k: v for k, v in event.items() if k not in internal} for event in history.events]
    holder = history.holder_number
    return {"alias": str(reference), "store": registry.store, "holder": holder, "history": events}
