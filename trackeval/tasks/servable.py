"""Whether what is stored of a model is enough to serve it. Nothing here needs torch."""

from collections.abc import Sequence

from trackeval.predict.card import ModelCard
from trackeval.predict.errors import NotServableError
from trackeval.predict.interface import Interface
from trackeval.registry.base import Version
from trackeval.runs.run import StoredRun
from trackeval.tasks import TASKS, task_that_serves

_NEED_NO_CODE = ("timm:", "torchvision:", "megatron:", "transformers:", "saved:")


def interface_of(task: str, card: ModelCard, *, may_lack_code: bool = False) -> Interface:
    """Return what a stored model takes and gives when served, or raise `NotServableError`.

    With `may_lack_code`, the caller looks for code that was kept back.
    """
    architecture = str(card.recipe.architecture)
    if card.recipe.is_endpoint:
        raise NotServableError("only an endpoint has its weights; name them in load.checkpoint")
    if not card.digest:
        raise NotServableError("it holds imported predictions, and no model")
    if architecture.startswith("live:"):
        raise NotServableError(
            "it was evaluated in memory, where neither its code nor its preprocessing is "
            "recorded; evaluate the saved checkpoint with `trackeval run`"
        )
    spec = task_that_serves(task, card)
    if card.user_code is None and not architecture.startswith(_NEED_NO_CODE):
        raise NotServableError(
            f"the code of {architecture} was not stored with it; evaluate the checkpoint again"
        )
    if card.user_code and not card.user_code.uploaded and not may_lack_code:
        raise NotServableError("its code was kept back by load.upload_code")
    return spec.interface(card.whole_recipe())


def served_run(runs: Sequence[StoredRun]) -> StoredRun:
    """Choose which of a model's runs to serve: one that generates, or else any that can be."""

    def rank(run: StoredRun) -> tuple[bool, bool]:
        generates = run.task in TASKS and TASKS[run.task].generates
        return generates, why_not_servable(run.task, run.manifest.model) is None

    return max(runs, key=rank)


def served_task(version: Version) -> str | None:
    """Tell a version's task by its results: those of its own recipe, or else its latest."""
    results = [each for each in version.results if each.verified and each.task in TASKS]
    if not (contents := version.contents):
        return results[-1].task if results else None
    own = (each for each in results if each.model.recipe_digest == contents.recipe_digest)
    return next((each.task for each in own), None)


def why_not_servable(task: str, card: ModelCard) -> str | None:
    try:
        interface_of(task, card)
    except NotServableError as error:
        return str(error)
    return None
