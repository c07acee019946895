"""What a task is. Nothing here imports torch, since stored runs are scored without it."""

from __future__ import annotations

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pyarrow as pa

from trackeval.config.pipeline import DataOptions
from trackeval.data.photos import Photos
from trackeval.errors import UsageError
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.doubts import Remark
from trackeval.predict.errors import NotServableError
from trackeval.predict.interface import Interface
from trackeval.predict.recipe import Recipe
from trackeval.runs.run import StoredRun
from trackeval.summary.scoring import Scoring
from trackeval.tasks.reproduction import Reproduction

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.data.schema import DataSchema, OpenedData
    from trackeval.predict.model import Model
    from trackeval.predict.predictor import Predictor
    from trackeval.recipes.job_model import JobModel

TaskOptions = TypeVar("TaskOptions", bound=DataOptions)


@dataclass
class Imported:
    """Records made from another system's predictions."""

    table: pa.Table
    kind: str
    manifest: dict[str, Any] = field(default_factory=dict)
    """Further fields of `run.json`, for the task's scoring."""
    warnings: list[Remark] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)
    """Further fields of its `data`."""
    protocol: dict[str, Any] = field(default_factory=dict)
    partial: bool = False
    """Whether the file says that it has only some of the samples."""
    settings: list[ResolvedSetting] = field(default_factory=list)
    """What was read and what was left, and where each choice came from."""
    photos: Photos | None = None


@dataclass(frozen=True)
class TaskHints:
    """What a checkpoint says of itself before it is loaded, and the data that it is to get."""

    architecture: str = ""
    """`load.architecture`, or the class that transformers saved."""
    problem_type: str | None = None
    is_sentence_encoder: bool = False
    source: str = ""
    is_encoder_decoder: bool = False

    def has_head(self, *heads: str) -> bool:
        return self.architecture.endswith(tuple(f"For{head}" for head in heads))


class TaskSpec(ABC, Generic[TaskOptions]):
    """One kind of evaluation: its options, its data, its recipe, its predictor and its scoring."""

    Options: type[TaskOptions]
    """The keys of `data` that the task takes. Another task's key is an error."""
    scorings: Mapping[str, type[Scoring]]
    """How its records are scored and shown, by the `kind` that its data sets give them."""
    predictor_path: str
    """Where its predictor is, as `module:name`. A version carries a copy of that module."""
    user_predictor: str | None = None
    """The `UserPredictor` in that module that reads the answers of `load.predictor`."""
    auto_class: str | None = None
    """The transformers `AutoModel…` class; None for the class that a checkpoint was saved as."""
    libraries: Sequence[str] = ()
    """The distributions that its predictor needs, besides those that run the model."""
    generates = False
    """Whether it writes answers, so that a suite with other tasks too is served as this one."""
    takes_endpoint = False
    """Whether `load.endpoint` can answer in the model's place."""
    import_keys: Sequence[str] = ()
    """The keys of `data` that `import` takes, besides `group`."""

    @abstractmethod
    def open_data(self, model: JobModel, options: TaskOptions, items: Items | None) -> OpenedData:
        """List the folder or file that `data.source` names, or else the user's own `items`."""

    @abstractmethod
    def resolve_recipe(self, model: JobModel, options: TaskOptions, schema: DataSchema) -> Recipe:
        """Settle how the model is to be used, by its checkpoint, the pipeline and a short trial."""

    def resolve_user_recipe(
        self, model: JobModel, options: TaskOptions, schema: DataSchema
    ) -> Recipe:
        """Settle the recipe of a model that `load.predictor` runs."""
        return self._tried_function(model, options, schema)[0]

    def with_threshold(
        self, recipe: Recipe, value: float | None, options: TaskOptions, schema: DataSchema
    ) -> Recipe:
        """Add `evaluate.threshold` to the recipe. None says that it is about to be fitted."""
        raise UsageError("evaluate.threshold would have no effect on this task. Remove it.")

    def predictor(self, model: Model, recipe: Recipe) -> Predictor:
        """Make the predictor, for an evaluation and for serving alike."""
        predictor: Predictor = pkgutil.resolve_name(self.path_of_predictor(recipe))(model, recipe)
        return predictor

    def path_of_predictor(self, recipe: Recipe) -> str:
        if not recipe.is_users:
            return self.predictor_path
        return f"{self.predictor_path.partition(':')[0]}:{self.user_predictor}"

    def import_predictions(self, path: Path, options: TaskOptions) -> Imported:
        """Make records from a file of another system's predictions.

        The options' `source` is the path itself, unless the user gave one.
        """
        raise UsageError("This task's predictions cannot be imported.")

    def can_fork(self) -> bool:
        """Whether it is safe to fork, which it is not once a library of the task has threads."""
        return True

    def recognises(self, hints: TaskHints) -> bool:
        """Whether a pipeline that names no task means this one."""
        return False

    def interface(self, recipe: Recipe) -> Interface:
        """Say what the model takes and returns when it is served, or why it cannot be."""
        raise NotServableError("its task does not serve models")

    def reproduce(self, predictor: Predictor, run: StoredRun, tolerance: float) -> Reproduction:
        """Predict a few of the run's samples again, if they are at hand, and compare."""
        return Reproduction()

    def _tried_function(
        self, model: JobModel, options: TaskOptions, schema: DataSchema, *, alone: bool = False
    ) -> tuple[Recipe, Mapping[str, Any]]:
        """Try `load.predictor`'s function, and return the recipe and the first answer.

        `alone` is for whole images: runtimes pad those of a batch, which changes answers.
        """
        from trackeval.recipes.user import tried_function, user_draft

        draft = user_draft(model, options, schema)
        draft = draft.changed(one_at_a_time=True) if alone else draft
        return tried_function(self.predictor(model, draft), schema)
