"""Opening data whose samples each have an input and one label, whatever a label is."""

from pathlib import Path

from trackeval.config.data_options import HeadOptions
from trackeval.data.composed import SampleInputs
from trackeval.data.image_inputs import ImageFiles
from trackeval.data.image_reader import Decoding
from trackeval.data.imagesets import list_images
from trackeval.data.item_inputs import labelled_inputs
from trackeval.data.items import Items
from trackeval.data.samples import TableReading
from trackeval.data.sources import LabelledItemSource, ListedSource
from trackeval.data.text_inputs import TextsByLength
from trackeval.data.texts import list_texts
from trackeval.errors import TrackevalError


def open_labelled(
    options: HeadOptions, items: Items | None, takes: str, reading: TableReading, decoding: Decoding
) -> tuple[ListedSource | LabelledItemSource, SampleInputs]:
    """`takes` is what the model expects: `images`, `texts` or `tensors`."""
    if items:
        inputs = labelled_inputs(items, takes, options.columns)
        return LabelledItemSource(items, inputs.keys), inputs
    path = Path(options.source)
    if takes == "texts":
        source = ListedSource(list_texts(path, reading), options.limit)
        return source, TextsByLength(source)
    samples = list_images(path, reading, options.images)
    if samples.folders is not None and reading.read_labels:
        raise TrackevalError(
            f"{path}: is a folder of classes. For this task, name a table of images and labels."
        )
    source = ListedSource(samples, options.limit)
    return source, ImageFiles(source, options, decoding)
