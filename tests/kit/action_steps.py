"""Private parts of the action, for rules with more cases than whole jobs could show."""

from trackeval.actions import install, outputs
from trackeval.actions.changes import changed_checkpoints
from trackeval.actions.comments import Comments
from trackeval.actions.dependencies import dependencies
from trackeval.actions.results import JobResult

__all__ = ["Comments", "JobResult", "changed_checkpoints", "dependencies", "install", "outputs"]
