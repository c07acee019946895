"""A model with one logit for each label, and its threshold."""

from collections.abc import Sequence
from typing import Any

import torch

from trackeval.config.data_options import InputPreprocess
from trackeval.errors import TrackevalError
from trackeval.evaluation.device import Runtime
from trackeval.evaluation.predictor import Predictions
from trackeval.loading.checkpoint import LoadedModel
from trackeval.predict.documents import ResolvedSetting
from trackeval.tasks.common.head import HeadPredictor
from trackeval.tasks.common.last_operations import SIGMOID

_SET = "Set load.outputs to logits, probabilities or log_probabilities."
_LEAST, _MOST = 2.0**-126, 1 - 2.0**-25  # What fp32 can tell from 0 and from 1.


class Labeller(HeadPredictor):
    """Predicts `logits`, whatever kind of outputs the model has."""

    def __init__(self, model: LoadedModel, preprocess: InputPreprocess, runtime: Runtime) -> None:
        super().__init__(model, preprocess, runtime, None)
        checkpoint = model.checkpoint
        if checkpoint.outputs:
            self.recipe.outputs = checkpoint.outputs
        elif checkpoint.problem_type in ("regression", "single_label_classification"):
            raise TrackevalError(
                f"{checkpoint.path}: its problem_type is {checkpoint.problem_type}. Check `task`; "
                "if each output is one label's logit all the same, set load.outputs=logits."
            )
        if checkpoint.recorded and checkpoint.recorded.threshold is not None:
            self.recipe.threshold = checkpoint.recorded.threshold

    def set_threshold(self, value: float | None) -> None:
        self.recipe.threshold = value

    def probe(self, examples: Sequence[Any]) -> int | None:
        scores = self._probed_scores(examples, self._first_piece(examples))
        are_shares = bool(((scores >= 0) & (scores <= 1)).all())
        if not self.recipe.outputs and (are_shares or (scores <= 0).all()):
            operations = self._last_operations(examples[0])
            if operations and operations & {*SIGMOID, "logsigmoid"}:
                self.recipe.outputs = found = "probabilities" if are_shares else "log_probabilities"
                self.settings.append(ResolvedSetting("outputs", found, "its last sigmoid"))
            elif (are_shares and operations is None) or "softmax" in "".join(operations or ()):
                raise TrackevalError(f"The model's outputs may not be each label's logit. {_SET}")
        return scores.shape[1]

    def predict(self, inputs: Sequence[Any], labels: Sequence[int] | None = None) -> Predictions:
        found = super().predict(inputs)
        scores, kind = found.columns["scores"].float(), self.recipe.outputs or "logits"
        if kind != "logits":
            shares = (
                scores.cpu().double() if kind == "probabilities" else scores.cpu().double().exp()
            )
            if ((shares < 0) | (shares > 1 + 1e-6)).any():
                raise TrackevalError(f"The model's outputs are not {kind}. {_SET}")
            scores = torch.logit(shares.clamp(_LEAST, _MOST)).float()
        found.columns = {"logits": scores}
        return found
