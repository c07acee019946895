"""One checkpoint in the action: evaluate, gate, perhaps promote, and report."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from trackeval.actions.base_branch import binding_policy
from trackeval.actions.candidates import Candidate
from trackeval.actions.inputs import Inputs
from trackeval.actions.repository import proposed_base
from trackeval.commands.gate import gate
from trackeval.commands.job import Job
from trackeval.commands.pipeline_file import read_pipeline
from trackeval.commands.promote import promote
from trackeval.commands.run import run_pipeline
from trackeval.commands.stop_early import policy_rule
from trackeval.config.policy import Policy
from trackeval.config.reader import ResolvedConfig
from trackeval.errors import UsageError
from trackeval.gating.early_stop import stopped_verdict
from trackeval.gating.loaded_run import LoadedSuite, SetName
from trackeval.gating.outcomes import GateResult
from trackeval.gating.pairing import Pair
from trackeval.promotion.baseline import Baselines
from trackeval.promotion.first_holder import check_vacancy
from trackeval.promotion.reevaluate import Reevaluation, task_of
from trackeval.promotion.register import register
from trackeval.registry.history import read_history
from trackeval.registry.stores import MlflowUris, check_usable, open_registry
from trackeval.report import wording
from trackeval.report.content import Report
from trackeval.report.html import render_html
from trackeval.report.markdown import render_markdown, verdict_blocks
from trackeval.runs.suite import Stored, runs_of
from trackeval.runs.sync_state import latest_sync_states
from trackeval.tracking.destinations import sqlite_path
from trackeval.utils.files import write_text
from trackeval.utils.progress import Progress, log
from trackeval.utils.secrets import ENV_REFERENCE


@dataclass
class JobResult:
    """What became of one checkpoint. It is filled in early, so that no error hides a promotion."""

    checkpoint: str
    verdict: str = "error"
    exit_code: int = 1
    reasons: list[str] = field(default_factory=list)
    metrics: dict[str, float | None] = field(default_factory=dict)
    version: str = ""
    promoted: bool = False
    run_url: str = ""
    run_folder: str = ""
    consequence: str = ""
    """What became of the alias, as a sentence."""
    report: str = ""
    """In Markdown."""
    remarks: list[str] = field(default_factory=list)
    """In Markdown, to stand above the reports."""

    def conclude(self, verdict: GateResult, report: str, run: Stored) -> None:
        links = (
            state.url for state in latest_sync_states(runs_of(run)[0].path).values() if state.url
        )
        self.run_url, self.report, self.reasons = next(links, ""), report, wording.reasons(verdict)
        self.verdict, self.exit_code = verdict.verdict, verdict.exit_code

    def to_dict(self) -> dict[str, Any]:
        names = ("checkpoint", "verdict", "metrics", "version", "promoted", "run_url", "run_folder")
        return {name.replace("_", "-"): getattr(self, name) for name in names}


@dataclass(frozen=True)
class CheckpointJob:
    """What the action does with each checkpoint."""

    inputs: Inputs
    overrides: list[str]
    policy: ResolvedConfig[Policy]
    registry_uri: str | None
    progress: Progress
    policy_change: str = ""
    """What a pull request would change in the policy, in Markdown."""

    def run(self, candidate: Candidate, folder: Path, result: JobResult) -> None:
        if ENV_REFERENCE.search(candidate.source):
            raise UsageError("A checkpoint's name may not hold ${env:…} here. Rename the file.")
        pipeline, uris = self.inputs.pipeline, MlflowUris(self.registry_uri)
        config = read_pipeline(pipeline, self.overrides, checkpoint=candidate.source)
        job, policy = Job(config, folder / "run", self.registry_uri), self.policy.settings
        if self.inputs.stop_early and proposed_base():
            champion = str(self.inputs.champion)
            job.stop_rule = partial(policy_rule, policy, champion, self.registry_uri)
        run = run_pipeline(job, self.progress)
        result.metrics, result.run_folder = run.metrics, str(run.path)
        if run.status == "stopped":
            verdict = stopped_verdict(policy, run)
            result.consequence = f"{self.inputs.champion} was not moved."
            result.conclude(verdict, "\n\n".join(verdict_blocks(verdict, candidate.name)), run)
            return
        result.version = run.version["version"] if run.version else ""
        again = None
        if self.inputs.reevaluate:
            again = Reevaluation(
                pipeline, self.overrides, self.inputs.same_recipe, task=task_of(run)
            )
        verdict, paired = self._decide(
            run, Baselines(self.progress, self.registry_uri, again), candidate, result
        )
        # Only now, since a version that has results is not looked at again.
        if candidate.version and not proposed_base():
            result.version = register(run, candidate.version, uris, self.progress)["version"]
        content = Report(LoadedSuite.of(run, "report"), paired, verdict)
        write_text(folder / "report.html", render_html(content))
        for concern in wording.concerns(verdict):
            log.warning(f"{candidate.name}: {concern}")
        result.conclude(verdict, render_markdown(content), run)

    def _decide(
        self, run: Stored, baselines: Baselines, candidate: Candidate, result: JobResult
    ) -> tuple[GateResult, dict[SetName, Pair]]:
        alias = self.inputs.champion
        if not self.inputs.promote or candidate.superseded:
            with open_registry(alias, MlflowUris(self.registry_uri)) as registry:
                if not registry.find(alias):
                    history, policy = read_history(registry, alias), self.policy.settings
                    check_vacancy(registry, history, policy, allowed=self.inputs.allow_no_baseline)
            verdict, paired = gate(
                LoadedSuite.of(run, "compare or gate"),
                self.policy.settings,
                str(alias),
                baselines,
                allow_no_baseline=True,
            )
            why = "This version is older than its holder" if self.inputs.promote else "Gated only"
            result.consequence = f"{alias} was not moved. {why}."
            if not paired and verdict.notes:
                log.warning(f"Nothing was compared. {verdict.notes[-1]}")
            return verdict, paired
        done, paired = promote(
            run, alias, self.policy, baselines, allow_no_baseline=self.inputs.allow_no_baseline
        )
        result.version, result.promoted = done.version, done.promoted
        if done.already_holder:
            result.consequence = f"Version {result.version} already holds {alias}."
        elif result.promoted:
            former = done.previous or "none"
            result.consequence = (
                f"Promoted: {alias} is now version {result.version} (was {former})."
            )
        else:
            result.consequence = f"Registered as version {result.version}; {alias} was not moved."
        return done, paired


def prepare_job(inputs: Inputs, progress: Progress) -> CheckpointJob:
    """Find the mistakes in the pipeline, the policy and the registry's address, before any work."""
    overrides = inputs.overrides + (["register=null"] if proposed_base() else [])
    uris = Job(read_pipeline(inputs.pipeline, overrides, checkpoint="unknown")).uris
    policy, change = binding_policy(inputs.policy)
    check_usable(inputs.champion, uris)
    uri = uris.registry_uri() if inputs.champion.registry == "mlflow" else None
    if uri and (path := sqlite_path(uri)) and not path.exists():
        raise UsageError(
            f"{path}: no MLflow store is there, and a new one would have no champion to beat. "
            "Name your server in track.mlflow.uri or MLFLOW_REGISTRY_URI."
        )
    return CheckpointJob(inputs, overrides, policy, uri, progress, change)
