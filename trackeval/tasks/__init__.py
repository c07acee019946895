"""The tasks that a pipeline can name. Each is a folder with its data, predictor and scoring."""

from typing import Any

from trackeval.errors import TrackevalError, UsageError, suggestion
from trackeval.predict.card import ModelCard
from trackeval.predict.errors import NotServableError
from trackeval.runs.manifest import Manifest
from trackeval.summary.scoring import Scoring
from trackeval.tasks.classification import Classification
from trackeval.tasks.custom import CustomTask
from trackeval.tasks.detection import Detection
from trackeval.tasks.detection.keypoints import Keypoints
from trackeval.tasks.detection.masks import InstanceSegmentation
from trackeval.tasks.language_modeling import LanguageModeling
from trackeval.tasks.multi_label import MultiLabel
from trackeval.tasks.multiple_choice import MultipleChoice
from trackeval.tasks.regression import Regression
from trackeval.tasks.reranking import Reranking
from trackeval.tasks.retrieval import Retrieval
from trackeval.tasks.scores import ImportedScores
from trackeval.tasks.segmentation import Segmentation
from trackeval.tasks.similarity import Similarity
from trackeval.tasks.spec import TaskSpec
from trackeval.tasks.speech import SpeechRecognition
from trackeval.tasks.text_generation import TextGeneration
from trackeval.tasks.token_classification import TokenClassification
from trackeval.usercode.references import is_code_reference

TASKS: dict[str, TaskSpec[Any]] = {
    "image-classification": Classification("images"),
    "reranking": Reranking(),  # It knows its data, so it is asked before the classifiers.
    "text-classification": Classification("texts"),
    "classification": Classification("tensors"),
    "object-detection": Detection(),
    "instance-segmentation": InstanceSegmentation(),
    "keypoints": Keypoints(),
    "segmentation": Segmentation(),
    "regression": Regression(),
    "multi-label": MultiLabel(),
    "token-classification": TokenClassification(),
    "speech-recognition": SpeechRecognition(),
    "language-modeling": LanguageModeling(),
    "multiple-choice": MultipleChoice(),
    "text-generation": TextGeneration(),
    "retrieval": Retrieval(),
    "similarity": Similarity(),
    "scores": ImportedScores(),
}


def all_tasks() -> list[TaskSpec[Any]]:
    return [*TASKS.values(), CustomTask(None)]


def find_task(name: str, custom: object = None) -> TaskSpec[Any]:
    """Look up a task by its name. `custom` is the user's task, if it was given as an object."""
    if is_code_reference(name):
        return CustomTask(name if custom is None else custom)
    if name not in TASKS:
        raise UsageError(f"Unknown task {name!r}. {suggestion(name, TASKS)}")
    return TASKS[name]


def task_that_serves(name: str, card: ModelCard) -> TaskSpec[Any]:
    """Return the task of a stored model. A custom one's name is that of its class."""
    if card.task_code:
        return CustomTask(None)
    if name not in TASKS or card.recipe.served_task:
        raise NotServableError(
            "a custom task scores a model, but does not say what it predicts; give it a `predict`"
        )
    return TASKS[name]


def scoring_for(manifest: Manifest) -> Scoring:
    for task in all_tasks():
        if manifest.kind in task.scorings:
            return task.scorings[manifest.kind](manifest)
    raise TrackevalError(
        f"Run {manifest.id} has records of the kind {manifest.kind!r}, which this trackeval "
        "cannot score. Upgrade trackeval-cli."
    )
