"""`sweep.json`: how many checkpoints a run's sweep tried, which a gate must allow for."""

from pathlib import Path

from pydantic import PositiveInt

from trackeval.predict.documents import JsonModel
from trackeval.predict.text_files import read_json
from trackeval.runs.migrations import FORMAT
from trackeval.runs.suite import stored_in
from trackeval.utils.files import write_json

SWEEP_STATE = ".sweep.json"  # In the sweep's own folder.
_SIZE = "sweep.json"


class _Size(JsonModel):
    size: PositiveInt


def write_sweep_size(folder: Path, size: int) -> None:
    write_json(folder / _SIZE, {"format": FORMAT, "size": size})


def sweep_size(folder: Path) -> int:
    """Count the checkpoints in a run's sweep, even one that is still going. Without one, 1."""
    own, state = folder / _SIZE, folder.resolve().parent / SWEEP_STATE
    recorded = _Size.parse(read_json(own), own).size if own.is_file() else 1
    runs = read_json(state).get("runs", {}) if state.is_file() else {}
    return max(recorded, len(runs) if folder.resolve().name in runs else 1)


def swept_weights(folder: Path) -> set[str]:
    """Return the digests of the weights in the sweep that a run, or a set of a suite, is in."""
    sweeps = (each for each in folder.resolve().parents[:2] if (each / SWEEP_STATE).is_file())
    runs = (run for sweep in sweeps for stored in stored_in(sweep) for run in stored.runs)
    return {digest for run in runs if (digest := run.manifest.model.digest)}
