"""`--reevaluate`: the baseline's weights, with their own recipe, on a pipeline's data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trackeval.commands.job import Job
from trackeval.commands.pipeline_file import read_pipeline
from trackeval.commands.run import run_pipeline
from trackeval.config.pipeline import Load
from trackeval.errors import TrackevalError, UsageError
from trackeval.runs.manifest import ModelCard, ModelInfo
from trackeval.runs.run import CODE, StoredRun
from trackeval.serving import trust
from trackeval.utils.progress import Progress
from trackeval.utils.secrets import expand_known


@dataclass(frozen=True)
class Reevaluation:
    """The pipeline that scores a baseline which is not comparable as it is."""

    pipeline: Path
    overrides: Sequence[str] = ()

    @classmethod
    def of(cls, pipeline: Path | None, overrides: Sequence[str] = ()) -> "Reevaluation | None":
        """A mistake in the pipeline shows now, even if it is never run."""
        if overrides and not pipeline:
            raise UsageError(
                f"Unexpected {overrides[0]!r}: KEY=VALUE applies only with --reevaluate."
            )
        if pipeline is None:
            return None
        read_pipeline(pipeline, overrides, checkpoint="baseline")
        return cls(pipeline, overrides)

    def of_run(
        self, baseline: StoredRun, registry_uri: str | None, progress: Progress
    ) -> StoredRun:
        model = baseline.manifest.model
        checkpoint = expand_known(model.path or "")
        if not model.digest or not Path(checkpoint).exists():
            where = f"are no longer at {checkpoint}" if model.digest else "were never recorded"
            raise TrackevalError(
                f"{baseline.reference}: cannot be evaluated again, since its weights {where}. "
                "Run the pipeline on them yourself, and name that run as the baseline."
            )
        return self.of_checkpoint(checkpoint, model, registry_uri, progress)

    def of_checkpoint(
        self,
        checkpoint: str,
        model: ModelCard | None,
        registry_uri: str | None,
        progress: Progress,
    ) -> StoredRun:
        """`model` is an earlier run's account of the weights; else the pipeline's holds."""
        config = read_pipeline(self.pipeline, self.overrides, checkpoint=checkpoint)
        pipeline = config.settings
        whole = pipeline.load.model_copy(update={"passage_checkpoint": None, "base": None})
        changes: dict[str, Any] = {"registration": None, "load": whole}
        if model and model.digest:
            changes["load"] = _recorded_load(pipeline.load, model)
            data = pipeline.data.model_dump(exclude_unset=True, exclude={"classes", "preprocess"})
            changes["data"] = pipeline.data.model_validate(data)
        config = replace(config, settings=pipeline.model_copy(update=changes))
        card = model if "data" in changes else None
        fresh = run_pipeline(Job(config, registry_uri=registry_uri, card=card), progress)
        if card and not _has_code_of(card, fresh.manifest.model):
            raise TrackevalError(
                f"{checkpoint} was evaluated with other code than {card.recipe.architecture} has "
                "now, so this would not be the baseline's result. To run the code that a version "
                "stores, add load.allow_code=true; or name a copy of the old code with "
                f"load.architecture=… (a run keeps one in {CODE}/)."
            )
        return fresh


def _has_code_of(earlier: ModelCard, now: ModelInfo) -> bool:
    if earlier.user_code and now.user_code:
        return earlier.user_code.files == now.user_code.files
    return getattr(earlier, "code", None) in (None, now.code)


def _recorded_load(load: Load, model: ModelCard) -> Load:
    """Take from the pipeline only what stored data may not supply: code, and unusual arguments."""
    from trackeval.loading.architectures import is_storable, portable_name

    recipe = model.recipe
    named, recorded = load.architecture, recipe.architecture or ""
    # A live model's class was never named by a reference, so only the pipeline can build it.
    same_code = named and (portable_name(named) == recorded or recorded.startswith("live:"))
    unusual = [name for name, value in recipe.args.items() if not is_storable(name, value)]
    return Load(
        checkpoint=load.checkpoint,
        architecture=load.architecture if same_code else None,
        args=load.args
        if recorded.startswith("live:")
        else {n: load.args[n] for n in unusual if n in load.args},
        allow_pickle=load.allow_pickle,
        allow_code=load.allow_code or trust.was_run_here(model),
        upload_code=load.upload_code,
        extra_files=load.extra_files if same_code else [],
    )
