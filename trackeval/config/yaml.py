"""Reading and writing YAML.

Scalars stay text, exactly as written, until a schema says what they are: a class named `010`,
`no` or `null` keeps its name, and `1e-3` is a number where a number is expected.
"""

import io
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import TaggedScalar
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.representer import SafeRepresenter

from trackeval.config.documents import MAX_DEPTH, Document, Key, Place, dotted
from trackeval.errors import TrackevalError, UsageError
from trackeval.predict.text_files import join_surrogates, read_text
from trackeval.utils.secrets import ENV_REFERENCE

GUESS = "GUESS, please check."
"""How a written file marks a line that its writer could not know."""
MAX_YAML_BYTES = 1 << 20
MAX_CHARACTERS = 8 << 20
MAX_VALUES = 100_000
_TYPED_KEY = "args"  # Values here go to the user's code, which has no schema to type them.
_HELD_REFERENCE = re.compile("\ue000(\\w+)\ue001")


def read_document(path: Path) -> Document:
    try:
        text = read_text(path, MAX_YAML_BYTES)
    except TrackevalError as error:
        raise UsageError(str(error)) from None
    reader = _Reader(str(path), path.absolute().parent, numbered=True)
    tree = reader.parse(text, ())
    if not isinstance(tree, dict | None):
        raise UsageError(f"{path}: expected YAML with `key: value` pairs at the top level.")
    return Document(tree or {}, reader.places)


def parse_value(text: str, key: Key, label: str) -> Any:
    """Parse one YAML value as if it stood under `key`."""
    return _Reader(label, Path.cwd(), numbered=False).parse(text, key)


def flow(value: Any) -> str:
    """Write a value as one line of YAML."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer, yaml.default_flow_style, yaml.width = _OneLine, True, sys.maxsize
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump({0: value}, written := io.StringIO())  # Alone, a scalar would get an end marker.
    return written.getvalue().removeprefix("{0: ").removesuffix("}\n")


class _OneLine(SafeRepresenter):
    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> Any:
        is_plain = not tag.endswith(":str") or re.fullmatch(r"[\w./][\w./-]*", value)
        return super().represent_scalar(tag, value, None if is_plain else '"')


class _Untyped(str):
    """A scalar that YAML would take for a number, a switch or null."""

    node: Any


@dataclass
class _SetTwice:
    line: int


class _TextConstructor(RoundTripConstructor):
    def construct_untyped(self, node: Any) -> _Untyped:
        scalar = _Untyped(node.value)
        scalar.node = node
        return scalar

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if node in self.recursive_objects:  # An alias inside its own anchor.
            raise RecursionError
        return super().construct_object(node, deep)

    def check_mapping_key(
        self, node: Any, key_node: Any, mapping: Any, key: Any, value: Any
    ) -> bool:
        """Leave a duplicate for the reader to refuse, since it knows the key's section."""
        if key in mapping:
            mapping[key] = _SetTwice(key_node.start_mark.line)
        return key not in mapping


for _tag in ("int", "float", "bool", "null", "timestamp", "value", "merge"):
    _TextConstructor.add_constructor(
        f"tag:yaml.org,2002:{_tag}", _TextConstructor.construct_untyped
    )


class _Reader:
    """Turns what ruamel has loaded into plain values, within the limits, and notes their lines."""

    def __init__(self, label: str, base: Path, *, numbered: bool) -> None:
        self._label, self._base, self._numbered = label, base, numbered
        self._values = self._characters = 0
        self.places: dict[Key, Place] = {(): Place(label, base)}

    def parse(self, text: str, key: Key) -> Any:
        yaml = YAML(pure=True)
        yaml.Constructor = _TextConstructor
        try:
            if re.search(rf"(?:[\[{{]\s*){{{MAX_DEPTH + 1}}}", text):
                raise RecursionError
            # References are held aside, because their braces would end a `{flow: mapping}`.
            return self._plain(yaml.load(ENV_REFERENCE.sub("\ue000\\1\ue001", text)), key, 0)
        except RecursionError:
            raise UsageError(f"{self._label}: nested deeper than {MAX_DEPTH} levels.") from None
        except (
            YAMLError,
            ValueError,
            LookupError,
            TypeError,
            OverflowError,
            AssertionError,
        ) as error:
            mark = getattr(error, "problem_mark", None)
            problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
            raise UsageError(
                f"{self._at(mark.line) if mark else self._label}: not valid YAML: {problem}. "
                "Indent with spaces, and put text with special characters in single quotes."
            ) from None

    def _at(self, line: int) -> str:
        return f"{self._label}, line {line + 1}" if self._numbered else self._label

    def _plain(self, value: Any, key: Key, line: int) -> Any:
        self._count(value, key, line)
        self.places.setdefault(key, Place(self._at(line), self._base))
        if isinstance(value, _SetTwice):
            raise UsageError(f"{self._at(value.line)}: {dotted(key)} is set twice. Remove one.")
        if isinstance(value, dict):
            return dict(self._entry(value, name, key, line) for name in value)
        if isinstance(value, list):
            return [
                self._plain(item, (*key, n), _line(value, n, line)) for n, item in enumerate(value)
            ]
        if isinstance(value, _Untyped):
            kind = value.node.tag.rpartition(":")[2]
            if _TYPED_KEY in key and kind in ("int", "float", "bool", "null"):
                return YAML(typ="safe", pure=True).constructor.construct_object(value.node)
            if kind == "null" and not (key and isinstance(key[-1], int)):
                return None
        return (
            None
            if value is None
            else _HELD_REFERENCE.sub(r"${env:\1}", join_surrogates(str(value)))
        )

    def _entry(self, mapping: Any, name: Any, key: Key, line: int) -> tuple[str, Any]:
        line = _line(mapping, name, line)
        if not isinstance(name, str | TaggedScalar):
            raise UsageError(f"{self._at(line)}: a key must be plain text.")
        value, name = mapping[name], join_surrogates(str(name))
        if mapping.fa.flow_style() and len(mapping) > 1 and name.isdecimal() and value == "":
            raise UsageError(
                f"{self._at(line)}: ',{name}' is a decimal comma. Write a decimal point."
            )
        self._characters += len(name)
        return name, self._plain(value, (*key, name), line)

    def _count(self, value: Any, key: Key, line: int) -> None:
        self._values += 1
        self._characters += len(value) if isinstance(value, str) else 0
        if len(key) > MAX_DEPTH or self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise UsageError(
                f"{self._at(line)}: more than {MAX_DEPTH} levels, {MAX_VALUES:,} values or "
                f"{MAX_CHARACTERS >> 20} Mi characters, counting aliases. Simplify the file."
            )


def _line(container: Any, name: Any, default: int) -> int:
    """Return the line of a key or item, or the default if it was merged in from elsewhere."""
    return int((container.lc.data or {}).get(name, [default])[0])
