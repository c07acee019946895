"""The first draft of a recipe, and the account that it gives of its classes."""

from collections.abc import Sequence

from trackeval.config.pipeline import Generate
from trackeval.data.schema import DataSchema
from trackeval.errors import listing
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.recipe import Recipe
from trackeval.recipes.job_model import JobModel


def first_draft(model: JobModel) -> Recipe:
    """Return what every task's recipe starts from. A field that is not set is not stored."""
    recipe = Recipe(architecture=model.loaded.architecture, args=model.loaded.args)
    recipe = recipe.remarking(*model.loaded.doubts)
    if model.loaded.program:
        recipe = recipe.changed(program=model.loaded.program)
    return recipe.changed(one_at_a_time=True) if model.checkpoint.one_at_a_time else recipe


def with_handling(recipe: Recipe, schema: DataSchema) -> Recipe:
    """Add what a served model must know of how the data set prepared its samples."""
    if schema.tensors is not None:
        recipe = recipe.changed(tensors=schema.tensors)
    return recipe.changed(raw_texts=True) if schema.raw_texts else recipe


def with_stated_outputs(recipe: Recipe, model: JobModel) -> Recipe:
    """Add `load.outputs`, or what the outputs were found to be in an earlier run."""
    return recipe.changed(outputs=model.checkpoint.outputs) if model.checkpoint.outputs else recipe


def with_length(
    recipe: Recipe, model: JobModel, stated: int | None, shown: str = "at most {} tokens"
) -> Recipe:
    """Add the most tokens that the model is given at once."""
    most = model.tokenizer(stated or model.checkpoint.preprocess.get("max_length")).max_length
    source = "data.preprocess" if stated else "the checkpoint"
    setting = ResolvedSetting("length", shown.format(most), source)
    return recipe.changed(setting, preprocess={"max_length": most})


def with_generation(recipe: Recipe, model: JobModel) -> Recipe:
    """Add `evaluate.generate` or, where the pipeline has none, what a version has on record."""
    settings, recorded = model.generate.decoding(), model.checkpoint.recorded
    source = "evaluate.generate" if settings else "the default"
    if not model.generate.model_fields_set - {"max_new_tokens"} and recorded and recorded.generate:
        settings, source = Generate(**recorded.generate).decoding(), "the recorded recipe"
    shown = ", ".join(f"{name} {value}" for name, value in settings.items()) or "greedy"
    return recipe.changed(ResolvedSetting("decoding", shown, source), generate=settings)


def classes_setting(names: Sequence[str], source: str, *, guessed: bool = False) -> ResolvedSetting:
    return ResolvedSetting("classes", f"{len(names)}: {listing(names, 4)}", source, guessed)
