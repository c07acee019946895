"""`rollback` and `history`: giving an alias back, and listing who held it."""

from typing import Any

from trackeval.errors import TrackevalError
from trackeval.promotion.check_version import why_not_loadable
from trackeval.registry.base import Entry, Registry, Version
from trackeval.registry.history import History, read_history
from trackeval.registry.moves import confirm, move_alias
from trackeval.registry.references import Reference
from trackeval.registry.results import refresh_page
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import holdings, is_loadable
from trackeval.utils.secrets import redact


def rollback(
    alias: Reference, uris: MlflowUris, reason: str | None, *, force: bool = False
) -> dict[str, Any]:
    with open_registry(alias, uris) as registry:
        history = read_history(registry, alias)
        confirm(registry, history)
        move = history.unconfirmed
        if not move or move["action"] != "rollback":  # Otherwise this repeats a killed rollback.
            if (number := next(iter(history.former_holders()), None)) is None:
                raise TrackevalError(
                    f"{alias} has no earlier holder on record. {holdings(registry)} "
                    "Promote the version that you want instead."
                )
            if number not in history.versions:
                raise TrackevalError(
                    f"{alias.at(number)}, the former holder, was deleted. "
                    "Promote the version that you want instead."
                )
            if not force:
                _check_loadable(registry, history, history.versions[number])
            why = {"reason": redact(reason)} if reason else {}
            move = move_alias(registry, history, history.versions[number], action="rollback", **why)
        if replaced := history.versions.get(move["previous"]):
            registry.add_entry(replaced, f"replaced_{move['id']}", move)
        for version in filter(None, (replaced, history.versions[move["version"]])):
            refresh_page(registry, version)
        where = {"reference": str(alias.at(move["version"])), "store": registry.store}
    return {"alias": str(alias), "version": move["version"], "previous": move["previous"], **where}


def _check_loadable(registry: Registry, history: History, former: Version) -> None:
    holder = history.holder
    if holder and is_loadable(registry, holder) and (why := why_not_loadable(registry, former)):
        raise TrackevalError(
            f"{history.alias} can be loaded now, but its former holder, version {former.number}, "
            f"cannot: {why}. Promote a run of that model, which packs it to be served; or move "
            "the alias all the same with --force."
        )


def alias_history(reference: Reference, uris: MlflowUris) -> dict[str, Any]:
    """Return the moves of an alias and the refused promotions, oldest first."""
    with open_registry(reference, uris) as registry:
        history = read_history(registry, reference)
        if not history.events and not history.refusals:
            raise TrackevalError(
                f"{reference} has never had a holder. {holdings(registry)} Check the reference."
            )
    return {
        "alias": str(reference),
        "store": registry.store,
        "holder": history.holder_number,
        "history": [_public(event) for event in history.events],
        "refusals": [_public(refusal) for refusal in history.refusals],
    }


def _public(entry: Entry) -> Entry:
    internal = ("format", "id", "sequence", "attempt", "machine", "model", "alias")
    return {name: value for name, value in entry.items() if name not in internal}
