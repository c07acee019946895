"""The private launcher and split models, for layouts and faults that no pipeline can ask for."""

from trackeval.config.pipeline import Evaluate
from trackeval.data.workers import load_rows
from trackeval.distributed import launcher, rendezvous, start
from trackeval.distributed.group import Layout
from trackeval.distributed.launcher import launch
from trackeval.distributed.parallel.layouts import check_layout
from trackeval.distributed.parallel.split import split

__all__ = [
    "Evaluate",
    "Layout",
    "check_layout",
    "launch",
    "launcher",
    "load_rows",
    "rendezvous",
    "split",
    "start",
]
