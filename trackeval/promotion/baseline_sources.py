"""Where a baseline's results come from: a run folder, or a version in a registry."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from trackeval.errors import NotComparableError
from trackeval.gating.loaded_run import LoadedRun
from trackeval.predict.card import ModelCard
from trackeval.predict.identity import ModelIdentity
from trackeval.promotion.reevaluate import Candidates, Reevaluation
from trackeval.registry.base import Registry, Version
from trackeval.registry.errors import EvidenceGoneError
from trackeval.registry.results import open_result, open_result_to_compare, result_key
from trackeval.runs.manifest import Manifest
from trackeval.runs.run import StoredRun
from trackeval.runs.suite import StoredSuite
from trackeval.tasks.servable import served_run
from trackeval.utils.progress import Progress, log


class BaselineSource(Protocol):
    """A baseline, which has stored results and can be scored for more."""

    @property
    def origin(self) -> str | None:
        """The version's reference, by which its runs are named."""

    @property
    def again(self) -> Reevaluation | None:
        """How to score it, if the user has asked for that."""

    def stored(self, candidate: LoadedRun) -> StoredRun:
        """Return the result that is most likely to be comparable with the candidate."""

    def original(self, candidate: LoadedRun) -> LoadedRun | None:
        """Return the result that made it the baseline, if `stored` may give a later one."""

    def model(self) -> ModelIdentity | None:
        """Return the model's identity, if that is on record. It is asked after `stored`."""

    def score(self, again: Reevaluation, candidates: Candidates) -> StoredSuite:
        """Score the model on the data of these runs."""


@dataclass
class FolderSource:
    """A run or a suite on this machine."""

    baseline: StoredSuite
    again: Reevaluation | None
    origin = None

    def stored(self, candidate: LoadedRun) -> StoredRun:
        return most_alike(candidate, self.baseline)

    def original(self, candidate: LoadedRun) -> None:
        return None

    def model(self) -> ModelIdentity | None:
        card = served_run(self.baseline.runs).manifest.model
        return ModelIdentity.of(card) if card.digest else None

    def score(self, again: Reevaluation, candidates: Candidates) -> StoredSuite:
        return again.of_run(served_run(self.baseline.runs), candidates)


@dataclass
class VersionSource:
    """A registered version. If another tool registered it, it may have no recipe."""

    registry: Registry
    version: Version
    again: Reevaluation | None
    progress: Progress
    _seen: list[StoredRun] = field(default_factory=list)

    @property
    def origin(self) -> str:
        return str(self.version.reference)

    def stored(self, candidate: LoadedRun) -> StoredRun:
        result = open_result_to_compare(
            self.registry, self.version, candidate.manifest, self.progress
        )
        if self.again and self.again.overrules(self.version, result.manifest, candidate.manifest):
            raise NotComparableError(f"{self.origin} was scored with another recipe.")
        self._seen.append(result)
        return result

    def original(self, candidate: LoadedRun) -> LoadedRun | None:
        """Return the result with which the version was last promoted, or else its first."""
        version, name = self.version, candidate.manifest.set_name
        results = [each for each in version.results if each.set == name] or version.results
        moved = {run for move in version.moves[-1:] for run in (move.run, *move.runs)}
        for result in sorted(results, key=lambda each: each.run not in moved):
            with suppress(EvidenceGoneError):
                run = open_result(self.registry, version, result, self.progress)
                return LoadedRun.of(run, "compare with")
        return None

    def model(self) -> ModelIdentity | None:
        card = self._evaluated()
        return ModelIdentity.of(card) if card else self.version.contents

    def score(self, again: Reevaluation, candidates: Candidates) -> StoredSuite:
        return again.of_version(self.registry, self.version, self._evaluated(), candidates)

    def warn_of_unused_options(self, candidate: Manifest) -> None:
        """Warn of the recipe's overrides that go unused because a stored result was found."""
        if not (self.again and self._seen):
            return
        self.again.warn_if_ignored(self.origin)
        differs = self._seen[0].manifest.model.recipe_digest != candidate.model.recipe_digest
        if self.again.same_recipe and not self.version.contents and differs:
            log.warning(
                f"--same-recipe does not apply: {self.origin} has a result with another recipe. If "
                "that is wrong, state the right one with data.preprocess=… and data.classes=…."
            )

    def _evaluated(self) -> ModelCard | None:
        evaluated = [run for run in self._seen if run.manifest.model.digest]
        return served_run(evaluated).manifest.model if evaluated else None


def most_alike(candidate: LoadedRun, baseline: StoredSuite) -> StoredRun:
    """Return the baseline's run on the same data, or else of the same task or set."""

    def likeness(run: StoredRun) -> tuple[bool, bool, bool]:
        same_data = result_key(run.manifest) == result_key(candidate.manifest)
        return (
            same_data,
            run.task == candidate.manifest.task,
            run.manifest.set_name == candidate.manifest.set_name,
        )

    return max(baseline.runs, key=likeness)
