"""`trackeval.load`: the evaluated predictor, from a model version or a run folder."""

from trackeval.errors import TrackevalError
from trackeval.predict.card import VersionCard
from trackeval.predict.errors import NotServableError
from trackeval.predict.served import Served
from trackeval.promotion.model_folder import folder_of_run, folder_of_version
from trackeval.promotion.register import one_model
from trackeval.promotion.stored_model import CodeNotAllowedError, load_stored
from trackeval.registry import references
from trackeval.registry.stores import MlflowUris
from trackeval.runs.listing import open_named
from trackeval.utils.progress import Progress


def load(reference: str, uris: MlflowUris, progress: Progress, *, allow_code: bool) -> Served:
    try:
        if references.is_reference(reference):
            folder = folder_of_version(reference, uris, progress)
        else:
            run = one_model(open_named(reference), "load")
            folder = folder_of_run(run, uris, progress)
        card = VersionCard.find(folder)
        assert card
        return load_stored(card, allow_code=allow_code)
    except CodeNotAllowedError as error:
        raise TrackevalError(
            f"{reference}: {error}. If you trust it, pass allow_code=True."
        ) from None
    except NotServableError as error:
        raise TrackevalError(f"{reference} cannot be loaded: {error}.") from None
