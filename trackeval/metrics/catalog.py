"""The families of metrics, and finding a metric by its name."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from trackeval.errors import UsageError, suggestion
from trackeval.metrics import own
from trackeval.metrics.base import Columns, Floats, Metric
from trackeval.metrics.classification import Classification
from trackeval.metrics.retrieval import Candidates, FullCorpus
from trackeval.support.usercode import is_reference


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
    "retrieval": lambda m: FullCorpus(m.get("depth")),
    "candidates": lambda m: Candidates(m["candidates"]),
    "own": lambda _: own.NoBuiltins(),
}


def family_of(manifest: Mapping[str, Any]) -> Family:
    builtin = _FAMILIES[manifest["protocol"]["kind"]](manifest)
    return own.WithOwn(builtin, manifest["own_metrics"]) if manifest.get("own_metrics") else builtin


def find_metric(family: Family, name: str, also: Sequence[str] = ()) -> Metric:
    """`name` is the user's own word, so it may be a reference to their code."""
    if is_reference(name):
        return own.load_metric(name)
    if metric := family.metric(name):
        return metric
    if name in family.names:
        raise UsageError(f"{name} is not a mean, so it needs its code. Name it as file.py:name.")
    raise UsageError(f"Unknown metric {name!r}. {suggestion(name, [*family.names, *also])}")


def choose_metrics(
    manifest: dict[str, Any], names: Sequence[str] | None, given: Sequence[Metric] = ()
) -> tuple[list[Metric], list[Metric]]:
    """Return the metrics to summarize and the user's own, which it defines in the manifest."""
    loaded = {name: own.load_metric(name) for name in names or () if is_reference(name)}
    owned = list({id(metric): metric for metric in (*given, *loaded.values())}.values())
    if owned:
        defined = own.definitions(owned, _FAMILIES[manifest["protocol"]["kind"]](manifest))
        manifest["own_metrics"] = manifest.get("own_metrics", {}) | defined
    family, by_name = family_of(manifest), {metric.name: metric for metric in owned} | loaded
    wanted = names or dict.fromkeys([*family.defaults(), *(metric.name for metric in owned)])
    return [by_name.get(name) or find_metric(family, name) for name in wanted], owned
