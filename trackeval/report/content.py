"""What a report says, before it has a form."""

import math
import shlex
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trackeval.gating.comparison import TWO_SIDED_95, Levels, compare_pair, moved_slices
from trackeval.gating.doubts import find_doubts
from trackeval.gating.loaded_run import LoadedRun, LoadedSuite, SetName
from trackeval.gating.outcomes import Change, GateResult
from trackeval.gating.pairing import Pair, baseline_of
from trackeval.report import wording
from trackeval.report.samples import describe_sample
from trackeval.runs.panels import Curve, Table
from trackeval.stats.metric import Metric
from trackeval.utils.numbers import number, span

SHOWN_SAMPLES, SHOWN_DRAWINGS = 96, 24
SHOWN_SLICES = 10


class Report:
    """A run or a suite, perhaps against a baseline and with a verdict."""

    def __init__(
        self,
        suite: LoadedSuite,
        pairs: Mapping[SetName, Pair] | None = None,
        verdict: GateResult | None = None,
        command: str | None = None,
    ) -> None:
        """`command` is the one that asked for the report."""
        self.suite, self.verdict, pairs = suite, verdict, pairs or {}
        manifest, first = suite.first.manifest, next(iter(pairs.values()), None)
        self.title = f"{manifest.name}: {manifest.model.name}"
        self.baseline = baseline_of(suite, first).reference if first else None
        self.parts = [ReportPart(run, pairs.get(name), verdict) for name, run in suite.runs.items()]
        commands = [*(shlex.join(part.run.manifest.command) for part in self.parts), command]
        self.commands = [each for each in commands if each]

    @cached_property
    def concerns(self) -> list[str]:
        """What stands right below the verdict, whatever that is."""
        if self.verdict:
            return wording.concerns(self.verdict)
        doubts = self.suite.doubted({p.name: find_doubts(p.run, p.paired) for p in self.parts})
        concerns = {p.name: p.comparison.concerns for p in self.parts if p.comparison}
        return [*map(str, doubts), *self.suite.told(concerns)]

    @property
    def notes(self) -> list[str]:
        notes = self.suite.told({part.name: part.notes for part in self.parts})
        return notes + self.verdict.notes if self.verdict else notes

    def overview(self) -> Table:
        """Each set's first metric."""
        tables = [part.metrics() for part in self.parts]
        columns = max((table.columns for table in tables), key=len)
        rows = []
        for part, table in zip(self.parts, tables, strict=True):
            cells = table.rows[0] if table.columns == columns else table.rows[0][:2]
            rows.append(
                [part.name, part.run.records.rows, *cells, *[""] * (len(columns) - len(cells))]
            )
        return Table(name="sets", columns=["set", "samples", *columns], rows=rows)


class ReportPart:
    """What a report says of one run."""

    def __init__(self, run: LoadedRun, paired: Pair | None, verdict: GateResult | None) -> None:
        levels = Levels.of(verdict.confidence, verdict.candidates) if verdict else TWO_SIDED_95
        self.run, self.paired, self.verdict = run, paired, verdict
        self.name = run.manifest.set_name
        self.compared = paired.candidate if paired else run
        """The run without any classes that the baseline does not know."""
        self.comparison = compare_pair(paired, levels) if paired else None
        """With a verdict, its intervals are made as the checks' bounds are."""
        self.panels = run.scoring.panels(run.records)
        self.wrong = Counter[str]()
        """How many wrong samples each group has, shown or not."""
        self.samples = self._describe(self._choose_samples())
        """The newly broken samples, or for a single run its worst mistakes, each with its `row`."""

    @property
    def notes(self) -> list[str]:
        notes = [each for each in self.run.summary.remarks if isinstance(each, str)]
        if self.run.manifest.status == "partial":
            notes.insert(0, "Only a sample of the data was scored.")
        return notes + self.comparison.notes if self.comparison and not self.verdict else notes

    def metrics(self) -> Table:
        if self.comparison:
            rows = [[name, *_moved(change)] for name, change in self.comparison.metrics.items()]
            interval = "bounds" if self.verdict else "95% interval"
            columns = ["metric", "candidate", "baseline", "difference", interval]
            return Table(name="metrics", columns=columns, rows=rows)
        summary = self.run.summary
        rows = [[n, number(v), span(summary.intervals.get(n))] for n, v in summary.metrics.items()]
        return Table(name="metrics", columns=["metric", "value", "95% interval"], rows=rows)

    def worst_slices(self) -> Table:
        if (metric := self.run.scoring.headline) is None:
            return Table.of("slices", [])
        columns = ["slice", "samples", metric.name]
        if not self.paired:
            return Table(name="slices", columns=columns, rows=_weakest_slices(self.run, metric))
        moved = moved_slices(self.paired, only_worse=True)
        rows = [[f"{each.column} = {each.value}", each.samples, *_moved(each)] for each in moved]
        columns += ["baseline", "difference", "95% interval"]
        if self.verdict:  # A check on a slice shows the bounds that decided, and no others stand.
            columns, rows = columns[:-1], [row[:-1] for row in rows]
        return Table(name="slices", columns=columns, rows=rows)

    def provenance(self) -> Table:
        sides = [self.run, self.paired.baseline] if self.paired else [self.run]
        facts = [_facts(side) for side in sides]
        names = dict.fromkeys(name for each in facts for name in each)
        rows = [[name, *(each.get(name, "") for each in facts)] for name in names]
        columns = ["", "candidate", "baseline"] if self.paired else ["", ""]
        return Table(name="provenance", columns=columns, rows=rows)

    @cached_property
    def baseline_curves(self) -> dict[str, Curve]:
        if not self.paired or self.paired.new_classes:  # They would be of other samples.
            return {}
        return {curve.name: curve for curve in self.run.scoring.curves(self.paired.aligned)}

    def _choose_samples(self) -> NDArray[np.intp]:
        """Each group's worst first, then each one's second, so that a filter finds some of each."""
        records, column = self.compared.records, self.run.scoring.group_column
        severity = self.compared.scoring.severity(records)
        if self.paired:
            change = self.paired.improvements
            rows = np.flatnonzero(change < 0)
            rows = rows[np.lexsort((-severity[rows], change[rows]))]
        else:
            rows = np.argsort(-severity, kind="stable")[: np.count_nonzero(severity)]
        turns, most = [], SHOWN_DRAWINGS if self.run.scoring.draws else SHOWN_SAMPLES
        for group in records[column][rows] if column else [""] * len(rows):
            turns.append(self.wrong[group])
            self.wrong[group] += 1
        return rows[np.sort(np.argsort(turns, kind="stable")[:most])]

    def _describe(self, rows: NDArray[np.intp]) -> list[dict[str, Any]]:
        scoring = self.compared.scoring
        samples = [
            describe_sample(scoring, row)
            | {"group": row.get(scoring.group_column or "", ""), "row": row}
            for row in self.compared.records.select(rows)
        ]
        if self.paired:
            for sample, earlier in zip(samples, self.paired.ordered.select(rows), strict=True):
                sample["before"] = self.paired.baseline.scoring.describe(earlier)["got"]
                sample["earlier"] = earlier
        return samples


def _moved(change: Change) -> list[str]:
    return [number(change.candidate), number(change.baseline), *wording.change_cells(change)]


def _weakest_slices(run: LoadedRun, metric: Metric) -> list[list[Any]]:
    slices: list[list[Any]] = [
        [f"{name} = {value}", len(rows), metric(metric.subset(run.records, rows))]
        for name, column in run.slice_columns().items()
        for value, rows in run.records.groups(column).items()
    ]
    sign = 1 if metric.higher_is_better else -1
    defined = (row for row in slices if math.isfinite(row[2]))
    return sorted(defined, key=lambda row: (sign * row[2], -row[1], row[0]))[:SHOWN_SLICES]


def _facts(side: LoadedRun) -> dict[str, str]:
    manifest, origin, throughput = side.manifest, side.manifest.provenance, side.summary.throughput
    facts = {
        "run": manifest.id,
        "made": manifest.created[:19].replace("T", " ") + " UTC",
        "checkpoint": manifest.model.source,
        "model digest": manifest.model.digest or "none: imported predictions",
        "data": manifest.data.source,
        "data digest": manifest.data.digest,
        **{guess.name: guess.value for guess in manifest.guesses},
        "threshold": wording.threshold(manifest.threshold) if manifest.threshold else None,
        "timed on": wording.timed_on(side.summary.latency) if side.summary.latency else None,
        "throughput": f"{throughput:,.1f} samples/s" if throughput else None,
        "commit": f"{origin.commit} with changes" if origin.dirty else origin.commit,
        "versions": ", ".join(f"{name} {version}" for name, version in origin.versions.items()),
    }
    return {name: value for name, value in facts.items() if value}
