"""The keys of `data` that classification takes."""

from typing import Annotated, Any

from pydantic import BeforeValidator, PositiveInt

from trackeval.config.pipeline import ColumnNames, DataOptions, ImagePreprocess, NonEmpty, expecting


def _labels(value: Any) -> Any:
    labels = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [str(label) if type(label) is int else label for label in labels]


class ClassifierPreprocess(ImagePreprocess):
    """How images or texts are prepared."""

    max_length: PositiveInt | None = None


class ClassificationOptions(DataOptions):
    """The data of a classifier."""

    path_keys = ("classes", "images")

    classes: Annotated[NonEmpty | list[NonEmpty] | None, expecting("a file or a list of names")] = (
        None
    )
    positive: NonEmpty | None = None
    images: NonEmpty | None = None
    ignore: Annotated[list[str], BeforeValidator(_labels), expecting("a label, or a list")] = []
    columns: ColumnNames = ColumnNames()
    preprocess: ClassifierPreprocess = ClassifierPreprocess()
