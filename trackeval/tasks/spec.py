"""What a task is. Nothing here imports torch, since stored runs are scored without it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa

from trackeval.config.pipeline import DataOptions
from trackeval.errors import UsageError
from trackeval.evaluation.dataset import Dataset
from trackeval.evaluation.interface import Interface, Reproduction
from trackeval.evaluation.predictor import Predictor
from trackeval.predict.card import ModelCard
from trackeval.predict.doubts import (
    Remark,
)
from trackeval.predict.errors import NotServableError
from trackeval.runs.run import StoredRun
from trackeval.summary.scoring import Scoring

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.evaluation.device import Runtime
    from trackeval.loading.checkpoint import LoadedModel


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


@dataclass(frozen=True)
class TaskHints:
    """What a checkpoint says of itself before it is loaded, and the data that it is to get."""

    architecture: str = ""
    """`load.architecture`, or the class that transformers saved."""
    problem_type: str | None = None
    is_sentence_encoder: bool = False
    source: str = ""

    def has_head(self, *heads: str) -> bool:
        return self.architecture.endswith(tuple(f"For{head}" for head in heads))


class Serving(Protocol):
    """How a task's predictor answers requests, and is checked against a run."""

    def answer(
        self, predictor: Any, card: ModelCard, rows: Sequence[Mapping[str, Any]], /
    ) -> list[dict[str, Any]]:
        """Return the interface's outputs for each row of its inputs. A row also has an `id`."""

    def reproduce(
        self, predictor: Any, card: ModelCard, run: StoredRun, tolerance: float, /
    ) -> Reproduction:
        """Predict a few of the run's samples again, if they are at hand, and compare."""


class TaskSpec(ABC):
    """One kind of evaluation: its options, its predictor, its data and its scoring."""

    Options: type[DataOptions] = DataOptions
    """The keys of `data` that the task takes. Another task's key is an error."""
    scorings: Mapping[str, type[Scoring]]
    """How its records are scored and shown, by the `kind` that its data sets give them."""
    auto_class: str | None = None
    """The transformers `AutoModel…` class; None for the class that a checkpoint was saved as."""
    import_keys: Sequence[str] = ()
    """The keys of `data` that `import` takes, besides `group`."""

    @abstractmethod
    def predictor(self, model: LoadedModel, options: Any, runtime: Runtime) -> Predictor: ...

    @abstractmethod
    def dataset(self, options: Any, predictor: Any) -> Dataset:
        """Open the folder or file that `data.source` names."""

    def python_dataset(self, items: Items, options: Any, predictor: Any) -> Dataset:
        """Wrap a data set that the user's code has made."""
        raise UsageError("This task takes a path for its data, not a data set. Check `task`.")

    def import_predictions(self, path: Path, options: Any) -> Imported:
        """Unless it is given, the options' `source` is the path itself."""
        raise UsageError("This task's predictions cannot be imported.")

    def can_fork(self) -> bool:
        """False once a library of the task has threads, for which a forked process would wait."""
        return True

    def recognises(self, hints: TaskHints) -> bool:
        """Whether a pipeline that names no task means this one."""
        return False

    def interface(self, card: ModelCard) -> Interface:
        """Say what the model takes and returns when it is served, or why it cannot be."""
        raise NotServableError("its task does not serve models")

    def serving(self) -> Serving:
        """The task's module `serving`, which may import torch."""
        raise NotImplementedError
