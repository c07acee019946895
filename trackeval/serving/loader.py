"""The module that a version's `MLmodel` names. It is copied beside a zip of the same name.

The zip holds trackeval under a name of its own, so that the version works without trackeval,
beside any release of it, and beside other versions.
"""

import importlib
import sys
from pathlib import Path
from typing import Any


def _load_pyfunc(folder: str) -> Any:
    if (archive := str(Path(__file__).with_suffix(".zip"))) not in sys.path:
        sys.path.append(archive)
    return importlib.import_module(f"{__name__}_package.serving.pyfunc").Pyfunc(Path(folder))
