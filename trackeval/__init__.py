"""Evaluate a checkpoint exactly, track it, and decide whether it ships.

The names below are the whole public interface; every submodule is private.
"""

from typing import TYPE_CHECKING, Any

from trackeval._version import __version__
from trackeval.api import compare, evaluate, gate, open_run, run
from trackeval.errors import TrackevalError
from trackeval.gating.results import Comparison, Verdict
from trackeval.runs.run import Run
from trackeval.tasks.interfaces import Step, Task

if TYPE_CHECKING:
    from trackeval.metrics.base import Metric

__all__ = [
    "Comparison",
    "Metric",
    "Run",
    "Step",
    "Task",
    "TrackevalError",
    "Verdict",
    "__version__",
    "compare",
    "evaluate",
    "gate",
    "open_run",
    "run",
]


def __getattr__(name: str) -> Any:
    if name != "Metric":
        raise AttributeError(f"module 'trackeval' has no attribute {name!r}")
    from trackeval.metrics.base import Metric  # It needs NumPy, which `--help` does not.

    return Metric
