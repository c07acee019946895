"""Evaluate a checkpoint exactly, track it, and decide whether it ships.

The names below are the whole public interface; every submodule is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from trackeval._version import __version__
from trackeval.errors import TrackevalError

if TYPE_CHECKING:
    from trackeval.api import compare, evaluate, gate, load, open_run, run
    from trackeval.engine.callbacks import Step
    from trackeval.results import Comparison, Run, Suite, Verdict
    from trackeval.stats.metric import Metric
    from trackeval.tasks.custom.interface import Task

# Imported on first use: the GitHub action's first step runs before any library is installed.
_LAZY = {
    **dict.fromkeys(("compare", "evaluate", "gate", "load", "open_run", "run"), "trackeval.api"),
    **dict.fromkeys(("Comparison", "Run", "Suite", "Verdict"), "trackeval.results"),
    "Metric": "trackeval.stats.metric",
    "Step": "trackeval.engine.callbacks",
    "Task": "trackeval.tasks.custom.interface",
}

__all__ = [
    "Comparison",
    "Metric",
    "Run",
    "Step",
    "Suite",
    "Task",
    "TrackevalError",
    "Verdict",
    "__version__",
    "compare",
    "evaluate",
    "gate",
    "load",
    "open_run",
    "run",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'trackeval' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return __all__
