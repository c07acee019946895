"""One checkpoint in the action: evaluate, gate, perhaps promote, and report."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from trackeval.actions.accounts import Account, full_account, public_account
from trackeval.actions.approval import Approval
from trackeval.actions.base_branch import binding_policy
from trackeval.actions.base_data import BaseData, find_base_data
from trackeval.actions.candidates import Candidate
from trackeval.actions.inputs import Inputs, shows_samples
from trackeval.actions.repository import proposed_base
from trackeval.actions.results import JobResult
from trackeval.actions.withholding import withheld
from trackeval.cli.progress import ConsoleProgress
from trackeval.cli.terminal import Terminal
from trackeval.commands.gate import gate
from trackeval.commands.promote import promote
from trackeval.commands.register import register
from trackeval.commands.run import run_pipeline
from trackeval.config.policy import Policy
from trackeval.config.reader import ResolvedConfig
from trackeval.engine.job import Job
from trackeval.engine.pipeline_file import read_pipeline
from trackeval.errors import TrackevalError, UsageError, listing
from trackeval.gating.early_stop import stopped_verdict
from trackeval.gating.limits import check_limits
from trackeval.gating.loaded_run import LoadedSuite, SetName
from trackeval.gating.outcomes import GateResult
from trackeval.gating.pairing import Pair
from trackeval.predict.doubts import Doubt
from trackeval.promotion.baseline import Baselines
from trackeval.promotion.reevaluate import Reevaluation, tasks_of
from trackeval.promotion.stop_early import policy_rule
from trackeval.promotion.vacancy import check_vacancy
from trackeval.registry.history import read_history
from trackeval.registry.stores import MlflowUris, check_usable, open_registry
from trackeval.report import wording
from trackeval.report.content import Report
from trackeval.report.html import render_html
from trackeval.runs.suite import StoredSuite
from trackeval.runs.sweep_size import write_sweep_size
from trackeval.runs.sync_state import latest_sync_states
from trackeval.tracking.destinations import sqlite_path
from trackeval.utils.files import write_text
from trackeval.utils.markdown import escape
from trackeval.utils.progress import Progress, log
from trackeval.utils.secrets import ENV_REFERENCE


@dataclass(frozen=True)
class CheckpointJob:
    """What the action does with each checkpoint."""

    inputs: Inputs
    overrides: list[str]
    policy: ResolvedConfig[Policy]
    registry_uri: str | None
    writes: bool
    """Whether this job may change the registry."""
    policy_change: str = ""
    """What a pull request would change in the policy, in Markdown."""

    def run(self, candidate: Candidate, folder: Path, result: JobResult) -> None:
        if ENV_REFERENCE.search(candidate.source):
            raise UsageError("A checkpoint's name may not hold ${env:…} here. Rename the file.")
        self._check_champion()
        job = self._job(candidate, folder)
        source, output = job.config.settings.load.checkpoint, folder.parent / "withheld.log"
        with nullcontext() if shows_samples() else withheld(source, output):
            self._run(job, candidate, folder, result)

    def _run(self, job: Job, candidate: Candidate, folder: Path, result: JobResult) -> None:
        run = _evaluate(job, candidate)
        first = run.first
        links = (state.url for state in latest_sync_states(first.path).values() if state.url)
        result.run_url, result.run_folder = next(links, ""), str(run.path)
        result.metrics, result.version = run.metrics, run.version["version"] if run.version else ""
        weights = first.manifest.model.digest
        if candidate.approval:
            candidate.approval.check_weights(job.config.settings.load.checkpoint, weights)

        verdict, paired = self._decide(run, candidate, result)
        # Only now, since a version that has results is not looked at again.
        if candidate.version and self.writes:
            uris = MlflowUris(self.registry_uri)
            result.version = register(run, candidate.version, uris, _progress())["version"]
        on_base = None
        if verdict.verdict != "fail" and (
            base := find_base_data(self.inputs, job.config.settings, first.manifest)
        ):
            on_base = self._judge_on_base(base, candidate, folder / "base", run, verdict, result)
        result.conclude(_account(candidate, run, verdict, paired, folder), on_base)

        passed = result.verdict == "pass"
        if self.inputs.read_only and not proposed_base() and (passed or candidate.version):
            result.pending = str(Approval.of(candidate.name, weights, candidate.rivals, passed))

    def _judge_on_base(
        self,
        base: BaseData,
        candidate: Candidate,
        folder: Path,
        own: StoredSuite,
        own_verdict: GateResult,
        result: JobResult,
    ) -> Account | None:
        """Judge the model on the base branch's data. Return None if that fails or adds nothing."""
        changes = escape(listing([*base.keys, *base.files]), 600)
        notice = f"**This pull request changes the data or the metrics** ({changes})."
        try:
            with base.restored():
                run = _evaluate(self._job(candidate, folder), candidate)
                verdict, paired = self._decide(run, candidate, JobResult(candidate.name))
                if _outcome(run, verdict) == _outcome(own, own_verdict):
                    return None
                result.remarks.append(f"{notice} It must pass on the base branch's too.")
                return _account(candidate, run, verdict, paired, folder)
        except TrackevalError as error:
            text = (
                "The model could not be judged on the base branch's data and metrics. Change "
                "those and the model in separate pull requests, or have the base branch's policy "
                f"allow this doubt. The cause: {error}"
            )
            own_verdict.add_doubts([Doubt("base-data", text)], self.policy.settings.allow.doubts)
            result.remarks.append(notice)
            return None

    def _check_champion(self) -> None:
        alias, policy = self.inputs.champion, self.policy.settings
        with open_registry(alias, MlflowUris(self.registry_uri)) as registry:
            if not registry.find(alias):
                history = read_history(registry, alias)
                check_vacancy(registry, history, policy, allowed=self.inputs.allow_no_baseline)

    def _job(self, candidate: Candidate, folder: Path) -> Job:
        config = read_pipeline(
            self.inputs.pipeline,
            self.overrides,
            checkpoint=candidate.source,
            registry_uri=self.registry_uri,
        )
        job = Job(config, folder / "run", self.registry_uri)
        job.preflight = partial(check_limits, self.policy.settings)
        if self.inputs.stop_early and proposed_base():
            champion = str(self.inputs.champion)
            job.stop_rule = partial(policy_rule, self.policy.settings, champion, self.registry_uri)
        return job

    def _decide(
        self, run: StoredSuite, candidate: Candidate, result: JobResult
    ) -> tuple[GateResult, dict[SetName, Pair]]:
        inputs, alias, again = self.inputs, self.inputs.champion, None
        if run.status == "stopped":
            result.consequence = f"{alias} was not moved."
            return stopped_verdict(self.policy.settings, run), {}
        if inputs.reevaluate:
            again = Reevaluation(
                inputs.pipeline, self.overrides, inputs.same_recipe, tasks=tasks_of(run)
            )
        baselines = Baselines(_progress(), self.registry_uri, again)
        policy = _counting(self.policy, candidate.rivals)
        if why := self._why_not_promoted(candidate):
            loaded, rules = LoadedSuite.of(run, "compare or gate"), policy.settings
            verdict, paired = gate(loaded, rules, str(alias), baselines, allow_no_baseline=True)
            result.consequence = f"{alias} was not moved. {why}."
            if not paired and verdict.notes:
                log.warning(f"Nothing was compared. {verdict.notes[-1]}")
            return verdict, paired
        done, paired = promote(
            run, alias, policy, baselines, allow_no_baseline=self.inputs.allow_no_baseline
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

    def _why_not_promoted(self, candidate: Candidate) -> str | None:
        if not self.inputs.promote:
            return "Gated only"
        if candidate.superseded:
            return "This version is older than its holder"
        if candidate.approval and not candidate.approval.passed:
            return "This version did not pass in the job that was approved"
        return None


def prepare_job(inputs: Inputs) -> CheckpointJob:
    """Set up the job, and check the pipeline, the policy and the registry before any work."""
    writes = not (inputs.read_only or proposed_base())
    overrides = inputs.overrides + ([] if writes else ["register=null"])
    uris = Job(read_pipeline(inputs.pipeline, overrides, checkpoint="unknown")).uris
    policy, change = binding_policy(inputs.policy)
    check_usable(inputs.champion, uris)
    uri = uris.registry_uri() if inputs.champion.registry == "mlflow" else None
    if uri and (path := sqlite_path(uri)) and not path.exists():
        raise UsageError(
            f"{path}: no MLflow store is there, and a new one would have no champion to beat. "
            "Name your server in track.mlflow.uri or MLFLOW_REGISTRY_URI."
        )
    return CheckpointJob(inputs, overrides, policy, uri, writes, change)


def _evaluate(job: Job, candidate: Candidate) -> StoredSuite:
    stored = run_pipeline(job, _progress())
    if candidate.rivals > 1:
        for run in stored.runs:
            write_sweep_size(run.path, candidate.rivals)
    return stored


def _counting(policy: ResolvedConfig[Policy], rivals: int) -> ResolvedConfig[Policy]:
    """Return the policy, made to allow for at least as many candidates as the job has tried."""
    if policy.settings.count_candidates(rivals, 0) >= rivals:
        return policy
    return replace(policy, settings=policy.settings.model_copy(update={"candidates": rivals}))


def _account(
    candidate: Candidate,
    run: StoredSuite,
    verdict: GateResult,
    paired: dict[SetName, Pair],
    folder: Path,
) -> Account:
    content = None
    if run.finished:
        content = Report(LoadedSuite.of(run, "report"), paired, verdict)
        write_text(folder / "report.html", render_html(content))
    for concern in wording.concerns(verdict):
        log.warning(f"{candidate.name}: {concern}")
    return (full_account if shows_samples() else public_account)(verdict, candidate.name, content)


def _outcome(stored: StoredSuite, verdict: GateResult) -> object:
    return verdict.verdict, stored.metrics, [run.manifest.data.digest for run in stored.runs]


def _progress() -> Progress:
    """Make a new progress display, since the output may have been redirected meanwhile."""
    return ConsoleProgress(Terminal(as_json=False).err)
