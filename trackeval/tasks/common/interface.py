"""What a served model takes, by what its card says of its inputs."""

from trackeval.data.images import example_image
from trackeval.evaluation.interface import ColumnType, Interface
from trackeval.predict.card import ModelCard
from trackeval.predict.errors import NotServableError


def interface_for(card: ModelCard, outputs: dict[str, ColumnType]) -> Interface:
    preprocess = card.recipe.preprocess
    if card.tensors:
        return Interface({}, outputs, {}, card.tensors)
    if "max_length" in preprocess:
        return Interface({"text": "string", "text_pair": "string"}, outputs, {"text": "A text."})
    if preprocess:
        size = preprocess.get("size")
        image = example_image(*(size if isinstance(size, list) else card.image_size or (224, 224)))
        return Interface({"image": "binary"}, outputs, {"image": image})
    raise NotServableError(
        "its samples were made by a collate function, or were neither an array nor named arrays"
    )
