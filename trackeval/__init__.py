"""Evaluate a checkpoint exactly, track it, and decide whether it ships.

The names below are the whole public interface; every submodule is private.
"""

from trackeval._version import __version__
from trackeval.api import compare, gate, open_run, run
from trackeval.errors import TrackevalError
from trackeval.gating.results import Comparison, Verdict
from trackeval.runs.run import Run

__all__ = [
    "Comparison",
    "Run",
    "TrackevalError",
    "Verdict",
    "__version__",
    "compare",
    "gate",
    "open_run",
    "run",
]
