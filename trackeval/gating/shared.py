"""`compare --shared`: two runs on the samples that they have in common."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from trackeval.errors import NotComparableError
from trackeval.gating.loaded_run import LoadedRun
from trackeval.gating.pairing import Pair, pair
from trackeval.runs.records import Records


def pair_shared(baseline: LoadedRun, candidate: LoadedRun) -> Pair:
    """Pair two runs on the samples whose id, label and content are the same in both."""
    old, new = baseline.records, candidate.records
    position = pc.index_in(new.column("id"), value_set=old.column("id"))
    before, after = old.table.take(position.drop_null()), new.table.filter(position.is_valid())
    for name in ("label_name", "hash"):
        if name in old and name in new:
            same = pc.equal(before[name], after[name])
            before, after = before.filter(same), after.filter(same)
    if not len(after):
        raise NotComparableError(f"{baseline.name} and {candidate.name} have no sample in common.")
    left_out = {"baseline": old.rows - len(after), "candidate": new.rows - len(after)}
    note = (
        f"Only the {len(after):,} samples in common are compared. Left out: "
        f"{left_out['baseline']:,} of the baseline's, and {left_out['candidate']:,} of the "
        "candidate's."
    )
    paired = pair(part_of(baseline, before), part_of(candidate, after))
    return replace(paired, remarks=(note,), left_out=left_out)


def part_of(run: LoadedRun, table: pa.Table) -> LoadedRun:
    """Narrow a run to some of its records. Metrics that they cannot give are dropped."""
    if len(table) == run.records.rows and table.schema.equals(run.records.table.schema):
        return run
    known = {name: None for name in run.summary.metrics if run.scoring.known_metric(name)}
    summary = run.summary.model_copy(update={"metrics": known})
    return replace(run, records=Records(table), summary=summary)
