"""A finished run with its records at hand."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trackeval.gating.outcomes import RunReference
from trackeval.runs.manifest import Manifest
from trackeval.runs.records import Records
from trackeval.runs.run import StoredRun
from trackeval.runs.summary import Summary
from trackeval.summary.scoring import Scoring
from trackeval.summary.slices import slice_column, sliceable
from trackeval.tasks import scoring_for


@dataclass(frozen=True)
class LoadedRun:
    """What comparisons, gates and reports read of a run."""

    name: str
    """How the user can refer to it: a folder or a model version."""
    manifest: Manifest
    summary: Summary
    records: Records
    path: Path

    @classmethod
    def of(cls, run: StoredRun, action: str) -> "LoadedRun":
        run.require_finished(action)
        return cls(run.reference, run.manifest, run.summary, Records(run.records()), run.path)

    @cached_property
    def scoring(self) -> Scoring:
        return scoring_for(self.manifest)

    def slice_columns(self) -> dict[str, str]:
        """The task's own grouping, and the columns that the run was summarized by."""
        usual = sliceable([self.scoring.group_column]) if self.scoring.group_column else {}
        return usual | {name: slice_column(name, self.records) for name in self.summary.slices}

    def describe(self) -> RunReference:
        return RunReference(
            id=self.manifest.id, reference=self.name, model_digest=self.manifest.model.digest
        )
