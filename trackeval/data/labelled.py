"""Opening data whose samples each have an input and one label, whatever a label is."""

from collections.abc import Mapping
from pathlib import Path

from trackeval.config.data_options import HeadOptions
from trackeval.data.composed import SampleInputs
from trackeval.data.image_inputs import ImageFiles
from trackeval.data.image_reader import Decoding
from trackeval.data.images import is_image_name
from trackeval.data.imagesets import PATH_HEADERS, list_images
from trackeval.data.item_inputs import labelled_inputs
from trackeval.data.items import Items, scalar_text, take_apart
from trackeval.data.samples import LABEL_HEADERS, TableReading
from trackeval.data.shard_files import find_shards
from trackeval.data.sources import LabelledItemSource, ListedSource
from trackeval.data.tables import read_table
from trackeval.data.text_inputs import TextsByLength
from trackeval.data.texts import TEXT_HEADERS, list_texts
from trackeval.errors import TrackevalError


def open_labelled(
    options: HeadOptions, items: Items | None, takes: str, reading: TableReading, decoding: Decoding
) -> tuple[ListedSource | LabelledItemSource, SampleInputs]:
    """List the data, and choose its kind of input. The model expects `takes`."""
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


def kind_in(options: HeadOptions, items: Items | None) -> str:
    """Tell what the inputs are from the data alone, where the model does not show it."""
    if items:
        first = take_apart(items.first).inputs
        values = first.values() if isinstance(first, Mapping) else [first]
        return "texts" if all(scalar_text(each) is not None for each in values) else "tensors"
    path, named = Path(options.source), options.columns.input
    if options.images or (path.is_dir() and not find_shards(path)):
        return "images"
    table = read_table(path, [*PATH_HEADERS, *TEXT_HEADERS, *LABEL_HEADERS])
    column = table.find([named] if isinstance(named, str) else named or PATH_HEADERS)
    has_paths = column and is_image_name(table.columns[column][0].strip())
    return "images" if table.images or has_paths else "texts"
