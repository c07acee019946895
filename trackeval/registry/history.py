"""Who held an alias, worked out from the entries on the versions.

A move is written on its version before the alias is set, and marked done after. So whenever a
process is killed, the registry tells whether the move took place: it did if it is marked done, or
if it is the latest and the alias points at its version.
"""

import getpass
import os
import secrets
from dataclasses import dataclass
from typing import Any

from trackeval.errors import TrackevalError
from trackeval.registry.base import Entry, Registry, Version
from trackeval.registry.references import Reference
from trackeval.registry.results import timestamp
from trackeval.runs.provenance import github_job
from trackeval.runs.run import FORMAT

OUTSIDE = "moved outside trackeval"


@dataclass(frozen=True)
class History:
    """An alias, its holder and its past, as they stood when they were read."""

    alias: Reference
    versions: dict[str, Version]
    holder: Version | None
    events: list[Entry]
    """Oldest first: the moves that took place, and the holders that nothing explains."""
    unconfirmed: Entry | None
    """A move that took place but was not marked done."""
    last_sequence: int

    @property
    def holder_number(self) -> str | None:
        return self.holder.number if self.holder else None

    def former_holder(self) -> str | None:
        """A rollback undoes a move and is not one to return to, so the next goes further back."""
        stack: list[str | None] = []
        for event in self.events:
            if event["action"] == "rollback" and event["version"] in stack[:-1]:
                stack.pop()
                while stack[-1] != event["version"]:
                    stack.pop()
            else:
                stack.append(event["version"])
        return next((n for n in reversed(stack) if n not in (None, self.holder_number)), None)


def read_history(registry: Registry, alias: Reference) -> History:
    holder = registry.find(alias)
    versions = {version.number: version for version in registry.versions()}
    moves = [
        (move, f"done_{move['id']}" in version.entries)
        for version in versions.values()
        for move in version.of_kind("move")
        if move["alias"] == alias.alias and move["model"] == _short_name(alias)
    ]
    moves.sort(key=lambda pair: (pair[0]["sequence"], pair[0]["time"]))
    effective = [move for move, done in moves if done]
    number = holder.number if holder else None
    since = effective[-1]["sequence"] if effective else 0
    later = (move for move, _ in reversed(moves) if move["sequence"] > since)
    unconfirmed = next((move for move in later if move["version"] == number), None)
    events = _with_outside_moves(effective + ([unconfirmed] if unconfirmed else []), number)
    last = moves[-1][0]["sequence"] if moves else 0
    return History(alias, versions, holder, events, unconfirmed, last)


def confirm(registry: Registry, history: History) -> None:
    """Finish the record of a move whose process was killed after it had set the alias."""
    if history.unconfirmed and history.holder:
        _mark_done(registry, history.holder, history.unconfirmed)


def move_alias(registry: Registry, history: History, version: Version, **evidence: Any) -> Entry:
    """Move the alias from the holder in `history`. Raises if anyone else moves it meanwhile."""
    alias = history.alias
    move = {
        "version": version.number,
        "previous": history.holder_number,
        "time": timestamp(),
        "by": _who(),
        **github_job(),
        **evidence,
        "format": FORMAT,
        "id": secrets.token_hex(4),
        "sequence": history.last_sequence + 1,
        "model": _short_name(alias),
        "alias": alias.alias,
    }
    registry.add_entry(version, key := f"move_{move['id']}", move)
    if not (stored := registry.find(version.reference)) or key not in stored.entries:
        raise TrackevalError(
            f"{version.reference}: the registry did not keep the record, so {alias} was not "
            "moved. Check that your login may edit this version."
        )
    _expect_holder(registry, alias, history.holder_number, "so it was left alone")
    registry.set_alias(version, str(alias.alias))
    _expect_holder(registry, alias, version.number, "just as this command set it")
    _mark_done(registry, version, move)
    return move


def _expect_holder(registry: Registry, alias: Reference, number: str | None, when: str) -> None:
    holder = registry.find(alias)
    if (found := holder.number if holder else None) != number:
        raise TrackevalError(
            f"Someone else moved {alias} to {found or 'no version'}, {when}. "
            "Look at `trackeval history`, and repeat the command to decide against that holder."
        )


def _mark_done(registry: Registry, version: Version, move: Entry) -> None:
    registry.add_entry(version, f"done_{move['id']}", {"format": FORMAT, "time": timestamp()})


def _with_outside_moves(moves: list[Entry], holder: str | None) -> list[Entry]:
    events: list[Entry] = []
    last = None
    for move in [*moves, None]:
        if (found := move["previous"] if move else holder) != last:
            events.append({"action": OUTSIDE, "version": found, "previous": last})
        if move:
            events.append(move)
            last = move["version"]
    return events


def _short_name(reference: Reference) -> str:
    """W&B shares an artifact's metadata among its collections, and the organisation is optional."""
    return "/".join(reference.name.split("/")[-2:])


def _who() -> str:
    try:
        return os.environ.get("GITHUB_ACTOR") or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "unknown"
