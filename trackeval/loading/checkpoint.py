"""What a checkpoint says about itself, and the model that is made from it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from trackeval.predict.card import UserCode, VersionCard
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.doubts import Doubt
from trackeval.predict.recipe import Recipe
from trackeval.runs.manifest import TrainingRun


@dataclass
class Checkpoint:
    """What a checkpoint's files say. It is only data: code or paths in it are never followed."""

    format: str
    path: Path
    files: list[Path]
    """The files that make up the model; a trainer's optimizer files are not among them."""
    tree: Any
    """What the weights file holds."""
    other_files: dict[str, Path] = field(default_factory=dict, kw_only=True)
    """The rest of the model's files by their names, such as a chat template."""
    architecture: str | None = None
    args: dict[str, Any] = field(default_factory=dict)
    classes: list[str] | None = None
    preprocess: dict[str, Any] = field(default_factory=dict)
    weights: str = "auto"
    step: int | None = None
    class_order: str | None = None
    """Where the order of the classes came from, if that was not sorting and is not stored."""
    problem_type: str | None = None
    """transformers' word for what the outputs are."""
    outputs: str | None = None
    """What the outputs are, such as logits, by `load.outputs` or an earlier run."""
    activation: str | None = None
    """What a CrossEncoder's `predict` applies to the model's output, as its dotted name."""
    recorded: Recipe | None = None
    """An earlier run's recipe, with the fields that its task added."""
    one_at_a_time: bool = False
    remote_class: str | None = None
    """The class in the checkpoint's own code that its `auto_map` names for the model."""
    saved_class: str | None = None
    """The class that transformers saved the model as."""
    trainer_state: dict[str, Any] = field(default_factory=dict)
    """What Lightning saved besides the weights and the optimizer."""
    digest: str | None = None
    """The digest that the weights are recorded to have."""
    settings: list[ResolvedSetting] = field(default_factory=list)
    card: VersionCard | None = None
    """The card of the version that the files came from."""

    @property
    def root(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def named_files(self) -> dict[str, Path]:
        """The files by their names within the checkpoint, as runs and versions record them."""
        return {file.relative_to(self.root).as_posix(): file for file in self.files}


@dataclass
class LoadedModel:
    """A module in eval mode, with its identity and what its checkpoint says of its use."""

    module: nn.Module
    checkpoint: Checkpoint
    architecture: str
    args: dict[str, Any]
    weights_key: str
    digest: str
    stored_bytes: int
    settings: list[ResolvedSetting]
    preprocess: dict[str, Any] = field(default_factory=dict)
    """The architecture's usual image preprocessing, for what the checkpoint leaves unsaid."""
    hashes: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each of the checkpoint's files, by name."""
    other_hashes: dict[str, str] = field(default_factory=dict)
    """The same for its other files."""
    program: str | None = None
    """A digest of the checkpoint's files, if it holds its own code."""
    needs_its_files: bool = False
    """Whether the files hold more that decides its answers than the weights and the recipe."""
    source: str = ""
    """The checkpoint's reference, pinned where it can be."""
    base: str | None = None
    """The pinned reference of `load.base`."""
    training_run: TrainingRun | None = None
    user_code: UserCode | None = None
    task_code: UserCode | None = None
    code_files: dict[str, bytes] = field(default_factory=dict)
    """The contents of those files, as they were when the model was built."""
    may_upload_code: bool = True
    doubts: list[Doubt] = field(default_factory=list)
    parameters: int | None = 0
    """How many it has, which is unknown if the user's own function runs it."""
    precision: str = "fp32"
    """The precision that it is to be run in."""
    is_narrow: bool = False
    """Whether its weights are in half precision."""
    autocasts: bool = True
    bytes_held: list[int] | None = None
    """The bytes of weights in each process, if the model is split."""

    @property
    def is_live(self) -> bool:
        """Whether the caller passed the module itself, in place of a checkpoint."""
        return self.checkpoint.format == "live"
