"""Who held an alias, worked out from the entries on the versions.

A move is written on its version before the alias is set, and marked done after. So whenever a
process is killed, the registry tells whether the move took place: it did if it is marked done, or
if it is the latest that was not withdrawn and the alias points at its version.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from trackeval.registry.base import Registry, Version
from trackeval.registry.entries import Decision, Event
from trackeval.registry.references import Reference
from trackeval.registry.versions import staged_holder


@dataclass(frozen=True)
class Move:
    """A move's entry, and the marks that were set on it."""

    entry: Decision
    done: bool
    withdrawn: bool


@dataclass(frozen=True)
class History:
    """An alias, its holder and its past, as they stood when they were read."""

    alias: Reference
    versions: dict[str, Version]
    holder: Version | None
    events: list[Event]
    """Oldest first: the moves that took place, and the holders that nothing explains."""
    unconfirmed: Decision | None
    """A move that took place but was not marked done."""

    @property
    def refusals(self) -> list[Decision]:
        """Return the promotions to the alias that were refused, oldest first."""
        entries = (entry for version in self.versions.values() for entry in version.refusals)
        found = [entry for entry in entries if _concerns(entry, self.alias)]
        return sorted(found, key=lambda entry: (entry.time, entry.attempt))

    @property
    def holder_number(self) -> str | None:
        return self.holder.number if self.holder else None

    @property
    def incumbent(self) -> Version | None:
        """What a new holder replaces: the present one, or else the version in a legacy stage."""
        return self.holder or staged_holder(self.alias, self.versions.values())

    def former_holders(self) -> list[str]:
        """Return the versions that held the alias before, the latest first.

        A rollback undoes a move, so the version that it took back is not among them.
        """
        stack: list[str | None] = []
        for event in self.events:
            if event.action == "rollback" and event.version in stack[:-1]:
                stack.pop()
                while stack[-1] != event.version:
                    stack.pop()
            elif event.previous is None:  # It may have taken over from a legacy stage.
                stack += [event.baseline_version, event.version]
            else:
                stack.append(event.version)
        return [n for n in dict.fromkeys(reversed(stack)) if n and n != self.holder_number]


def read_history(registry: Registry, alias: Reference) -> History:
    """Read an alias's holder and past, even while another command is moving it."""
    holder = registry.find(alias)
    while True:  # Until the holder and the entries are of one moment.
        number = holder.number if holder else None
        versions = {version.number: version for version in registry.versions()}
        holder = registry.find(alias)
        if (holder.number if holder else None) == number:
            break
    moves = moves_of(versions.values(), alias)
    effective = [move.entry for move in moves if move.done]
    since = effective[-1].sequence if effective else 0
    later = (m.entry for m in reversed(moves) if m.entry.sequence > since and not m.withdrawn)
    unconfirmed = next((move for move in later if move.version == number), None)
    events = _with_outside_moves(effective + ([unconfirmed] if unconfirmed else []), number)
    return History(alias, versions, holder, events, unconfirmed)


def moves_of(versions: Iterable[Version], alias: Reference) -> list[Move]:
    """Return every move of the alias that was begun, oldest first."""
    moves = [
        Move(move, version.is_marked(move, "done"), version.is_marked(move, "withdrawn"))
        for version in versions
        for move in version.moves
        if _concerns(move, alias)
    ]
    return sorted(moves, key=lambda move: (move.entry.sequence, move.entry.time))


def short_name(reference: Reference) -> str:
    """Name a model as its entries record it, without W&B's optional organisation.

    Entries need the name because W&B shares an artifact's metadata among its collections.
    """
    return "/".join(reference.name.split("/")[-2:])


def _concerns(entry: Decision, alias: Reference) -> bool:
    return (entry.alias, entry.model) == (alias.alias_key, short_name(alias))


def _with_outside_moves(moves: list[Decision], holder: str | None) -> list[Event]:
    events: list[Event] = []
    last = None
    for move in [*moves, None]:
        if (found := move.previous if move else holder) != last:
            events.append(Event(action="moved outside trackeval", version=found, previous=last))
        if move:
            events.append(move)
            last = move.version
    return events
