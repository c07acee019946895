"""The tasks that a pipeline can name."""

from typing import Protocol

from trackeval.checkpoints.base import LoadedModel
from trackeval.config.schema import Data
from trackeval.engine.runtime import Runtime
from trackeval.errors import UsageError, suggestion
from trackeval.tasks.base import Evaluation
from trackeval.tasks.image_classification import ImageClassification


class TaskKind(Protocol):
    @property
    def head(self) -> str:
        """The transformers `AutoModel…` class for the task."""

    def __call__(self, loaded: LoadedModel, settings: Data, runtime: Runtime) -> Evaluation: ...


_TASKS: dict[str, TaskKind] = {"image-classification": ImageClassification}


def find_task(name: str) -> TaskKind:
    if name not in _TASKS:
        raise UsageError(f"Unknown task {name!r}. {suggestion(name, _TASKS)}")
    return _TASKS[name]
