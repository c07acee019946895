"""The keys of `data` that a custom task takes."""

from trackeval.config.pipeline import ColumnNames, DataOptions, ImagePreprocess, NonEmpty


class CustomOptions(DataOptions):
    """They apply to images; without them, a table's rows reach the task as text."""

    path_keys = ("images",)

    images: NonEmpty | None = None
    columns: ColumnNames = ColumnNames()
    preprocess: ImagePreprocess = ImagePreprocess()
