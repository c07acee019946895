"""Keypoints: detection in which the poses are compared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from trackeval.predict.interface import Interface, interface_for
from trackeval.predict.recipe import Recipe
from trackeval.tasks.detection import COLUMNS, Detection
from trackeval.tasks.detection.geometry import Geometry
from trackeval.tasks.detection.keypoints.geometry import KeypointGeometry
from trackeval.tasks.detection.keypoints.scoring import KeypointScoring, alike_poses
from trackeval.tasks.detection.options import DetectionOptions
from trackeval.tasks.reproduction import Row
from trackeval.tasks.spec import TaskHints

if TYPE_CHECKING:
    from trackeval.data.schema import DataSchema
    from trackeval.predict.predictor import Predictions
    from trackeval.recipes.job_model import JobModel


class KeypointOptions(DetectionOptions):
    """The data of a pose model. `sigmas` say how near each keypoint must be, as in COCO's OKS."""

    sigmas: list[Annotated[float, Field(gt=0, allow_inf_nan=False)]] | None = None


class Keypoints(Detection):
    """The task of finding poses, on COCO's JSON or YOLO's text files with keypoints."""

    Options = KeypointOptions
    scorings = {KeypointGeometry.kind: KeypointScoring}
    predictor_path = f"{__name__}.predictor:KeypointDetector"
    user_predictor = "UserKeypointDetector"
    auto_class = None  # Early releases of transformers 5 have none for poses.
    import_keys = (*Detection.import_keys, "sigmas")

    def geometry(self, options: DetectionOptions) -> Geometry:
        assert isinstance(options, KeypointOptions)
        return KeypointGeometry(options.sigmas)

    def resolve_recipe(
        self, model: JobModel, options: DetectionOptions, schema: DataSchema
    ) -> Recipe:
        from trackeval.tasks.detection.keypoints.recipe import resolve_recipe

        return resolve_recipe(model, options, schema)

    def path_of_predictor(self, recipe: Recipe) -> str:
        if recipe.preprocess.get("boxes"):
            return f"{__name__}.predictor:TopDownEstimator"
        return super().path_of_predictor(recipe)

    def recognises(self, hints: TaskHints) -> bool:
        return hints.has_head("PoseEstimation")

    def interface(self, recipe: Recipe) -> Interface:
        interface = interface_for(recipe, COLUMNS | {"keypoints": "matrices"})
        if not recipe.preprocess.get("boxes"):
            return interface
        return replace(
            interface, inputs={**interface.inputs, "boxes": "matrix", "labels": "strings"}
        )

    def given_boxes(self, record: Row, classes: Sequence[str]) -> dict[str, Any]:
        rows = np.flatnonzero(np.greater_equal(record["true_areas"], 0))
        corners = np.reshape(record["true_boxes"], (-1, 2, 2)).cumsum(1).reshape(-1, 4)
        return {
            "boxes": corners[rows],
            "labels": [classes[record["true_classes"][n]] for n in rows],
        }

    def in_place(self, record: Row, now: Predictions) -> Sequence[bool]:
        best = np.reshape(record["keypoints"], (len(record["scores"]), -1, 2))[:1]
        poses = now["keypoints"][0].numpy()[..., :2]
        if poses.shape[1:] != best.shape[1:]:
            return [False] * len(poses)
        return list(alike_poses(best, poses)[0])
