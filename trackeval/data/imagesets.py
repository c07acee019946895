"""Listing images, from class folders or from a table of paths."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from trackeval.config.pipeline import ColumnNames
from trackeval.data.samples import LABEL_HEADERS, Samples, from_table, packed
from trackeval.data.tables import read_table
from trackeval.errors import TrackevalError, listing

# Kinds that need a plugin are listed too: they must fail aloud, not be left out.
_EXTENSIONS = {
    *("jpg", "jpeg", "jpe", "jfif", "png", "apng", "bmp", "dib", "gif", "tif", "tiff", "webp"),
    *("ppm", "pgm", "pbm", "pnm", "avif", "jp2", "j2k", "tga", "heic", "heif", "jxl"),
}
_SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__"}
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing", "dev"}
_PATH_HEADERS = ("path", "image", "file", "filename", "filepath", "image_path", "img", "input")


def list_images(source: Path, named: ColumnNames, *, labelled: bool = True) -> Samples:
    """Unless the images must be `labelled`, a table may lack the label's column."""
    if not source.exists():
        raise TrackevalError(f"{source}: no such folder or table. Check data.source or --data.")
    return _from_folders(source) if source.is_dir() else _from_table(source, named, labelled)


def is_image_name(name: str) -> bool:
    return name.rpartition(".")[2].lower() in _EXTENSIONS


def _from_table(path: Path, named: ColumnNames, labelled: bool) -> Samples:
    headers = [named.input] if isinstance(named.input, str) else named.input or [*_PATH_HEADERS]
    table = read_table(path, [*headers, *([named.label] if named.label else LABEL_HEADERS)])
    column = table.require("image path", headers, "Name it in data.columns.input.")
    paths = [_spelling_on_disk(path.parent, cell) for cell in table.filled(column)]
    inputs = packed(map(os.fsencode, paths), pa.large_binary())
    samples = from_table(table, named, inputs, [column], labelled=labelled)
    if repeated := [name for name, count in Counter(paths).items() if count > 1]:
        samples.warnings.append(
            f"{len(repeated)} image(s) are listed more than once: {listing(repeated, 3)}."
        )
    return samples


def _spelling_on_disk(root: Path, written: str) -> str:
    """Allow for Windows separators and for macOS's decomposed accents."""
    if written.isascii() and "\\" not in written:
        return written
    slashed = written.replace("\\", "/")
    forms = (written, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD")))
    return next((form for form in forms if (root / form).exists()), slashed)


def _from_folders(root: Path) -> Samples:
    hidden: list[str] = []
    strays: list[str] = []
    paths = packed(_in_classes(_walk(root, "", hidden, ()), strays), pa.large_binary())
    folders = sorted(_text(p.name) for p in root.iterdir() if p.is_dir() and not _hidden(p.name))
    if not len(paths):
        raise TrackevalError(
            f"{root}: no images in class folders. Arrange them as {root.name}/<class>/<image>, "
            "or give a table of paths and labels."
        )
    nested = pc.min(pc.count_substring(paths, "/")).as_py() > 1
    if nested and {name.lower() for name in folders} <= _SPLITS:
        raise TrackevalError(
            f"{root}: holds the splits {listing(folders)}, not classes. "
            f"Name one of them, as in {root / folders[-1]}."
        )
    warnings = [
        f"Left out {len(names)} {what}: {listing(map(_text, names), 3)}."
        for what, names in (
            ("hidden file(s) or folder(s)", hidden),
            ("file(s) that are not images in a class folder", strays),
        )
        if names
    ]
    ids = _ids(root, paths)
    labels = pc.replace_substring_regex(ids, "(?s)/.*", "").dictionary_encode()
    table = pa.table({"id": ids, "label_name": labels, "input": paths})
    return Samples(root, table, root, folders, warnings)


def _in_classes(paths: Iterable[str], strays: list[str]) -> Iterator[bytes]:
    for path in paths:
        if "/" in path and is_image_name(path):
            yield os.fsencode(path)
        else:
            strays.append(path)


def _ids(root: Path, paths: pa.Array) -> pa.Array:
    if not pc.any(pc.match_substring_regex(paths, r"[^[:ascii:]]")).as_py():
        return paths.view(pa.large_string())
    ids = packed((_text(os.fsdecode(path.as_py())) for path in paths), pa.large_string())
    counts = ids.value_counts()
    if twins := counts.filter(pc.greater(counts.field("counts"), 1)).field("values").to_pylist():
        raise TrackevalError(
            f"{root}: two files are named {twins[0]!r}, in two encodings. Remove one."
        )
    return ids


def _hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def _text(name: str) -> str:
    """The same text for a file name on every system, even where it is not valid UTF-8."""
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _walk(folder: Path, prefix: str, hidden: list[str], above: tuple[Path, ...]) -> Iterator[str]:
    real = folder.resolve()
    if real in above:
        raise TrackevalError(f"{folder}: a link back to a folder above it. Remove the link.")
    with os.scandir(folder) as scan:
        entries = sorted((e.name, not _hidden(e.name) and e.is_dir()) for e in scan)
    for name, is_folder in entries:
        if _hidden(name):
            hidden.append(prefix + name)
        elif is_folder:
            yield from _walk(folder / name, f"{prefix}{name}/", hidden, (*above, real))
        else:
            yield prefix + name
