"""Image files with their masks, and the user's own data set of images and masks."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trackeval.data.class_lists import given_classes, loose
from trackeval.data.composed import ComposedDataset, Targets
from trackeval.data.dataset import Batch, DataInfo, Dataset, Sample
from trackeval.data.fingerprints import file_size
from trackeval.data.image_inputs import ImageFiles
from trackeval.data.images import is_image_name
from trackeval.data.imagesets import by_stem, files_in
from trackeval.data.item_inputs import PairedImages, image_and_target
from trackeval.data.items import Items
from trackeval.data.samples import Samples
from trackeval.data.schema import OpenedData
from trackeval.data.sources import ItemSource, ListedSource
from trackeval.errors import TrackevalError, listing
from trackeval.predict.errors import UnreadableSampleError, blamed_on
from trackeval.predict.predictor import Predictions, Predictor
from trackeval.recipes.draft import classes_setting
from trackeval.recipes.job_model import JobModel
from trackeval.tasks.segmentation.masks import (
    VOID,
    Mask,
    as_mask,
    choose_coding,
    label_of,
    list_masks,
    read_mask,
    readable,
)
from trackeval.tasks.segmentation.options import SegmentationOptions
from trackeval.tasks.segmentation.predictor import AtSize
from trackeval.tasks.segmentation.scoring import KIND, mask_columns

_BATCH_SIZE = 8


def open_data(model: JobModel, options: SegmentationOptions, items: Items | None) -> OpenedData:
    if items:
        return _open_items(items, options, model.checkpoint.classes)
    masks = list_masks(options.masks)
    source = ListedSource(_listed(Path(options.source), masks), options.limit)
    inputs = ImageFiles(source, options, model.runtime.decoding)

    def read_for(predictor: Predictor) -> Dataset:
        used = (masks[stem] for stem in source.everything.column("id") if stem in masks)
        classes = MaskClasses(options, model.checkpoint.classes, predictor, readable(used))
        return ComposedDataset(source, inputs, MaskFiles(classes, masks, options), predictor)

    return OpenedData(inputs.schema(), read_for)


def _open_items(items: Items, options: SegmentationOptions, stored: list[str] | None) -> OpenedData:
    source, inputs = ItemSource(items), PairedImages(items)
    options = options.model_copy(update={"ignore": [*options.ignore, "-100", "-1"]})

    def read_for(predictor: Predictor) -> Dataset:
        masks = (_values_of(item, "at the start") for item in (items.first, *items.neighbours))
        targets = ItemMasks(MaskClasses(options, stored, predictor, masks))
        return ComposedDataset(source, inputs, targets, predictor)

    return OpenedData(inputs.schema(), read_for)


def _listed(root: Path, masks: Mapping[str, Path]) -> Samples:
    if not root.is_dir():
        raise TrackevalError(f"{root}: no such folder of images. Check data.source.")
    if not (images := by_stem(root, filter(is_image_name, files_in(root)))):
        raise TrackevalError(f"{root}: has no images. Check data.source.")
    files = pa.array(map(os.fsencode, images.values()), pa.large_binary())
    columns = {"id": list(images), "input": files}
    if any("/" in stem for stem in images):
        columns["data.folder"] = [stem.rpartition("/")[0] for stem in images]
    samples = Samples(root, pa.table(columns), root)
    if spare := [path.name for stem, path in masks.items() if stem not in images]:
        samples.warnings.append(
            f"Left out {len(spare)} mask(s) with no image: {listing(spare, 3)}."
        )
    return samples


class MaskClasses:
    """What the masks' values mean, and which of their classes each of the model's outputs is."""

    def __init__(
        self,
        options: SegmentationOptions,
        stored: list[str] | None,
        predictor: Predictor,
        masks: Iterable[Mask],
    ) -> None:
        """`stored` are the checkpoint's own names, and `masks` a few to look at."""
        outputs, given = predictor.recipe.classes or [], given_classes(options.classes)
        own = outputs if stored == outputs or predictor.recipe.is_users else None
        self.names = given or outputs
        processor = getattr(predictor, "processor", None)
        shifted = bool(getattr(processor, "do_reduce_labels", False))
        self.coding = choose_coding(options, self.names, masks, shifted)
        void = [value - self.coding.shift for value in self.coding.void]
        self.of_outputs = _numbers(own, self.names, len(outputs), void)
        source = "data.classes" if given else "the checkpoint" if own else "the masks' values"
        self.settings = [classes_setting(self.names, source), self.coding.setting()]


def _numbers(own: list[str] | None, names: list[str], outputs: int, void: list[int]) -> Any:
    """The masks' class for each output: by name if the model has all of them, else by number."""
    wanted = [loose(name) for number, name in enumerate(names) if number not in void]
    index = {loose(name): number for number, name in enumerate(names)}
    numbers = np.arange(outputs)
    if own and own != names and len(index) == len(names) and set(wanted) <= set(map(loose, own)):
        numbers = np.array([index.get(loose(name), VOID) for name in own])
    elif not all(number in void for number in range(*sorted((outputs, len(names))))):
        raise TrackevalError(
            f"The model has {outputs} outputs, but data.classes names {len(names)} classes "
            f"({listing(names, 3)}). List one name for each of the masks' values, from 0."
        )
    return np.where(np.isin(numbers, void), VOID, numbers).astype(np.int32)


class _Masks(Targets):
    """Each image's target is its mask."""

    kind, are_listed = KIND, False

    def __init__(self, classes: MaskClasses) -> None:
        self._classes, self._coding = classes, classes.coding

    def describe(self, info: DataInfo) -> None:
        classes = self._classes
        info.settings += classes.settings
        info.manifest = {"classes": classes.names, "output_classes": classes.of_outputs.tolist()}
        info.batch_size = min(info.batch_size, _BATCH_SIZE)

    def score(self, batch: Batch, predictions: Predictions) -> Mapping[str, Any]:
        found = [self._classes.of_outputs[mask] for mask in predictions["mask"]]
        return mask_columns(batch.targets, found, self._coding.classes or 0)


class MaskFiles(_Masks):
    """Each image has the mask of its name."""

    def __init__(
        self, classes: MaskClasses, paths: Mapping[str, Path], options: SegmentationOptions
    ) -> None:
        super().__init__(classes)
        self._paths, self._folder = paths, options.masks

    def read(self, sample: Sample) -> None:
        if (path := self._paths.get(sample.id)) is None:
            raise UnreadableSampleError(
                f"{sample.row['image']}: has no mask of its name in {self._folder}"
            )
        if (values := read_mask(path)).shape != (size := tuple(sample.input.shape[-2:])):
            raise UnreadableSampleError(
                f"{path}: is {values.shape[1]}x{values.shape[0]} pixels, but its image is "
                f"{size[1]}x{size[0]}, and masks are never resized"
            )
        sample.target = self._coding.decode(values, path)
        sample.row["label_name"] = label_of(sample.target)

    def facts(self) -> Iterable[Any]:
        return [str(self._coding), *map(file_size, self.files())]

    def files(self) -> Iterable[str]:
        return map(str, self._paths.values())


class ItemMasks(_Masks):
    """Pairs of an image and a mask. The scores are scaled to the mask's size."""

    def read(self, sample: Sample) -> None:
        values = _values_of(sample.input, sample.id)
        try:
            sample.target = self._coding.decode(values, f"Sample {sample.id}")
        except UnreadableSampleError as error:
            raise TrackevalError(f"{error}.") from None
        sample.row["label_name"] = label_of(sample.target)

    def ask(self, given: Any, sample: Sample) -> AtSize:
        return AtSize(given, sample.target.shape)


def _values_of(item: Any, sample_id: str) -> Mask:
    with blamed_on(f"Reading the mask of sample {sample_id}", "Give (image, mask)."):
        return as_mask(image_and_target(item)[1])
