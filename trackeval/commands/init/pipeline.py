"""`init`: a pipeline file and a policy for a checkpoint and its data, each guess marked."""

import os
from pathlib import Path
from typing import Any

from trackeval.commands.init.policy import save_proposal
from trackeval.commands.init.schemas import FOLDER, modeline, write_schemas
from trackeval.config.pipeline import Pipeline
from trackeval.config.reader import ResolvedConfig
from trackeval.config.yaml import GUESS, flow
from trackeval.distributed.group import ProcessGroup
from trackeval.engine.evaluation import Evaluation
from trackeval.engine.job import Job
from trackeval.engine.measure import measure
from trackeval.engine.stages import load, open_data
from trackeval.errors import TrackevalError
from trackeval.gating.equal_models import EqualModels
from trackeval.gating.proposal import Proposal, add_guesses, propose
from trackeval.tasks import scoring_for
from trackeval.usercode.references import is_file_reference
from trackeval.utils.files import write_text
from trackeval.utils.progress import Progress, log

_LISTED_CLASSES = 100


def write_pipeline(
    config: ResolvedConfig[Pipeline], path: Path, progress: Progress
) -> dict[str, Any]:
    if path.exists():
        raise TrackevalError(f"{path} already exists. Remove it, or choose another --out.")
    policy = path.with_name("policy.yaml")
    if path == policy:
        raise TrackevalError(f"{path} is the name of the policy. Choose another --out.")
    job, group = Job(config), ProcessGroup()
    evaluation = open_data(job, load(job, group, progress), group, progress)
    measured = measure(evaluation, group, progress)
    write_text(
        path,
        _pipeline_text(evaluation, measured.run.manifest.data.group if measured else None, path),
    )
    written: dict[str, Any] = {"pipeline": str(path.absolute()), "policy": str(policy.absolute())}
    if policy.exists():
        log.warning(f"{policy} already exists and was left as it is.")
    else:
        with progress.phase("trying margins"):
            written |= save_proposal(_proposal(evaluation, measured), policy)
    return written | {
        "schemas": [str(each.absolute()) for each in write_schemas(path.parent / FOLDER)],
        "samples": evaluation.data.info.samples,
        "guesses": evaluation.manifest.to_dict()["guesses"],
    }


def _proposal(evaluation: Evaluation, measured: EqualModels | None) -> Proposal:
    if measured:
        return propose({None: measured})
    manifest, samples = evaluation.manifest, evaluation.data.info.samples or 1000
    headline = scoring_for(manifest).headline or evaluation.metrics[0]
    add_guesses(proposal := Proposal(), None, headline, samples, len(manifest.classes))
    return proposal


def _pipeline_text(evaluation: Evaluation, group: str | None, path: Path) -> str:
    config, manifest = evaluation.config, evaluation.manifest
    stored, classes = config.stored(), manifest.model.recipe.classes or []
    tree = config.given()
    tree = {"name": Path.cwd().name or "trackeval", "task": stored["task"], **tree}
    names = [metric.name for metric in evaluation.metrics]
    tree.setdefault("summarize", {}).setdefault("metrics", names)
    track = config.settings.track
    trackers: dict[str, Any] = {name: {} for name in ("mlflow", "wandb") if getattr(track, name)}
    tree["track"] = trackers | tree.get("track", {}) if trackers else "none"
    notes: dict[str, list[str]] = {"load": [], "data": []}
    for setting in manifest.guesses:
        if setting.name != "device":
            section = "load" if setting in evaluation.model.loaded.settings else "data"
            mark = f"{GUESS} " if setting.guessed else ""
            notes[section].append(f"{mark}{setting.name}: {setting.value} ({setting.source})")
        if (
            setting.guessed
            and setting.name == "classes"
            and len(set(classes)) == len(classes)
            and len(classes) <= _LISTED_CLASSES
        ):
            tree["data"]["classes"] = classes
        if setting.guessed and setting.name == "preprocessing":
            tree["data"]["preprocess"] = _as_settings(
                manifest.model.recipe.preprocess, tree["data"]
            )
    if group and not manifest.data.group:
        tree["data"]["group"] = group
        why = "rows with one value seem to belong together, so they are not independent"
        notes["data"].append(f"{GUESS} group: {group} ({why})")
    lines = [modeline("pipeline"), f"# Run with: trackeval run {path.name}"]
    lines.append("# Paths are relative to this file.")
    for name, value in tree.items():
        if not isinstance(value, dict):
            lines.append(f"{name}: {flow(value)}")
            continue
        lines += ["", f"{name}:", *(f"  # {' '.join(n.split())}" for n in notes.get(name, []))]
        lines += [f"  {key}: {flow(_relative(item, path))}" for key, item in value.items()]
    return "\n".join(lines) + "\n"


def _as_settings(preprocess: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
    found = {name: value for name, value in preprocess.items() if value and value != "border"}
    return found | dict(data.get("preprocess", {}))


def _relative(value: Any, pipeline: Path) -> Any:
    if isinstance(value, list):
        return [_relative(item, pipeline) for item in value]
    is_path = isinstance(value, str) and Path(value).is_absolute()
    if is_path and (Path(value).exists() or is_file_reference(value)):
        return Path(os.path.relpath(value, pipeline.absolute().parent)).as_posix()
    return value
