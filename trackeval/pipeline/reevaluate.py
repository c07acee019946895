"""`--reevaluate`: the baseline's weights, with their own recipe, on a pipeline's data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trackeval.config.reader import read_pipeline
from trackeval.config.schema import Load, Preprocess
from trackeval.errors import TrackevalError
from trackeval.pipeline.stages import run_pipeline
from trackeval.runs.run import Run
from trackeval.support.progress import Progress
from trackeval.support.secrets import expand_known


@dataclass(frozen=True)
class Reevaluation:
    pipeline: Path
    overrides: Sequence[str] = ()

    def of_run(self, baseline: Run, registry_uri: str | None, progress: Progress) -> Run:
        model = baseline.manifest["model"]
        checkpoint = expand_known(model.get("path") or "")
        if not model["digest"] or not Path(checkpoint).exists():
            where = f"are no longer at {checkpoint}" if model["digest"] else "were never recorded"
            raise TrackevalError(
                f"{baseline.reference}: cannot be evaluated again, since its weights {where}. "
                "Run the pipeline on them yourself, and name that run as the baseline."
            )
        return self.of_checkpoint(checkpoint, model, registry_uri, progress)

    def of_checkpoint(
        self,
        checkpoint: str,
        model: Mapping[str, Any] | None,
        registry_uri: str | None,
        progress: Progress,
    ) -> Run:
        """`model` is an earlier run's account of the weights; else the pipeline's holds."""
        config = read_pipeline(self.pipeline, self.overrides, checkpoint=checkpoint)
        pipeline = config.settings
        whole = pipeline.load.model_copy(update={"passage_checkpoint": None})
        changes: dict[str, Any] = {"registration": None, "load": whole}
        if model and model["digest"]:
            changes["load"] = _own_load(pipeline.load, model["recipe"])
            changes["data"] = pipeline.data.model_copy(
                update={"classes": None, "preprocess": Preprocess()}
            )
        config = replace(config, settings=pipeline.model_copy(update=changes))
        card = model if "data" in changes else None
        return run_pipeline(config, None, progress, registry_uri, card)


def _own_load(load: Load, recipe: Mapping[str, Any]) -> Load:
    """Take from the pipeline only what stored data may not supply: code, and unusual arguments."""
    from trackeval.checkpoints.architectures import is_storable, portable_name

    named, recorded = load.architecture, recipe["architecture"]
    # A live model's class was never named by a reference, so only the pipeline can build it.
    same_code = named and (portable_name(named) == recorded or recorded.startswith("live:"))
    unusual = [name for name, value in recipe["args"].items() if not is_storable(name, value)]
    return Load(
        checkpoint=load.checkpoint,
        architecture=load.architecture if same_code else None,
        args=load.args
        if recorded.startswith("live:")
        else {n: load.args[n] for n in unusual if n in load.args},
        allow_pickle=load.allow_pickle,
    )
