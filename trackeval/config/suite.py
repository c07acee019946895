"""A suite's pipeline, and the ordinary pipeline of each of its sets."""

from collections.abc import Collection
from dataclasses import replace

from trackeval.config.pipeline import FittedThreshold, Pipeline
from trackeval.config.reader import ResolvedConfig

OF_SETS = ("data", "task", "summarize")
"""The keys of a pipeline in which its sets can differ."""


def for_set(
    config: ResolvedConfig[Pipeline], name: str, threshold: float | None = None
) -> ResolvedConfig[Pipeline]:
    """Return the pipeline of one set. `threshold` is one that was fitted on another set."""
    own, settings = config.sets[name], config.settings
    task, summarize = config.set_tasks[name].task, config.set_tasks[name].summarize
    changes: dict[str, object] = {"data": own.settings, "task": task, "summarize": summarize}
    if threshold is not None:
        changes["evaluate"] = settings.evaluate.model_copy(update={"threshold": threshold})
    references = {key: text for key, text in config.references.items() if key[0] not in OF_SETS}
    return replace(
        config,
        settings=settings.model_copy(update=changes),
        references=references | own.references,
        sets={},
    )


def has_several_tasks(config: ResolvedConfig[Pipeline]) -> bool:
    return len({each.task for each in config.set_tasks.values()}) > 1


def fitting_set(config: ResolvedConfig[Pipeline]) -> str | None:
    threshold = config.settings.evaluate.threshold
    return threshold.fit_on if isinstance(threshold, FittedThreshold) else None


def in_running_order(config: ResolvedConfig[Pipeline]) -> list[str]:
    """Order the sets so that the one on which the threshold is fitted runs first."""
    return sorted(config.sets, key=lambda name: name != fitting_set(config))


def with_sets(config: ResolvedConfig[Pipeline], names: Collection[str]) -> ResolvedConfig[Pipeline]:
    """The suite with only these sets, and the one that its threshold is fitted on."""
    kept = [name for name in config.sets if name in names or name == fitting_set(config)]
    return replace(for_set(config, kept[0]), sets={name: config.sets[name] for name in kept})
