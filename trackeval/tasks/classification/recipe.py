"""A classifier's recipe: whether its outputs are logits, their classes, and its threshold."""

from collections.abc import Callable

from torch import Tensor

from trackeval.data.schema import DataLabels, DataSchema
from trackeval.errors import TrackevalError, UsageError
from trackeval.loading.checkpoint import Checkpoint
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.head import SET_OUTPUTS
from trackeval.predict.recipe import Recipe
from trackeval.predict.user import Answer
from trackeval.recipes.draft import with_stated_outputs
from trackeval.recipes.heads import head_trial
from trackeval.recipes.job_model import JobModel
from trackeval.recipes.last_operations import SIGMOID
from trackeval.recipes.user import classes_in
from trackeval.tasks.classification.classes import classes_of, outputs_by_label
from trackeval.tasks.classification.options import ClassificationOptions
from trackeval.tasks.classification.predictor import loss_and_accuracy, sum_to_one
from trackeval.tasks.classification.thresholds import positive_class

_SOFTMAX = {"softmax", "safesoftmax", "exp", "div"}
_SQUASHING = SIGMOID | {"softmax", "exp", "clamp", "clip", "hardtanh", "tanh"}
_OTHER_PROBLEMS = {"regression": "regression", "multi_label_classification": "multi-label"}


def resolve_recipe(model: JobModel, options: ClassificationOptions, schema: DataSchema) -> Recipe:
    recipe, outputs = _tried(model, options, schema)
    return _with_classes(recipe, model.checkpoint, options, schema, outputs, None)


def for_function(
    model: JobModel,
    options: ClassificationOptions,
    schema: DataSchema,
    recipe: Recipe,
    answer: Answer,
) -> Recipe:
    """Name the classes of `load.predictor`'s function, by its first answer."""
    outputs, names = classes_in(answer)
    if outputs < 2:
        raise TrackevalError(
            "load.predictor's function gave one probability. Give one for each of the two classes."
        )
    # Probabilities by name are looked up, so `data.classes` may list them in any order.
    names = None if options.classes else names
    return _with_classes(recipe, model.checkpoint, options, schema, outputs, names)


def _with_classes(
    recipe: Recipe,
    checkpoint: Checkpoint,
    options: ClassificationOptions,
    schema: DataSchema,
    outputs: int | None,
    answered: list[str] | None,
) -> Recipe:
    stored = answered or checkpoint.classes
    classes = classes_of(schema.labels, outputs, options.classes, stored, checkpoint.class_order)
    recipe = recipe.changed(*classes.settings, classes=classes.names).remarking(*classes.warnings)
    if (recorded := checkpoint.recorded) and recorded.threshold is not None:
        recipe = recipe.changed(threshold=recorded.threshold, positive=recorded.positive)
    return recipe


def with_threshold(
    recipe: Recipe, value: float | None, positive: str | None, labels: DataLabels
) -> Recipe:
    names = recipe.classes or []
    if len(names) != 2 or recipe.hides_scores:
        raise UsageError(
            "evaluate.threshold is for a classifier that gives scores for two classes, but "
            f"this one has {len(names)}. Remove it."
        )
    named = positive or recipe.positive or names[1]
    positive = positive_class(named, names, outputs_by_label(labels, names))
    return recipe.changed(threshold=value, positive=positive)


def _tried(
    model: JobModel, options: ClassificationOptions, schema: DataSchema
) -> tuple[Recipe, int | None]:
    """Find out what the outputs are. Also returns the number of classes, if the model shows it."""
    if not (stated := model.checkpoint.outputs):
        _refuse_other_problems(model.checkpoint)
    with head_trial(model, options.preprocess, schema) as trial:
        if loss_and_accuracy(trial.output) is not None:
            return with_stated_outputs(trial.recipe, model).changed(hides_scores=True), None
        recipe, scores = trial.checked()
        found = stated or _find_outputs(scores, trial.last_operations)
    if stated or found != "logits":
        source = "load.outputs" if stated else "the model's last operation"
        recipe = recipe.changed(ResolvedSetting("outputs", found, source), outputs=found)
    return recipe, max(2, scores.shape[1])


def _refuse_other_problems(checkpoint: Checkpoint) -> None:
    if kind := _OTHER_PROBLEMS.get(str(checkpoint.problem_type)):
        raise TrackevalError(
            f"{checkpoint.path}: its problem_type is {checkpoint.problem_type}, and not a choice "
            f"of one class. Set `task: {kind}`. If its outputs are class scores all the same, set "
            "load.outputs=logits."
        )


def _find_outputs(scores: Tensor, last_operations: Callable[[], set[str] | None]) -> str:
    """Tell logits from probabilities, by their values or else by the model's last operations."""
    is_single = scores.shape[1] == 1
    if is_single and (scores <= 0).all() and not (scores == 0).all():
        return "log_probabilities" if "logsigmoid" in (last_operations() or ()) else "logits"
    if not ((scores >= 0) & (scores <= 1)).all():
        return "logits"
    operations = last_operations()
    if not is_single and sum_to_one(scores) and (operations is None or operations & _SOFTMAX):
        return "probabilities"
    if is_single and operations and operations & SIGMOID:
        return "probabilities"
    if not is_single and operations and operations & SIGMOID:
        raise TrackevalError(
            "The model ends in a sigmoid for each of several outputs, as a multi-label model "
            "does, so they are not the probabilities of one choice. Return the logits before it, "
            "or set `task: multi-label`. With load.outputs=logits, the loss would be wrong."
        )
    if is_single and (operations is None or operations & _SQUASHING):
        raise TrackevalError(
            "The model's one output lies between 0 and 1, and could be a logit or a probability. "
            + SET_OUTPUTS
        )
    return "logits"
