"""The processes that evaluate together. This base class is one process, and needs no torch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from trackeval.errors import TrackevalError, listing

Value = TypeVar("Value")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Layout:
    """How many processes there are, and over how many of them one model is split."""

    processes: int = 1
    tensor: int = 1
    pipeline: int = 1

    @property
    def per_replica(self) -> int:
        """How many processes hold one copy of the model between them."""
        return self.tensor * self.pipeline

    @property
    def replicas(self) -> int:
        return self.processes // self.per_replica

    def __str__(self) -> str:
        if self.per_replica == 1:
            return f"{self.processes} processes"
        return f"{self.processes} processes (tensor {self.tensor}, pipeline {self.pipeline})"


class ProcessGroup:
    """Rank 0 runs the command, and the others join it for each stage that needs the model.

    So rank 0 alone writes the run folder, shows progress and talks to the trackers. Within a
    stage, every process makes the same calls in the same order, and an error in one is raised
    in all.
    """

    layout = Layout()
    rank = 0
    local_rank = 0
    local_size = 1
    """How many of the processes share this machine."""
    mesh: Any = None
    """The DeviceMesh, if the model is split."""

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def replica(self) -> int:
        return self.rank // self.layout.per_replica

    @property
    def is_first_of_replica(self) -> bool:
        """Whether this process hands in its replica's results, which all its processes have."""
        return self.rank % self.layout.per_replica == 0

    def lead(self, command: Callable[[], Result]) -> Result:
        """Run the command in rank 0. If it fails, so do the others."""
        return command()

    def follow(self, join: Callable[[str, Any], None]) -> None:
        """Call `join` in another rank for each stage that rank 0 enters, until its command ends."""

    @contextmanager
    def stage(self, name: str, argument: Any = None) -> Iterator[None]:
        """Enclose work that all do together. The others' `join` gets the name and the argument."""
        yield

    def gather(
        self, produce: Callable[[], Value], consume: Callable[[list[Value]], Result]
    ) -> Result:
        """Collect a value from each process, have rank 0 consume them, and give all its result."""
        return consume([produce()])

    def with_heartbeat(self, work: Callable[[], Value]) -> Value:
        """Do work in every process that may outlast the timeout. It must not call the group."""
        return work()

    def on_all(self, work: Callable[[], Value]) -> Value:
        """Return this process's own result once all have theirs."""
        results: list[Value] = []
        self.gather(lambda: results.append(work()), len)
        return results[0]

    def broadcast(self, work: Callable[[], Value]) -> Value:
        """Give all the result of rank 0's work."""
        return self.gather(lambda: None, lambda _: work())

    def differing_ranks(self, find: Callable[[], object]) -> list[int]:
        """Return the ranks that find another value than rank 0."""
        if self.layout.processes == 1:
            return []
        found = self.with_heartbeat(find)
        return self.gather(
            lambda: found, lambda all_: [n for n, v in enumerate(all_) if v != all_[0]]
        )

    def assert_same(self, what: str, find: Callable[[], object], remedy: str) -> None:
        """Fail in every process, with the remedy, if any finds another value than rank 0."""
        others = self.differing_ranks(find)

        def refuse() -> None:
            raise TrackevalError(
                f"Process {listing(others)} sees other {what} than process 0. {remedy}"
            )

        if others:
            self.broadcast(refuse)
