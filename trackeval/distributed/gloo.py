"""Several processes, over a gloo group of torch.distributed."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from torch import distributed

from trackeval.distributed.group import Layout, ProcessGroup, Result, Value
from trackeval.errors import ProcessError, TrackevalError, brief, describe_os_error

_HEARTBEAT_SECONDS = 1
_WAIT, _END = "wait", "end"


class GlooGroup(ProcessGroup):
    """A group of several processes. All that they exchange, errors too, goes through `gather`."""

    def __init__(
        self, gloo: Any, layout: Layout, timeout: float, on_error: Callable[[], object] | None
    ) -> None:
        """Wrap a gloo group. `on_error` is called just before an error that ends the job."""
        self.layout, self.rank = layout, distributed.get_rank()
        self._gloo, self._timeout, self._on_error = gloo, timeout, on_error
        self._shared_error: TrackevalError | None = None
        self._heartbeat: _Heartbeat | None = None

    def lead(self, command: Callable[[], Result]) -> Result:
        self._keep_waiting()
        try:
            outcome = _attempt(command)
            failure = outcome if isinstance(outcome, TrackevalError) else None
            self._announce(_END, failure)
        finally:
            if self._heartbeat:
                self._heartbeat.stop.set()
        self._end(failure)
        result: Result = outcome
        return result

    def follow(self, join: Callable[[str, Any], None]) -> None:
        name, argument = _WAIT, None
        while name != _END:
            try:
                if name != _WAIT:
                    join(name, argument)
            except TrackevalError as error:
                if error is not self._shared_error:  # Else rank 0 has it too, and decides.
                    raise
            name, argument = self.broadcast(lambda: (_END, None))
        self._end(argument)

    @contextmanager
    def stage(self, name: str, argument: Any = None) -> Iterator[None]:
        if not self.is_main:
            yield
            return
        self._announce(name, argument)
        try:
            yield
        except TrackevalError as error:
            if error is not self._shared_error:  # The others are still inside the stage.
                raise ProcessError(str(error)) from error
            self._keep_waiting()
            raise
        self._keep_waiting()

    def gather(
        self, produce: Callable[[], Value], consume: Callable[[list[Value]], Result]
    ) -> Result:
        local = _attempt(produce)
        gathered: list[Any] = [None] * self.layout.processes
        with self._connected():
            # Unlike the gather itself, this names the processes that do not come.
            distributed.monitored_barrier(
                self._gloo, timedelta(seconds=self._timeout), wait_all_ranks=True
            )
            distributed.gather_object(local, gathered if self.is_main else None, 0, self._gloo)
        answer: list[Any] = [None]
        if self.is_main:
            answer[0] = _first_error(gathered) or _attempt(lambda: consume(gathered))
        with self._connected():
            distributed.broadcast_object_list(answer, 0, self._gloo)
        if isinstance(answer[0], TrackevalError):
            self._shared_error = answer[0]
            raise answer[0]
        result: Result = answer[0]
        return result

    def with_heartbeat(self, work: Callable[[], Value]) -> Value:
        heartbeat = _Heartbeat(
            lambda done: self.gather(lambda: not done.wait(_HEARTBEAT_SECONDS), any)
        )
        outcome = _attempt(work)
        self._end(heartbeat.finish())
        self.gather(lambda: outcome if isinstance(outcome, TrackevalError) else None, len)
        result: Value = outcome
        return result

    def leave(self) -> None:
        """End Gloo's threads. One that still freed a tensor as Python ended would abort it."""
        distributed.destroy_process_group(self._gloo)
        del self._gloo

    def _keep_waiting(self) -> None:
        """Between the stages, rank 0 tells the others every second that it is alive."""
        self._heartbeat = _Heartbeat(
            lambda done: not done.wait(_HEARTBEAT_SECONDS) and self.broadcast(lambda: (_WAIT, None))
        )

    def _announce(self, name: str, argument: Any) -> None:
        if self._heartbeat:
            self._end(self._heartbeat.finish())
        self.broadcast(lambda: (name, argument))

    def _end(self, error: TrackevalError | None) -> None:
        if error is None:
            return
        if self._on_error and threading.current_thread() is threading.main_thread():
            self._on_error()
        raise error

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            named = re.search(r"Ranks? ([\d, ]*\d) failed to pass", str(error))
            who = f"process {named[1]}" if named else "another process"
            self._end(
                ProcessError(
                    f"Process {self.rank} lost {who}: it died, or gave no answer within "
                    f"{self._timeout:g} s (evaluate.parallel.timeout). See its log, then repeat "
                    f"the command with --resume.{'' if named else f' ({brief(error, 120)})'}"
                )
            )


class _Heartbeat:
    """Repeats `beat` in a thread for as long as it returns something true."""

    def __init__(self, beat: Callable[[threading.Event], object]) -> None:
        self.stop = threading.Event()
        self._lost: TrackevalError | None = None
        self._thread = threading.Thread(target=self._repeat, args=(beat,), daemon=True)
        self._thread.start()

    def finish(self) -> TrackevalError | None:
        """Stop beating, and return the error if a process was lost meanwhile."""
        self.stop.set()
        self._thread.join()
        return self._lost

    def _repeat(self, beat: Callable[[threading.Event], object]) -> None:
        try:
            while beat(self.stop):
                pass
        except TrackevalError as error:
            self._lost = error


def _attempt(work: Callable[[], Any]) -> Any:
    """Return the result, or an error that can still be shared with the others."""
    try:
        return work()
    except ProcessError:
        raise
    except TrackevalError as error:
        return error
    except OSError as error:
        return TrackevalError(describe_os_error(error))


def _first_error(outcomes: list[Any]) -> TrackevalError | None:
    for rank, outcome in enumerate(outcomes):
        if isinstance(outcome, TrackevalError):
            return type(outcome)(f"Process {rank}: {outcome}") if rank else outcome
    return None
