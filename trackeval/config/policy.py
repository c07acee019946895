"""The policy file: what a candidate must meet."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from trackeval.config.pipeline import NonEmpty, expecting
from trackeval.config.reader import ResolvedConfig, Source, resolve_config, to_document
from trackeval.predict.documents import Section
from trackeval.predict.doubts import DoubtName

RESOURCES = ("throughput", "parameters", "model_size_mb")
BROKEN, AGREEMENT, PROBABILITY_DIFFERENCE = "broken", "agreement", "probability_difference"
OF_PAIRS = (BROKEN, AGREEMENT, PROBABILITY_DIFFERENCE)
"""The measures that only a run and its baseline together have."""
NO_GROUP = "none"
"""The `group` of a policy which says that the rows are independent, whatever they look like."""


def _no_percent(value: Any) -> Any:
    if isinstance(value, str) and (found := re.fullmatch(r"(\d*\.?\d+)\s*%", value.strip())):
        share = f"{float(found[1]) / 100:g}"
        raise ValueError(
            f"a percentage has two meanings. Write `max_regression: {share}` for {found[1]} "
            f"points, or `max_relative_regression: {share}` for {found[1]}% of the baseline's value"
        )
    return value


Margin = Annotated[NonNegativeFloat | None, BeforeValidator(_no_percent)]
_Several = Annotated[list[NonEmpty], Field(min_length=1)]


class Check(Section):
    """One rule: a limit on a metric, or on its change from the baseline."""

    metric: NonEmpty
    set: NonEmpty | None = None
    min: float | None = None
    max: float | None = None
    max_regression: Margin = None
    max_relative_regression: Margin = None
    min_improvement: Margin = None
    slice: Annotated[
        NonEmpty | _Several | Annotated[dict[str, str], Field(min_length=1)] | None,
        expecting("a column, a list of columns, {column: value}, or auto"),
    ] = None
    per_class: Annotated[bool | _Several, expecting("true, or a list of classes")] = False
    against: Literal["baseline", "best"] = "baseline"
    level: Literal["block", "warn"] = "block"
    inconclusive: Literal["block", "warn"] | None = None
    method: Literal["paired", "point"] = "paired"
    _place: str = "The policy"

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        absolute = self.min is not None or self.max is not None
        margins = (self.max_regression, self.max_relative_regression, self.min_improvement)
        if absolute + sum(margin is not None for margin in margins) != 1:
            raise ValueError(
                "a check takes min or max, or max_regression, or max_relative_regression, or "
                "min_improvement; write a check for each"
            )
        for key in ("slice", "set"):
            if key in self.model_fields_set and getattr(self, key) is None:
                raise ValueError(f"{key} is empty; name one, or remove the key")
        if absolute and self.against == "best":
            raise ValueError("`against` goes with a margin, and not with min or max")
        if self.per_class and self.each_column:
            raise ValueError("per_class goes with one slice, as {column: value}, or with none")
        is_regression = self.has_margin and self.min_improvement is None
        has_more = self.per_class or self.inconclusive or self.method == "point"
        if self.searches and (not is_regression or has_more or self.against == "best"):
            raise ValueError(
                "`slice: auto` blocks on a proven fall from the baseline, so it takes only "
                "max_regression or max_relative_regression, and a level"
            )
        if self.metric in RESOURCES and (not absolute or self.slice or self.per_class):
            raise ValueError(f"{self.metric} takes only min or max, and no slice")
        return self

    @property
    def place(self) -> str:
        """Where the check was written, to begin an error with."""
        return self._place

    @property
    def has_margin(self) -> bool:
        return self.min is None and self.max is None

    def margin(self, baseline: float) -> float:
        """The regression that is tolerated from this value; negative for a required improvement."""
        if self.max_relative_regression is not None:
            return self.max_relative_regression * abs(baseline)
        return self.max_regression or -(self.min_improvement or 0)

    @property
    def needs_baseline(self) -> bool:
        return self.has_margin or self.metric in OF_PAIRS

    @property
    def searches(self) -> bool:
        """Whether it is made on all the slices that can be found."""
        return self.slice == "auto"

    @property
    def each_column(self) -> list[str]:
        """The columns on each of whose values, or combinations of values, the check is made."""
        if isinstance(self.slice, str):
            return [] if self.searches else [self.slice]
        return self.slice if isinstance(self.slice, list) else []

    @property
    def named_slice(self) -> dict[str, str]:
        """The value of each column, for a check on one slice."""
        return self.slice if isinstance(self.slice, dict) else {}

    @property
    def blocks_if_inconclusive(self) -> bool:
        is_of_many = self.each_column or self.searches or self.per_class is True
        default = "warn" if is_of_many else "block"
        return self.level == "block" and (self.inconclusive or default) == "block"

    def on_classes(self, names: list[str]) -> Self:
        return self.model_copy(update={"per_class": names})

    def rule(self) -> str:
        limits = {"at least": self.min, "at most": self.max}
        limits |= {"worse by at most": self.max_regression, "better by": self.min_improvement}
        rule = " and ".join(f"{words} {x:g}" for words, x in limits.items() if x is not None)
        if self.max_relative_regression is not None:
            rule = f"worse by at most {100 * self.max_relative_regression:g}%"
        return f"{rule} than the best holder" if self.against == "best" else rule


class Allow(Section):
    partial: bool = False
    skipped: NonNegativeInt = 0
    no_baseline: bool = True
    doubts: list[DoubtName] = []


class Policy(Section):
    """The checks that decide whether a candidate ships."""

    confidence: Annotated[float, Field(gt=0.5, le=0.9999)] = 0.95
    group: NonEmpty | None = None
    candidates: Annotated[
        PositiveInt | Literal["sweep", "auto"],
        expecting("a positive whole number, `sweep` or `auto`"),
    ] = "sweep"
    allow: Allow = Allow()
    checks: list[Check]

    @model_validator(mode="after")
    def _can_refuse(self) -> Self:
        if not any(check.level == "block" for check in self.checks):
            raise ValueError("a policy needs a check that blocks, or it would pass every model")
        return self

    @property
    def needs_baseline(self) -> bool:
        return any(check.needs_baseline for check in self.checks)

    def count_candidates(self, swept: int, refused: int) -> int:
        """Count the models that the bounds allow for, given a sweep's size and past refusals."""
        if isinstance(self.candidates, int):
            return self.candidates
        return swept + refused if self.candidates == "auto" else swept

    def checks_on(self, set_name: str | None) -> list[Check]:
        return [check for check in self.checks if check.set in (None, set_name)]


def read_policy(source: Source) -> ResolvedConfig[Policy]:
    document = to_document(source)
    policy = resolve_config(document, Policy)
    for number, check in enumerate(policy.settings.checks):
        check._place = f"{document.place(('checks', number)).label}: checks[{number}]"
    return policy
