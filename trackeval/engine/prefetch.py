"""Reading batches ahead of the model, in threads.

Decoders release the interpreter lock, and threads need no shared memory, which containers lack.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Part = TypeVar("_Part")
_Read = TypeVar("_Read")


def prefetched(
    read: Callable[[_Part], _Read], parts: Iterable[_Part], workers: int, ahead: int
) -> Generator[_Read, None, None]:
    """Yield `read(part)` in order, with so many parts read ahead, or one for each worker."""
    if not workers:
        yield from map(read, parts)
        return
    pool = ThreadPoolExecutor(workers, thread_name_prefix="trackeval-reader")
    pending: deque[Future[_Read]] = deque()
    try:
        for part in parts:
            pending.append(pool.submit(read, part))
            if len(pending) > max(workers, ahead):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
