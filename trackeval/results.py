"""What the Python functions return. Each can draw itself in Jupyter."""

from dataclasses import asdict, dataclass, field
from typing import Any

from trackeval.errors import EXIT_CODES
from trackeval.runs.run import StoredRun
from trackeval.runs.suite import StoredSuite


class Run(StoredRun):
    """A stored evaluation, as it stood when it was opened.

    The supported members are `id`, `path`, `status`, `task`, `samples`, `metrics`, `intervals`,
    `classes`, `doubts`, `records()` and `to_dict()`.
    """

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.status} {self.metrics}>"

    def _repr_html_(self) -> str:
        from trackeval.report.notebook import show_run

        return show_run(self)


class Suite(StoredSuite):
    """One model's runs on several sets of data.

    The supported members are `id`, `path`, `status`, `sets` (a `Run` for each name), `samples`,
    `metrics` (as `<set>/<metric>`), `doubts` and `to_dict()`.
    """

    def __repr__(self) -> str:
        return f"<Suite {self.id} {self.status} {list(self.sets)}>"

    def _repr_html_(self) -> str:
        from trackeval.report.notebook import show_run

        return "".join(map(show_run, self.runs))


@dataclass(frozen=True)
class Verdict:
    """A gate's answer. It is true only if the candidate passed."""

    verdict: str
    """`pass`, `fail` or `inconclusive`."""
    checks: list[dict[str, Any]]
    """One result for each check, in the policy's order."""
    objections: list[str]
    """Reasons not to pass that no check states, such as a partial run or skipped samples."""
    confidence: float
    candidate: dict[str, Any]
    baseline: dict[str, Any] | None
    differences: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    concerns: list[str] = field(default_factory=list)
    """The classes and slices that are proven worse, or too small to tell. They do not block."""
    candidates: int = 1
    """The number of candidates that the bounds allow for."""
    group: str | None = None
    """The column whose rows were taken together."""
    doubts: list[dict[str, str]] = field(default_factory=list)
    """The `name` and `text` of each doubt that the policy does not allow. With one, none passes."""

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.passed

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def _repr_html_(self) -> str:
        from trackeval.report.notebook import show_verdict

        return show_verdict(self.to_dict())


@dataclass(frozen=True)
class Comparison:
    """One candidate against the baseline. Differences are candidate minus baseline."""

    baseline: dict[str, Any]
    candidate: dict[str, Any]
    samples: int
    metrics: dict[str, dict[str, Any]]
    """For each metric: `baseline`, `candidate`, `difference` and its 95% `interval`."""
    fixed: int
    broken: int
    slices: list[dict[str, Any]]
    """The slices whose headline metric moved most clearly."""
    differences: list[dict[str, Any]]
    """What differs besides the weights."""
    notes: list[str]
    left_out: dict[str, int] | None = None
    """With `shared`, how many of the `baseline`'s and the `candidate`'s samples were left out."""
    sets: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For a suite, each set's comparison."""
    doubts: list[dict[str, str]] = field(default_factory=list)
    """The `name` and `text` of each doubt of the two runs, or of their comparison."""
    concerns: list[str] = field(default_factory=list)
    """The slices that are proven worse, and those that are too small to tell."""
    agreement: float | None = None
    """The share of answers that equal the baseline's, for a task that has answers."""
    probability_difference: float | None = None
    """The most that a probability differs between the runs, on any sample."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def _repr_html_(self) -> str:
        from trackeval.report.notebook import show_comparison

        return show_comparison(self.to_dict())
