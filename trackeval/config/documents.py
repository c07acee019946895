"""Settings that remember where each key was written, and their validation."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from trackeval.errors import UsageError, suggestion

MAX_DEPTH = 32

Key = tuple[str | int, ...]
Schema = TypeVar("Schema", bound=BaseModel)


@dataclass(frozen=True)
class Place:
    """Where a value was written, and the folder that its relative paths start from."""

    label: str
    base: Path


@dataclass
class Document:
    """Nested settings before validation, with the place of each key."""

    tree: dict[str, Any] = field(default_factory=dict)
    places: dict[Key, Place] = field(default_factory=dict)

    def place(self, key: Key) -> Place:
        """Return the place of the key, or of the nearest section that was written."""
        while key and key not in self.places:
            key = key[:-1]
        return self.places.get(key, Place("the command line", Path.cwd()))

    def text(self, key: Key) -> str:
        """Return a section's value as it was written, or an empty text."""
        section = self.tree.get(str(key[0]))
        return str(section.get(key[1]) or "") if isinstance(section, dict) else ""

    def set(self, key: Key, value: Any, place: Place) -> None:
        if len(key) > MAX_DEPTH:
            raise UsageError(f"{place.label:.80}: nested deeper than {MAX_DEPTH} levels.")
        section: dict[Any, Any] = self.tree
        for name in key[:-1]:
            if not isinstance(section.get(name), dict):
                section[name] = {}
            section = section[name]
        section[key[-1]] = value
        self.places = {k: p for k, p in self.places.items() if k[: len(key)] != key}
        for length in range(1, len(key) + 1):
            self.places.setdefault(key[:length], place)

    def validate(self, schema: type[Schema]) -> Schema:
        try:
            return schema.model_validate(self.tree)
        except ValidationError as error:
            # A misspelt key also makes the right one missing; the misspelling is the cause.
            problems = sorted(error.errors(), key=lambda e: e["type"] != "extra_forbidden")
            raise UsageError(self._explain(dict(problems[0]), schema)) from None

    def _explain(self, problem: dict[str, Any], schema: type[BaseModel]) -> str:
        key: Key = problem["loc"]
        where, name = self.place(key).label, dotted(key)
        if problem["type"] == "extra_forbidden":
            fields = _section_at(schema, key[:-1]).model_fields
            valid = [spec.alias or name for name, spec in fields.items()]
            if whole := [
                f"{dotted((*key[:-1], part))}.{key[-1]}"
                for part in valid
                if part != "sets" and key[-1] in _section_at(schema, (*key[:-1], part)).model_fields
            ]:
                return f"{where}: unknown key {name!r}. Did you mean {' or '.join(whole)}?"
            return f"{where}: unknown key {name!r}. {suggestion(str(key[-1]), valid)}"
        if problem["type"] == "missing":
            return f"{where}: {name} is required. Add it."
        if problem["type"] in ("model_type", "dict_type"):
            return f"{where}: {name} must hold `key: value` pairs, not {problem['input']!r}."
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
        if re.fullmatch(r"-?\d+,\d+", str(problem["input"])) and "parsing" in problem["type"]:
            reason = "should be a number with a decimal point, and no comma"
        given = "" if isinstance(problem["input"], dict) else f" (got {problem['input']!r:.80})"
        return f"{where}: {name + ': ' if name else ''}{reason}{given}."


def dotted(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)[1:]


def leaves(tree: Any, key: Key = ()) -> Iterator[tuple[Any, Key]]:
    """Yield the container and the full key of every scalar, so that it can be replaced."""
    for name, value in list(tree.items() if isinstance(tree, dict) else enumerate(tree)):
        if isinstance(value, dict | list):
            yield from leaves(value, (*key, name))
        else:
            yield tree, (*key, name)


def _section_at(schema: type[BaseModel], key: Key) -> type[BaseModel]:
    for name in key:
        fields = {spec.alias or own: spec for own, spec in schema.model_fields.items()}
        if isinstance(name, str) and name in fields:
            pending: list[Any] = [fields[name].annotation]
            while pending:
                kind = pending.pop()
                if isinstance(kind, type) and issubclass(kind, BaseModel):
                    schema = kind
                pending.extend(get_args(kind))
    return schema
