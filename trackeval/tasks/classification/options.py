"""The keys of `data` that classification takes."""

from trackeval.config.pipeline import NonEmpty
from trackeval.tasks.common.options import ClassList, HeadOptions, Labels


class ClassificationOptions(HeadOptions):
    """The data of a classifier."""

    path_keys = ("classes", "images")

    classes: ClassList = None
    positive: NonEmpty | None = None
    ignore: Labels = []
