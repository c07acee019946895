"""What the job that evaluates hands to the job that promotes, once a reviewer has seen it.

The text holds only digests, because GitHub drops a job's output if any part resembles a secret.
"""

import re
from dataclasses import dataclass

from trackeval.actions.inputs import optional
from trackeval.errors import TrackevalError, UsageError
from trackeval.predict.digests import json_digest


@dataclass(frozen=True)
class Approval:
    """One checkpoint as the first job found it."""

    checkpoint: str
    weights: str
    rivals: int
    """How many checkpoints that job evaluated together."""
    passed: bool

    @classmethod
    def of(cls, checkpoint: str, weights: str | None, rivals: int, passed: bool) -> "Approval":
        return cls(_digest(checkpoint), _digest(weights), rivals, passed)

    def __str__(self) -> str:
        return f"{self.checkpoint}-{self.weights}-{self.rivals}-{self.passed:d}"

    def is_for(self, checkpoint: str) -> bool:
        return self.checkpoint == _digest(checkpoint)

    def check_weights(self, source: str, weights: str | None) -> None:
        if self.weights != _digest(weights):
            raise TrackevalError(
                f"{source}: the weights have changed since the verdict that was approved, so "
                "nothing was promoted. Run the whole workflow again."
            )


def read_approvals() -> list[Approval]:
    approvals = []
    for word in optional("approved").split():
        if not (found := re.fullmatch(r"(\w{32})-(\w{32})-([1-9]\d*)-([01])", word)):
            raise UsageError(
                "The action's input `approved` is not what it expects. Give it the output "
                "`pending` of the job that evaluates."
            )
        approvals.append(Approval(found[1], found[2], int(found[3]), found[4] == "1"))
    return approvals


def _digest(text: str | None) -> str:
    return json_digest(text)[-32:]
