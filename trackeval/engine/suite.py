"""A suite's sets, one after another, with one loaded model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from trackeval.config.suite import fitting_set, has_several_tasks, in_running_order
from trackeval.engine.job import Job, SetTurn
from trackeval.errors import TrackevalError, listing
from trackeval.gating.loaded_run import LoadedSuite
from trackeval.report.content import Report
from trackeval.report.html import render_html
from trackeval.runs.listing import RUNS
from trackeval.runs.manifest import SuitePlace
from trackeval.runs.run import REPORT, StoredRun
from trackeval.runs.suite import StoredSuite, read_suite, suites_in
from trackeval.runs.suite_writer import open_suite
from trackeval.usercode.references import is_code_reference
from trackeval.utils.files import write_text
from trackeval.utils.progress import Progress, log

if TYPE_CHECKING:
    from trackeval.engine.evaluation import Evaluation


def check_sources(job: Job) -> None:
    """Check that every set's source exists, before the first set is evaluated."""
    for name, options in job.config.sets.items():
        source = options.settings.source
        is_plain_path = not is_code_reference(source) and not set(source) & set("*?[{:")
        if is_plain_path and not Path(source).exists():
            raise TrackevalError(f"{source}: no such folder or file. Check sets.{name}.source.")


def open_in_turn(job: Job, open_set: Callable[[SetTurn], Evaluation]) -> Iterator[Evaluation]:
    """Open each set as `run_suite` would, to look at it without a run folder."""
    names, classes = in_running_order(job.config), None
    for name in names:
        evaluation = open_set(SetTurn(SuitePlace(id="unrun", set=name, sets=names), None, classes))
        classes = classes or _classes_from_labels(evaluation)
        yield evaluation


def run_suite(
    job: Job,
    open_set: Callable[[SetTurn], Evaluation],
    evaluate_set: Callable[[Evaluation, Path], StoredRun],
    progress: Progress,
) -> StoredSuite:
    """Evaluate each of the job's sets.

    A set that has finished is only checked, and one that is stopped early ends the suite.
    """
    config, threshold, classes = job.config, None, None
    name, out = config.stored()["name"], job.out
    if out is None and job.may_resume:
        earlier = [s for s in suites_in(RUNS) if s.manifest.name == name]
        out = next((each.path for each in reversed(earlier) if not each.finished), None)
    with open_suite(out, name, list(config.sets), resume=job.may_resume) as suite:
        for each in in_running_order(config):
            progress.heading(each, "set")
            place = SuitePlace(id=suite.id, set=each, sets=suite.manifest.sets)
            evaluation = open_set(SetTurn(place, threshold, classes))
            classes = classes or _classes_from_labels(evaluation)
            run = evaluate_set(evaluation, suite.path / each)
            del evaluation  # The next set needs the memory of this one's data.
            if not run.finished:
                break
            if each == fitting_set(config) and run.manifest.threshold:
                threshold = run.manifest.threshold
        else:
            write_suite_report(done := read_suite(suite.path))
            _warn_of_unknown_metrics(job, done)
    return read_suite(suite.path)


def _classes_from_labels(evaluation: Evaluation) -> list[str] | None:
    """Return the recipe's classes, if neither the checkpoint nor the pipeline has named any."""
    stated = getattr(evaluation.config.settings.data, "classes", None)
    is_named = stated or evaluation.model.checkpoint.classes is not None
    return None if is_named else evaluation.predictor.recipe.classes


def _warn_of_unknown_metrics(job: Job, suite: StoredSuite) -> None:
    """Warn of shared metrics that no set's task has, which shows only once all have run."""
    tasks, found = job.config.set_tasks, {name for run in suite.runs for name in run.metrics}
    if has_several_tasks(job.config) and len(suite.runs) == len(tasks):
        shared = (each.summarize.metrics for each in tasks.values() if not each.has_own_metrics)
        names = next(shared, None) or ()
        if unknown := [name for name in names if name not in found and not is_code_reference(name)]:
            log.warning(f"No set's task has {listing(unknown)}. Check summarize.metrics.")


def write_suite_report(suite: StoredSuite) -> None:
    write_text(suite.path / REPORT, render_html(Report(LoadedSuite.of(suite, "report"))))
