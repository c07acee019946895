"""The files that a reference to the user's code depends on, found by reading their imports."""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trackeval.utils.usercode import is_library_file


def source_files(reference: str) -> list[Path]:
    """Its own file, and whatever that imports apart from installed libraries. Nothing is run."""
    source = reference.rpartition(":")[0]
    pending = [Path(source)] if source.endswith(".py") else list(_module(source))
    found: dict[Path, None] = {}
    while pending:
        if (path := pending.pop().resolve()) not in found and path.is_file():
            found[path] = None
            pending += () if is_library_file(str(path)) else _imported_by(path)
    return list(found)


def _imported_by(path: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            files = [file for each in node.names for file in _module(each.name)]
        elif isinstance(node, ast.ImportFrom):
            names = [".".join(filter(None, (node.module, each.name))) for each in node.names]
            root = path.parents[min(node.level, len(path.parents)) - 1]
            files = [f for n in names for f in (_under(root, n) if node.level else _module(n))]
        else:
            continue
        yield from (file for file in files if not is_library_file(str(file)))


def _module(name: str) -> Iterator[Path]:
    top, _, rest = name.partition(".")
    spec = None
    with suppress(ImportError, ValueError):
        spec = None if top in sys.stdlib_module_names else importlib.util.find_spec(top)
    if spec and spec.origin:
        yield Path(spec.origin)
    for folder in (spec and spec.submodule_search_locations) or ():
        yield from _under(Path(folder), rest)


def _under(folder: Path, name: str) -> Iterator[Path]:
    """Every file that importing the dotted name might run; some will not exist."""
    for part in filter(None, name.split(".")):
        yield folder / f"{part}.py"
        yield (folder := folder / part) / "__init__.py"
