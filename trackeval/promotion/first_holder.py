"""Whether a gate may go without a baseline, because its alias has no holder."""

from trackeval.config.policy import Policy
from trackeval.errors import TrackevalError
from trackeval.registry.base import Registry
from trackeval.registry.history import History
from trackeval.registry.vacancy import why_suspect
from trackeval.registry.versions import holdings
from trackeval.utils.progress import log


def check_vacancy(registry: Registry, history: History, policy: Policy, *, allowed: bool) -> None:
    if history.holder:
        return
    why = why_suspect(registry, history)
    if why is None and history.incumbent is None and not policy.allow.no_baseline:
        why = f"{history.alias} has no holder, and the policy's allow.no_baseline is off."
    if why and allowed:
        log.warning(why)
    elif why:
        raise TrackevalError(
            f"{why} Without its holder the comparison would be left out, so nothing was decided. "
            "Correct the name or restore the holder; if this is meant, add --allow-no-baseline "
            "(in the action, `allow-no-baseline: true`)."
        )


def vacancy_note(registry: Registry, history: History) -> str | None:
    """If there is nothing to compare with, say what the registry does hold."""
    if history.incumbent:
        return None
    versions = list(history.versions.values())
    return f"{history.alias} has no holder yet. {holdings(registry, versions)}"
