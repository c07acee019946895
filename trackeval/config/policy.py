"""The policy file: what a candidate must meet."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from trackeval.config.documents import Section
from trackeval.config.pipeline import Count, NonEmpty, expecting
from trackeval.config.reader import (
    ResolvedConfig,
    Source,
    resolve_config,
    to_document,
)

RESOURCES = ("throughput", "parameters", "model_size_mb")


class Check(Section):
    """One rule: a limit on a metric, or on its change from the baseline."""

    metric: NonEmpty
    min: float | None = None
    max: float | None = None
    max_regression: NonNegativeFloat | None = None
    min_improvement: NonNegativeFloat | None = None
    slice: Annotated[
        NonEmpty | Annotated[dict[str, str], Field(min_length=1)] | None,
        expecting("a column, or {column: value}"),
    ] = None
    against: Literal["baseline", "best"] = "baseline"
    level: Literal["block", "warn"] = "block"
    inconclusive: Literal["block", "warn"] | None = None
    method: Literal["paired", "point"] = "paired"

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        absolute = self.min is not None or self.max is not None
        rules = absolute + (self.max_regression is not None) + (self.min_improvement is not None)
        if rules != 1:
            raise ValueError(
                "a check takes min or max, or max_regression, or min_improvement; "
                "write a check for each"
            )
        if "slice" in self.model_fields_set and self.slice is None:
            raise ValueError("slice is empty; name a column or {column: value}, or remove the key")
        if absolute and self.against == "best":
            raise ValueError("`against` goes with max_regression or min_improvement")
        if self.metric in RESOURCES and (not absolute or self.slice):
            raise ValueError(f"{self.metric} takes only min or max, and no slice")
        return self

    @property
    def margin(self) -> float | None:
        """The regression that is tolerated; negative for a required improvement."""
        return self.max_regression if self.min_improvement is None else -self.min_improvement

    @property
    def blocks_if_inconclusive(self) -> bool:
        default = "warn" if isinstance(self.slice, str) else "block"
        return self.level == "block" and (self.inconclusive or default) == "block"

    def rule(self) -> str:
        limits = {"at least": self.min, "at most": self.max}
        limits |= {"worse by at most": self.max_regression, "better by": self.min_improvement}
        rule = " and ".join(f"{words} {x:g}" for words, x in limits.items() if x is not None)
        return f"{rule} than the best holder" if self.against == "best" else rule


class Allow(Section):
    partial: bool = False
    skipped: NonNegativeInt = 0
    no_baseline: bool = True


class Policy(Section):
    """The checks that decide whether a candidate ships."""

    confidence: Annotated[float, Field(gt=0.5, le=0.9999)] = 0.95
    group: NonEmpty | None = None
    candidates: Count = 1
    allow: Allow = Allow()
    checks: list[Check]

    @model_validator(mode="after")
    def _can_refuse(self) -> Self:
        if not any(check.level == "block" for check in self.checks):
            raise ValueError("a policy needs a check that blocks, or it would pass every model")
        return self

    @property
    def needs_baseline(self) -> bool:
        return any(check.margin is not None for check in self.checks)

    @property
    def against_best(self) -> list[Check]:
        return [check for check in self.checks if check.against == "best"]


def read_policy(source: Source) -> ResolvedConfig[Policy]:
    return resolve_config(to_document(source), Policy)
