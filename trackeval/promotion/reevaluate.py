"""`--reevaluate`: the baseline's weights, with their own recipe, on a pipeline's data."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trackeval.config.pipeline import DataOptions, Generate, Load, Pipeline, Track
from trackeval.config.reader import ResolvedConfig, document_of
from trackeval.config.suite import with_sets
from trackeval.data.class_lists import given_classes
from trackeval.engine.job import Job
from trackeval.engine.pipeline_file import read_pipeline
from trackeval.engine.run import dry_run, run, run_job
from trackeval.errors import TrackevalError, UsageError, brief, listing
from trackeval.gating.loaded_run import LoadedRun, SetName
from trackeval.gating.new_classes import labels_to_ignore
from trackeval.predict.card import CODE, ModelCard, VersionCard
from trackeval.predict.recipe import USERS
from trackeval.registry.base import Registry, Version
from trackeval.registry.versions import download_version
from trackeval.runs.listing import BASELINE_MARK
from trackeval.runs.manifest import Manifest, ModelInfo
from trackeval.runs.run import StoredRun
from trackeval.runs.suite import StoredSuite
from trackeval.tasks import TASKS
from trackeval.usercode import trust
from trackeval.utils.progress import Progress, log
from trackeval.utils.secrets import expand_known

_RECIPE_KEYS = {
    "load": ("architecture", "predictor", "args", "weights", "outputs"),
    "data": ("classes", "preprocess"),
    "evaluate": ("threshold", "generate"),
}
Candidates = Mapping[SetName, LoadedRun]
"""The candidate's runs on the sets that a baseline is to be scored on."""
_Config = ResolvedConfig[Pipeline]
_HARMLESS_GUESSES = ("labels", "class")  # They are of the data, or checked against the weights.


@dataclass(frozen=True)
class Reevaluation:
    """The pipeline that scores a baseline which is not comparable as it is."""

    pipeline: Path | None
    overrides: Sequence[str] = ()
    same_recipe: bool = False
    """Whether the user says that a baseline with no recipe on record has the pipeline's."""
    stated: Sequence[str] = ()
    """The overrides with which the user states that baseline's recipe."""
    tasks: Mapping[SetName, str] = field(default_factory=dict)
    """The candidate's task on each set, for a pipeline that leaves it to the checkpoint."""
    data: str | None = None
    """The `--data` of the candidate's run."""
    ignored: Sequence[str] = ()
    """The labels of the classes that the baseline does not know."""
    registry_uri: str | None = None
    progress: Progress = field(default_factory=Progress)

    @classmethod
    def of(
        cls,
        pipeline: Path | None,
        candidate: StoredSuite,
        overrides: Sequence[str] = (),
        same_recipe: bool = False,
    ) -> "Reevaluation | None":
        """Check the options of `--reevaluate` at once. Return None if no pipeline is named."""
        if (overrides or same_recipe) and not pipeline:
            word = overrides[0] if overrides else "--same-recipe"
            raise UsageError(f"Unexpected {word!r}: it applies only with --reevaluate.")
        if pipeline is None:
            return None
        tasks, stated = tasks_of(candidate), [each for each in overrides if _recipe_keys([each])]
        read_pipeline(pipeline, overrides, checkpoint="baseline", default_tasks=tasks)
        return cls(pipeline, overrides, same_recipe, stated, tasks)

    def for_former_holders(self) -> "Reevaluation":
        """Drop what the user stated of the baseline's recipe, which says nothing of others."""
        return replace(self, stated=(), same_recipe=self.same_recipe and not self.stated)

    def in_precision(self, precision: str) -> "Reevaluation":
        """Score in this precision, whatever the pipeline says, unless an override names another."""
        return replace(self, overrides=[f"evaluate.precision={precision}", *self.overrides])

    def without_new_classes(
        self, known: Sequence[str] | None, candidates: Iterable[LoadedRun]
    ) -> "Reevaluation":
        """Leave out the samples of the classes that the candidate has beyond the `known` ones."""
        labels = {label for run in candidates for label in labels_to_ignore(known or [], run)}
        return replace(self, ignored=sorted(labels))

    def overrules(self, version: Version, result: Manifest, candidate: Manifest) -> bool:
        """Tell whether the user's recipe for another tool's version replaces a stored result.

        A stated recipe always does, and --same-recipe does if the result rests on a guess.
        """
        guessed = {each.name for each in result.guesses if each.guessed} - {*_HARMLESS_GUESSES}
        differs = result.model.recipe_digest != candidate.model.recipe_digest
        return not version.contents and bool(
            self.stated or (self.same_recipe and differs and guessed)
        )

    def of_run(self, baseline: StoredRun, candidates: Candidates) -> StoredSuite:
        """Score the weights that a run evaluated."""
        model = baseline.manifest.model
        checkpoint = expand_known(model.path or "")
        if not model.digest or not Path(checkpoint).exists():
            where = f"are no longer at {checkpoint}" if model.digest else "were never recorded"
            raise TrackevalError(
                f"{baseline.reference}: cannot be evaluated again, since its weights {where}. "
                "Run the pipeline on them yourself, and name that run as the baseline."
            )
        return self._of_recorded(checkpoint, model, candidates)

    def of_version(
        self, registry: Registry, version: Version, card: ModelCard | None, candidates: Candidates
    ) -> StoredSuite:
        """Score a version, with the recipe in its results' `card` or its own, if there is one."""
        name, runs = str(version.reference), list(candidates.values())
        if version.contents and card is None:
            card = VersionCard.find(download_version(registry, version, self.progress))
        if card:
            fresh = self._of_recorded(name, card, candidates)
        else:
            again = self.without_new_classes(self._stated_classes(name), runs)
            config = again._unrecorded_config(name, runs[0].manifest)
            fresh = self._score(_only(config, list(candidates)))
        for each in fresh.runs:
            each.origin = name
        return fresh

    def recorded_config(
        self, checkpoint: str, model: ModelCard, sets: Sequence[SetName]
    ) -> _Config:
        """Return the pipeline without the candidate's recipe, so that the card's applies."""
        config = self._config(checkpoint)
        return _only(_with_recipe(config, _recorded_load(config.settings.load, model), {}), sets)

    def warn_if_ignored(self, baseline: str) -> None:
        """Warn of overrides that a recorded recipe ignores. Those that locate code still count."""
        if keys := _recipe_keys(self.stated) - {"architecture", "predictor", "args"}:
            log.warning(
                f"{baseline} has its own recipe on record, which holds: the override of "
                f"{listing(sorted(keys))} does not apply to it."
            )

    def _of_recorded(
        self, checkpoint: str, model: ModelCard, candidates: Candidates
    ) -> StoredSuite:
        self.warn_if_ignored(checkpoint)
        again = self.without_new_classes(model.recipe.classes, candidates.values())
        fresh = self._score(again.recorded_config(checkpoint, model, list(candidates)), model)
        if not _has_code_of(model, fresh.first.manifest.model):
            raise TrackevalError(
                f"{checkpoint} was evaluated with other code than {model.recipe.architecture} has "
                "now, so this would not be the baseline's result. To run the code that a version "
                "stores, add load.allow_code=true; or name a copy of the old code with "
                f"load.architecture=… (a run keeps one in {CODE}/)."
            )
        return fresh

    def _score(self, config: _Config, card: ModelCard | None = None) -> StoredSuite:
        fresh = run_job(run, Job(config, registry_uri=self.registry_uri, card=card), self.progress)
        (fresh.path / BASELINE_MARK).touch()
        return fresh

    def _stated_classes(self, checkpoint: str) -> list[str] | None:
        if "classes" not in _recipe_keys(self.stated):
            return None
        return given_classes(getattr(self._config(checkpoint).settings.data, "classes", None))

    def _unrecorded_config(self, checkpoint: str, candidate: Manifest) -> _Config:
        """Settle a recipe that is not on record by what the files and the user say, or refuse."""
        config, stated = self._config(checkpoint), _recipe_keys(self.stated)
        # Stating what differs from the candidate's recipe says that the rest does not.
        needs_preprocess = "preprocess" in config.settings.data.model_dump(exclude_defaults=True)
        says_enough = stated and ("preprocess" in stated or not needs_preprocess)
        own = self._as_stated(config)
        try:
            if not self.same_recipe:
                with suppress(TrackevalError) if says_enough else nullcontext():
                    _refuse_guesses(self._guesses(own))
                    return own
            return self._like_candidate(config, candidate)
        except TrackevalError as error:
            raise TrackevalError(
                f"{checkpoint} has no recipe on record, and its files do not settle it: "
                f"{brief(error).partition('. ')[0]}. On a guess it could look worse than it is. "
                "State how it was trained after --reevaluate PIPELINE, with data.preprocess=… and "
                "whichever of load.architecture, load.args and data.classes differ from the "
                "pipeline's; or, if none does, add --same-recipe (in the action, "
                "`same-recipe: true`)."
            ) from None

    def _like_candidate(self, config: _Config, candidate: Manifest) -> _Config:
        """Give the baseline the candidate's classes, and refuse a guess that is not shared."""
        guesses = self._guesses(config)
        if guesses.pop("classes", None) and candidate.classes:
            classes = {"classes": candidate.classes}
            config = _with_data(config, lambda options: options.model_copy(update=classes))
        theirs = {setting.name: setting.value for setting in candidate.guesses}
        _refuse_guesses({n: value for n, value in guesses.items() if theirs.get(n) != value})
        return config

    def _guesses(self, config: _Config) -> dict[str, str]:
        """Return what a run would guess about the model, by name."""
        untracked = _changed(config, track=Track.model_validate("none"))
        report = run_job(dry_run, Job(untracked, registry_uri=self.registry_uri), Progress())
        guessed = {each["name"]: each["value"] for each in report["guesses"] if each.get("guessed")}
        return {name: value for name, value in guessed.items() if name not in _HARMLESS_GUESSES}

    def _config(self, checkpoint: str) -> _Config:
        config = read_pipeline(
            self.pipeline,
            self.overrides,
            checkpoint=checkpoint,
            data=self.data,
            default_tasks=self.tasks,
            registry_uri=self.registry_uri,
        )
        if self.ignored:
            config = _with_data(config, self._ignoring)
        of_candidate = dict.fromkeys(("passage_checkpoint", "base", "endpoint"))
        whole = config.settings.load.model_copy(update=of_candidate)
        return _changed(config, registration=None, load=whole)

    def _ignoring(self, options: DataOptions) -> DataOptions:
        ignore = [*getattr(options, "ignore", ()), *self.ignored]
        return options.model_copy(update={"ignore": ignore})

    def _as_stated(self, config: _Config) -> _Config:
        """Remove the candidate's recipe from the pipeline, except what the overrides state."""
        load, data, stated = config.settings.load, config.settings.data, _recipe_keys(self.stated)
        unsaid = {key for key in _RECIPE_KEYS["load"] if key not in stated}
        bare = Load(**load.model_dump(exclude_unset=True, exclude=unsaid))
        given = document_of(self.stated).tree.get("data", {})
        said = {key: getattr(data, key) for key in given}
        if isinstance(given.get("preprocess"), dict):
            said["preprocess"] = said["preprocess"].model_dump(include=set(given["preprocess"]))
        return _with_recipe(config, bare, said, stated)


def tasks_of(candidate: StoredSuite) -> dict[SetName, str]:
    """Return each evaluated set's task, if built in. A stored run may not name code to run."""
    evaluated = (run for run in candidate.runs if run.manifest.model.digest)
    return {run.manifest.set_name: run.task for run in evaluated if run.task in TASKS}


def _recipe_keys(overrides: Sequence[str]) -> set[str]:
    tree = document_of(overrides).tree
    return {k for part, keys in _RECIPE_KEYS.items() for k in keys if k in (tree.get(part) or ())}


def _changed(config: _Config, **changes: Any) -> _Config:
    return replace(config, settings=config.settings.model_copy(update=changes))


def _with_recipe(
    config: _Config, load: Load, data: dict[str, Any], kept: Collection[str] = ()
) -> _Config:
    """Replace the pipeline's recipe. `kept` are the keys of `evaluate` that stay as they are."""

    def changed(options: DataOptions) -> DataOptions:
        of_model = set(_RECIPE_KEYS["data"]) - set(options.of_data)
        rest = options.model_dump(exclude_unset=True, exclude=of_model)
        return options.model_validate(rest | data)

    own = config.settings.evaluate
    length = own.generate and own.generate.max_new_tokens  # It is protocol, and no recipe.
    unsaid = {"threshold": None, "generate": Generate(max_new_tokens=length) if length else None}
    evaluate = own.model_copy(update={key: unsaid[key] for key in unsaid if key not in kept})
    return _changed(_with_data(config, changed), load=load, evaluate=evaluate)


def _with_data(config: _Config, change: Callable[[DataOptions], DataOptions]) -> _Config:
    sets = {name: replace(own, settings=change(own.settings)) for name, own in config.sets.items()}
    return _changed(replace(config, sets=sets), data=change(config.settings.data))


def _only(config: _Config, sets: Sequence[SetName]) -> _Config:
    """Narrow a suite to the named sets, or keep all of them if it lacks any of those."""
    names = [name for name in config.sets if name in sets]
    return with_sets(config, names) if len(names) == len(sets) else config


def _refuse_guesses(guesses: dict[str, str]) -> None:
    if guesses:
        named = "; ".join(f"{name} is {value}" for name, value in guesses.items())
        raise TrackevalError(f"it would be a guess that {named}")


def _has_code_of(earlier: ModelCard, now: ModelInfo) -> bool:
    if earlier.user_code and now.user_code:
        return earlier.user_code.files == now.user_code.files
    return getattr(earlier, "code", None) in (None, now.code)


def _recorded_load(load: Load, model: ModelCard) -> Load:
    """Build `load` for a recorded model. Only code and unusual arguments are the pipeline's."""
    from trackeval.loading.draft import portable_name
    from trackeval.predict.building.architectures import is_storable

    recipe = model.recipe
    named, recorded = load.architecture, recipe.architecture or ""
    # A live model's class was never named by a reference, so only the pipeline can build it.
    same_code = named and (portable_name(named) == recorded or recorded.startswith("live:"))
    same_function = load.predictor and USERS + portable_name(load.predictor) == recorded
    unusual = [name for name, value in recipe.args.items() if not is_storable(name, value)]
    return Load(
        checkpoint=load.checkpoint,
        architecture=load.architecture if same_code else None,
        predictor=load.predictor if same_function else None,
        args=load.args
        if recorded.startswith("live:")
        else {n: load.args[n] for n in unusual if n in load.args},
        allow_pickle=load.allow_pickle,
        allow_code=load.allow_code or trust.was_run_here(model),
        upload_code=load.upload_code,
        extra_files=load.extra_files if same_code or same_function else [],
    )
