"""What a served classifier takes and returns."""

from trackeval.data.images import example_image
from trackeval.evaluation.interface import ColumnType, Interface, NotServableError
from trackeval.runs.manifest import ModelCard

_OUTPUTS: dict[str, ColumnType] = {"label": "string", "confidence": "double"}


def classifier_interface(card: ModelCard) -> Interface:
    preprocess = card.recipe.preprocess
    if card.hides_scores or not card.recipe.classes:
        raise NotServableError("it returns a loss and an accuracy, and no class scores")
    if card.tensors:
        return Interface({}, _OUTPUTS, {}, card.tensors)
    if "max_length" in preprocess:
        return Interface({"text": "string", "text_pair": "string"}, _OUTPUTS, {"text": "A text."})
    if preprocess:
        image = example_image(*(preprocess.get("size") or card.image_size or (224, 224)))
        return Interface({"image": "binary"}, _OUTPUTS, {"image": image})
    raise NotServableError(
        "its samples were made by a collate function, or were neither an array nor named arrays"
    )
