"""`run.json`: what was evaluated, on what, and how."""

from typing import Annotated, Any

from pydantic import Field

from trackeval.predict.card import ModelCard
from trackeval.predict.documents import JsonModel, ResolvedSetting

DATA = "the data"
"""The key of the data's fingerprint in a manifest's `identity`."""


class TrainingRun(JsonModel):
    """The tracker's run that trained a model."""

    tracker: str
    id: str
    link: str | None = None


class ModelInfo(ModelCard):
    """The model that a run evaluated, and where it came from."""

    name: str
    source: str
    base: str | None = None
    """Where an adapter's base came from, if `load.base` named it."""
    path: str | None = None
    format: str | None = None
    step: Any = None
    """The training step, as the checkpoint gives it."""
    code: str | None = None
    """A hash of the user's architecture file."""
    bytes: int | None = None
    parameters: int | None = None
    bytes_held: list[int] | None = None
    """The bytes of weights in each process, if the model is split."""
    training_run: TrainingRun | None = None


class DataIdentity(JsonModel):
    """The data that a run scored. A task may add fields."""

    source: str
    digest: str | None = None
    """A digest of the samples, which is known once the last one has been scored."""
    context: str | None = None
    """A digest of whatever else the samples' results depend on, such as a corpus."""
    group: str | None = None
    """The column whose rows belong together."""
    ignored: int = 0
    """How many samples of a table or a folder `data.ignore` left out."""
    label_names: list[str] | None = None
    """What the labels' numbers stand for, if the data says so. The records then have the names."""
    root: str | None = None
    """The folder that the paths in the records' `image` column start from."""


class Execution(JsonModel):
    """How the model was run."""

    batch_size: int
    precision: str
    device: str
    decoder: str | None = None


class Provenance(JsonModel):
    """The software and the machine that made a run."""

    versions: dict[str, str] = {}
    commit: str | None = None
    dirty: bool | None = None


class MetricDefinition(JsonModel):
    """What a run keeps of a custom metric."""

    higher_is_better: bool
    bounds: list[float | None]
    stored: bool
    """Whether it is a mean whose values are in the records, as `metric.<name>`."""
    code: str | None = None
    """A digest of how it is computed."""


class Attachment(JsonModel):
    """An image that a callback attached to the run."""

    name: str
    step: int
    thumbnail: str


class SuitePlace(JsonModel):
    """Which set of which suite a run is."""

    id: Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]
    set: str
    sets: list[str]


class SuiteManifest(JsonModel):
    """The content of `suite.json`: a suite's id, name and sets."""

    format: int
    id: str
    created: str
    name: str
    sets: list[str]


class Threshold(JsonModel):
    """Where a run's decision threshold came from."""

    value: float | None = None
    """The threshold, or None until it has been fitted."""
    target: dict[str, float] | None = None
    """The rate that it was fitted for."""
    fitted_on: str | None = None
    """The set that it was fitted on."""
    in_sample: bool = False
    """Whether it was fitted on this run's own samples, which flatters their scores."""


class Stop(JsonModel):
    """Why a run was stopped early, and how it stood on the samples that it had scored."""

    reason: str
    check: int | None = None
    """The position in the policy of the check that it would have failed."""
    candidate: float | None = None
    baseline: float | None = None
    against: dict[str, Any] | None = None
    """The baseline's id, reference and model digest."""


class Manifest(JsonModel):
    """A run's description. A task may add fields. The writer fills in those up to `name`."""

    format: int = 0
    id: str = ""
    status: str = ""
    created: str = ""
    provenance: Provenance = Provenance()
    name: str
    task: str
    pipeline: dict[str, Any] = {}
    """The pipeline's keys as they were resolved, without the environment's values."""
    pipeline_file: str | None = None
    command: list[str] = []
    guesses: list[ResolvedSetting] = []
    model: ModelInfo
    data: DataIdentity
    protocol: dict[str, Any]
    """How records are scored. Runs that differ in it are not comparable."""
    layout: dict[str, int] = {}
    evaluate: Execution | None = None
    classes: list[str] = []
    own_metrics: dict[str, MetricDefinition] = {}
    identity: dict[str, str] = {}
    """Digests of all that must be unchanged for the run to be resumed."""
    records: dict[str, str] | None = None
    """The SHA-256 of each part, once the run has finished."""
    pictures: list[Attachment] = []
    pictures_dropped: int = 0
    attempts: list[dict[str, Any]] = []
    suite: SuitePlace | None = None
    threshold: Threshold | None = None
    error: str | None = None
    shuffled: bool = False
    """Whether the samples were taken in random order, so that the run could be stopped early."""
    stopped: Stop | None = None
    derived_from: str | None = None
    series: str = "eval"
    """The prefix of the journal's values in a tracker."""

    @property
    def set_name(self) -> str | None:
        return self.suite.set if self.suite else None

    @property
    def kind(self) -> str:
        """The kind of records, which tells the task that can read them."""
        return str(self.protocol["kind"])

    @property
    def protocol_without_code(self) -> dict[str, Any]:
        """The protocol apart from a custom task's `code`, which not every run records."""
        return {name: value for name, value in self.protocol.items() if name != "code"}
