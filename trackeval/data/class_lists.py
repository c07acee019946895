"""Reading a list of class names, and matching names that are spelled a little differently."""

import io
import re
import unicodedata
from collections.abc import Mapping, Sized
from pathlib import Path
from typing import Any

from trackeval.data.delimited import find_header, header_key
from trackeval.data.tables import read_table
from trackeval.errors import TrackevalError
from trackeval.predict.text_files import parse_json, read_text

MAX_CLASS_LIST_BYTES = 64 << 20
_INDEX_HEADERS = ("index", "idx", "id", "classid", "labelid")
_NAME_HEADERS = ("name", "classname", "labelname", "class", "label")


def given_classes(given: str | list[str] | None) -> list[str] | None:
    """Return the names in `data.classes`, reading them from a file if it names one."""
    return read_class_list(Path(given)) if isinstance(given, str) else given


def loose(name: str) -> str:
    """Normalize a name, so that names which differ only in case and separators match."""
    return re.sub(r"[\s_/-]+", " ", unicodedata.normalize("NFC", name).casefold())


def read_class_list(path: Path) -> list[str]:
    """Read one name on each line, a table of indices and names, or a JSON list or mapping."""
    text = read_text(path, MAX_CLASS_LIST_BYTES)
    lines = io.StringIO(text, newline=None).readlines()
    header = find_header(lines, _INDEX_HEADERS + _NAME_HEADERS)
    if isinstance(parsed := _as_json(path, text.strip()), list | dict):
        names = _names_in_json(path, parsed)
    elif not any(map(header.names.isdisjoint, (_INDEX_HEADERS, _NAME_HEADERS))):
        names = _names_in_table(path)
    elif header_key(next((line for line in lines if line.strip()), "")) in ("index", "idx"):
        raise TrackevalError(f"{path}: has indices but no names. Write the header index,name.")
    else:
        names = [line.strip() for line in lines if line.strip()]
        if all(re.match(r"n\d{8}\s", name) for name in names):
            names = [name[:9] for name in names]
    if not names:
        raise TrackevalError(f"{path}: names no class. Write one name on each line.")
    return names


def _as_json(path: Path, text: str) -> Any:
    """Parse the text as JSON, or return None if it is a plain list of names with brackets."""
    try:
        return parse_json(text)
    except ValueError as error:
        if not re.fullmatch(r"""[\[{][\[\s]*["'\d][^,]*,.*[\]}]""", text, re.DOTALL):
            return None
        raise TrackevalError(
            f"{path}: not valid JSON ({error}). Fix it, or write one name on each line."
        ) from None


def _names_in_json(path: Path, parsed: list[Any] | dict[str, Any]) -> list[str]:
    if isinstance(parsed, dict):
        inverted = all(type(value) is int for value in parsed.values())
        parsed = _by_index({str(v): k for k, v in parsed.items()} if inverted else parsed, parsed)
    names = [name[0] if isinstance(name, list) and name else name for name in parsed]
    return _complete(path, names)


def _names_in_table(path: Path) -> list[str]:
    table = read_table(path, _INDEX_HEADERS + _NAME_HEADERS)
    indices, names = (
        table.filled(table.require(role, headers, "Write the header index,name."))
        for role, headers in (("index", _INDEX_HEADERS), ("name", _NAME_HEADERS))
    )
    return _complete(path, _by_index(dict(zip(indices, names, strict=True)), names))


def _by_index(names: Mapping[str, Any], entries: Sized) -> list[Any]:
    names = {re.sub(r"[.,]0+$", "", index): name for index, name in names.items()}
    return [names.get(str(index)) for index in range(len(entries))]


def _complete(path: Path, names: list[Any]) -> list[str]:
    if not all(type(name) in (str, int) for name in names):
        raise TrackevalError(f"{path}: expected one class name for each index from 0. Fix it.")
    return [str(name) for name in names]


def output_names(own: list[str] | None, given: list[str] | None) -> list[str] | None:
    """Choose the names of a model's outputs, where `data.classes` names the data's numbers.

    They are the model's own, unless classes are given and it has none of those names.
    """
    return own if own and (not given or set(own) & set(given)) else given
