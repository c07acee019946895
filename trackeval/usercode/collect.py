"""Collecting the user's files that a model is built from, so that they can travel with it."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from trackeval.predict.card import UserCode
from trackeval.predict.errors import UsageError
from trackeval.usercode.dependencies import (
    Files,
    files_of,
    files_of_modules,
    imported_packages,
    with_imports,
)
from trackeval.usercode.importing import imported_for, read
from trackeval.usercode.installed import is_installed, requirements
from trackeval.usercode.references import file_of, import_root
from trackeval.utils.secret_scan import refuse_secrets

_MAX_EXTRA_BYTES = 100 << 20
_REMEDY = (
    'Take it out of the file and read it from the environment, as in os.environ["NAME"]; or set '
    "load.upload_code=false, which stores none of your files."
)


def collect(
    reference: str | None,
    modules: Iterable[str] = (),
    extra_files: Sequence[str] = (),
    upload: bool = True,
) -> tuple[UserCode | None, dict[str, bytes]]:
    """Describe a model's code, and return the contents too if they are to be uploaded.

    `importing(reference)` must come first. `modules` define the classes of a pickled model.
    """
    named = file_of(reference)
    files = files_of_modules({*modules, *(imported_for(reference) if reference else ())})
    files = with_imports(files | (files_of(reference) if reference else {}))
    own = {n: file for n, file in sorted(files.items()) if file == named or not is_installed(file)}
    if not (own or reference or extra_files):
        return None, {}
    contents = read(own)
    packages = _top_names(files).union(*map(imported_packages, contents.values()))
    contents |= read(_extra_files(extra_files, reference))
    if upload:
        refuse_secrets(contents, _REMEDY)
    if reference and named:
        entry = named.relative_to(import_root(reference)).as_posix()
        reference = f"{entry}:{reference.rpartition(':')[2]}"
    code = UserCode(
        architecture=reference,
        files={name: hashlib.sha256(content).hexdigest() for name, content in contents.items()},
        requirements=requirements(packages - _top_names(own)),
        uploaded=upload,
    )
    return code, contents if upload else {}


def _top_names(files: Files) -> set[str]:
    return {name.partition("/")[0].removesuffix(".py") for name in files}


def _extra_files(names: Sequence[str], reference: str | None) -> Files:
    named, root = file_of(reference), import_root(reference)
    folder, files = named.parent if named else root, Files()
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
        files[path.relative_to(root).as_posix()] = path
    return files
