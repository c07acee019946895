"""Keys of `data` that several tasks take."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, PositiveFloat, PositiveInt

from trackeval.config.pipeline import (
    Channels,
    ColumnNames,
    DataOptions,
    ImagePreprocess,
    NonEmpty,
    Size,
    expecting,
    listed,
)
from trackeval.predict.documents import Section
from trackeval.predict.recipe import Side


def _labels(value: Any) -> Any:
    labels = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [str(label) if type(label) is int else label for label in labels]


ClassList = Annotated[NonEmpty | list[NonEmpty] | None, expecting("a file or a list of names")]
Labels = Annotated[
    list[str],
    BeforeValidator(_labels, json_schema_input_type=list[str | int] | str | int | None),
    expecting("a label, or a list"),
]


class InputPreprocess(ImagePreprocess):
    """How images or texts are prepared."""

    max_length: PositiveInt | None = None


class HeadOptions(DataOptions):
    """The keys of `data` for tasks that give each image or text one row of scores."""

    path_keys: ClassVar[tuple[str, ...]] = ("images",)

    images: NonEmpty | None = None
    columns: ColumnNames = ColumnNames()
    preprocess: InputPreprocess = InputPreprocess()


class WholeImagePreprocess(Section):
    """How an image is prepared if none of it may be cropped. `size` is its shorter side."""

    size: Size = None
    max_size: Side | None = None
    resize: Literal["crop", "squash", "none"] | None = None
    channels: Channels = None
    mean: Annotated[list[float] | None, BeforeValidator(listed)] = None
    std: Annotated[list[PositiveFloat] | None, BeforeValidator(listed)] = None
    exif: bool = False


class WholeImageOptions(DataOptions):
    """The keys of `data` for images that are annotated as a whole, in a labelling tool's export."""

    split: NonEmpty = "auto"
    preprocess: WholeImagePreprocess = WholeImagePreprocess()


class EncoderPreprocess(Section):
    """How texts become vectors. Each key left out keeps the checkpoint's own value."""

    max_length: PositiveInt | None = None
    pooling: Literal["mean", "cls", "max", "last"] | None = None
    similarity: Literal["cosine", "dot"] | None = None
    query_prompt: str | None = None
    passage_prompt: str | None = None
    title: Literal["space", "pair"] | None = None
    scale_scores: bool | None = None
