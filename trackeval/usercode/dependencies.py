"""The files that the user's code depends on, found by reading their imports. Nothing is run."""

import ast
import importlib.util
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from trackeval.usercode.installed import is_installed
from trackeval.usercode.references import file_of, import_statements, package_root

Files = dict[str, Path]
"""Source files, each under the relative path by which an import finds it: `models/blocks.py`."""


def source_files(reference: str) -> list[Path]:
    """Return a reference's own file, and whatever that imports apart from installed libraries."""
    found = with_imports(files_of(reference))
    return list(dict.fromkeys(path.resolve() for path in found.values()))


def files_of(reference: str) -> Files:
    """Return a reference's own file, with those of the packages that it is in."""
    if (file := file_of(reference)) is None:
        return dict(_module(reference.rpartition(":")[0]))
    if root := package_root(file):
        dotted = ".".join(file.relative_to(root).with_suffix("").parts)
        return dict(_under(PurePosixPath(), root, dotted))
    return {file.name: file}


def files_of_modules(names: Iterable[str]) -> Files:
    """Return the source files of those imported modules that are the user's."""
    files = Files()
    for name in names:
        if name == "__main__" or name.startswith("trackeval."):
            continue
        # Not `getattr`: a library's lazy module would import something for it.
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        if file and Path(file).is_absolute() and not is_installed(Path(file)):
            files |= _module(name)
    return {name: path for name, path in files.items() if path.suffix == ".py" and path.is_file()}


def with_imports(files: Mapping[str, Path]) -> Files:
    """Add what the files import, and what that imports, apart from installed libraries."""
    pending, found = list(files.items()), Files()
    while pending:
        name, path = pending.pop()
        if name not in found and path.is_file():
            found[name] = path
            if not is_installed(path):
                imported = _imported_by(name, path)
                pending += (each for each in imported if not is_installed(each[1]))
    return found


def imported_packages(source: bytes) -> set[str]:
    """Return the top-level names that the source imports, apart from the standard library."""
    names: set[str] = set()
    for node in import_statements(source):
        if isinstance(node, ast.Import):
            names.update(each.name for each in node.names)
        elif node.module and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names


def _imported_by(name: str, path: Path) -> Iterator[tuple[str, Path]]:
    for node in import_statements(path.read_bytes()):
        for each in node.names:
            if isinstance(node, ast.Import):
                yield from _module(each.name)
                continue
            dotted = ".".join(filter(None, (node.module, each.name)))
            if not node.level:
                yield from _module(dotted)
            elif node.level <= len(packages := PurePosixPath(name).parents):
                folder = path.absolute().parents[node.level - 1]
                yield from _under(packages[node.level - 1], folder, dotted)


def _module(name: str) -> Iterator[tuple[str, Path]]:
    top, _, rest = name.partition(".")
    spec = None
    with suppress(ImportError, ValueError):
        spec = None if top in sys.stdlib_module_names else importlib.util.find_spec(top)
    folders = (spec and spec.submodule_search_locations) or ()
    if spec and spec.origin:
        origin = Path(spec.origin)
        yield (f"{top}/{origin.name}" if folders else origin.name), origin
    for folder in folders:
        yield from _under(PurePosixPath(top), Path(folder), rest)


def _under(package: PurePosixPath, folder: Path, name: str) -> Iterator[tuple[str, Path]]:
    """Yield every file that importing the dotted name might run; some will not exist."""
    for part in filter(None, name.split(".")):
        yield f"{package / part}.py", folder / f"{part}.py"
        package, folder = package / part, folder / part
        yield f"{package}/__init__.py", folder / "__init__.py"
