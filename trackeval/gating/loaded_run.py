"""A finished run with its records at hand, and a suite of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from trackeval.errors import listing
from trackeval.gating.outcomes import RunReference
from trackeval.predict.doubts import Doubt
from trackeval.runs.manifest import Manifest
from trackeval.runs.masking import masked, masked_document
from trackeval.runs.records import Records
from trackeval.runs.run import StoredRun
from trackeval.runs.suite import StoredSuite
from trackeval.runs.summary import Summary
from trackeval.summary.scoring import Scoring
from trackeval.summary.slices import slice_column, sliceable
from trackeval.tasks import scoring_for

SetName = str | None
"""The name of a suite's set, or None for a single run."""


@dataclass(frozen=True)
class LoadedRun:
    """What comparisons, gates and reports read of a run."""

    name: str
    """How the user can refer to it: a folder or a model version."""
    manifest: Manifest
    summary: Summary
    records: Records
    path: Path
    is_registered: bool = False
    """Whether it is a model version's result."""

    @classmethod
    def of(cls, run: StoredRun, action: str) -> "LoadedRun":
        run.require_finished(action)
        records = Records(run.records())
        loaded = cls(run.reference, run.manifest, run.summary, records, run.path, bool(run.origin))
        return loaded.masked()

    def masked(self) -> "LoadedRun":
        """Return the run as it would be stored today; format 1 masked no credentials."""
        manifest, summary = masked_document(self.manifest), masked_document(self.summary)
        records = Records(masked(self.records.table))
        return replace(self, manifest=manifest, summary=summary, records=records)

    @cached_property
    def scoring(self) -> Scoring:
        return scoring_for(self.manifest)

    @property
    def may_have_weights(self) -> bool:
        """Whether `--reevaluate` may find a model, as it cannot for an import or an endpoint."""
        return self.is_registered or bool(self.manifest.model.digest)

    @property
    def leading_metric(self) -> str:
        """The name of the metric to rank by: the first that needs no code of the user's, if any."""
        known = [*map(self.scoring.known_metric, self.summary.metrics), self.scoring.headline]
        return next((metric.name for metric in known if metric), next(iter(self.summary.metrics)))

    def higher_is_better(self, name: str) -> bool:
        metric = self.scoring.known_metric(name)
        return metric.higher_is_better if metric else self.summary.higher_is_better[name]

    def slice_columns(self) -> dict[str, str]:
        """Map the names of the run's slices, the task's own grouping first, to their columns."""
        usual = sliceable([self.scoring.group_column]) if self.scoring.group_column else {}
        return usual | {name: slice_column(name, self.records) for name in self.summary.slices}

    def describe(self) -> RunReference:
        return RunReference(
            id=self.manifest.id, reference=self.name, model_digest=self.manifest.model.digest
        )


@dataclass(frozen=True)
class LoadedSuite:
    """What is compared, gated or reported. A single run is a suite of one."""

    reference: RunReference
    runs: Mapping[SetName, LoadedRun]
    is_suite: bool = False

    @classmethod
    def of(cls, stored: StoredSuite, action: str) -> "LoadedSuite":
        stored.require_finished(action)
        runs = {run.manifest.set_name: LoadedRun.of(run, action) for run in stored.runs}
        digest = stored.first.manifest.model.digest
        named = RunReference(id=stored.id, reference=stored.reference, model_digest=digest)
        return cls(named, runs, stored.is_suite)

    @classmethod
    def of_run(cls, run: LoadedRun) -> "LoadedSuite":
        return cls(run.describe(), {run.manifest.set_name: run})

    @property
    def first(self) -> LoadedRun:
        return next(iter(self.runs.values()))

    def data_in_words(self) -> str:
        samples = sum(run.records.rows for run in self.runs.values())
        if self.is_suite:
            return f"{samples:,} samples in {len(self.runs)} sets: {listing(self.runs)}"
        manifest = self.first.manifest
        if manifest.data.source == manifest.model.source:
            return f"{samples:,} imported samples"
        return f"{samples:,} samples of {'/'.join(Path(manifest.data.source).parts[-2:])}"

    def told(self, sentences: Mapping[SetName, Sequence[str]]) -> list[str]:
        """Merge the sets' sentences, each prefixed by its set's name unless it holds for all."""
        told = []
        for name, own in sentences.items():
            for text in own:
                everywhere = all(text in sentences.get(other, ()) for other in self.runs)
                told.append(text if everywhere else f"{name}: {text}")
        return list(dict.fromkeys(told))

    def doubted(self, doubts: Mapping[SetName, Sequence[Doubt]]) -> list[Doubt]:
        """Merge the sets' doubts, as `told` merges sentences."""
        found = []
        for name in dict.fromkeys(doubt.name for own in doubts.values() for doubt in own):
            texts = {key: [d.text for d in own if d.name == name] for key, own in doubts.items()}
            found += [Doubt(name, text) for text in self.told(texts)]
        return found
