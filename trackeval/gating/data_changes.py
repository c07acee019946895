"""What has changed in the data since a baseline's stored result."""

from collections.abc import Iterator
from typing import NamedTuple

from trackeval.gating.loaded_run import LoadedRun
from trackeval.runs.records import Records


class RecordedSample(NamedTuple):
    """What identifies a sample in a run's records."""

    id: str
    label: str | None
    hash: str | None


def same_samples(old: Records, new: Records) -> Iterator[tuple[RecordedSample, RecordedSample]]:
    """Pair samples by id, or else by content, since a file in another class's folder is renamed."""
    before, after = ({each.id: each for each in _samples(side)} for side in (old, new))
    gone: dict[str | None, list[RecordedSample]] = {}
    for sample in before.values():
        if sample.id not in after and sample.hash:
            gone.setdefault(sample.hash, []).append(sample)
    for sample in after.values():
        if sample.id in before:
            yield before[sample.id], sample
        elif gone.get(sample.hash):
            yield gone[sample.hash].pop(), sample


def describe_changes(stored: LoadedRun, candidate: LoadedRun) -> list[str]:
    """Return a sentence for the verdict, or none if the samples are the same."""
    kept = list(same_samples(stored.records, candidate.records))
    relabelled = [_differ(old.label, new.label) for old, new in kept]
    renamed = [old.id != new.id and old.label == new.label for old, new in kept]
    counts = {
        "added": candidate.records.rows - len(kept),
        "removed": stored.records.rows - len(kept),
        "relabelled": sum(relabelled),
        "renamed": sum(renamed),
        "with other content": sum(_differ(old.hash, new.hash) for old, new in kept),
    }
    changes = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    return [f"Samples since the baseline's stored result: {changes}."] if changes else []


def _differ(old: str | None, new: str | None) -> bool:
    return old is not None and new is not None and old != new


def _samples(records: Records) -> Iterator[RecordedSample]:
    columns = (
        records.column(name).to_pylist() if name in records else [None] * records.rows
        for name in ("id", "label_name", "hash")
    )
    return map(RecordedSample, *columns)
