"""How a kind of records is scored and shown, and finding its metrics by name."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trackeval.errors import UsageError, suggestion
from trackeval.predict.doubts import Doubt, Remark
from trackeval.predict.text_files import composed
from trackeval.runs.manifest import Manifest
from trackeval.runs.panels import Curve, Panel
from trackeval.runs.records import Records
from trackeval.stats.metric import Columns, Floats, Metric
from trackeval.stats.sampling import Rows
from trackeval.summary.custom_metrics import definitions, load_metric, stored_mean
from trackeval.summary.features import input_properties
from trackeval.summary.slices import slices_of
from trackeval.summary.views import Answers, ClassScores, SampleView, Text, shifts_in_words
from trackeval.usercode.references import is_code_reference


class Scoring:
    """All that summaries, gates and reports know about a task's records. It needs no model.

    A task overrides `metrics`, and whichever of the methods up to `slice_rows` it needs.
    """

    group_column: str | None = None
    """The column by whose values a report groups the samples that it shows, such as the class."""
    legend = ""
    """How to read the samples that a report shows."""
    each_class: Mapping[str, Any] = {}
    """The keys of a check on each class, for the policy that `init` writes."""
    context = "the context that they were scored in"
    """What the manifest's `data.context` is a digest of."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest

    def metrics(self) -> Sequence[Metric]:
        """The metrics of a run that names none. The first is the headline."""
        return []

    def metric(self, name: str) -> Metric | None:
        return next((metric for metric in self.metrics() if metric.name == name), None)

    def metric_of(self, function: Callable[..., Any]) -> Metric | None:
        """The metric that a plain function of the user's stands for, if the task takes one."""
        return None

    def metric_within(self, name: str, columns: Sequence[str]) -> Metric | None:
        """What a name means on the slices of these columns, if that is not its usual meaning."""
        return None

    def per_class(self, name: str, records: Records) -> dict[str, Metric]:
        """The metric of each class that has samples, by the class's name."""
        raise UsageError(f"This task has no {name} for each class. Remove per_class.")

    def class_named(self, name: str, records: Records) -> str:
        """The key in `per_class` of a class that a policy names."""
        return name

    def names(self) -> Sequence[str]:
        """The names to offer in an error message, which a custom metric may not take."""
        return [metric.name for metric in self.metrics()]

    def streamed(self) -> Sequence[str]:
        """The metrics that are reported at every step: means, and functions of sums."""
        return [metric.name for metric in self.metrics() if metric.per_sample or metric.of_sums]

    def sample_score(self, records: Columns) -> Floats:
        """How good each sample is, for fixed and broken; higher is better, and NaN is unknown."""
        if (metric := self.headline) is None:
            return np.full(len(records["id"]), np.nan)
        return metric.sign * metric.sample_values(records)

    def severity(self, records: Columns) -> Floats:
        """How wrong each sample is, for the worst mistakes; 0 for one that is right."""
        score = self.sample_score(records)
        known = np.isfinite(score)
        return np.where(known, score.max(initial=-np.inf, where=known) - score, 0)

    def badness(self, records: Columns) -> Floats:
        """The key by which `show --worst` ranks all samples, including the right ones."""
        return self.severity(records)

    def describe(self, row: dict[str, Any]) -> dict[str, str]:
        """What was `expected` of one sample and what the model `got`, in words."""
        return {
            "expected": _short(row.get("label_name", "")),
            "got": _short(row.get("prediction", "")),
        }

    def view(self, row: dict[str, Any]) -> SampleView:
        """One sample as the HTML report shows it."""
        words = self.describe(row)
        inputs = {"text": str(row["text"])} if row.get("text") else {}
        return SampleView(Text(words["expected"]), Text(words["got"]), inputs)

    def answers(self, row: dict[str, Any]) -> Answers | None:
        """What the report counts the commonest changes from. It is called for many samples."""
        return None

    def shifts(self, baseline: Columns, own: Columns, rows: Rows) -> list[str]:
        """Say how these samples changed. The report counts that if `answers` shows no change."""
        name, sign = (metric.name, metric.sign) if (metric := self.headline) else ("the score", 1)
        return shifts_in_words(name, *(sign * self.sample_score(x)[rows] for x in (baseline, own)))

    def class_scores(self, records: Columns) -> ClassScores | None:
        """The classes that the report lists beside the baseline's."""
        return None

    def details(self, records: Columns) -> dict[str, Any]:
        """Further fields of the summary."""
        return {}

    def remarks(self, records: Columns) -> Sequence[Remark]:
        """The doubts and warnings that the records themselves give cause for."""
        return []

    def places(self, records: Columns) -> NDArray[np.intp] | None:
        """Each sample's place, if they are parts of one sequence in which neighbours are alike."""
        return None

    def properties(self, records: Records) -> dict[str, pa.Array]:
        """Cheap properties of the inputs, which a comparison searches beside the data's columns."""
        return dict(input_properties(records))

    def panels(self, records: Columns) -> list[Panel]:
        """Tables and plots for the terminal, the report and the trackers."""
        return []

    def curves(self, records: Columns) -> list[Curve]:
        """The curves that a report draws together with the baseline's."""
        return []

    def misreading(self, records: Records) -> str | None:
        """Say what the release that stored these records got wrong, if that bars comparing them."""
        return None

    def aligned(self, baseline: Records, manifest: Manifest, own: Records) -> Records:
        """Another run's records of the same samples, in this run's terms."""
        return baseline

    def model_classes(self) -> list[str]:
        """The classes that the model can answer, if the run records them."""
        return self.manifest.model.recipe.classes or []

    def labelled_classes(self, records: Records) -> list[str]:
        """The classes that have samples, for a task whose labels are matched by name."""
        return []

    def without_classes(
        self, records: Records, names: Sequence[str], baseline: Records
    ) -> tuple[Manifest, pa.Table] | None:
        """The run as it can be compared with a baseline that does not know these classes."""
        return None

    def labels_to_ignore(self, records: Records, names: Sequence[str]) -> list[str]:
        """The `data.ignore` that leaves out what `without_classes` does, if there is one."""
        return []

    def class_check(self, metric: str, name: str) -> dict[str, Any] | None:
        """The keys that turn a check on the whole data into one on a class, if any do."""
        return None

    def caveats(self, baseline: Records, own: Records) -> list[str]:
        """What a reader must know of a comparison with these records, as they were stored."""
        return []

    def concerns(self, baseline: Records, own: Records) -> list[str]:
        """What has got worse that the headline may hide."""
        return []

    def comparison_doubts(
        self, baseline: Records, own: Records, metrics: Sequence[str]
    ) -> list[Doubt]:
        """Evidence that a comparison of these metrics with the baseline's would mislead."""
        return []

    def same_answers(self, baseline: Records, own: Records) -> NDArray[Any] | None:
        """For each sample, whether or how far the two answers are equal. None if there are none.

        Measurements are equal within a hundredth of their spread.
        """
        if not ("prediction" in baseline and "prediction" in own):
            return None
        old, new = baseline["prediction"], own["prediction"]
        if old.dtype == object:
            return None if all(np.size(x) == 1 and x == "" for x in old) else equal_rows(old, new)
        same = np.abs(old - new) <= old.std() / 100 if old.dtype.kind == "f" else old == new
        return np.asarray(same.reshape(len(old), -1).all(1))

    def probability_differences(self, baseline: Records, own: Records) -> Floats | None:
        """For each sample, the most that a probability differs between the two runs."""
        return None

    def bounded_mean(self, name: str, listed: Records, rivals: Sequence[Records]) -> Metric | None:
        """Return a mean with bounds that early stopping can follow in place of a metric.

        On the `listed` samples it equals the metric for each rival, and is never worse for another.
        """
        return None

    def stated_directions(self) -> dict[str, bool]:
        """Whether higher is better, for the metrics of which the user or a file decides that."""
        return {}

    def undirected(self) -> Collection[str]:
        """The metrics that have no better direction, such as a length, or none that is known."""
        return ()

    def fit_threshold(
        self, records: Records, rate: str, target: float
    ) -> tuple[float, pa.Table, str | None]:
        """Return the threshold, the records as they are decided by it, and why it misses, if so."""
        raise NotImplementedError

    def slice_rows(self, records: Records, column: str, value: str) -> NDArray[np.intp] | None:
        """The rows of the slice that a policy names, or None if there are none."""
        slices = {composed(name): rows for name, rows in slices_of(records, column).items()}
        return slices.get(composed(value))

    @property
    def stored_means(self) -> list[Metric]:
        """The run's custom metrics whose values are in its records."""
        defined = self.manifest.own_metrics
        return [stored_mean(name, each) for name, each in defined.items() if each.stored]

    @property
    def headline(self) -> Metric | None:
        """The metric that leads reports, or None if all of them need the user's code."""
        return next(iter([*self.metrics(), *self.stored_means]), None)

    def known_metric(self, name: str) -> Metric | None:
        """A built-in metric or a stored mean: one that can be computed from the records alone."""
        if name in self.manifest.own_metrics:
            return next((metric for metric in self.stored_means if metric.name == name), None)
        return self.metric(name)


def equal_rows(old: NDArray[Any], new: NDArray[Any]) -> NDArray[np.bool_]:
    """Compare two columns of texts or lists."""
    return np.array(list(map(np.array_equal, old, new)), bool)


def find_metric(scoring: Scoring, name: str, also: Collection[str] = ()) -> Metric:
    """Look up a metric that the user named, which may be a reference to their code."""
    if is_code_reference(name):
        return load_metric(name, scoring.metric_of)
    if metric := scoring.known_metric(name):
        return metric
    if name in scoring.manifest.own_metrics:
        raise UsageError(f"{name} is not a mean, so it needs its code. Name it as file.py:name.")
    names = [*scoring.names(), *scoring.manifest.own_metrics, *also]
    raise UsageError(f"Unknown metric {name!r}. {suggestion(name, names)}")


def choose_metrics(
    scoring: Scoring, names: Sequence[str] | None, given: Sequence[Metric] = ()
) -> tuple[list[Metric], list[Metric]]:
    """Return the metrics to summarize and the custom ones, which are added to the manifest."""
    own = filter(is_code_reference, names or ())
    loaded = {name: load_metric(name, scoring.metric_of) for name in own}
    custom = list({id(metric): metric for metric in (*given, *loaded.values())}.values())
    if custom:
        manifest = scoring.manifest
        manifest.own_metrics = manifest.own_metrics | definitions(custom, scoring.names())
    by_name = {metric.name: metric for metric in custom} | loaded
    usual = (metric.name for metric in (*scoring.metrics(), *scoring.stored_means, *custom))
    wanted = names or dict.fromkeys(usual)
    return [by_name.get(name) or find_metric(scoring, name) for name in wanted], custom


def _short(value: Any) -> str:
    try:
        return f"{float(value):.6g}"
    except (TypeError, ValueError):
        return str(value)[:200]
