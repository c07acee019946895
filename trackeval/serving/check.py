"""Loading a downloaded version in a process and a folder of its own, and trying it on a run.

There it sees neither the user's working directory nor the modules that were imported from it.
"""

import json
import os
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Literal

from trackeval.errors import TrackevalError, brief, listing
from trackeval.predict.card import VersionCard
from trackeval.predict.documents import JsonModel
from trackeval.runs.run import StoredRun
from trackeval.serving.requirements import requirements

_SECONDS = 1800
_EXACT, _ROUGH = 2e-3, 0.1  # Of a probability; the second for half precision and nvJPEG.


class LoadCheck(JsonModel):
    """What became of loading a version afresh."""

    result: Literal["reproduced", "not_tried", "not_loadable", "failed"]
    reason: str = ""
    samples: int = 0


def check_in_new_process(folder: Path, run: StoredRun, *, allow_code: bool) -> LoadCheck:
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


def _check(folder: Path, run: StoredRun, allow_code: bool) -> LoadCheck:
    card = VersionCard.find(folder)
    assert card is not None
    try:
        for line in requirements(run.manifest, card):
            metadata.version(line.partition("==")[0])
        from trackeval.predict.runtime import is_out_of_memory
        from trackeval.serving.model import CodeNotAllowedError, ServedModel
    except ImportError as error:
        return LoadCheck(result="not_tried", reason=f"{error.name or 'torch'} is not installed")
    how = run.manifest.evaluate
    exact = how and how.precision == "fp32" and how.decoder != "nvJPEG"
    try:
        model = ServedModel(card, allow_code=allow_code)
        found = model.reproduce(run, _EXACT if exact else _ROUGH)
    except CodeNotAllowedError as error:
        reason = f"{error}, which has not been run on this machine; --allow-code permits it"
        return LoadCheck(result="not_tried", reason=reason)
    except (TrackevalError, RuntimeError, MemoryError) as error:
        if is_out_of_memory(error.__cause__ or error):
            return LoadCheck(result="not_tried", reason="it does not fit this machine's memory")
        reason = brief(error).replace(f"{folder}{os.sep}", "")
        if isinstance(error.__cause__, FileNotFoundError):
            reason += ". List the files that the architecture reads in load.extra_files"
        return LoadCheck(result="failed", reason=reason)
    if found.differences:
        return LoadCheck(
            result="failed", reason=listing(found.differences, 1), samples=found.samples
        )
    if not found.samples:
        reason = "it loads, but none of the run's samples is at hand"
        return LoadCheck(result="not_tried", reason=reason)
    return LoadCheck(result="reproduced", samples=found.samples)


if __name__ == "__main__":
    _folder, _run, _allow_code, _answer = json.loads(sys.argv[1])
    _found = _check(Path(_folder), StoredRun(Path(_run)), _allow_code)
    Path(_answer).write_text(_found.model_dump_json(), encoding="utf-8")
    os._exit(0)  # Taking torch down costs most of a second.
