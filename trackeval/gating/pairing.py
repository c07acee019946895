"""Lining two runs up by sample id, if they are comparable at all."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trackeval.config.policy import NO_GROUP
from trackeval.data.delimited import header_key
from trackeval.errors import NotComparableError, NoWeightsError, listing
from trackeval.gating.loaded_run import LoadedRun, LoadedSuite, SetName
from trackeval.gating.outcomes import ChangedSetting, RunReference
from trackeval.predict.doubts import Doubt
from trackeval.predict.text_files import composed
from trackeval.runs.manifest import Manifest
from trackeval.runs.migrations import with_label_names
from trackeval.runs.records import Records
from trackeval.stats.metric import Floats, Metric
from trackeval.stats.sampling import INDEPENDENT, Rows, Sampling
from trackeval.stats.serial import blocks
from trackeval.summary.groups import has_usual_name, likely_groups, sampling_of
from trackeval.summary.slice_search import SliceSearch
from trackeval.summary.slices import sliceable

_MOST_GROUPINGS = 3


@dataclass(frozen=True)
class Pair:
    """Two comparable runs."""

    baseline: LoadedRun
    candidate: LoadedRun
    ordered: Records
    """The baseline's records, in the candidate's row order."""
    content_checked: bool
    group: str | None = None
    """A policy's `group`, in place of the runs' own."""
    earlier: tuple["Pair", ...] = ()
    """The candidate with each former holder of the baseline's alias, if a check needs them."""
    remarks: tuple[str, ...] = ()
    baseline_doubts: tuple[Doubt, ...] = ()
    """Doubts that arose while the baseline and the former holders were looked for."""
    refused: int = 0
    """How many other versions were refused on this data since the baseline was promoted."""
    timings: tuple[Floats, Floats] | str | None = None
    """The baseline's and the candidate's milliseconds, taken in turns; or why that failed."""
    left_out: dict[str, int] | None = None
    """With `compare --shared`, how many samples only the one or the other run has."""
    new_classes: tuple[str, ...] = ()
    """The classes that the baseline does not know. `candidate` is then the run without them."""

    @cached_property
    def aligned(self) -> Records:
        """The baseline's records in the candidate's terms, so that metrics mean the same."""
        candidate = self.candidate
        return candidate.scoring.aligned(self.ordered, self.baseline.manifest, candidate.records)

    @property
    def ranks_samples(self) -> bool:
        """Whether a sample has a score of its own, by which it can be fixed or broken."""
        return bool(np.isfinite(self.candidate.scoring.sample_score(self.candidate.records)).any())

    def grouped_by(self, group: str | None) -> "Pair":
        if group is None or group == self.group_name:
            return self
        earlier = tuple(each.grouped_by(group) for each in self.earlier)
        return replace(self, group=group, earlier=earlier)

    @property
    def group_name(self) -> str | None:
        if self.group == NO_GROUP:
            return None
        return self.group or self.candidate.manifest.data.group or self.baseline.manifest.data.group

    @cached_property
    def sampling(self) -> Sampling:
        if self.group == NO_GROUP:
            return INDEPENDENT
        records = self.candidate.records
        places = self.candidate.scoring.places(records)
        neighbours = None if places is None else blocks(places, self.improvements)
        return sampling_of(records, self.group_name, self.aligned, neighbours)

    @cached_property
    def regrouped(self) -> list["Pair"]:
        """The pair grouped by each column that looks like a group, though nobody declared it."""
        if self.group == NO_GROUP:
            return []
        records, score = self.candidate.records, self.candidate.scoring.sample_score
        own = [np.nan_to_num(score(side)) for side in (self.aligned, records)]
        names = likely_groups(records, self.improvements, self.sampling, own)
        return [self.grouped_by(name) for name in names[:_MOST_GROUPINGS]]

    @cached_property
    def search(self) -> SliceSearch:
        """The slices to search: of all columns and properties, except those that name groups."""
        scoring, columns = self.candidate.scoring, dict[str, pa.Array]()
        for records in (self.aligned, self.candidate.records):
            columns |= {name: records.column(each) for name, each in sliceable(records).items()}
        if scoring.group_column != "label_name":  # Its labels are no classes.
            columns.pop("label", None)
        groups = [each.group for each in self.regrouped if has_usual_name(each.group or "")]
        left_out = {header_key(name) for name in (self.group_name, *groups) if name}
        columns |= {n: x for n, x in scoring.properties(records).items() if n not in columns}
        kept = {name: each for name, each in columns.items() if header_key(name) not in left_out}
        return SliceSearch(kept, as_values="label")

    @property
    def holders(self) -> list["Pair"]:
        """This pair, and those with the former holders that know the same classes."""
        return [self, *(each for each in self.earlier if each.new_classes == self.new_classes)]

    @cached_property
    def other_holders(self) -> list["Pair"]:
        """The pairs with former holders that know other classes, and so share other samples.

        There is one pair for each set of classes, with that set's other holders as its `earlier`.
        """
        groups: dict[tuple[str, ...], list[Pair]] = {}
        for each in self.earlier:
            if each.new_classes != self.new_classes:
                groups.setdefault(each.new_classes, []).append(each)
        return [replace(first, earlier=tuple(rest)) for first, *rest in groups.values()]

    def best(self, metric: Metric, rows: Rows | None = None) -> "Pair":
        """Return the pair with the best holder on these rows. The present holder wins a tie."""

        def score(each: Pair) -> float:
            records = each.aligned if rows is None else metric.subset(each.aligned, rows)
            return metric.sign * metric(records)

        usable = [each for each in self.holders if metric.applies_to(each.aligned)]
        return max(usable, key=score) if self.earlier else self

    def notes(self) -> list[str]:
        notes = [
            *self.remarks,
            *self.candidate.scoring.caveats(self.ordered, self.candidate.records),
        ]
        if not self.content_checked:
            notes.append("Only ids and labels were checked: one of the runs has no content hashes.")
        old, new = self.baseline.manifest, self.candidate.manifest
        if unknown := [name for name, codes in _codes(old, new).items() if codes.count(None) == 1]:
            notes.append(f"One of the runs does not record its code for {listing(unknown)}.")
        ours = {(setting.name, setting.value) for setting in new.guesses}
        if guessed := [s.name for s in old.guesses if s.guessed and (s.name, s.value) not in ours]:
            notes.append(f"The baseline was scored on a guess ({listing(guessed)}). Check it.")
        if new.threshold and new.threshold.in_sample:
            notes.append("The candidate's threshold was fitted on these very samples.")
        if old.id == new.id:
            notes.append("The baseline is this very run, so the comparison shows nothing.")
        elif old.model.digest and old.model.digest == new.model.digest:
            notes.append("The runs have the same weights.")
        return notes

    @cached_property
    def improvements(self) -> Floats:
        """Each sample's change in its score: above 0 is fixed, and below 0 broken."""
        score = self.candidate.scoring.sample_score
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(score(self.candidate.records) - score(self.aligned))

    def differences(self) -> list[ChangedSetting]:
        """List what differs between the runs besides the weights."""
        old, new = (dict(_circumstances(side.manifest)) for side in (self.baseline, self.candidate))
        return [
            ChangedSetting(name=name, baseline=old.get(name), candidate=new.get(name))
            for name in old | new
            if old.get(name) != new.get(name)
            and ((name in old and name in new) or name.startswith(("args.", "threshold")))
        ]


@dataclass(frozen=True)
class NoBaseline:
    """Stands where a pair would, if there is nothing to compare with."""

    why: str = ""
    objections: tuple[str, ...] = ()
    """The reasons why having no baseline fails the gate, if it does."""

    def notes(self) -> list[str]:
        return [self.why] if self.why else []


Pairs = Mapping[SetName, Pair | NoBaseline]
"""The pair for each of a candidate's sets, or why there is none."""


def without_baseline(candidate: LoadedSuite, why: str = "", *objections: str) -> Pairs:
    """Mark each of the candidate's sets as having no baseline."""
    return dict.fromkeys(candidate.runs, NoBaseline(why, objections))


def only_pairs(pairs: Pairs) -> dict[SetName, Pair]:
    """Keep the sets that have a baseline."""
    return {name: paired for name, paired in pairs.items() if isinstance(paired, Pair)}


def baseline_of(candidate: LoadedSuite, paired: Pair) -> RunReference:
    """Name the baseline. If the candidate is a suite, name the baseline's suite, not its set."""
    named, place = paired.baseline.describe(), paired.baseline.manifest.suite
    if candidate.is_suite and place:
        named.id, named.reference = place.id, named.reference.removesuffix(f"/{place.set}")
    return named


def pair(baseline: LoadedRun, candidate: LoadedRun) -> Pair:
    """Line two runs up by sample id, or raise `NotComparableError` with the reason."""

    def refuse(what: str) -> NotComparableError:
        kind = NotComparableError if baseline.may_have_weights else NoWeightsError
        return kind(f"{baseline.name} and {candidate.name} are not comparable: {what}.")

    before, after = baseline.manifest, candidate.manifest
    # Imported predictions do not say which task made them, only how they are scored.
    if len({before.task, after.task} - {after.kind}) > 1:
        raise refuse(f"their tasks are {before.task} and {after.task}")
    if before.protocol_without_code != after.protocol_without_code:
        raise refuse(f"their protocols are {before.protocol} and {after.protocol}")
    if other := [
        name for name, (old, new) in _codes(before, after).items() if old and new and old != new
    ]:
        raise refuse(f"they were scored by different code for {listing(other)}")
    for run in (baseline, candidate):
        if fault := run.scoring.misreading(run.records):
            raise refuse(f"{fault} by the release that scored {run.name}. Score it again")
    theirs, ours = baseline.scoring.stated_directions(), candidate.scoring.stated_directions()
    if other := [name for name in ours if theirs.get(name, ours[name]) != ours[name]]:
        raise refuse(
            f"{listing(other)} is better when higher in one, and when lower in the other. Import "
            "both with the same data.lower_is_better"
        )
    old, new = baseline.records.table, candidate.records.table
    if not old["id"].equals(new["id"]):
        position = pc.index_in(new["id"], value_set=old["id"].combine_chunks())
        if position.null_count or len(old) != len(new):
            cause = _accents(old["id"], new["id"]) or _skips(baseline, candidate)
            raise refuse(_other_samples(old["id"], new["id"]) + cause)
        old = old.take(position)
    old = with_label_names(old, new, before, after)
    aligned = Records(old)
    for column, what in (("label_name", "labels"), ("hash", "content")):
        if (
            column in aligned
            and column in candidate.records
            and not old[column].equals(new[column])
        ):
            ids = new["id"].filter(pc.not_equal(old[column], new[column]))
            first = listing(ids[:3].to_pylist())
            cause = _accents(old[column], new[column])
            raise refuse(f"the {what} of {len(ids):,} sample(s) differ, such as {first}{cause}")
    if (headline := candidate.scoring.headline) and not headline.applies_to(aligned):
        raise refuse(f"the baseline has no values of {headline.name}")
    if len({before.data.context, after.data.context} - {None}) > 1:
        raise refuse(f"{candidate.scoring.context} differs")
    return Pair(baseline, candidate, aligned, "hash" in aligned and "hash" in candidate.records)


def _codes(before: Manifest, after: Manifest) -> dict[str, tuple[str | None, str | None]]:
    """The digests of the user's scoring code, in both runs."""
    codes = {"the task": (before.protocol.get("code"), after.protocol.get("code"))}
    for name in sorted(before.own_metrics.keys() & after.own_metrics.keys()):
        codes[f"the metric {name}"] = before.own_metrics[name].code, after.own_metrics[name].code
    return codes


def _other_samples(old: pa.ChunkedArray, new: pa.ChunkedArray) -> str:
    parts = []
    for side, own, other in (("baseline", old, new), ("candidate", new, old)):
        if len(only := own.filter(pc.invert(pc.is_in(own, value_set=other.combine_chunks())))):
            first = listing(only[:3].to_pylist())
            parts.append(f"{len(only):,} sample id(s) are only in the {side}, such as {first}")
    return "; ".join(parts)


def _skips(*runs: LoadedRun) -> str:
    """Add a hint for each run that has left out unreadable samples."""
    return "".join(
        f"; {run.name} skipped {len(skipped):,} unreadable sample(s), so mend or remove those first"
        for run in runs
        if (skipped := run.summary.skipped)
    )


def _accents(old: pa.ChunkedArray, new: pa.ChunkedArray) -> str:
    """Add a hint if two columns differ only in how accents are encoded, which is invisible."""
    written = [set(side.unique().to_pylist()) for side in (old, new)]
    if written[0] != written[1] and {*map(composed, written[0])} == {*map(composed, written[1])}:
        return "; only the encoding of their accents differs, so write both in Unicode's form NFC"
    return ""


def _circumstances(manifest: Manifest) -> Iterator[tuple[str, Any]]:
    for name, value in manifest.model.recipe.to_dict().items():
        if isinstance(value, dict):
            yield from ((f"{name}.{key}", item) for key, item in value.items())
        else:
            yield name, value
    if manifest.evaluate:
        yield from manifest.evaluate.to_dict().items()
    yield from manifest.provenance.versions.items()
    if manifest.model.code:
        yield "architecture's code", manifest.model.code
