"""One request to evaluate, as every process gets it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trackeval.config.pipeline import Pipeline
from trackeval.config.reader import ResolvedConfig, anchored
from trackeval.config.suite import for_set
from trackeval.distributed.torchrun import restarts_by_itself
from trackeval.engine.callbacks import Callback
from trackeval.errors import TrackevalError, describe_os_error
from trackeval.predict.card import ModelCard
from trackeval.registry.stores import MlflowUris
from trackeval.runs.manifest import Manifest, SuitePlace, Threshold, TrainingRun
from trackeval.stats.metric import Metric
from trackeval.tasks import find_task
from trackeval.tasks.spec import TaskSpec
from trackeval.utils.disk_cache import DiskCache

if TYPE_CHECKING:
    from torch import nn

    from trackeval.data.cache import SampleCache
    from trackeval.engine.evaluation import Evaluation
    from trackeval.engine.stopping import StopRule
    from trackeval.utils.progress import Progress


@dataclass(frozen=True)
class LiveObjects:
    """What a caller of `trackeval.evaluate` passes as it is, where a pipeline would name it."""

    model: nn.Module | None = None
    step: int | None = None
    task: object = None
    data: Any = None
    metrics: Sequence[Metric] = ()
    callbacks: Sequence[Callback] = ()
    training_run: TrainingRun | None = None


@dataclass(frozen=True)
class SetTurn:
    """The set of a suite that is to be evaluated next."""

    place: SuitePlace
    threshold: Threshold | None = None
    """A threshold that was fitted on an earlier set."""
    classes: list[str] | None = None
    """The classes that an earlier set's labels gave the model. This set may lack some of them."""


@dataclass
class Job:
    """A pipeline, and what the command adds to it."""

    config: ResolvedConfig[Pipeline]
    out: Path | None = None
    registry_uri: str | None = None
    card: ModelCard | None = None
    """The model of an earlier run, whose recipe is to be followed."""
    resume: bool = False
    as_worker: bool = False
    """True if torchrun has started this process."""
    live: LiveObjects = LiveObjects()
    cache_bytes: float | None = None
    """The memory on each machine for samples that are kept from one checkpoint to the next."""
    cache: SampleCache | None = None
    disk: DiskCache | None = field(default_factory=DiskCache.open)
    preflight: Callable[[Manifest], None] | None = None
    """With a policy: refuses a run that is about to start, if the policy does not fit it."""
    stop_rule: Callable[[Evaluation, Progress], StopRule | None] | None = None
    """Makes the rule of `--stop-early` for a run that is about to start."""

    @property
    def task(self) -> TaskSpec[Any]:
        return find_task(self.config.settings.task, self.live.task)

    @property
    def tasks(self) -> list[TaskSpec[Any]]:
        """The tasks of all its sets."""
        return [find_task(each.task) for each in self.config.set_tasks.values()] or [self.task]

    @property
    def auto_class(self) -> str | None:
        return next(filter(None, (task.auto_class for task in self.tasks)), None)

    @property
    def uris(self) -> MlflowUris:
        mlflow = self.config.settings.track.mlflow
        return MlflowUris(self.registry_uri, mlflow.uri if mlflow else None)

    @property
    def may_resume(self) -> bool:
        return self.resume or (self.as_worker and restarts_by_itself())

    def for_set(self, turn: SetTurn) -> Job:
        fitted = turn.threshold.value if turn.threshold else None
        return replace(self, config=for_set(self.config, turn.place.set, fitted))

    def switch_checkpoint(self, reference: str) -> None:
        """Use another checkpoint from now on. A relative path starts from the working folder."""
        settings, key = self.config.settings, ("load", "checkpoint")
        load = settings.load.model_copy(update={"checkpoint": anchored(reference)})
        self.config = replace(
            self.config,
            settings=settings.model_copy(update={"load": load}),
            references={k: text for k, text in self.config.references.items() if k != key},
        )

    @contextmanager
    def masking_errors(self) -> Iterator[None]:
        """Keep credentials out of errors, and give those of the file system our form."""
        try:
            yield
        except TrackevalError as error:
            error.args = (self.config.mask(str(error)),)
            raise
        except OSError as error:
            raise TrackevalError(self.config.mask(describe_os_error(error))) from error
