"""A model whose one output is the prediction itself."""

from collections.abc import Sequence
from typing import Any

from trackeval.errors import TrackevalError
from trackeval.tasks.common.head import HeadPredictor


class Regressor(HeadPredictor):
    """Predicts `scores`, with one column."""

    def probe(self, examples: Sequence[Any]) -> int | None:
        if (outputs := super().probe(examples)) != 1:
            raise TrackevalError(
                f"{self.model.checkpoint.path}: the model has {outputs} outputs, but regression "
                "takes one. Check `task`; for several targets, use a custom task."
            )
        return outputs
