"""Whether an alias without a holder is really new, or has lost its holder or is misspelt."""

import re

from trackeval.config.policy import Policy
from trackeval.errors import TrackevalError
from trackeval.registry.base import Registry
from trackeval.registry.history import History
from trackeval.registry.versions import holdings
from trackeval.utils.progress import log
from trackeval.utils.secrets import redacted_error

_SHORTEST_WORD = 3


def check_vacancy(registry: Registry, history: History, policy: Policy, *, allowed: bool) -> None:
    """Refuse to go on without a baseline where that may be a mistake, unless it is `allowed`."""
    if history.holder:
        return
    why = _why_suspect(registry, history)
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
    """Say what the registry does hold, if there is nothing to compare with."""
    if history.incumbent:
        return None
    versions = list(history.versions.values())
    return f"{history.alias} has no holder yet. {holdings(registry, versions)}"


def _why_suspect(registry: Registry, history: History) -> str | None:
    """Return a sentence if a first promotion to this alias may well be a mistake."""
    alias = history.alias
    held = [event.version for event in history.events]
    held += [refusal.previous for refusal in history.refusals]
    if number := registry.last_holder(alias) or next(filter(None, reversed(held)), None):
        fate = "lost the alias" if number in history.versions else "was deleted"
        return f"{alias} had a holder, version {number}, which {fate}."
    aliases = [name for version in history.versions.values() for name in version.aliases]
    if near := [name for name in aliases if is_slip(str(alias.alias), name)]:
        return f"{alias} is a new alias. Did you mean {near[0]!r}?"
    if aliases or history.incumbent:
        return None
    try:
        near = [name for name in registry.model_names() if is_slip(alias.name, name)]
    except Exception as error:  # A login that may promote need not be allowed to list the models.
        why = redacted_error(error, registry.uri or "")
        return (
            f"{alias.model} has no holder of any alias, and the other models could not be listed "
            f"to rule out a misspelling ({why})."
        )
    if near:
        return f"{alias.model} has no holder of any alias. Did you mean the model {near[0]!r}?"
    return None


def is_slip(one: str, other: str) -> bool:
    """Tell whether one name looks like a typo of the other.

    That is one letter added, dropped, changed or swapped, or another case. Names of a numbered
    series are no typos.
    """
    if one == other:
        return False
    one, other = one.casefold(), other.casefold()
    start = _common_start(one, other)
    end = _common_start(one[start:][::-1], other[start:][::-1])
    first, second = one[start : len(one) - end], other[start : len(other) - end]
    if max(len(first), len(second)) > 1 and not (len(first) == 2 and first == second[::-1]):
        return False
    if not (first + second).isalpha():
        return not (first + second).isdecimal()
    if len(first) != len(second):
        return True
    before = re.split(r"[\W\d_]", one[:start])[-1]
    after = re.split(r"[\W\d_]", one[len(one) - end :])[0]
    return len(before + first + after) >= _SHORTEST_WORD  # Not model-a, -b.


def _common_start(one: str, other: str) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
