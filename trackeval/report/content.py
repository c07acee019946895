"""What a report says, before it has a form."""

import shlex
from collections.abc import Mapping
from functools import cached_property

from trackeval.gating.checks import SEVERITY
from trackeval.gating.comparison import TWO_SIDED_95, Levels, compare_pair
from trackeval.gating.doubts import find_doubts
from trackeval.gating.loaded_run import LoadedRun, LoadedSuite, SetName
from trackeval.gating.outcomes import Change, GateResult
from trackeval.gating.pairing import Pair, baseline_of
from trackeval.report import wording
from trackeval.report.breakdown import Breakdown, SampleGroup
from trackeval.report.opening import Opening, opening_of
from trackeval.runs.panels import Curve, Table
from trackeval.utils.numbers import number, span

_MOVED = ["baseline", "difference", "direction"]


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
        manifest, self._first = suite.first.manifest, next(iter(pairs.values()), None)
        self.title = f"{manifest.name}: {manifest.model.name}"
        self.parts = [ReportPart(run, pairs.get(name), verdict) for name, run in suite.runs.items()]
        commands = [*(shlex.join(part.run.manifest.command) for part in self.parts), command]
        self.commands = [each for each in commands if each]
        for part in self.parts:
            part.result = _result_of(part.name, suite, verdict) if verdict else ""
        self.parts.sort(key=lambda part: SEVERITY.get(part.result, len(SEVERITY)))

    @property
    def opening(self) -> Opening | None:
        """The verdict's first sentences, for the page."""
        return opening_of(self.verdict, "below") if self.verdict else None

    def sides(self) -> dict[str, str]:
        """Name the models that were compared, and the data."""
        sides = {"Candidate": _model(self.suite.first, self.suite.reference.reference)}
        if paired := self._first:
            sides["Baseline"] = _model(paired.baseline, baseline_of(self.suite, paired).reference)
        return sides | {"Data": self.suite.data_in_words()}

    @cached_property
    def concerns(self) -> list[str]:
        """The doubts and concerns that stand right below the verdict, whatever that is."""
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
        """Make a suite's table of each set's verdict and first metric, the gravest first."""
        tables = [part.metrics() for part in self.parts]
        columns = max((table.columns for table in tables), key=len)[:5]
        rows = []
        for part, table in zip(self.parts, tables, strict=True):
            cells = table.rows[0][: 5 if table.columns[:5] == columns else 2]
            start = [part.name, *[part.result] * bool(self.verdict), part.run.records.rows]
            rows.append([*start, *cells, *[""] * (len(columns) - len(cells))])
        first = ["set", *["verdict"] * bool(self.verdict), "samples"]
        return Table(name="sets", columns=[*first, *columns], rows=rows)


class ReportPart:
    """What a report says of one run."""

    def __init__(self, run: LoadedRun, paired: Pair | None, verdict: GateResult | None) -> None:
        levels = Levels.of(verdict.confidence, verdict.candidates) if verdict else TWO_SIDED_95
        self.run, self.paired, self.verdict = run, paired, verdict
        self.name = run.manifest.set_name
        self.result = ""
        """The verdict on this set alone."""
        self.compared = paired.candidate if paired else run
        """The run without any classes that the baseline does not know."""
        self.comparison = compare_pair(paired, levels) if paired else None
        """The comparison with the baseline. A verdict's bounds are its intervals."""
        self.panels = run.scoring.panels(run.records)
        has_concerns = bool(self.comparison and self.comparison.concerns)
        self.breakdown = Breakdown(self.compared, paired, has_concerns)

    @property
    def notes(self) -> list[str]:
        notes = [each for each in self.run.summary.remarks if isinstance(each, str)]
        if self.run.manifest.status == "partial":
            notes.insert(0, "Only a sample of the data was scored.")
        return notes + self.comparison.notes if self.comparison and not self.verdict else notes

    def metrics(self) -> Table:
        if self.comparison:
            rows, undirected = [], self.run.scoring.undirected()
            for name, change in self.comparison.metrics.items():
                word = wording.judged(change, is_undirected=name in undirected)
                rows.append([name, *_moved(change), word, span(change.interval, signed=True)])
            columns = ["metric", "candidate", *_MOVED, "bounds" if self.verdict else "95% interval"]
            return Table(name="metrics", columns=columns, rows=rows)
        summary = self.run.summary
        rows = [[n, number(v), span(summary.intervals.get(n))] for n, v in summary.metrics.items()]
        return Table(name="metrics", columns=["metric", "value", "95% interval"], rows=rows)

    def changes(self) -> Table:
        rows = [[each.name, each.size, each.state] for each in self.breakdown.changes]
        columns = ["change", "times", "in samples"] if self.paired else ["mistake", "times"]
        return Table(name="changes", columns=columns, rows=[row[: len(columns)] for row in rows])

    def classes(self) -> Table:
        return self._groups(["class", *self.breakdown.class_columns], self.breakdown.classes)

    def slices(self) -> Table:
        metric = self.compared.scoring.headline
        columns = ["slice", "samples", metric.name if metric else ""]
        return self._groups(columns, self.breakdown.slices)

    def _groups(self, columns: list[str], groups: list[SampleGroup]) -> Table:
        columns += _MOVED if self.paired else []
        rows = [
            [each.name, each.size, *_moved(change), wording.direction(change)][: len(columns)]
            for each in groups
            if (change := each.change)
        ]
        return Table(name=columns[0], columns=columns, rows=rows)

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


def _moved(change: Change) -> list[str]:
    return [
        number(change.candidate),
        number(change.baseline),
        number(change.difference, signed=True),
    ]


def _model(run: LoadedRun, reference: str) -> str:
    name = run.manifest.model.name
    return name if reference in (run.manifest.id, name) else f"{name} ({reference})"


def _result_of(name: SetName, suite: LoadedSuite, verdict: GateResult) -> str:
    """Return the verdict on one set. A doubt or an objection that names no set holds for all."""

    def is_about(text: str) -> bool:
        named = [other for other in suite.runs if text.startswith(f"{other}: ")]
        return name in named or not named

    checks = [check for check in verdict.checks if check.set == name]
    results = [check.verdict for check in checks if check.blocking]
    results += [verdict.verdict for text in verdict.objections if is_about(text)]
    results += ["inconclusive" for doubt in verdict.doubts if is_about(doubt.text)]
    is_checked = any(check.verdict != "skipped" for check in checks)
    return min(results, key=SEVERITY.__getitem__, default="pass" if is_checked else "not checked")


def _facts(side: LoadedRun) -> dict[str, str]:
    manifest, origin, throughput = side.manifest, side.manifest.provenance, side.summary.throughput
    facts = {
        "run": manifest.id,
        "made": manifest.created[:19].replace("T", " ") + " UTC",
        "checkpoint": manifest.model.source,
        "model digest": manifest.model.digest or "none: imported, or from an endpoint",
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
