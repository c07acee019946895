"""The keys of `data` that detection takes."""

from trackeval.config.data_options import ClassList, Labels, WholeImagePreprocess
from trackeval.config.pipeline import DataOptions, NonEmpty


class DetectionOptions(DataOptions):
    """`classes` are the model's, by the numbers in its `labels`."""

    path_keys = ("classes", "images")

    classes: ClassList = None
    images: NonEmpty | None = None
    ignore: Labels = []
    preprocess: WholeImagePreprocess = WholeImagePreprocess()
