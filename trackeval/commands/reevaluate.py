"""`--reevaluate`: the baseline's weights, with their own recipe, on a pipeline's data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trackeval.commands.job import Job
from trackeval.commands.pipeline_file import read_pipeline
from trackeval.commands.run import dry_run, run_job, run_pipeline
from trackeval.config.documents import Document
from trackeval.config.pipeline import Load, Pipeline, Track
from trackeval.config.reader import ResolvedConfig, apply_overrides, to_document
from trackeval.errors import TrackevalError, UsageError, brief, listing
from trackeval.runs.manifest import ModelCard, ModelInfo
from trackeval.runs.run import CODE, StoredRun
from trackeval.serving import trust
from trackeval.utils.progress import Progress, log
from trackeval.utils.secrets import expand_known

_RECIPE_KEYS = {
    "load": ("architecture", "args", "weights", "outputs"),
    "data": ("classes", "preprocess"),
}
_HARMLESS_GUESSES = ("labels", "class")  # They are of the data, or checked against the weights.


@dataclass(frozen=True)
class Reevaluation:
    """The pipeline that scores a baseline which is not comparable as it is."""

    pipeline: Path
    overrides: Sequence[str] = ()
    same_recipe: bool = False
    """The user's word that a baseline with no recipe on record has the pipeline's."""
    stated: Sequence[str] = ()
    """The overrides that are the user's word on that baseline's recipe."""

    @classmethod
    def of(
        cls, pipeline: Path | None, overrides: Sequence[str] = (), same_recipe: bool = False
    ) -> "Reevaluation | None":
        """A mistake in the pipeline shows now, even if it is never run."""
        if (overrides or same_recipe) and not pipeline:
            word = overrides[0] if overrides else "--same-recipe"
            raise UsageError(f"Unexpected {word!r}: it applies only with --reevaluate.")
        if pipeline is None:
            return None
        read_pipeline(pipeline, overrides, checkpoint="baseline")
        return cls(pipeline, overrides, same_recipe, [o for o in overrides if _recipe_keys([o])])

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
        """`model` is an earlier run's account of the weights, if there is one."""
        config = self._config(checkpoint)
        if not (model and model.digest):
            config = config if self.same_recipe else self._unrecorded(config, registry_uri)
            return run_pipeline(Job(config, registry_uri=registry_uri), progress)
        self.warn_if_ignored(checkpoint)
        config = _with_recipe(config, _recorded_load(config.settings.load, model), {})
        fresh = run_pipeline(Job(config, registry_uri=registry_uri, card=model), progress)
        if not _has_code_of(model, fresh.manifest.model):
            raise TrackevalError(
                f"{checkpoint} was evaluated with other code than {model.recipe.architecture} has "
                "now, so this would not be the baseline's result. To run the code that a version "
                "stores, add load.allow_code=true; or name a copy of the old code with "
                f"load.architecture=… (a run keeps one in {CODE}/)."
            )
        return fresh

    def warn_if_ignored(self, baseline: str) -> None:
        """The architecture and its arguments may be needed to find the recorded code."""
        if keys := _recipe_keys(self.stated) - {"architecture", "args"}:
            log.warning(
                f"{baseline} has its own recipe on record, which holds: the override of "
                f"{listing(sorted(keys))} does not apply to it."
            )

    def _config(self, checkpoint: str) -> ResolvedConfig[Pipeline]:
        config = read_pipeline(self.pipeline, self.overrides, checkpoint=checkpoint)
        whole = config.settings.load.model_copy(update={"passage_checkpoint": None, "base": None})
        return _changed(config, registration=None, load=whole)

    def _unrecorded(
        self, config: ResolvedConfig[Pipeline], registry_uri: str | None
    ) -> ResolvedConfig[Pipeline]:
        """What the baseline's files and the user say. The pipeline's recipe is the candidate's."""
        load, data, stated = config.settings.load, config.settings.data, _recipe_keys(self.stated)
        unsaid = {key for key in _RECIPE_KEYS["load"] if key not in stated}
        bare = Load(**load.model_dump(exclude_unset=True, exclude=unsaid))
        given = _document(self.stated).tree.get("data", {})
        said = {key: getattr(data, key) for key in given}
        if isinstance(given.get("preprocess"), dict):
            said["preprocess"] = said["preprocess"].model_dump(include=set(given["preprocess"]))
        own = _with_recipe(config, bare, said)
        if (problem := _why_unsound(own, registry_uri)) is None:
            return own
        # Stating what differs from the pipeline's recipe says that the rest does not.
        needs_preprocess = "preprocess" in data.model_dump(exclude_defaults=True)
        if stated and ("preprocess" in stated or not needs_preprocess):
            return config
        raise TrackevalError(
            f"{load.checkpoint} has no recipe on record, and its files do not settle it: "
            f"{problem}. On a guess it could look worse than it is. State how it was trained after "
            "--reevaluate PIPELINE, with data.preprocess=… and whichever of load.architecture, "
            "load.args and data.classes differ from the pipeline's; or, if none does, add "
            "--same-recipe (in the action, `same-recipe: true`)."
        )


def _document(overrides: Sequence[str]) -> Document:
    apply_overrides(document := to_document(None), overrides)
    return document


def _recipe_keys(overrides: Sequence[str]) -> set[str]:
    tree = _document(overrides).tree
    return {k for part, keys in _RECIPE_KEYS.items() for k in keys if k in (tree.get(part) or ())}


def _changed(config: ResolvedConfig[Pipeline], **changes: Any) -> ResolvedConfig[Pipeline]:
    return replace(config, settings=config.settings.model_copy(update=changes))


def _with_recipe(
    config: ResolvedConfig[Pipeline], load: Load, data: dict[str, Any]
) -> ResolvedConfig[Pipeline]:
    options = config.settings.data
    rest = options.model_dump(exclude_unset=True, exclude=set(_RECIPE_KEYS["data"]))
    return _changed(config, load=load, data=options.model_validate(rest | data))


def _why_unsound(config: ResolvedConfig[Pipeline], registry_uri: str | None) -> str | None:
    untracked = _changed(config, track=Track.model_validate("none"))
    try:
        report = run_job(dry_run, Job(untracked, registry_uri=registry_uri), Progress())
    except TrackevalError as error:
        return brief(error).partition(". ")[0]
    guessed = [each["name"] for each in report["guesses"] if each.get("guessed")]
    names = [name for name in guessed if name not in _HARMLESS_GUESSES]
    return f"these would be guessed: {listing(names)}" if names else None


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
