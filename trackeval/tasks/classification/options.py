"""The keys of `data` that classification takes."""

from typing import Annotated

from pydantic import PositiveInt

from trackeval.config.pipeline import ColumnNames, DataOptions, ImagePreprocess, NonEmpty, expecting


class ClassifierPreprocess(ImagePreprocess):
    """How images or texts are prepared."""

    max_length: PositiveInt | None = None


class ClassificationOptions(DataOptions):
    """The data of a classifier."""

    path_keys = ("classes",)

    classes: Annotated[NonEmpty | list[NonEmpty] | None, expecting("a file or a list of names")] = (
        None
    )
    columns: ColumnNames = ColumnNames()
    preprocess: ClassifierPreprocess = ClassifierPreprocess()
