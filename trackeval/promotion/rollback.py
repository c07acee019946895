"""Giving an alias back to its former holder."""

from trackeval.errors import TrackevalError
from trackeval.promotion.check_version import why_not_loadable
from trackeval.registry.base import Registry, Version
from trackeval.registry.history import History
from trackeval.registry.versions import holdings, is_loadable


def former_holder(registry: Registry, history: History, *, force: bool) -> Version:
    """Return the version that a rollback gives the alias to."""
    alias, remedy = history.alias, "Promote the version that you want instead."
    if (number := next(iter(history.former_holders()), None)) is None:
        raise TrackevalError(
            f"{alias} has no earlier holder on record. {holdings(registry)} {remedy}"
        )
    if (former := history.versions.get(number)) is None:
        raise TrackevalError(f"{alias.at(number)}, the former holder, was deleted. {remedy}")
    if force or not history.holder or not is_loadable(registry, history.holder):
        return former
    if why := why_not_loadable(registry, former) or registry.why_out_of_reach(former):
        raise TrackevalError(
            f"{alias} can be loaded now, but its former holder, version {number}, cannot: {why}. "
            "Promote a run of that model, which packs it to be served; or move the alias all the "
            "same with --force."
        )
    return former
