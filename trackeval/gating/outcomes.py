"""What `compare`, `gate` and `promote` find, as they print it with `--json`."""

from collections.abc import Collection, Iterable
from typing import Any

from pydantic import Field

from trackeval.errors import EXIT_CODES
from trackeval.predict.documents import JsonModel
from trackeval.predict.doubts import Doubt


class RunReference(JsonModel):
    """One side of a comparison."""

    id: str
    reference: str
    model_digest: str | None


class ChangedSetting(JsonModel):
    """Something that differs between two runs besides their weights."""

    name: str
    baseline: Any
    candidate: Any


class Change(JsonModel):
    """A metric in two runs. The difference is candidate minus baseline."""

    baseline: float | None = None
    candidate: float | None = None
    difference: float | None = None
    interval: list[float] | None = None
    higher_is_better: bool = True

    @property
    def sign(self) -> int:
        """The factor that turns the difference into a gain: 1 or -1."""
        return 1 if self.higher_is_better else -1


class SliceChange(Change):
    """The headline metric's change within one slice."""

    column: str
    value: str
    samples: int
    metric: str


class ComparisonResult(JsonModel):
    """The fields of `trackeval.Comparison`."""

    baseline: RunReference
    candidate: RunReference
    samples: int
    metrics: dict[str, Change]
    fixed: int
    broken: int
    slices: list[SliceChange]
    concerns: list[str] = []
    """The slices that are proven worse, and those that are too small to tell."""
    agreement: float | None = None
    probability_difference: float | None = None
    differences: list[ChangedSetting]
    notes: list[str]
    doubts: list[Doubt] = []
    left_out: dict[str, int] | None = None
    sets: dict[str, "ComparisonResult"] = {}


class RecipeChange(Change):
    """A metric's mean over each recipe's runs, and its standard deviation between them."""

    verdict: str
    baseline_spread: float | None
    candidate_spread: float | None


class RecipeComparison(JsonModel):
    """What `compare --seeds` finds."""

    verdict: str
    """`better`, `worse` or `inconclusive`, of the candidate's recipe."""
    doubts: list[Doubt]
    baseline: list[RunReference]
    candidate: list[RunReference]
    metrics: dict[str, RecipeChange]


class Finding(Change):
    """A check's answer on the whole data or on one slice."""

    verdict: str = ""
    """`pass`, `fail`, `inconclusive` or `skipped`."""
    value: str | None = None
    """The slice's value or the class, where a check is made on each."""
    samples: int | None = None
    groups: int | None = None
    effective_samples: float | None = None
    """If the samples are in groups, how many independent ones they are worth."""
    best: str | None = None
    """For `against: best`, the holder that the candidate was compared with."""
    could_fail: bool | None = None
    """For a check that blocks only on a proven failure, whether the worst model would fail it."""
    is_unbounded: bool = Field(default=False, exclude=True)
    """Whether its bounds had to assume how far one sample can go wrong."""
    searched: int | None = None
    """For `slice: auto`, the number of slices."""
    method: str | None = None
    reason: str | None = None
    margin: float | None = None
    """What a relative margin comes to, in the metric's unit."""
    examples: list[str] = []
    """The ids of a few broken samples."""
    samples_needed: int | None = None
    margin_that_would_pass: float | None = None
    values: list["Finding"] = []
    """For a check on each slice, all their findings. The other fields are then the worst one's."""


class CheckResult(Finding):
    """A check as the policy states it, and its answer."""

    rule: str
    level: str
    metric: str
    set: str | None = None
    min: float | None = None
    max: float | None = None
    max_regression: float | None = None
    max_relative_regression: float | None = None
    min_improvement: float | None = None
    slice: str | list[str] | dict[str, str] | None = None
    per_class: bool | list[str] = False
    against: str | None = None
    blocking: bool

    @property
    def tolerated(self) -> float:
        """The regression that the check allows; negative for a required improvement."""
        return self.margin or self.max_regression or -(self.min_improvement or 0)


class GateResult(JsonModel):
    """The fields of `trackeval.Verdict`."""

    verdict: str
    doubts: list[Doubt] = []
    """The doubts of the runs and of the comparison that the policy does not allow."""
    checks: list[CheckResult]
    objections: list[str]
    concerns: list[str] = []
    confidence: float
    candidates: int = 1
    group: str | None = None
    candidate: RunReference
    baseline: RunReference | None
    differences: list[ChangedSetting]
    notes: list[str]
    data: str = Field(default="", exclude=True)
    """What the candidate was scored on, in a few words."""

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    def add_doubts(self, doubts: Iterable[Doubt], allowed: Collection[str]) -> None:
        """Turn a pass into `inconclusive`, unless the policy allows every one of the doubts."""
        for doubt in doubts:
            if doubt.name in allowed:
                self.notes.append(f"The policy allows the doubt {doubt.name}: {doubt.text}")
            else:
                self.doubts.append(doubt)
        if self.doubts and self.verdict == "pass":
            self.verdict = "inconclusive"


class Promotion(GateResult):
    """A gate's result, and what became of the alias."""

    alias: str
    store: str
    previous: str | None
    """The version that held the alias before."""
    promoted: bool
    forced: bool
    reason: str | None = None
    already_holder: bool
    version: str
    reference: str
    uploaded_code: list[str]
    """The user's files that went into a new version."""
    load_check: dict[str, Any] | None
    """What became of loading the version afresh, if the alias was about to move."""
