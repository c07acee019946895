"""Loading a downloaded version in a process and a folder of its own, and trying it on a run.

There it sees neither the user's working directory nor the modules that were imported from it.
An MLflow model is loaded by MLflow, with the code that it carries, as production loads it.
"""

import gc
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from trackeval.errors import brief, listing
from trackeval.predict.card import MLMODEL, VersionCard
from trackeval.predict.documents import JsonModel
from trackeval.predict.errors import blamed_on
from trackeval.predict.interface import Interface
from trackeval.promotion.requirements import requirements
from trackeval.runs.run import StoredRun
from trackeval.tasks import task_that_serves
from trackeval.tasks.example import TOLERANCE, as_stored, differences, example_input
from trackeval.tasks.reproduction import Reproduction
from trackeval.tasks.servable import interface_of

_SECONDS = 1800
_ROUGH = 0.1  # The tolerance of a probability, for half precision and nvJPEG.


class LoadCheck(JsonModel):
    """What became of loading a version afresh."""

    result: Literal["reproduced", "external", "not_tried", "not_loadable", "failed"]
    reason: str = ""
    samples: int = 0


def check_in_new_process(folder: Path, run: StoredRun, *, allow_code: bool) -> LoadCheck:
    """Load the version in `folder` and try it on the run's samples. A crash is a failure."""
    _free_the_gpu()
    ours = str(Path(__file__).parents[2])
    search = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), ours]))
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "answer.json")
        job = json.dumps([str(folder.absolute()), str(run.path), allow_code, str(answer)])
        try:
            done = subprocess.run(
                [sys.executable, "-m", __name__, job],
                cwd=scratch,
                env=os.environ | {"PYTHONPATH": search},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return LoadCheck(result="failed", reason="it gave no answer within 30 minutes")
        if answer.is_file():
            return LoadCheck.model_validate_json(answer.read_bytes())
    last = done.stderr.strip().rpartition("\n")[2][:300]
    reason = f"the process that loaded it ended with the code {done.returncode}. {last}"
    return LoadCheck(result="failed", reason=reason.strip().rstrip("."))


def _free_the_gpu() -> None:
    """Give back the memory of the models that this process has evaluated, which torch keeps."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


def _check(folder: Path, run: StoredRun, allow_code: bool) -> LoadCheck:
    card = VersionCard.find(folder)
    assert card is not None
    try:
        for line in requirements(run.manifest, card):
            metadata.version(line.partition("==")[0])
        from trackeval.predict.runtime import is_out_of_memory
        from trackeval.promotion.stored_model import CodeNotAllowedError
    except ImportError as error:
        return LoadCheck(result="not_tried", reason=f"{error.name or 'torch'} is not installed")
    try:
        return _load_and_compare(folder, card, run, allow_code)
    except CodeNotAllowedError as error:
        reason = f"{error}, which has not been run on this machine; --allow-code permits it"
        return LoadCheck(result="not_tried", reason=reason)
    except Exception as error:  # The version's own code has error classes of its own.
        if is_out_of_memory(error.__cause__ or error):
            return LoadCheck(result="not_tried", reason="it does not fit this machine's memory")
        reason = brief(error).removeprefix("TrackevalError: ").replace(f"{folder}{os.sep}", "")
        if isinstance(error.__cause__, FileNotFoundError):
            reason += ". List the files that the architecture reads in load.extra_files"
        return LoadCheck(result="failed", reason=reason)


def _load_and_compare(
    folder: Path, card: VersionCard, run: StoredRun, allow_code: bool
) -> LoadCheck:
    # Our own loader goes first, since it refuses code that is not allowed, and MLflow would run it.
    found, own_answer = _try_directly(card, run, allow_code)
    gc.collect()  # The next copy of the model needs the memory.
    answers = [own_answer]
    if MLMODEL in card.added:
        answers.append(_answer_through_mlflow(folder, interface_of(card.task, card)))
    recorded = card.example_answer or _recorded_in_run(run, card)
    # Without a record, production must answer as the predictor that reproduced the samples.
    if isinstance(expected := recorded or own_answer, dict):
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
            tolerance = TOLERANCE if card.precision == "fp32" else _ROUGH
            found.differences += differences(answer, expected, tolerance)
    if found.differences:
        reason = listing(found.differences, 1)
        return LoadCheck(result="failed", reason=reason, samples=found.samples)
    if not found.samples and not recorded:
        reason = (
            "it loads, but none of the run's samples is at hand, and the run did not record its "
            "answer to the input example; promote where the data is, or evaluate it again"
        )
        return LoadCheck(result="not_tried", reason=reason)
    return LoadCheck(result="reproduced", samples=found.samples)


def _try_directly(
    card: VersionCard, run: StoredRun, allow_code: bool
) -> tuple[Reproduction, dict[str, Any] | Exception]:
    """Load the version as `trackeval.load` does, and give it the run's samples and the example."""
    from trackeval.promotion.stored_model import load_stored

    model, how = load_stored(card, allow_code=allow_code), run.manifest.evaluate
    exact = how and how.precision == "fp32" and how.decoder != "nvJPEG"
    with blamed_on("Running the model"):
        found = task_that_serves(card.task, card).reproduce(
            model.predictor, run, TOLERANCE if exact else _ROUGH
        )
    return found, _attempt(lambda: model.predict([example_input(model.interface)])[0])


def _answer_through_mlflow(folder: Path, interface: Interface) -> dict[str, Any] | Exception:
    import mlflow.pyfunc

    from trackeval.promotion.mlflow_model import example_request

    model = mlflow.pyfunc.load_model(str(folder), suppress_warnings=True)
    return _attempt(lambda: model.predict(example_request(interface)).to_dict("records")[0])


def _attempt(predict: Callable[[], dict[str, Any]]) -> dict[str, Any] | Exception:
    """Return the answer or the error. An error counts only if the example is known to work."""
    try:
        return as_stored(predict())
    except Exception as error:
        return error


def _recorded_in_run(run: StoredRun, card: VersionCard) -> dict[str, Any] | None:
    """Return the run's answer to the input example, for a version that recorded none."""
    model = run.manifest.model
    same_example = (model.image_size, model.tensors) == (card.image_size, card.tensors)
    return model.example_answer if same_example else None


if __name__ == "__main__":
    _folder, _run, _allow_code, _answer = json.loads(sys.argv[1])
    _found = _check(Path(_folder), StoredRun(Path(_run)), _allow_code)
    Path(_answer).write_text(_found.model_dump_json(), encoding="utf-8")
    os._exit(0)  # Taking torch down costs most of a second.
