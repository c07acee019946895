"""The families of metrics, and finding a metric by its name."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from trackeval.errors import UsageError, suggestion
from trackeval.metrics.base import Columns, Floats, Metric
from trackeval.metrics.classification import Classification


class Family(Protocol):
    """All that summaries, trackers, gates and reports know about a kind of record."""

    @property
    def names(self) -> Sequence[str]:
        """Metric names to offer in an error message."""

    @property
    def streamed(self) -> Sequence[str]:
        """The means that are reported at every step."""

    def defaults(self) -> list[str]:
        """The metrics of a run that names none. The first is the headline."""

    def metric(self, name: str) -> Metric | None: ...

    def mistakes(self, records: Columns) -> Floats:
        """How wrong each sample is; 0 for one that is right."""

    def describe(self, row: dict[str, Any]) -> dict[str, str]:
        """What was `expected` of one sample and what the model `got`, in words."""

    def details(self, records: Columns) -> dict[str, Any]:
        """Further fields of the summary."""


_FAMILIES: dict[str, Callable[[Mapping[str, Any]], Family]] = {
    "classification": lambda m: Classification(m["classes"], m.get("class_titles")),
}


def family_of(manifest: Mapping[str, Any]) -> Family:
    return _FAMILIES[manifest["protocol"]["kind"]](manifest)


def find_metric(family: Family, name: str, also: Sequence[str] = ()) -> Metric:
    if metric := family.metric(name):
        return metric
    raise UsageError(f"Unknown metric {name!r}. {suggestion(name, [*family.names, *also])}")
