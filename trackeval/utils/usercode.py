"""References to the user's own code: `file.py:name` or `module:name`.

Only a pipeline, a policy or the command line may supply one, never a checkpoint or a stored run.
"""

import importlib
import inspect
import re
from pathlib import Path
from types import ModuleType
from typing import Any

from trackeval.errors import TrackevalError, suggestion
from trackeval.predict.errors import blamed_on
from trackeval.utils import user_modules

_REFERENCE = re.compile(r"(.+\.py|[A-Za-z_][\w.]*):([A-Za-z_]\w*)")


def is_code_reference(text: str) -> bool:
    return bool(_REFERENCE.fullmatch(text))


def is_file_reference(text: str) -> bool:
    return is_code_reference(text) and text.rpartition(":")[0].endswith(".py")


def load_module(reference: str) -> ModuleType:
    source = reference.rpartition(":")[0]
    with blamed_on(f"Importing {source}"):
        if source.endswith(".py"):
            return _import_file(Path(source).absolute())
        with user_modules.importing_from(Path.cwd()):
            return importlib.import_module(source)


def load_object(reference: str) -> Any:
    module = load_module(reference)
    source, _, name = reference.rpartition(":")
    if not hasattr(module, name):
        public = [key for key in vars(module) if not key.startswith("_")]
        raise TrackevalError(f"{source} does not define {name!r}. {suggestion(name, public)}")
    return getattr(module, name)


def make_object(reference: str) -> Any:
    """A reference may name the object itself, or a class or function that makes it."""
    found = load_object(reference)
    with blamed_on(f"Calling {reference}"):
        return found() if inspect.isclass(found) or inspect.isroutine(found) else found


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise TrackevalError(f"{path}: no such file. Check the path before the colon.")
    if root := user_modules.package_root(path):
        with user_modules.importing_from(root):
            return importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts))
    with user_modules.importing_from(path.parent):
        return importlib.import_module(user_modules.name_for(path))
