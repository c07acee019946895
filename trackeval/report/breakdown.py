"""What changed in one run: its commonest changes, its classes and its slices, the worst first."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trackeval.gating.fallen_slices import find_fallen
from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.outcomes import Change
from trackeval.gating.pairing import Pair
from trackeval.report.changes import Tally
from trackeval.stats.metric import Metric, finite
from trackeval.stats.sampling import Rows
from trackeval.summary.slices import sliceable, slices_in_ranges
from trackeval.summary.views import ClassScores

_MOST_CHANGES, _MOST_CLASSES, _MOST_SLICES = 12, 200, 20
_FEW_VALUES = 30  # A column that nobody named as a slice is listed if it has no more.
_READ_BYTES = 8_000_000
_READ_ALONE = 250_000  # Every run pays for its own report.


@dataclass
class SampleGroup:
    """Samples that have a change, a class or a slice in common. A reader can choose it."""

    name: str
    size: int
    rows: Rows
    change: Change | None = None
    state: str = ""
    """For a change, the state of the samples that it was counted in."""


class Breakdown:
    """The samples that a report is about, by state, and the groups that they are in."""

    def __init__(self, run: LoadedRun, paired: Pair | None, has_concerns: bool) -> None:
        self.run, self.paired, self._has_concerns = run, paired, has_concerns
        severity = run.scoring.severity(run.records)
        self.states: dict[str, Rows] = {}
        """The `broken` and `fixed` rows, or without a baseline the `wrong`; the gravest first."""
        if paired:
            gains = paired.improvements
            order = np.lexsort((-severity, -np.abs(gains)))
            self.states = {"broken": order[gains[order] < 0], "fixed": order[gains[order] > 0]}
        else:
            order = np.argsort(-severity, kind="stable")
            self.states = {"wrong": order[: np.count_nonzero(severity)]}

    @cached_property
    def tallies(self) -> dict[str, Tally]:
        """The changes in each state's samples: of their answers, or else of their scores."""
        tallies = {state: self._tally_answers(rows) for state, rows in self.states.items()}
        for state, rows in self.states.items():
            if self.paired and len(rows) and not (tally := tallies[state]).counts:
                shifts = self.run.scoring.shifts(self.paired.aligned, self.run.records, rows)
                for row, words in zip(rows.tolist(), shifts, strict=True):
                    tally.count(row, [words])
                tally.samples = len(rows)
        return tallies

    def _tally_answers(self, rows: Rows) -> Tally:
        """Count how the answers changed. Of large records, only an even spread is read."""
        records, paired, tally = self.run.records, self.paired, Tally()
        if not len(rows) or not self.run.scoring.answers(records.select(rows[:1])[0]):
            return tally
        room = _READ_BYTES if paired else _READ_ALONE
        most = max(50, room * records.rows // max(1, records.table.nbytes))
        rows = rows[:: -(-len(rows) // most)]
        earlier = paired.ordered.select(rows) if paired else []
        for n, row in enumerate(records.select(rows)):
            before = paired.baseline.scoring.answers(earlier[n]) if paired else None
            tally.add(int(rows[n]), self.run.scoring.answers(row), before)
        return tally

    @cached_property
    def changes(self) -> list[SampleGroup]:
        return [
            SampleGroup(words, count, np.array(tally.rows[words]), state=state)
            for state, tally in self.tallies.items()
            for words, count in tally.counts.most_common(_MOST_CHANGES)
        ]

    @cached_property
    def class_columns(self) -> tuple[str, str]:
        """The unit of the classes' sizes, and their metric."""
        return (self._scores.unit, self._scores.metric) if self._scores else ("", "")

    @cached_property
    def _scores(self) -> ClassScores | None:
        return self.run.scoring.class_scores(self.run.records)

    @cached_property
    def classes(self) -> list[SampleGroup]:
        if self._scores is None:
            return []
        earlier = self.run.scoring.class_scores(self.paired.aligned) if self.paired else None
        groups, tallies = [], self.tallies.values()
        for name, (size, value) in self._scores.classes.items():
            before = earlier.classes.get(name, (0, None))[1] if earlier else None
            rows = [row for each in tallies for row in each.classes.get(name, ())]
            rows = rows or [row for each in tallies for row in each.labelled.get(name, ())]
            if size:
                groups.append(
                    SampleGroup(name, size, np.array(rows, np.intp), _change(before, value))
                )
        return _worst_first(groups)[:_MOST_CLASSES]

    @cached_property
    def slices(self) -> list[SampleGroup]:
        """The slices to list, chosen by their samples' scores, since a metric can be slow."""
        if (metric := self.run.scoring.headline) is None:
            return []
        slices = dict(self._slices())
        if self.paired:
            gains = self.paired.improvements

            def rank(rows: Rows) -> float:
                """Against its own noise, so that tiny slices do not fill the list."""
                return float(gains[rows].sum() / (math.sqrt((gains[rows] ** 2).sum()) or 1))
        else:
            scores = np.nan_to_num(self.run.scoring.sample_score(self.run.records))

            def rank(rows: Rows) -> float:
                return float(scores[rows].mean())

        names = sorted(slices, key=lambda name: (rank(slices[name]), -len(slices[name]), name))
        chosen = dict(self._fallen(metric)) | {name: slices[name] for name in names[:_MOST_SLICES]}
        return _worst_first([self._slice(name, rows, metric) for name, rows in chosen.items()])

    def _slices(self) -> Iterator[tuple[str, Rows]]:
        records, named = self.run.records, self.run.slice_columns()
        for name, column in (sliceable(records) | named).items():
            is_class = column == self.run.scoring.group_column and self._scores is not None
            is_unnamed = name not in named
            if is_class or (is_unnamed and (name == "label" or not self.paired)):
                continue
            most = min(_FEW_VALUES, records.rows - 1)  # A value for each sample makes no slices.
            if is_unnamed and len(records.column(column).unique()) > most:
                continue
            slices = slices_in_ranges(records, column)
            if len(slices) > 1:
                yield from ((f"{name} = {value}", rows) for value, rows in slices.items())

    def _fallen(self, metric: Metric) -> Iterator[tuple[str, Rows]]:
        """Yield the slices that a concern names, which may be ranges or of two columns."""
        if self.paired and self._has_concerns:
            found = (each.slice for each in find_fallen(self.paired, metric, 0.95))
            yield from ((str(each), each.rows) for each in found if [*each.where] != ["label"])

    def _slice(self, name: str, rows: Rows, metric: Metric) -> SampleGroup:
        after = metric(metric.subset(self.run.records, rows))
        before = metric(metric.subset(self.paired.aligned, rows)) if self.paired else None
        return SampleGroup(name, len(rows), rows, _change(before, after, metric.higher_is_better))


def _change(before: float | None, after: float | None, higher_is_better: bool = True) -> Change:
    old, new = (None if value is None else finite(value) for value in (before, after))
    difference = None if old is None or new is None else new - old
    return Change(
        baseline=old, candidate=new, difference=difference, higher_is_better=higher_is_better
    )


def _worst_first(groups: Sequence[SampleGroup]) -> list[SampleGroup]:
    def order(group: SampleGroup) -> tuple[float, float, int]:
        change = group.change or Change()
        value = math.inf if change.candidate is None else change.sign * change.candidate
        return round(change.sign * (change.difference or 0), 12), value, -group.size

    return sorted(groups, key=order)
