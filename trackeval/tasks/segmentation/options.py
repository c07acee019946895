"""The keys of `data` that segmentation takes."""

from trackeval.config.data_options import ClassList, Labels, WholeImageOptions
from trackeval.config.pipeline import NonEmpty


class SegmentationOptions(WholeImageOptions):
    """The data of a segmenter. `classes` names the masks' values, and `ignore` the void ones."""

    path_keys = ("classes", "masks")
    of_data = ("classes",)

    masks: NonEmpty | None = None
    classes: ClassList = None
    ignore: Labels = []
    reduce_labels: bool | None = None
