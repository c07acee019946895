"""The members of a tar file, read where they lie. Nothing is extracted under a member's name."""

import gzip
import posixpath
import tarfile
import tempfile
import zlib
from pathlib import Path

from trackeval.errors import TrackevalError
from trackeval.predict.weights.spans import Span, damaged
from trackeval.utils.cache import cache_root

MAX_WEIGHTS_EXPANSION = 20
ALWAYS_ALLOWED = 64 << 20


def members(path: Path) -> dict[str, Span]:
    """Return the plain files by name. Links and devices are left out."""
    try:
        with path.open("rb") as file:
            span = _expanded(path) if file.read(2) == b"\x1f\x8b" else Span.of(path)
        with span.open() as content, tarfile.open(fileobj=content, mode="r:") as archive:
            plain = [member for member in archive if member.isreg() and not member.issparse()]
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise damaged(path, error) from None
    named = {posixpath.normpath(member.name): member for member in plain}
    return {name: span.part(m.offset_data, m.size, f"{path}, {name}") for name, m in named.items()}


def _expanded(path: Path) -> Span:
    """Unpack a gzipped archive into a temporary file, since gzip cannot be read in place."""
    limit = max(ALWAYS_ALLOWED, MAX_WEIGHTS_EXPANSION * path.stat().st_size)
    cache_root().mkdir(parents=True, exist_ok=True)  # /tmp is often memory.
    scratch = tempfile.TemporaryFile(dir=cache_root())  # noqa: SIM115 (the span keeps it)
    with gzip.open(path) as stream:
        while chunk := stream.read(1 << 22):
            if scratch.tell() + len(chunk) > limit:
                scratch.close()
                raise TrackevalError(
                    f"{path}: expands to over {MAX_WEIGHTS_EXPANSION} times its size, which "
                    "weights do not. If you trust it, unpack it and name the folder."
                )
            scratch.write(chunk)
    return Span(str(path), scratch, 0, scratch.tell())
