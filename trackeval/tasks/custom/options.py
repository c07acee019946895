"""The keys of `data` that a custom task takes."""

from trackeval.config.pipeline import ColumnNames, DataOptions, ImagePreprocess, NonEmpty


class CustomOptions(DataOptions):
    """The data of a custom task. Without the keys for images, it gets a table's rows as text."""

    path_keys = ("images",)

    images: NonEmpty | None = None
    columns: ColumnNames = ColumnNames()
    preprocess: ImagePreprocess = ImagePreprocess()
