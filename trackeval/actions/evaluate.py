"""The step that evaluates, gates and promotes, and leaves its results for `publish`."""

import logging
import os
import re
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from trackeval.actions import outputs, runner
from trackeval.actions.candidates import find_candidates
from trackeval.actions.checkpoint_job import prepare_job
from trackeval.actions.inputs import optional, read_inputs, shows_samples
from trackeval.actions.publish import JOB_SUMMARY
from trackeval.actions.results import JobResult
from trackeval.actions.samples import kept_samples
from trackeval.cli.terminal import INTERRUPTED
from trackeval.errors import TrackevalError, brief, describe_os_error
from trackeval.registry.stores import MlflowUris
from trackeval.utils.files import write_text
from trackeval.utils.progress import log

_UNFINISHED = "The job ended before there was a verdict. See its log; did it run out of memory?"


def evaluate_checkpoints() -> int:
    folder = runner.make_folder()
    for name in [n for n, v in os.environ.items() if not v and n.startswith(("MLFLOW_", "WANDB_"))]:
        del os.environ[name]  # A secret that is not set arrives as an empty variable.
    job, results = JobResult(optional("pipeline"), reasons=[_UNFINISHED]), list[JobResult]()
    _record([job], folder)
    with runner.commands_stopped(), _warnings() as warnings, _as_failure_of(job), kept_samples():
        _try_each(results, folder)
        job.exit_code = 0
    results += [job] if job.exit_code and not results else []
    _record(results, folder)
    for warning in dict.fromkeys(warnings):
        runner.annotate("warning", warning)
    for result in results:
        said = " ".join([*result.reasons, result.consequence]).strip()
        level = "error" if result.exit_code else "notice"
        runner.annotate(level, f"{result.checkpoint}: {result.verdict.upper()}. {said}")
    return job.exit_code or (outputs.worst(results).exit_code if results else 0)


def _try_each(results: list[JobResult], folder: Path) -> None:
    """Judge the checkpoints in turn, so that each meets the champion as the last one left it."""
    inputs = read_inputs()
    if shows_samples():  # Without a name, the folder is not uploaded.
        runner.set_outputs({"artifact": folder.name})
    job = prepare_job(inputs)
    candidates = find_candidates(inputs, job.policy.settings, MlflowUris(job.registry_uri))
    for each in candidates:
        remarks = [remark for remark in (job.policy_change, each.why) if remark]
        results.append(JobResult(each.name, reasons=[_UNFINISHED], remarks=remarks))
    for index, (candidate, result) in enumerate(zip(candidates, results, strict=True), 1):
        _record(results, folder)  # Should the process be killed, this is what gets published.
        name = re.sub(r"[^A-Za-z0-9.-]+", "_", candidate.name)[-80:]
        with _as_failure_of(result):
            job.run(candidate, folder / f"{index}-{name}", result)
        if result.exit_code == INTERRUPTED:
            break


def _record(results: Sequence[JobResult], folder: Path) -> None:
    write_text(folder / JOB_SUMMARY, outputs.markdown(results).encode(errors="replace").decode())
    runner.set_outputs(outputs.as_outputs(results))


@contextmanager
def _as_failure_of(result: JobResult) -> Iterator[None]:
    # GitHub cancels with SIGINT, which a process that was started in the background ignores.
    stopping = (signal.SIGINT, signal.SIGTERM)
    former = {each: signal.signal(each, signal.default_int_handler) for each in stopping}
    try:
        yield
    except TrackevalError as error:
        result.reasons, result.exit_code = [str(error)], error.exit_code
    except KeyboardInterrupt:
        result.reasons, result.exit_code = ["The job was stopped."], INTERRUPTED
    except OSError as error:
        result.reasons = [describe_os_error(error)]
    except (Exception, SystemExit) as error:  # The user's `sys.exit(0)` must not pass the job.
        if os.environ.get("TRACKEVAL_DEBUG") and isinstance(error, Exception):
            raise
        result.reasons = [f"Unexpected {brief(error)}. Set TRACKEVAL_DEBUG=1 for the traceback."]
    finally:
        for each, handler in former.items():
            signal.signal(each, handler)


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """Hold the warnings back until they can be annotations."""
    messages: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            messages.append(record.getMessage())

    log.addHandler(handler := Collector(logging.WARNING))
    try:
        yield messages
    finally:
        log.removeHandler(handler)
