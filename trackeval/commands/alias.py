"""`rollback` and `history`: giving an alias back, and listing who held it."""

from typing import Any

from trackeval.errors import TrackevalError
from trackeval.predict.documents import JsonModel
from trackeval.promotion.rollback import former_holder
from trackeval.registry.entries import Event, Grounds
from trackeval.registry.history import read_history
from trackeval.registry.moves import confirm, move_alias, record_takeback
from trackeval.registry.page import refresh_page
from trackeval.registry.references import Reference
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import holdings


class AliasHistory(JsonModel):
    """The moves of an alias and the refused promotions, oldest first."""

    alias: str
    store: str
    holder: str | None
    history: list[Event]
    refusals: list[Event]


def rollback(
    alias: Reference, uris: MlflowUris, reason: str | None, *, force: bool = False
) -> dict[str, Any]:
    with open_registry(alias, uris) as registry:
        history = read_history(registry, alias)
        confirm(registry, history)
        move = history.unconfirmed
        if not move or move.action != "rollback":  # Otherwise this repeats a killed rollback.
            former = former_holder(registry, history, force=force)
            weights = history.holder.weights if history.holder else None
            grounds = Grounds(action="rollback", previous_digest=weights)
            move = move_alias(registry, history, former, grounds, reason)
        if replaced := history.versions.get(move.previous or ""):
            record_takeback(registry, replaced, move)
            refresh_page(registry, replaced)
        refresh_page(registry, history.versions[move.version])
    return {
        "alias": str(alias),
        "version": move.version,
        "previous": move.previous,
        "reference": str(alias.at(move.version)),
        "store": registry.store,
    }


def alias_history(reference: Reference, uris: MlflowUris) -> AliasHistory:
    with open_registry(reference, uris) as registry:
        history = read_history(registry, reference)
        if not history.events and not history.refusals:
            raise TrackevalError(
                f"{reference} has never had a holder. {holdings(registry)} Check the reference."
            )
    return AliasHistory(
        alias=str(reference),
        store=registry.store,
        holder=history.holder_number,
        history=list(map(_public, history.events)),
        refusals=list(map(_public, history.refusals)),
    )


def _public(event: Event) -> Event:
    return Event(**event.model_dump(include=set(Event.model_fields), exclude_unset=True))
