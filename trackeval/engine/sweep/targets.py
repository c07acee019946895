"""From a sweep's arguments to the checkpoints that they stand for, now or as they appear."""

import glob
import re
import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trackeval.config.reader import ADDRESS, anchored
from trackeval.errors import TrackevalError
from trackeval.loading.formats.discovery import find_checkpoints, is_finished
from trackeval.registry import references
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.utils.files import natural_key
from trackeval.utils.progress import log

POLL_SECONDS = 2
_REGISTRY_SECONDS = 30


@dataclass(frozen=True)
class Target:
    """One checkpoint of a sweep."""

    reference: str
    results: frozenset[str] | None = None
    """The keys of the results that it has, if it is a version that was listed from a registry."""

    @property
    def version(self) -> references.Reference | None:
        """The version that is to get the results, if it was listed from a registry."""
        return None if self.results is None else references.parse(self.reference)

    @property
    def is_gone(self) -> bool:
        return not ADDRESS.match(self.reference) and not Path(self.reference).exists()

    def stamp(self) -> Hashable:
        """Return a value that changes whenever the checkpoint's files do."""
        if ADDRESS.match(self.reference):
            return self.reference
        path = Path(self.reference)
        try:
            found = [(each, each.stat()) for each in (path, *path.rglob("*")) if each.is_file()]
        except OSError:
            return time.monotonic()
        return frozenset((each, s.st_size, s.st_mtime_ns) for each, s in found)


def expand(arguments: Sequence[str], uris: MlflowUris) -> list[Target]:
    targets: dict[str, Target] = {}
    for argument in arguments:
        if not (found := _targets(argument, uris)):
            raise TrackevalError(f"{argument}: has no checkpoints. Check it, or wait with --watch.")
        targets |= {anchored(target.reference): target for target in found}
    return _in_order(targets)


@dataclass
class Watcher:
    """Offers each checkpoint once it has stopped changing, and again if it is overwritten."""

    arguments: Sequence[str]
    uris: MlflowUris
    _seen: dict[str, Hashable] = field(default_factory=dict)
    _offered: dict[str, Hashable] = field(default_factory=dict)
    _listed: float = -_REGISTRY_SECONDS

    def wait(self) -> list[Target]:
        """Pause once, and return the checkpoints that have become ready, if any."""
        time.sleep(POLL_SECONDS)
        ready = {}
        for target in self._present():
            name, stamp = target.reference, target.stamp()
            remote = stamp == name
            settled = remote or (
                self._seen.get(name) == stamp and is_finished(Path(name)) is not False
            )
            self._seen[name] = stamp
            if settled and self._offered.get(name) != stamp and not target.is_gone:
                self._offered[name], ready[name] = stamp, target
        return _in_order(ready)

    def _present(self) -> Iterator[Target]:
        if due := time.monotonic() - self._listed >= _REGISTRY_SECONDS:
            self._listed = time.monotonic()
        for argument in self.arguments:
            try:
                yield from (
                    _targets(argument, self.uris) if due or not ADDRESS.match(argument) else ()
                )
            except OSError:
                continue  # The trainer deleted something just now.
            except TrackevalError as error:
                log.warning(f"{error} The watch continues.")


def _in_order(targets: dict[str, Target]) -> list[Target]:
    return [targets[name] for name in sorted(targets, key=natural_key)]


def _targets(argument: str, uris: MlflowUris) -> list[Target]:
    if references.is_whole_model(argument):
        with open_registry(references.parse(argument), uris) as registry:
            return [
                Target(str(v.reference), frozenset(result.key for result in v.results))
                for v in registry.versions()
            ]
    if ADDRESS.match(argument):
        return [Target(argument)]
    paths = [Path(argument).expanduser()]
    if not paths[0].exists() and re.search(r"[*?\[]", argument):
        paths = list(map(Path, glob.glob(str(paths[0]), recursive=True)))  # noqa: PTH207
    found = (each for p in paths for each in (find_checkpoints(p) if p.is_dir() else [p]))
    return [Target(str(path)) for path in found]
