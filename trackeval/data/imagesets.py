"""Listing images, from class folders or from a table of paths or of embedded images."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from trackeval.data.images import is_image_name
from trackeval.data.metadata_folders import FILE_NAME, METADATA_FILES, read_metadata
from trackeval.data.samples import ID_HEADERS, Samples, TableReading, from_table, is_ignored, packed
from trackeval.data.shard_files import find_shards
from trackeval.data.splits import SplitChoice, kind_of
from trackeval.data.tables import DataTable, read_table
from trackeval.errors import TrackevalError, UsageError, listing
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.doubts import Remark

_SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__"}
PATH_HEADERS = ("path", "image", "file", "filename", "filepath", "image_path", "img", "input")
_NAME_HEADERS = ("image_name", "image_id", "id_code", "id", "name")
"""The headers of file names, which count as paths if `data.images` is set."""


def list_images(source: Path, reading: TableReading, images: str | None = None) -> Samples:
    """List the images of a folder or a table. A table's names start from `images`, if given."""
    is_folder = source.is_dir() and not find_shards(source)
    if is_folder and images:
        raise UsageError(
            f"data.images is for a table of names, but {source} is a folder. Remove it."
        )
    if is_folder:
        root, settings = _split_to_score(source)
        samples = _from_folders(root, reading)
        return replace(samples, settings=[*settings, *samples.settings])
    if not source.exists() and not find_shards(source):
        raise TrackevalError(f"{source}: no such folder or table. Check data.source or --data.")
    if images and not Path(images).is_dir():
        raise TrackevalError(f"{images}: no such folder. Check data.images.")
    named = reading.named
    headers = [*PATH_HEADERS, *(_NAME_HEADERS if images else ())]
    headers = [named.input] if isinstance(named.input, str) else named.input or headers
    table = read_table(source, [*headers, *([named.label] if named.label else reading.headers)])
    if table.images and not named.input and not images:
        headers = ["image"] if len(table.images) > 1 else table.images
    remedy = "Name it in data.columns.input, and the images' folder in data.images."
    column = table.require("image path", headers, remedy)
    return _from_table(
        replace(table, root=Path(images)) if images else table, column, reading, bool(images)
    )


def _from_table(table: DataTable, column: str, reading: TableReading, complete: bool) -> Samples:
    """List a table's images. With `complete`, missing extensions are filled in."""
    root = table.root or table.path.parent
    paths = [spelling_on_disk(root, cell) for cell in table.filled(column)]
    paths = _with_extensions(table, root, paths) if complete else paths
    samples = from_table(
        table, reading, packed(map(os.fsencode, paths), pa.large_binary()), [column]
    )
    if repeated := [name for name, count in Counter(paths).items() if count > 1]:
        samples.warnings.append(
            f"{len(repeated)} image(s) are listed more than once: {listing(repeated, 3)}."
        )
    return samples


def _with_extensions(table: DataTable, root: Path, names: list[str]) -> list[str]:
    stems = defaultdict(list)
    for path in filter(is_image_name, _walk(root, "", [], ())):
        stems[path.rpartition(".")[0]].append(path)
    for row, name in enumerate(names):
        if len(stems.get(name, ())) > 1:
            raise TrackevalError(
                f"{table.where(row)}: {name} could be {listing(stems[name])} in {root}. Write "
                "its extension, or remove one of them."
            )
    return [name if is_image_name(name) else stems.get(name, [name])[0] for name in names]


def spelling_on_disk(root: Path, written: str) -> str:
    """Find how a path is spelt on disk, allowing for backslashes and decomposed accents."""
    if written.isascii() and "\\" not in written:
        return written
    slashed = written.replace("\\", "/")
    forms = (written, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD")))
    return next((form for form in forms if (root / form).exists()), slashed)


def _split_to_score(root: Path) -> tuple[Path, list[ResolvedSetting]]:
    """Of a root that holds splits, take the validation split, or else the test split."""
    folders = sorted(p.name for p in root.iterdir() if p.is_dir() and not _hidden(p.name))
    splits = [name for name in folders if kind_of(name)]
    may_be_divided = splits == folders or len(set(map(kind_of, splits))) > 1
    if not may_be_divided or any((root / name).is_file() for name in METADATA_FILES):
        return root, []
    labelled = [name for name in splits if _has_labels(root / name)]
    if not labelled:
        return root, []  # They are classes, as `train` is among vehicles.
    kinds = [[name for name in labelled if kind_of(name) == kind] for kind in ("val", "test")]
    if len(found := kinds[0] or kinds[1]) != 1:
        raise TrackevalError(
            f"{root}: holds the splits {listing(splits)}, not classes. "
            f"Name one of them, as in {root / labelled[-1]}."
        )
    choice = SplitChoice()
    return root / choice.choose(root, folders, found[0]), choice.settings(root)


def _has_labels(split: Path) -> bool:
    """Whether it has class folders or a metadata file, rather than images of its own."""
    entries = [path for path in split.iterdir() if not _hidden(path.name)]
    if any(path.name in METADATA_FILES for path in entries):
        return True
    return not any(is_image_name(p.name) for p in entries) and any(p.is_dir() for p in entries)


def _from_folders(root: Path, reading: TableReading) -> Samples:
    hidden: list[str] = []
    strays: list[str] = []
    paths = packed(_in_classes(_walk(root, "", hidden, ()), strays), pa.large_binary())
    folders = sorted(_text(p.name) for p in root.iterdir() if p.is_dir() and not _hidden(p.name))
    described = [name for name in strays if name.rpartition("/")[2] in METADATA_FILES]
    if described and (
        table := read_metadata(root, described, reading.named, labelled=reading.labelled)
    ):
        return _from_metadata(table, reading, len(paths) + sum(map(is_image_name, strays)))
    if not len(paths):
        raise TrackevalError(
            f"{root}: no images in class folders. Arrange them as {root.name}/<class>/<image>, "
            "or give a table of paths and labels."
        )
    warnings: list[Remark] = [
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
    kept = [name for name in folders if not is_ignored(name, reading.ignore)]
    return Samples(root, table, root, kept, warnings).without(reading.ignore)


def _from_metadata(table: DataTable, reading: TableReading, present: int) -> Samples:
    """List the images that a metadata file names. Their ids are paths, unless it has ids."""
    if not reading.named.id and not table.find(ID_HEADERS):
        table.columns["id"] = list(map(_text, table.columns[FILE_NAME]))
    samples = replace(_from_table(table, FILE_NAME, reading, False), upright=True)
    samples.settings.append(ResolvedSetting("labels", table.path.name, "the folder"))
    if (unlisted := present - len(table.lines)) > 0:
        samples.warnings.append(
            f"Left out {unlisted} image(s) that {table.path.name} does not list."
        )
    return samples


def files_in(folder: Path) -> list[str]:
    return list(walk_files(folder))


def walk_files(folder: Path) -> Iterator[str]:
    """Every file below the folder that is not hidden, by its path from there."""
    return _walk(folder, "", [], ())


def by_stem(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Map each file's path without its extension to its whole path, refusing clashes."""
    found: dict[str, str] = {}
    for name in names:
        if (other := found.setdefault(_text(name).rpartition(".")[0], name)) != name:
            raise TrackevalError(f"{folder}: has both {other} and {name}. Remove one of them.")
    return found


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
