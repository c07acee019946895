"""The keys of `data` that detection takes."""

from trackeval.config.data_options import ClassList, Labels, WholeImageOptions
from trackeval.config.pipeline import NonEmpty


class DetectionOptions(WholeImageOptions):
    """The data of a detector. `classes` are the model's, by the numbers in its `labels`."""

    path_keys = ("classes", "images")

    classes: ClassList = None
    images: NonEmpty | None = None
    ignore: Labels = []
