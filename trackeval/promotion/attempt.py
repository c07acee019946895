"""One attempt to promote a version: what it adds to the gate's verdict, and what is recorded."""

import secrets
import textwrap
from contextlib import suppress
from dataclasses import dataclass

from trackeval.config.policy import Policy
from trackeval.config.reader import ResolvedConfig
from trackeval.gating.loaded_run import LoadedSuite, SetName
from trackeval.gating.outcomes import GateResult
from trackeval.gating.pairing import Pair
from trackeval.predict.doubts import Doubt
from trackeval.promotion.check_version import check_version
from trackeval.promotion.imported_weights import UNVERIFIED
from trackeval.promotion.load_check import LoadCheck
from trackeval.promotion.register import deliver_if_needed
from trackeval.promotion.rolled_back import describe_rollback, standing_rollback
from trackeval.registry.base import Registry, Version
from trackeval.registry.entries import Grounds, Link, RecordedCheck
from trackeval.registry.errors import EvidenceGoneError
from trackeval.registry.history import History
from trackeval.registry.results import open_result
from trackeval.registry.versions import is_loadable
from trackeval.report import wording
from trackeval.report.content import Report
from trackeval.report.html import render_html
from trackeval.runs.run import StoredRun
from trackeval.tasks import TASKS
from trackeval.tasks.servable import served_task
from trackeval.utils.cache import scratch
from trackeval.utils.files import write_text
from trackeval.utils.progress import Progress

_FORCE = "--force moves the alias all the same."


@dataclass
class Attempt:
    """A version that has been gated for an alias. The checks here change its `verdict`."""

    registry: Registry
    history: History
    version: Version
    run: StoredRun
    policy: ResolvedConfig[Policy]
    verdict: GateResult
    load_check: LoadCheck | None = None

    def check_rollbacks(self) -> None:
        """Fail a version that was rolled back, since the gate would only pass it again."""
        number = self.version.number
        if rollback := standing_rollback(self.history, number, self.version.weights):
            name = f"Version {rollback.previous}"
            if rollback.previous != number:
                name += f", which has the weights of version {number},"
            self._fail(f"{name} {describe_rollback(rollback)} {_FORCE}")
        self.verdict.concerns += [
            f"As {each.alias}, version {number} {describe_rollback(each)}"
            for each in self.version.takebacks
            if each.alias != self.history.alias.alias_key
        ]

    def check_loading(self, progress: Progress, *, allow_code: bool) -> None:
        """Fail a version that would break production, and doubt one that may."""
        with progress.phase(f"loading version {self.version.number} afresh"):
            self.load_check = check = self._load(allow_code)
        name, holder, why = f"Version {self.version.number}", self.history.incumbent, check.reason
        match check.result:
            case "failed":
                self._fail(f"{name} does not load and answer as it was evaluated: {why}.")
            case "not_tried":
                self._doubt(f"{name} was not shown to load and answer as it was evaluated: {why}.")
            case "not_loadable" if holder and is_loadable(self.registry, holder):
                self._fail(
                    f"Version {holder.number} can be loaded, and its replacement cannot: {why}. "
                    f"{_FORCE}"
                )
            case "not_loadable" if why == UNVERIFIED:
                self.verdict.notes.append(f"{name} is unverified: {why}.")
            case "not_loadable":
                self._doubt(
                    f"{name} cannot be served: {why}. If production loads its files in a way of "
                    "its own, add `allow: {doubts: [load-check]}` to the policy."
                )
            case "external" if holder and holder.contents and self.registry.has_mlmodel(holder):
                self._doubt(
                    f"{name} may not take the requests that version {holder.number} takes: {why}. "
                    "Promote a run of its checkpoint, or pass --force once production is ready."
                )
            case "external":
                self.verdict.notes.append(f"{name} was evaluated from its own files: {why}.")
            case "reproduced" if holder and (task := _other_task(holder, self.run.task)):
                self._doubt(
                    f"{name} is served for {self.run.task}, and version {holder.number} for "
                    f"{task}, so it takes other requests. Promote a suite with a "
                    "set of that task, or pass --force once production is ready."
                )

    def grounds(self, candidate: LoadedSuite, pairs: dict[SetName, Pair]) -> Grounds:
        """Upload the report and describe the verdict for the registry, as a refusal for now."""
        verdict, manifest = self.verdict, self.run.manifest
        baseline, holder = verdict.baseline, self.history.incumbent
        kept = set(RecordedCheck.model_fields)
        checks = (each.model_dump(include=kept, exclude_none=True) for each in verdict.checks)
        grounds = Grounds(
            action="refuse",
            verdict=verdict.verdict,
            doubts=[Doubt(doubt.name, _short(doubt.text)) for doubt in verdict.doubts],
            reasons=list(map(_short, self._reasons())),
            objections=verdict.objections,
            checks=[RecordedCheck(**each) for each in checks],
            policy=self.policy.given(),
            report=self._upload(Report(candidate, pairs, verdict)),
            run=manifest.id,
            commit=manifest.provenance.commit,
            model_digest=manifest.model.digest,
            data_digest=manifest.data.digest,
            baseline_version=holder.number if baseline and holder else None,
            baseline_run=baseline.id if baseline else None,
            baseline_digest=baseline.model_digest if baseline else None,
        )
        if candidate.is_suite:
            grounds.suite = candidate.reference.id
            grounds.runs = [run.manifest.id for run in candidate.runs.values()]
        return grounds

    def _load(self, allow_code: bool) -> LoadCheck:
        registry, version, run = self.registry, self.version, self.run
        if why := registry.why_out_of_reach(version):
            return LoadCheck(result="failed", reason=f"{why}. Delete the version, and repeat")
        evaluated = [result for result in version.results if result.verified]
        if evaluated and not run.manifest.model.digest:  # An import has nothing to reproduce.
            with suppress(EvidenceGoneError):
                run = open_result(registry, version, evaluated[0], Progress())
        return check_version(registry, version, run, allow_code=allow_code)

    def _fail(self, objection: str) -> None:
        self.verdict.verdict = "fail"
        self.verdict.objections.append(objection)

    def _doubt(self, text: str) -> None:
        self.verdict.add_doubts([Doubt("load-check", text)], self.policy.settings.allow.doubts)

    def _reasons(self) -> list[str]:
        """Choose the few sentences that the version's page shows below the doubts."""
        deciding = wording.reasons(self.verdict.model_copy(update={"doubts": []}))
        reasons = [*deciding[:3], *self.verdict.concerns[:1], *self.verdict.notes[-2:]]
        if self.history.incumbent is None:
            reasons.append("There was no holder before.")
        if (check := self.load_check) and check.result == "reproduced":
            reasons.append(f"Loaded afresh, it reproduced {check.samples} of the run's records.")
        return reasons

    def _upload(self, report: Report) -> Link:
        deliver_if_needed(self.registry, self.run)
        with scratch("evidence") as folder:
            file = folder / f"version-{self.version.number}-{secrets.token_hex(3)}.html"
            write_text(file, render_html(report))
            return self.registry.store_report(self.version, self.run, file)


def _other_task(version: Version, task: str) -> str | None:
    """Return the task that the version is served for, if that has another predictor than `task`."""
    contents = version.contents
    if not contents or not version.was_packed_to_load or task not in TASKS:
        return None
    served = served_task(version) or task
    return None if TASKS[served].predictor_path == TASKS[task].predictor_path else served


def _short(text: str) -> str:
    return textwrap.shorten(text, 500)
