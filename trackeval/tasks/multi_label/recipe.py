"""A multi-label model's recipe: what its outputs are, and the label of each."""

from torch import Tensor

from trackeval.data.class_lists import given_classes, output_names
from trackeval.data.schema import DataSchema
from trackeval.errors import TrackevalError
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.head import SET_OUTPUTS
from trackeval.predict.recipe import Recipe
from trackeval.predict.user import Answer
from trackeval.recipes.draft import classes_setting, with_stated_outputs
from trackeval.recipes.heads import HeadTrial, head_trial
from trackeval.recipes.job_model import JobModel
from trackeval.recipes.last_operations import SIGMOID
from trackeval.recipes.user import classes_in
from trackeval.tasks.multi_label.options import MultiLabelOptions


def resolve_recipe(model: JobModel, options: MultiLabelOptions, schema: DataSchema) -> Recipe:
    checkpoint = model.checkpoint
    is_other_problem = checkpoint.problem_type in ("regression", "single_label_classification")
    if is_other_problem and not checkpoint.outputs:
        raise TrackevalError(
            f"{checkpoint.path}: its problem_type is {checkpoint.problem_type}. Check `task`; "
            "if each output is one label's logit all the same, set load.outputs=logits."
        )
    with head_trial(model, options.preprocess, schema) as trial:
        recipe, scores = trial.checked()
        recipe = with_stated_outputs(recipe, model)
        if not recipe.outputs and (found := _find_outputs(scores, trial)):
            setting = ResolvedSetting("outputs", found, "its last sigmoid")
            recipe = recipe.changed(setting, outputs=found)
    recipe = _with_recorded_threshold(recipe, checkpoint.recorded)
    return _with_names(recipe, scores.shape[1], checkpoint.classes, given_classes(options.classes))


def for_function(
    model: JobModel, options: MultiLabelOptions, recipe: Recipe, answer: Answer
) -> Recipe:
    outputs, names = classes_in(answer)
    recipe = _with_recorded_threshold(recipe, model.checkpoint.recorded)
    own = names or model.checkpoint.classes
    return _with_names(recipe, outputs, own, None if names else given_classes(options.classes))


def _with_recorded_threshold(recipe: Recipe, recorded: Recipe | None) -> Recipe:
    threshold = recorded.threshold if recorded else None
    return recipe if threshold is None else recipe.changed(threshold=threshold)


def _find_outputs(scores: Tensor, trial: HeadTrial) -> str | None:
    """Find whether the outputs are probabilities or their logarithms. Return None for logits."""
    are_shares = bool(((scores >= 0) & (scores <= 1)).all())
    if not (are_shares or (scores <= 0).all()):
        return None
    operations = trial.last_operations()
    if operations and operations & {*SIGMOID, "logsigmoid"}:
        return "probabilities" if are_shares else "log_probabilities"
    if (are_shares and operations is None) or "softmax" in "".join(operations or ()):
        raise TrackevalError(f"The model's outputs may not be each label's logit. {SET_OUTPUTS}")
    return None


def _with_names(
    recipe: Recipe, outputs: int, own: list[str] | None, given: list[str] | None
) -> Recipe:
    known = output_names(own, given)
    names = known or list(map(str, range(outputs)))
    source = "the checkpoint" if known is own else "data.classes"
    if not outputs == len(names) == len(set(names)):
        raise TrackevalError(
            f"The model has {outputs} outputs, but {source} has {len(set(names))} "
            "different names. Give data.classes one for each output."
        )
    setting = classes_setting(names, source if known else "the outputs' numbers")
    return recipe.changed(setting, classes=names)
