"""The demo's steps: the ordinary commands, one after another, on a small project."""

from contextlib import chdir
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from trackeval.cli.history import render_history
from trackeval.cli.progress import ConsoleProgress
from trackeval.cli.render import line, render_trackers
from trackeval.cli.render_decisions import render_promotion
from trackeval.cli.terminal import Terminal
from trackeval.commands.alias import alias_history
from trackeval.commands.demo.project import TRAINING_IMAGES, claim_folder, train_models
from trackeval.commands.load import load
from trackeval.commands.promote import promote
from trackeval.commands.report import write_report
from trackeval.commands.run import run_pipeline
from trackeval.config.policy import read_policy
from trackeval.engine.job import Job
from trackeval.engine.pipeline_file import read_pipeline
from trackeval.promotion.baseline import Baselines
from trackeval.promotion.reevaluate import Reevaluation
from trackeval.registry.references import parse_alias
from trackeval.registry.stores import MlflowUris
from trackeval.runs.suite import StoredSuite, open_folder
from trackeval.utils.numbers import number, span
from trackeval.utils.progress import Progress

_ALIAS = "models:/digits@champion"
_STORE = "sqlite:///.trackeval/mlflow.db"  # Named, so that no MLFLOW_… variable redirects the demo.
_STORY = {
    "first": "1. A first model. With no champion yet, the policy's floor decides.",
    "worse": "2. A worse model. It clears the floor, but not the champion.",
    "better": "3. A better model.",
    "sensitive": "4. A model that is better still on clean images, in a suite with noisy ones.",
}


class _Brief(ConsoleProgress):
    def decided(self, settings: object) -> None:
        """Show no settings, since all of the demo's runs have the same."""


def run_demo(folder: Path, terminal: Terminal) -> dict[str, Any]:
    console, progress = terminal.out, _Brief(terminal.err)

    def announce(text: str, *commands: str) -> None:
        console.print()
        console.print(Text(text, "bold"), soft_wrap=True)
        for command in commands:
            console.print(Text(f"$ trackeval {command}", "cyan"), soft_wrap=True)

    claim_folder(folder)
    announce(f"Training four small models on handwritten digits, in {folder}/")
    runs, promotions, alias = [], [], parse_alias(_ALIAS)
    with chdir(folder):
        with progress.phase("training"):
            train_models(Path())
        for name in TRAINING_IMAGES:
            checkpoint, out = f"checkpoints/{name}.pt", f"runs/{name}"
            announce(_STORY[name], f"run digits.yaml --checkpoint {checkpoint} --out {out}")
            run = run_pipeline(
                Job(read_pipeline("digits.yaml", checkpoint=checkpoint), Path(out)), progress
            )
            _render_accuracy(console, run)
            console.print(
                Text(f"$ trackeval promote {out} --to {_ALIAS} --policy policy.yaml", "cyan"),
                soft_wrap=True,
            )
            done, _ = promote(run, alias, read_policy("policy.yaml"), Baselines(progress, _STORE))
            render_promotion(console, done)
            promotions.append(done.to_dict())
            runs.append(run.to_dict())
        announce(_STORY["sensitive"], "run release.yaml --out runs/sensitive")
        suite = _try_suite(console, progress)
        command = "report runs/worse --baseline runs/first --policy policy.yaml --out report.html"
        announce(
            "5. Who held the alias, and why the second model was refused.", f"history {_ALIAS}"
        )
        render_history(console, alias_history(alias, MlflowUris(_STORE)))
        console.print()
        console.print(Text(f"$ trackeval {command}", "cyan"), soft_wrap=True)
        worse, policy = open_folder(Path("runs/worse")), Path("policy.yaml")
        report = write_report(worse, Path("report.html"), "runs/first", policy, Baselines(progress))
        line(console, "report", f"open {folder / 'report.html'} in a browser")
        render_trackers(console, runs[-1])
        announce("6. Production loads the champion, and asks it about an image.")
        prediction = _ask_champion(console)
    return {
        "path": str(folder.absolute()),
        "runs": runs,
        "promotions": promotions,
        "suite": suite,
        "report": report["path"],
        "prediction": prediction,
    }


def _render_accuracy(console: Console, stored: StoredSuite) -> None:
    for run in stored.runs:
        where = f" on {run.manifest.set_name}" if run.manifest.suite else ""
        interval = span(run.intervals["accuracy"])
        line(console, "accuracy", f"{number(run.metrics['accuracy'])} ({interval}){where}")


def _try_suite(console: Console, progress: Progress) -> dict[str, Any]:
    """Run the suite and try to promote it, which scores the champion on the noisy set first."""
    pipeline, out = Path("release.yaml"), Path("runs/sensitive")
    suite = run_pipeline(Job(read_pipeline(pipeline), out), progress)
    _render_accuracy(console, suite)
    command = f"promote {out} --to {_ALIAS} --policy policy.yaml --reevaluate {pipeline}"
    console.print(Text(f"$ trackeval {command}", "cyan"), soft_wrap=True)
    baselines = Baselines(progress, _STORE, Reevaluation(pipeline))
    done, _ = promote(suite, parse_alias(_ALIAS), read_policy("policy.yaml"), baselines)
    render_promotion(console, done)
    return suite.to_dict() | {"promotion": done.to_dict()}


def _ask_champion(console: Console) -> dict[str, Any]:
    image = min(Path("val/seven").iterdir()).as_posix()
    call = f'trackeval.load("{_ALIAS}", allow_code=True).predict(["{image}"])'
    console.print(Text(f">>> {call}", "cyan"), soft_wrap=True)
    champion = load(_ALIAS, MlflowUris(_STORE), Progress(), allow_code=True)
    (answer,) = champion.predict([image])
    line(
        console, "prediction", f"{answer['label']}, with confidence {number(answer['confidence'])}"
    )
    return {"image": image, **answer}
