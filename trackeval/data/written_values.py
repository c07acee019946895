"""Lists and mappings that were written into a cell as text, as a CSV file must have them."""

import ast
import re
from contextlib import suppress
from typing import Any

from trackeval.predict.text_files import parse_json

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ENTRY = re.compile(_STRING + r"|[^\s,()\[\]{}]{1,100}")
_STRING_OR_GAP = re.compile(rf"({_STRING})|\}}\s+\{{")
_NUMPY_TYPE = re.compile(r"\b(?:np|numpy)\.\w+(?=\()")
_CALL = re.compile(r"(?:frozenset|set|array|tensor)\((.*?)(?:, *(?:dtype|device)=[^()]*)?\)", re.S)
_NOT_A_LITERAL = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)


def parse_nested(cell: str) -> list[Any] | dict[Any, Any] | None:
    """Read a list or a mapping as JSON or Python writes it. Anything else gives None."""
    if not (cell := cell.strip()).startswith(("[", "{")):
        return None
    for parse in (parse_json, _parse_python):
        with suppress(*_NOT_A_LITERAL):
            return value if isinstance(value := parse(cell), list | dict) else None
    return None


def _parse_python(text: str) -> Any:
    """Parse a Python literal, adding the commas that NumPy omits between mappings."""
    return ast.literal_eval(_STRING_OR_GAP.sub(lambda found: found[1] or "}, {", text))


def parse_list(cell: str) -> list[Any] | None:
    """Read a list, tuple, set or array as JSON, Python, NumPy or torch writes it."""
    if call := _CALL.fullmatch(cell := cell.strip()):
        cell = call[1] or "[]"
    if cell[:1] + cell[-1:] not in ("[]", "()", "{}"):
        return None
    if cell[0] == "[":
        with suppress(ValueError):
            return list(parse_json(cell))
    # Not `literal_eval` on the whole: it would join NumPy's `['a' 'b']` into one text.
    with suppress(*_NOT_A_LITERAL):
        return [ast.literal_eval(each) for each in _ENTRY.findall(_NUMPY_TYPE.sub("", cell[1:-1]))]
    return None
