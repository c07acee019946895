"""The recipe of a transformers pose model, which is given the boxes of the objects."""

from trackeval.data.class_lists import given_classes
from trackeval.data.schema import DataSchema
from trackeval.errors import TrackevalError
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.recipe import Recipe
from trackeval.recipes.draft import classes_setting, first_draft
from trackeval.recipes.images import with_whole_images
from trackeval.recipes.job_model import JobModel
from trackeval.tasks.detection import recipe as detection
from trackeval.tasks.detection.keypoints.predictor import KeypointDetector
from trackeval.tasks.detection.options import DetectionOptions

_BOXES = ResolvedSetting("boxes", "the true ones, since the model finds none", "the annotations")
_EXPERT = ResolvedSetting("expert", "0", "ViTPose+'s for COCO", guessed=True)


def resolve_recipe(model: JobModel, options: DetectionOptions, schema: DataSchema) -> Recipe:
    kind = type(model.module)
    if not kind.__module__.startswith("transformers."):
        return detection.resolve_recipe(model, options, schema, KeypointDetector)
    recipe = with_whole_images(first_draft(model), model, options.preprocess, is_normalised=False)
    if not (kind.__name__.endswith("ForPoseEstimation") and "processor" in recipe.preprocess):
        raise TrackevalError(
            f"{model.name}: is a {kind.__name__}, but this task takes a transformers model for "
            "pose estimation, saved with its image processor. Check `task` and the folder."
        )
    # The labels in its configuration are its keypoints.
    given = given_classes(options.classes)
    names = given or detection.annotated_classes(schema)
    source = "data.classes" if given else "the annotations"
    settings, preprocess = [classes_setting(names, source), _BOXES], {"boxes": True}
    backbone = getattr(getattr(model.module, "config", None), "backbone_config", None)
    if getattr(backbone, "num_experts", 1) > 1:
        recipe = recipe.changed(_EXPERT, preprocess=recipe.preprocess | {"expert": 0})
    return recipe.changed(*settings, classes=names, preprocess=recipe.preprocess | preprocess)
