"""Keeping what was rolled back from returning."""

from trackeval.registry.entries import Event
from trackeval.registry.history import History


def standing_rollback(history: History, number: str | None, weights: str | None) -> Event | None:
    """Find the rollback that took the alias from this version, or from one with its weights.

    It stands until they hold the alias again. If the version that it went back to has the same
    weights, they were not what was wrong.
    """

    def weights_of(other: str | None) -> str | None:
        found = history.versions.get(other or "")
        return found.weights if found else None

    for event in reversed(history.events):
        if number and event.version == number:
            return None
        if weights_of(event.version) == weights:
            weights = None
        has_weights = weights and weights == (event.previous_digest or weights_of(event.previous))
        if event.action == "rollback" and ((number and event.previous == number) or has_weights):
            return event
    return None


def rollback_notes(history: History, weights: str | None) -> list[str]:
    """Warn in a gate's verdict that `promote` would refuse these weights after a rollback."""
    if not (rollback := standing_rollback(history, None, weights)):
        return []
    return [
        f"Version {rollback.previous}, which has these weights, {describe_rollback(rollback)} "
        "`promote` refuses them without --force."
    ]


def describe_rollback(rollback: Event) -> str:
    why = f": {rollback.reason.rstrip('.')}" if rollback.reason else ", who gave no reason"
    return f"was rolled back on {rollback.time[:10]} by {rollback.by}{why}."
