"""The code that an MLflow model carries: predict/ and its task's predictor, copied as they are.

They form a package whose name has their hash. So a version works without trackeval, beside any
release of it, and beside versions that carry other code.
"""

import ast
import zipfile
from functools import cache
from pathlib import Path

from trackeval.predict.digests import json_digest

_ROOT = Path(__file__).parents[1]
_LOADER = """\
\"""The package that MLmodel names.\"""

from pathlib import Path

from .predict.pyfunc import Pyfunc
from .{module} import {predictor}


def _load_pyfunc(folder):
    return Pyfunc(Path(folder), {predictor})
"""
# Release 0.1.0 carried a module of this name, and its whole source in a zip file beside it.
_RELEASED_NAME = "served_4853a6fcd9e4"
_RELEASED_DIGEST = "v1:ba90d8995ffe2665a957fef1dadfde0abc84096433d92e9b714239631ce0d1de"


def package_for(predictor_path: str) -> tuple[str, dict[str, bytes]]:
    """Return the package's name, and its files by their paths within it."""
    module, _, predictor = predictor_path.removeprefix("trackeval.").partition(":")
    own = _with_imports(_ROOT.joinpath(*module.split(".")).with_suffix(".py"))
    paths = sorted(path.relative_to(_ROOT) for path in {*_ROOT.glob("predict/**/*.py"), *own})
    files = {(folder / "__init__.py").as_posix(): b"" for path in paths for folder in path.parents}
    # As text, so that a checkout with Windows's line ends carries the same code.
    files |= {path.as_posix(): (_ROOT / path).read_text("utf-8").encode() for path in paths}
    files["__init__.py"] = _LOADER.format(module=module, predictor=predictor).encode()
    return f"served_{json_digest(files)[3:15]}", files


def is_known(code: Path, name: str, predictor_path: str) -> bool:
    """Whether a version's `code` folder holds just what this trackeval, or 0.1.0, would pack."""
    paths = (path for path in code.rglob("*") if path.is_file())
    found = {path.relative_to(code).as_posix(): path.read_bytes() for path in paths}
    if name == _RELEASED_NAME and found.keys() == {f"{name}.py", f"{name}.zip"}:
        with zipfile.ZipFile(code / f"{name}.zip") as packed:
            members = [(member, packed.read(member)) for member in packed.namelist()]
        return json_digest([found[f"{name}.py"], *members]) == _RELEASED_DIGEST
    ours, files = package_for(predictor_path)
    return name == ours and found == {f"{ours}/{path}": each for path, each in files.items()}


@cache
def _with_imports(file: Path) -> set[Path]:
    """Return a module's file, and those that it imports by relative names."""
    found, pending = set(), [file]
    while pending:
        found.add(path := pending.pop())
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.level and node.module:
                module = path.parents[node.level - 1] / f"{node.module.replace('.', '/')}.py"
                pending += {module} - found if module.is_file() else ()
    return found
