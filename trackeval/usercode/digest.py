"""A digest of the user's code behind an object, and of the values that it reads.

It follows names from function to function, so the rest of a file may change freely, and so may
comments and layout. A library counts by its names alone. Nothing is run.
"""

import ast
import functools
import inspect
import linecache
from collections.abc import Collection, Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

from trackeval.predict.digests import content_hash, json_digest
from trackeval.predict.errors import is_library_file

_GATHERS = {"append", "extend", "add", "update", "setdefault", "put"}
_MAX_DEPTH = 12


def code_digest(value: Any, without: Collection[str] = ()) -> str:
    """Digest an object's code, apart from the attributes in `without`.

    Stored runs are compared by it, so the same code must always give the same digest.
    """
    first = _Walk(set(without))
    first.describe(value)
    return json_digest(_Walk(first.ignored).describe(value))[3:19]


class _Walk:
    def __init__(self, ignored: set[str]) -> None:
        self.ignored = ignored
        """The names that do not count. Those of counters and caches are added as they are found."""
        self._seen: dict[int, Any] = {}

    def describe(self, value: Any, depth: int = _MAX_DEPTH) -> Any:
        if isinstance(value, str | int | float | bytes | None):
            return ascii(value)
        if hasattr(type(value), "__array__") and hasattr(type(value), "tolist"):
            return content_hash(ascii(value.tolist()).encode())
        if not depth or id(value) in self._seen:
            return "…"
        self._seen[id(value)] = value
        return [self.describe(part, depth - 1) for part in self._parts(value)]

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, Mapping):
            return [each for item in value.items() for each in item]
        if isinstance(value, list | tuple | set | frozenset):
            return sorted(value, key=str) if isinstance(value, set | frozenset) else list(value)
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if inspect.ismethod(value):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget]
        if not isinstance(value, ModuleType) and (wrapped := _attributes(value).get("__wrapped__")):
            return [wrapped, *(self._function(value) if isinstance(value, FunctionType) else ())]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            own = [each for each in value.__mro__ if _is_users_class(each)]
            return [self._public(vars(each)) for each in own] or [value.__name__]
        if isinstance(value, ModuleType) or inspect.isroutine(value):
            return [value.__name__.rpartition(".")[2]]
        if not (state := _attributes(value)) and " at 0x" not in repr(value):
            return [type(value), repr(value)]
        if not _is_users_class(type(value)):  # Its settings, and a torch module's parts.
            parts = ("_buffers", "_modules")
            state = {n: v for n, v in state.items() if not n.startswith("_") or n in parts}
        return [type(value), self._public(state)]

    def _public(self, state: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in sorted(state.items())
            if name not in self.ignored
            and name not in ("training", "_parameters", "_abc_impl")
            and (not name.startswith("__") or _is_users_function(value))
        }

    def _function(self, function: FunctionType) -> list[Any]:
        code = function.__code__
        if is_library_file(code.co_filename):
            return [function.__name__]
        nodes = _definitions(code)
        if function.__name__ != "__init__":
            self.ignored |= {name for node in nodes for name in _changed_names(node)}
        names = set(_names(code))
        known = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            known[name] = _content(cell)
        for name, module in list(known.items()):
            if isinstance(module, ModuleType) and not _is_library(module):
                known[name] = {n: vars(module)[n] for n in sorted(names & vars(module).keys())}
        source = list(map(ast.unparse, nodes)) or _compiled(code)
        return [source, function.__defaults__, function.__kwdefaults__, self._public(known)]


def _definitions(code: CodeType) -> list[ast.AST]:
    """The function's own syntax, without its docstring. There may be two lambdas on a line."""
    linecache.checkcache(code.co_filename)
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:
        return []
    found: list[ast.AST] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda) and code.co_name == "<lambda>":
            found += [node] if node.lineno == code.co_firstlineno else []
        elif isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first_line = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            if first_line == code.co_firstlineno:
                node.body = node.body[bool(ast.get_docstring(node)) :] or [ast.Pass()]
                found.append(node)
    return found


def _changed_names(function: ast.AST) -> Iterator[str]:
    for node in ast.walk(function):
        target: ast.AST | None = None
        if isinstance(node, ast.Global | ast.Nonlocal):
            yield from node.names
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            target = node
        elif (isinstance(node, ast.Attribute) and node.attr in _GATHERS) or (
            isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        ):
            target = node.value
        if isinstance(target, ast.Attribute | ast.Name):
            yield target.attr if isinstance(target, ast.Attribute) else target.id


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _compiled(code: CodeType) -> list[Any]:
    """Describe code by its bytecode, where it has no source, as in the interpreter."""
    constants = [_compiled(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    return [code.co_code, code.co_names, constants]


def _content(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _attributes(value: Any) -> Mapping[str, Any]:
    return dict(getattr(value, "__dict__", {}))


def _is_library(module: ModuleType) -> bool:
    return is_library_file(vars(module).get("__file__") or "<frozen")


def _is_users_function(value: Any) -> bool:
    return isinstance(value, FunctionType) and not is_library_file(value.__code__.co_filename)


def _is_users_class(kind: type) -> bool:
    module = inspect.getmodule(kind)
    return kind.__module__ == "__main__" or module is None or not _is_library(module)
