"""Loading a version's folder with this trackeval, which runs no stored code unless allowed."""

from trackeval.errors import TrackevalError, listing
from trackeval.loading.conversion import read_merged
from trackeval.loading.formats.markers import needs_our_readers
from trackeval.predict.building.architectures import is_storable
from trackeval.predict.building.model import SavedModel
from trackeval.predict.card import ModelCard, VersionCard
from trackeval.predict.served import Served
from trackeval.predict.version import load_version, read_saved
from trackeval.predict.weights.single_file import Reading
from trackeval.tasks import task_that_serves
from trackeval.tasks.servable import interface_of

_ONLY_DATA = ("saved:Exported", "saved:OnnxModel")


class CodeNotAllowedError(TrackevalError):
    """Loading the model would run code that was stored with it."""


def load_stored(card: VersionCard, *, allow_code: bool) -> Served:
    """Load the model as its MLflow model does, whichever release made the version."""
    interface = interface_of(card.task, card, may_lack_code=True)
    if not allow_code:
        _require_no_code(card)
    task = task_that_serves(card.task, card)
    return load_version(
        card, task.predictor, interface, task.auto_class, allow_pickle=allow_code, read=_read
    )


def _require_no_code(card: ModelCard) -> None:
    """Refuse a stored model that is more than data."""
    unusual = [name for name, value in card.recipe.args.items() if not is_storable(name, value)]
    if code := card.user_code or card.task_code:
        what = f"the code stored with it ({listing(code.files or [code.architecture])})"
    elif card.is_whole_module and card.recipe.architecture not in _ONLY_DATA:
        what = "the code in its checkpoint, which is a pickled module or TorchScript"
    elif unusual:
        what = f"its architecture with arguments that can name files ({listing(unusual)})"
    else:
        return
    raise CodeNotAllowedError(f"loading it runs {what}")


def _read(card: VersionCard, reading: Reading) -> SavedModel:
    """Read a version's weights, and merge its shards if they were not converted when packed."""
    if needs_our_readers(card) and not card.converted_paths:
        return read_merged(card.checkpoint, card)
    return read_saved(card, reading)
