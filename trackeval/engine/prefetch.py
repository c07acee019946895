"""Reading batches ahead of the model, in threads.

Decoders release the interpreter lock, and threads need no shared memory, which containers lack.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Part = TypeVar("Part")
Result = TypeVar("Result")


def prefetched(
    read: Callable[[Part], Result], parts: Iterable[Part], workers: int
) -> Generator[Result, None, None]:
    """Yield `read(part)` in order, holding at most one more result than there are workers."""
    pool = ThreadPoolExecutor(workers, thread_name_prefix="trackeval-reader")
    pending: deque[Future[Result]] = deque()
    try:
        for part in parts:
            pending.append(pool.submit(read, part))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
