"""The keys of `data` that multi-label classification takes."""

from trackeval.config.data_options import ClassList, HeadOptions


class MultiLabelOptions(HeadOptions):
    """The data of a multi-label model.

    `classes` names the data's numbers, and the outputs of a model that has no such names.
    """

    path_keys = ("classes", "images")
    of_data = ("classes",)

    classes: ClassList = None
