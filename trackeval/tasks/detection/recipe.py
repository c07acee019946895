"""A detector's recipe: how its images are prepared, and the name for each of its numbers."""

import re

from trackeval.data.class_lists import given_classes
from trackeval.data.schema import DataSchema
from trackeval.errors import TrackevalError
from trackeval.predict.recipe import Recipe
from trackeval.recipes.draft import classes_setting, first_draft
from trackeval.recipes.images import with_whole_images
from trackeval.recipes.independence import with_image_batches
from trackeval.recipes.job_model import JobModel
from trackeval.tasks.detection.options import DetectionOptions
from trackeval.tasks.detection.predictor import NAME_CLASSES, Detector

_PLACEHOLDER = re.compile(r"background|unused \d+")


def resolve_recipe(
    model: JobModel, options: DetectionOptions, schema: DataSchema, kind: type[Detector]
) -> Recipe:
    recipe = with_whole_images(first_draft(model), model, options.preprocess, is_normalised=False)
    usual, guessed = model.loaded.preprocess.get("categories"), False
    names, source = given_classes(options.classes), "data.classes"
    if not names:
        names, source = model.checkpoint.classes or _lone_class(model), "the checkpoint"
    if not names and usual and recipe.args.get("num_classes", len(usual)) == len(usual):
        names, source, guessed = usual, f"the published weights of {recipe.architecture}", True
    if not names:
        names, source, guessed = schema.labels.numbered, schema.labels.numbered_by, True
        listed = annotated_classes(schema)
        if len(_own_labels(model)) == len(listed) < len(names or ()):
            names, source = listed, "the annotations' classes, counted from 0"
    if not names:
        raise TrackevalError(f"The detector does not name its classes. {NAME_CLASSES}")
    recipe = recipe.changed(classes_setting(names, source, guessed=guessed), classes=names)
    return with_image_batches(recipe, model, schema, kind)


def annotated_classes(schema: DataSchema) -> list[str]:
    return [name for name in schema.labels.numbered or () if not _PLACEHOLDER.fullmatch(name)]


def _own_labels(model: JobModel) -> list[str]:
    """List a transformers detector's labels: one for each class, and none for the background."""
    return list(getattr(getattr(model.module, "config", None), "id2label", {}).values())


def _lone_class(model: JobModel) -> list[str]:
    labels = _own_labels(model)
    return labels if len(labels) == 1 and labels != ["LABEL_0"] else []


def for_function(model: JobModel, options: DetectionOptions, recipe: Recipe) -> Recipe:
    """Add the classes' names, if known. Only a function whose labels are numbers needs them."""
    given = given_classes(options.classes)
    if not (names := given or model.checkpoint.classes):
        return recipe
    source = "data.classes" if given else "the checkpoint"
    return recipe.changed(classes_setting(names, source), classes=names)
