"""Evaluating and promoting the small project's models on a backend."""

from pathlib import Path

import torch

from tests.kit.project import cli_json, weights, write_policy

CHECKS = ({"metric": "accuracy", "min": 0.2}, {"metric": "accuracy", "max_regression": 0.25})
PROMOTED, OUTSIDE = "promote", "moved outside trackeval"


class Team:
    def __init__(self, project, backend):
        self.project, self.backend, self.alias = project, backend, backend.alias("champion")
        self.policy = Path(write_policy(*CHECKS)).absolute()

    def evaluate(self, scale, *overrides):
        """A positive scale gets 9 of 10; zero always answers `blue` and gets 3."""
        content = weights(scale) | {"head.bias": torch.tensor([0, 0, 0.01])}
        return self.project.run(*overrides, checkpoint=self.project.save(content, f"{scale}.pt"))

    def promote(self, run, *options, code=0):
        arguments = ("--to", self.alias, "--policy", self.policy, *options)
        return cli_json("promote", getattr(run, "path", run), *arguments, code=code)

    @property
    def holder(self):
        return self.backend.holder("champion")

    def history(self):
        events = cli_json("history", self.alias)["history"]
        first = 1 if self.backend.tracker == "mlflow" else 0
        return [(event["action"], int(event["version"].lstrip("v")) - first) for event in events]
