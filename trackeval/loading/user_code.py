"""Collecting the user's files that a model is built from, so that they can travel with it."""

import hashlib
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

from trackeval.config.pipeline import Load
from trackeval.errors import UsageError
from trackeval.predict.card import UserCode
from trackeval.utils import user_modules
from trackeval.utils.imports import Files, files_of, import_root, imported_packages, with_imports
from trackeval.utils.installed import is_installed
from trackeval.utils.secret_scan import refuse_secrets
from trackeval.utils.usercode import is_file_reference

_MAX_EXTRA_BYTES = 100 << 20
_REMEDY = (
    'Take it out of the file and read it from the environment, as in os.environ["NAME"]; or set '
    "load.upload_code=false, which stores none of your files."
)
# Known without `packages_distributions`, which takes a second.
_USUAL = {"torch": "torch", "numpy": "numpy"}
# A module is imported only once in a process, but belongs to each model that is built from it.
_imported_for: dict[str, set[str]] = defaultdict(set)


@contextmanager
def watching_imports(reference: str | None) -> Iterator[None]:
    """Note the modules that arrive meanwhile, since `importlib` calls are not seen in a file."""
    before = set(sys.modules)
    yield
    if reference:
        _imported_for[reference] |= set(sys.modules) - before


def collect(
    reference: str | None, modules: Iterable[str], settings: Load
) -> tuple[UserCode | None, dict[str, bytes]]:
    """Return the description and the contents. `modules` define the model's classes."""
    modules = {*modules, *_imported_for.get(reference or "", ())}
    files = with_imports(_files_of_modules(modules) | (files_of(reference) if reference else {}))
    libraries = {name.partition("/")[0] for name, path in files.items() if not _is_users(path)}
    files = {name: path for name, path in files.items() if _is_users(path, reference)}
    if not files and not reference:
        return None, {}
    contents = {name: path.read_bytes() for name, path in sorted(files.items())}
    packages = {name.removesuffix(".py") for name in libraries}
    for source in contents.values():
        packages |= imported_packages(source)
    packages -= {name.partition("/")[0].removesuffix(".py") for name in contents}
    contents |= _extra_files(settings.extra_files, reference)
    if settings.upload_code:
        refuse_secrets(contents, _REMEDY)
    code = UserCode(
        architecture=reference and _from_root(reference),
        files={name: hashlib.sha256(content).hexdigest() for name, content in contents.items()},
        requirements=_requirements(packages),
        uploaded=settings.upload_code,
    )
    return code, contents if settings.upload_code else {}


def _from_root(reference: str) -> str:
    if not _names_file(reference):
        return reference
    return Path(reference).absolute().relative_to(import_root(reference)).as_posix()


def _names_file(reference: str | None) -> bool:
    return reference is not None and is_file_reference(reference)


def _is_users(path: Path, reference: str | None = None) -> bool:
    named = _names_file(reference) and path == Path(str(reference).rpartition(":")[0])
    return named or not is_installed(path)


def _files_of_modules(names: Iterable[str]) -> Files:
    files = Files()
    for name in names:
        if name == "__main__" or name.startswith(user_modules.__name__):
            continue
        # Not `getattr`: a library's lazy module would import something for it.
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        if file and Path(file).is_absolute() and not is_installed(Path(file)):
            files |= files_of(f"{name}:")
    return {name: path for name, path in files.items() if path.suffix == ".py"}


def _extra_files(names: list[str], reference: str | None) -> dict[str, bytes]:
    folder = Path(reference).parent if reference and _names_file(reference) else Path.cwd()
    prefix = folder.absolute().relative_to(import_root(reference or ":"))
    contents = {}
    for name in names:
        path = folder / name
        if Path(name).is_absolute() or ".." in Path(name).parts or not path.is_file():
            raise UsageError(
                f"load.extra_files: {name} is not a file within {folder}. Name each by its path "
                "from there."
            )
        if path.stat().st_size > _MAX_EXTRA_BYTES:
            raise UsageError(
                f"load.extra_files: {path} is over the limit of 100 MiB. Weights belong in the "
                "checkpoint."
            )
        contents[(prefix / name).as_posix()] = path.read_bytes()
    return contents


def _requirements(packages: set[str]) -> list[str]:
    """Pin what is installed. An import that is not must be optional, since the model ran."""
    packages = packages - {"trackeval"}
    names = {_USUAL[package] for package in packages & _USUAL.keys()}
    if others := packages - _USUAL.keys():
        known = metadata.packages_distributions()
        for package in others:  # A distribution that lists no files is known by its name alone.
            named = (each.name for each in metadata.distributions(name=package))
            names.update(known.get(package) or named)
    return sorted(f"{name}=={metadata.version(name).partition('+')[0]}" for name in names)
