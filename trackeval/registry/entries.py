"""What trackeval records on a version. Each entry is JSON, added once and never overwritten."""

from datetime import UTC, datetime
from typing import Any, Literal

from trackeval.predict.documents import JsonModel
from trackeval.predict.doubts import Doubt
from trackeval.predict.identity import ModelIdentity
from trackeval.runs.manifest import TrainingRun


class Contents(ModelIdentity):
    """The model in a version that trackeval made, and how it was packed."""

    card: str | None = None
    """The hash of the version's card, which has those of its other files."""
    not_loadable: str | None = None
    """Why production cannot load the version."""
    replaces: str | None = None
    """An earlier version of the same model, which was not packed whole."""


class Link(JsonModel):
    """Where a person can open a run or a report."""

    link: str
    page: str | None = None
    """The same place as an address within the registry's own interface."""


class Evidence(Link):
    """The archive of the run behind a result."""

    location: str
    sha256: str = ""


class EvaluatedData(JsonModel):
    """The data that a result was scored on."""

    source: str
    digest: str | None


class Result(JsonModel):
    """One run's figures, attached to the version that it evaluated."""

    metrics: dict[str, float | None]
    intervals: dict[str, list[float]] = {}
    samples: int
    run: str
    time: str
    key: str
    """Results with the same key are comparable."""
    task: str
    status: str
    data: EvaluatedData
    model: ModelIdentity
    verified: bool
    """False for imported predictions, which only the user's word ties to the version."""
    doubts: list[Doubt] = []
    training_run: TrainingRun | None = None
    suite: str | None = None
    set: str | None = None
    sequence: int
    evidence: Evidence


class RecordedCheck(JsonModel):
    """The part of a check's answer that a decision keeps."""

    metric: str
    set: str | None = None
    slice: str | list[str] | dict[str, str] | None = None
    verdict: str
    candidate: float | None = None
    baseline: float | None = None
    interval: list[float] | None = None
    value: str | None = None
    best: str | None = None


class Grounds(JsonModel):
    """What a command did about an alias, and why. A rollback has no verdict."""

    action: Literal["promote", "refuse", "rollback", "moved outside trackeval"]
    verdict: str | None = None
    doubts: list[Doubt] = []
    forced: bool = False
    reason: str | None = None
    """The reason that the user gave."""
    reasons: list[str] = []
    """The gate's reasons for its verdict."""
    objections: list[str] = []
    checks: list[RecordedCheck] = []
    policy: dict[str, Any] | None = None
    report: Link | None = None
    run: str | None = None
    suite: str | None = None
    runs: list[str] = []
    commit: str | None = None
    model_digest: str | None = None
    data_digest: str | None = None
    baseline_version: str | None = None
    baseline_run: str | None = None
    baseline_digest: str | None = None
    previous_digest: str | None = None
    """The weights that a rollback took the alias from, in case their version is deleted."""

    @property
    def outcome(self) -> str:
        return "forced" if self.forced else str(self.verdict)

    def explanation(self) -> list[str]:
        """Return the sentences that the outcome rests on, the doubts first."""
        forced = [f"Forced: {self.reason}"] if self.forced else []
        return [*map(str, self.doubts), *forced, *self.reasons]


class Event(Grounds):
    """A move of an alias or a refused promotion, as `history` shows it."""

    version: str | None
    previous: str | None
    time: str = ""
    by: str = ""
    github: dict[str, str | None] = {}


class Decision(Event):
    """An event as it is stored, with what tells it from those of other commands."""

    version: str
    id: str
    model: str
    alias: str
    attempt: int = 0
    """Its place among the decisions on its version."""
    sequence: int = 0
    """A move's place among the moves of its alias."""
    after_move: int | None = None
    """For a refusal, the `sequence` of the alias's latest move at the time."""
    machine: str | None = None


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
