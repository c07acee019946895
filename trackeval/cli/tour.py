"""`demo`: the ordinary commands, one after another, on a small project."""

from pathlib import Path
from typing import Any

from rich.text import Text

from trackeval.cli.progress import ConsoleProgress
from trackeval.cli.render import render_run
from trackeval.cli.terminal import Terminal
from trackeval.config.reader import read_pipeline
from trackeval.demo.project import claim_folder, train_models
from trackeval.pipeline.stages import run_pipeline


def tour(folder: Path, terminal: Terminal) -> dict[str, Any]:
    progress = ConsoleProgress(terminal.err)
    claim_folder(folder)
    with progress.phase("training"):
        train_models(folder)
    runs = []
    for name in ("first", "better"):
        checkpoint = folder / "checkpoints" / f"{name}.pt"
        command = f"trackeval run {folder / 'digits.yaml'} --checkpoint {checkpoint}"
        terminal.out.print(Text(f"\n$ {command}", "bold"), soft_wrap=True)
        config = read_pipeline(folder / "digits.yaml", checkpoint=checkpoint)
        runs.append(run_pipeline(config, folder / "runs" / name, progress))
        render_run(terminal.out, runs[-1])
    return {"path": str(folder.absolute()), "runs": [run.to_dict() for run in runs]}
