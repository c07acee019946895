"""Fitting a threshold on a run's own samples, which is known only after the last of them.

The samples are scored with a recipe that has no threshold. The recipe that is stored and served is
derived from that one here, and the records are decided again to agree with it.
"""

from collections.abc import Mapping
from typing import Any

from trackeval.engine.evaluation import Evaluation
from trackeval.predict.doubts import Doubt, Remark
from trackeval.predict.recipe import Recipe
from trackeval.runs.manifest import ModelInfo
from trackeval.runs.writer import RunWriter
from trackeval.summary.custom_metrics import with_values
from trackeval.tasks import scoring_for


def fit_threshold(
    evaluation: Evaluation, writer: RunWriter, position: Mapping[str, Any]
) -> list[Remark]:
    """Fit the threshold if the run asks for that, and store the model and the records with it."""
    manifest, asked = writer.manifest, writer.manifest.threshold
    if not (asked and asked.in_sample and asked.target):
        return []
    ((rate, target),) = asked.target.items()
    value, table, miss = scoring_for(manifest).fit_threshold(writer.stored_records(), rate, target)
    writer.replace_records(with_values(table, evaluation.custom_metrics), position)
    manifest.threshold = asked.model_copy(update={"value": value})
    manifest.model = derive_served_model(manifest.model, evaluation.predictor.recipe, value)
    fitted = (
        f"The threshold, {value:.6g}, was fitted for {rate} {target:g} on these very samples, so "
        "their scores at it are optimistic."
    )
    remedy = "Choose a rate that the model can reach, or give evaluate.threshold as a number."
    return [fitted, Doubt("threshold", f"{miss} {remedy}")] if miss else [fitted]


def derive_served_model(scored: ModelInfo, recipe: Recipe, threshold: float) -> ModelInfo:
    """Describe the model as if this threshold had been given as a number from the start.

    The digest is taken of `recipe`, since the stored one has `${env:NAME}` in place of values.
    """
    return scored.model_copy(
        update={
            "recipe": scored.recipe.changed(threshold=threshold),
            "recipe_digest": recipe.changed(threshold=threshold).digest(),
        }
    )
