"""WebDataset shards: tar files in which a sample is the neighbouring files of one stem."""

import re
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trackeval.data.images import is_image_name
from trackeval.errors import TrackevalError, brief
from trackeval.predict.text_files import check_expansion, check_size, parse_json

_MEMBER = re.compile(r"((?:.*/)?[^./][^./]*)\.([^/]+)")
_LABELS = ("cls", "cls2", "class", "index")
_TEXTS = (*_LABELS, "txt", "text", "json")
_MAX_TEXT_BYTES = 16 << 20
_DAMAGE = (tarfile.TarError, EOFError, zlib.error, OSError)

Member = tuple[int, str, str, tarfile.TarInfo, tarfile.TarFile]


def members(path: Path) -> Iterator[Member]:
    """Yield each file's row, key and field. The archive can give its content until the next."""
    row, last, fields = -1, None, set[str]()
    try:
        with tarfile.open(path) as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                check_expansion(path, path.stat().st_size, member.offset_data + member.size)
                if not member.isreg() or not (name := _MEMBER.fullmatch(member.name)):
                    continue
                key, field = name[1].removeprefix("./"), name[2].lower()
                if key != last:
                    row, last, fields = row + 1, key, set()
                if field in fields:
                    raise TrackevalError(f"{path}: has {member.name} twice. Write the shard again.")
                fields.add(field)
                yield row, key, field, member, archive
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(512) != bytes(512):
                raise tarfile.ReadError("it ends early")  # tarfile takes that for the end.
    except _DAMAGE as error:
        raise _damaged(path, error) from None


def content_of(member: tarfile.TarInfo, archive: tarfile.TarFile) -> bytes:
    try:
        file = archive.extractfile(member)
        return file.read() if file else b""
    except _DAMAGE as error:
        raise _damaged(archive.name, error) from None


def _damaged(path: object, error: Exception) -> TrackevalError:
    return TrackevalError(f"{path}: a damaged tar file ({brief(error)}). Copy it again.")


def column_of(field: str) -> str | None:
    """Name an image field's column: `image` for `jpg` or `png`, and `left` for `left.jpg`."""
    return (field.rpartition(".")[0] or "image") if is_image_name(field) else None


def read_samples(path: Path) -> tuple[list[dict[str, Any]], set[str]]:
    """Return each sample's `id`, `label`, `text` and JSON fields, and the images' columns."""
    samples: list[dict[str, Any]] = []
    images = set()
    for row, key, field, member, archive in members(path):
        if row == len(samples):
            samples.append({"id": key})
        if column := column_of(field):
            images.add(column)
        elif (kind := field.rpartition(".")[2]) in _TEXTS:
            check_size(f"{path}, {member.name}", member.size, _MAX_TEXT_BYTES)
            try:
                text = content_of(member, archive).decode("utf-8-sig")
                value = parse_json(text) if kind == "json" else text
            except ValueError as error:
                raise TrackevalError(f"{path}, {member.name}: {brief(error)}. Fix it.") from None
            if isinstance(value, dict):
                samples[row] = value | samples[row]
            else:
                name = field.rpartition(".")[0] or ("label" if kind in _LABELS else "text")
                samples[row][name] = value
    return samples, images
