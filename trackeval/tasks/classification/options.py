"""The keys of `data` that classification takes."""

from trackeval.config.data_options import ClassList, HeadOptions, Labels
from trackeval.config.pipeline import NonEmpty


class ClassificationOptions(HeadOptions):
    """The data of a classifier."""

    path_keys = ("classes", "images")

    classes: ClassList = None
    positive: NonEmpty | None = None
    ignore: Labels = []
