"""Stretches of a file that are read where they lie: an archive's member, a chunk, one tensor."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from ..errors import TrackevalError, brief

INCOMPLETE = "If it is still being written or copied, wait; otherwise fetch it again."


def damaged(place: object, why: Exception | str) -> TrackevalError:
    reason = why if isinstance(why, str) else brief(why, 160)
    return TrackevalError(f"{place}: incomplete or damaged ({reason}). {INCOMPLETE}")


def changed_meanwhile(place: object) -> TrackevalError:
    return TrackevalError(
        f"{place}: changed while it was being loaded. Evaluate a copy, or wait until the "
        "trainer has finished writing it."
    )


@dataclass(frozen=True)
class Span:
    """A stretch of a file."""

    name: str
    """The place, for messages."""
    source: Path | IO[bytes]
    """The file. A path is opened anew for each read, since there may be thousands."""
    start: int
    length: int
    stamp: tuple[int, int] | None = None

    @classmethod
    def of(cls, path: Path) -> "Span":
        status = path.stat()
        return cls(str(path), path, 0, status.st_size, (status.st_size, status.st_mtime_ns))

    def part(self, start: int, length: int, name: str | None = None) -> "Span":
        if not 0 <= start <= start + length <= self.length:
            raise damaged(self.name, "it ends too early")
        return replace(self, name=name or self.name, start=self.start + start, length=length)

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        """Open the stretch as if it were a file. A file that has changed meanwhile is refused."""
        if not isinstance(self.source, Path):
            yield io.BufferedReader(_Window(self.source, self.start, self.length))
            return
        with self.source.open("rb", buffering=0) as file:
            try:
                yield io.BufferedReader(_Window(file, self.start, self.length))
            finally:
                status = os.fstat(file.fileno())
                if (status.st_size, status.st_mtime_ns) != self.stamp:
                    raise changed_meanwhile(self.source)


class _Window(io.RawIOBase):
    def __init__(self, file: Any, start: int, length: int) -> None:
        self._file, self._start, self._length, self._position = file, start, length, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._length)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + self._position)
        room = max(0, self._length - self._position)
        count: int = self._file.readinto(memoryview(buffer)[:room])
        self._position += count
        return count
