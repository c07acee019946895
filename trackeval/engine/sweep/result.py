"""A sweep's result, put together from what it has left on disk."""

from pathlib import Path
from typing import Any

from trackeval.engine.sweep.curve import training_step
from trackeval.engine.sweep.state import read_sweep_state
from trackeval.engine.sweep.targets import Target
from trackeval.gating.leaderboard import leaderboard
from trackeval.runs.suite import open_folder


def read_result(folder: Path, *, watched: bool) -> dict[str, Any]:
    state = read_sweep_state(folder)
    runs, shown = [open_folder(folder / name) for name in state["runs"]], []
    for run, entry in zip(runs, state["runs"].values(), strict=True):
        run.version = entry["registered"]
        known = {name: entry[name] for name in ("checkpoint", "reused")}
        shown.append(run.to_dict() | known | {"step": training_step(run.first)})
    # A trainer deletes its worse checkpoints, sometimes while they are being read.
    failed = [e for e in state["failed"] if not (watched and Target(e["checkpoint"]).is_gone)]
    metric, places = leaderboard(runs)
    by_id = {each["id"]: each for each in shown}
    board = [
        {name: by_id[place["id"]][name] for name in ("checkpoint", "step", "path", "status")}
        | place
        for place in places
    ]
    return {
        "path": str(folder),
        "runs": shown,
        "failed": failed,
        "metric": metric,
        "leaderboard": board,
    }
