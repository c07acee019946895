"""Moving an alias, with at most one winner among commands that try at the same time.

Neither registry has compare-and-set, so the move's record serves as a lock: a command writes it,
reads all the others, and sets the alias only if every rival has withdrawn.
"""

import getpass
import os
import secrets
import time
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from trackeval.errors import TrackevalError
from trackeval.predict.digests import json_digest
from trackeval.registry.base import Mark, Registry, Version, stored_form
from trackeval.registry.entries import Decision, Grounds, timestamp
from trackeval.registry.errors import only_warning, registry_errors
from trackeval.registry.history import History, Move, moves_of, short_name
from trackeval.registry.references import Reference
from trackeval.runs.migrations import FORMAT
from trackeval.runs.provenance import github_job
from trackeval.utils.cache import cache_root
from trackeval.utils.secrets import redact

LEASE_SECONDS = 60.0
"""The age at which an unfinished move counts as killed. A command gives up at half of it."""
_POLL_SECONDS = 0.5
_REPEAT = "Look at `trackeval history`, and repeat the command to decide against that holder."


def model_lock(registry: Registry) -> FileLock:
    """Return the lock by which commands that share a cache take turns on a model."""
    (locks := cache_root() / "locks").mkdir(parents=True, exist_ok=True)
    return FileLock(locks / json_digest([registry.store, str(registry.model)])[3:35])


def confirm(registry: Registry, history: History) -> None:
    """Finish the record of a move whose process was killed after it had set the alias."""
    if history.unconfirmed and history.holder:
        _finish(registry, history.holder, history.alias, history.unconfirmed)


def record_refusal(
    registry: Registry, history: History, version: Version, grounds: Grounds
) -> None:
    refusal = _decision(history, version, grounds)
    moves = (event.sequence for event in history.events if isinstance(event, Decision))
    refusal.after_move = max(moves, default=0)
    registry.add_entry(version, f"refusal_{refusal.id}", stored_form(refusal))


def record_takeback(registry: Registry, replaced: Version, rollback: Decision) -> None:
    """Copy a rollback onto the version that lost the alias, for its page."""
    with only_warning(f"{replaced.reference} does not tell of its rollback", registry.store):
        registry.add_entry(replaced, f"replaced_{rollback.id}", stored_form(rollback))


def move_alias(
    registry: Registry, history: History, version: Version, grounds: Grounds, reason: str | None
) -> Decision:
    """Move the alias from the holder in `history`. Raises if anyone else moves it meanwhile.

    Once the alias is on the version, a registry that fails causes only warnings.
    """
    alias, move = history.alias, _decision(history, version, grounds)
    if reason:
        move.reason = redact(reason)
    with model_lock(registry) as lock:
        move.machine = _machine(Path(lock.lock_file))
        earlier = _wait_for_others(registry, alias, move.machine)
        _expect_holder(alias, registry.find(alias), history.holder_number, "so it was left alone")
        known = {event.id for event in history.events if isinstance(event, Decision)}
        if any(each.done and each.entry.id not in known for each in earlier):
            raise TrackevalError(f"Someone else moved {alias} away and back meanwhile. {_REPEAT}")
        move.sequence = max((each.entry.sequence for each in earlier), default=0) + 1
        move.time, started = timestamp(), time.monotonic()
        registry.add_entry(version, f"move_{move.id}", stored_form(move))
        try:
            _wait_for_rivals(registry, alias, move, {each.entry.id for each in earlier}, started)
            _expect_holder(alias, registry.find(alias), move.previous, "so it was left alone")
        except TrackevalError:
            _mark(registry, version, move, "withdrawn")
            raise
        _set_alias(registry, version, alias, move)
        holder: Version | None = version
        with only_warning(f"{alias} was moved, but could not be read back", registry.store):
            holder = registry.find(alias)
        _expect_holder(alias, holder, version.number, "just as this command set it")
        _finish(registry, version, alias, move)
    return move


def _set_alias(registry: Registry, version: Version, alias: Reference, move: Decision) -> None:
    """Set the alias. If the request fails, check whether it took effect all the same."""
    try:
        registry.set_alias(version, alias)
    except Exception as error:
        with registry_errors(f"{alias} may or may not have moved", registry.store):
            holder = registry.find(alias)
        if holder and holder.number == version.number:
            return
        if isinstance(error, TrackevalError):  # After any other, it may yet take effect.
            _mark(registry, version, move, "withdrawn")
        raise


def _finish(registry: Registry, version: Version, alias: Reference, move: Decision) -> None:
    with only_warning(f"{alias} was moved, but its model takes no tag", registry.store):
        registry.note_holder(version, alias)
    unfinished = f"{alias} was moved, and repeating the command will only finish the record of it"
    with only_warning(unfinished, registry.store):
        _mark(registry, version, move, "done")


def _wait_for_others(registry: Registry, alias: Reference, machine: str) -> list[Move]:
    """Wait until no other machine is moving the alias, and return the moves so far.

    An unfinished move from this machine was killed, since we hold its lock.
    """
    until = time.monotonic() + LEASE_SECONDS  # Another machine's clock may be ahead.
    while True:
        moves = moves_of(registry.versions(), alias)
        last_done = max((each.entry.sequence for each in moves if each.done), default=0)
        under_way = [
            each
            for each in moves
            if not each.withdrawn
            and each.entry.sequence > last_done
            and each.entry.machine != machine
            and _age(each.entry) < LEASE_SECONDS
        ]
        if not under_way or time.monotonic() > until:
            return moves
        time.sleep(_POLL_SECONDS)


def _wait_for_rivals(
    registry: Registry, alias: Reference, move: Decision, earlier: set[str], started: float
) -> None:
    """Wait for simultaneous moves to withdraw. Of two, the one with the higher id does."""
    while True:
        moves = {each.entry.id: each for each in moves_of(registry.versions(), alias)}
        if moves.pop(move.id, None) is None:
            raise TrackevalError(
                f"{alias.at(move.version)}: the registry did not keep the record, so {alias} "
                "was not moved. Check that your login may edit this version."
            )
        rivals = {id: each for id, each in moves.items() if not (id in earlier or each.withdrawn)}
        if any(each.done or id < move.id for id, each in rivals.items()):
            raise TrackevalError(
                f"Someone else is moving {alias} at the same time, so it was left alone. {_REPEAT}"
            )
        if time.monotonic() - started > LEASE_SECONDS / 2:
            raise TrackevalError(
                f"{alias} was left alone: the registry was too slow to rule out that someone else "
                "is moving it. Repeat the command."
            )
        if not rivals:
            return
        time.sleep(_POLL_SECONDS)


def _decision(history: History, version: Version, grounds: Grounds) -> Decision:
    return Decision(
        **grounds.to_dict(),
        version=version.number,
        previous=history.holder_number,
        time=timestamp(),
        by=_who(),
        **github_job(),
        id=secrets.token_hex(4),
        attempt=len(version.moves) + len(version.refusals) + 1,
        model=short_name(history.alias),
        alias=str(history.alias.alias_key),
    )


def _expect_holder(alias: Reference, holder: Version | None, number: str | None, when: str) -> None:
    if (found := holder.number if holder else None) != number:
        raise TrackevalError(
            f"Someone else moved {alias} to {found or 'no version'}, {when}. {_REPEAT}"
        )


def _mark(registry: Registry, version: Version, move: Decision, mark: Mark) -> None:
    registry.add_entry(version, f"{mark}_{move.id}", {"format": FORMAT, "time": timestamp()})


def _age(move: Decision) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(move.time)).total_seconds()


def _machine(lock: Path) -> str:
    """Identify this machine's lock, so that a copy of the cache elsewhere counts as another."""
    if not (mark := lock.with_suffix(".id")).exists():
        mark.write_text(secrets.token_hex(8))
    return json_digest([mark.read_text(), mark.stat().st_ctime_ns])[3:15]


def _who() -> str:
    try:
        return os.environ.get("GITHUB_ACTOR") or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "unknown"
