"""Image files with their masks, and the user's own data set of images and masks."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trackeval.data.class_lists import given_classes, loose
from trackeval.data.composed import WHOLE_IMAGES, ComposedDataset, Targets
from trackeval.data.dataset import Batch, DataInfo, Dataset, Sample
from trackeval.data.fingerprints import file_size
from trackeval.data.image_inputs import ImageFiles
from trackeval.data.item_inputs import PairedImages, image_and_target
from trackeval.data.items import Items
from trackeval.data.rotation import Orientation, Size, find_orientation, read_header
from trackeval.data.samples import Samples
from trackeval.data.schema import OpenedData
from trackeval.data.sources import ItemSource, ListedSource
from trackeval.errors import TrackevalError, listing
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.errors import UnreadableSampleError, blamed_on
from trackeval.predict.predictor import Pending, Predictions, Predictor
from trackeval.recipes.draft import classes_setting
from trackeval.recipes.job_model import JobModel
from trackeval.tasks.segmentation.counting import start_counting
from trackeval.tasks.segmentation.legends import Legend, find_legend
from trackeval.tasks.segmentation.mask_sets import MaskSet, find_masks
from trackeval.tasks.segmentation.masks import (
    VOID,
    Mask,
    MaskCoding,
    as_mask,
    choose_coding,
    label_of,
)
from trackeval.tasks.segmentation.options import SegmentationOptions
from trackeval.tasks.segmentation.predictor import AtSize, Segmenter
from trackeval.tasks.segmentation.scoring import KIND, mask_columns
from trackeval.tasks.segmentation.true_masks import TrueMasks, legend_classes


def open_data(model: JobModel, options: SegmentationOptions, items: Items | None) -> OpenedData:
    if items:
        return _open_items(items, options, model.checkpoint.classes)
    found = find_masks(options, Path(options.source))
    legend = find_legend(found.folder, found.masks.values())
    listed, frame = _listed(found, legend, options)
    source = ListedSource(listed, options.limit)
    inputs = ImageFiles(source, options, model.runtime.decoding)

    def read_for(predictor: Predictor) -> Dataset:
        classes = MaskClasses(options, model.checkpoint.classes, predictor, legend)
        used = (found.masks[stem] for stem in found.images if stem in found.masks)
        masks = TrueMasks(options, classes.names, legend, used, classes.shifted)
        targets = MaskFiles(classes, masks, found, predictor.recipe.preprocess.get("exif", False))
        return ComposedDataset(source, inputs, targets, predictor)

    return OpenedData(inputs.schema(), read_for, frame.apply(options))


def _open_items(items: Items, options: SegmentationOptions, stored: list[str] | None) -> OpenedData:
    source, inputs = ItemSource(items), PairedImages(items)
    options = options.model_copy(update={"ignore": [*options.ignore, "-100", "-1"]})

    def read_for(predictor: Predictor) -> Dataset:
        masks = (_values_of(item, "at the start") for item in (items.first, *items.neighbours))
        classes = MaskClasses(options, stored, predictor, None)
        coding = choose_coding(options, classes.names, masks, classes.shifted)
        targets = ItemMasks(classes, coding, [coding.setting()])
        return ComposedDataset(source, inputs, targets, predictor)

    return OpenedData(inputs.schema(), read_for)


def _listed(
    found: MaskSet, legend: Legend | None, options: SegmentationOptions
) -> tuple[Samples, Orientation]:
    root, images, masks = found.root, found.images, found.masks
    pairs = {root / file: masks[stem] for stem, file in images.items() if stem in masks}

    def mask_size(photo: Path) -> Size | None:
        return header.stored if (header := read_header(pairs[photo])) else None

    tool = "CVAT" if legend and legend.path.name == "labelmap.txt" else None
    frame = find_orientation(pairs, mask_size, options.preprocess, tool)
    files = pa.array(map(os.fsencode, images.values()), pa.large_binary())
    columns = {"id": list(images), "input": files}
    if any("/" in stem for stem in images):
        columns["data.folder"] = [stem.rpartition("/")[0] for stem in images]
    samples = Samples(
        root, pa.table(columns), root, None, frame.doubts, found.settings + frame.settings
    )
    if spare := [path.name for stem, path in masks.items() if stem not in images]:
        samples.warnings.append(
            f"Left out {len(spare)} mask(s) with no image: {listing(spare, 3)}."
        )
    return samples, frame


class MaskClasses:
    """Names the masks' values, and matches the outputs to them by the `stored` names, if any."""

    def __init__(
        self,
        options: SegmentationOptions,
        stored: list[str] | None,
        predictor: Predictor,
        legend: Legend | None,
    ) -> None:
        outputs, given = predictor.recipe.classes or [], given_classes(options.classes)
        own = outputs if stored == outputs or predictor.recipe.is_users else None
        processor = getattr(predictor, "processor", None)
        self.shifted = bool(getattr(processor, "do_reduce_labels", False))
        self.names, self._own, self._outputs = given or outputs, own, len(outputs)
        source = "data.classes" if given else "the checkpoint" if own else "the masks' values"
        if legend and not given and not own:
            listed = legend_classes(legend, options, self.shifted)
            if len(listed) >= len(outputs):
                self.names, source = listed, legend.path.name
        self.setting = classes_setting(self.names, source)

    def of_outputs(self, coding: MaskCoding) -> Any:
        void = [value - coding.shift for value in coding.void]
        return _numbers(self._own, self.names, self._outputs, void)


def _numbers(own: list[str] | None, names: list[str], outputs: int, void: list[int]) -> Any:
    """Match each output to a class of the masks: by name if the model has all, else by number."""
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
    """Scores predicted masks against the true ones, wherever those come from."""

    kind, are_listed, batch_size = KIND, False, WHOLE_IMAGES

    def __init__(
        self, classes: MaskClasses, coding: MaskCoding, settings: list[ResolvedSetting]
    ) -> None:
        self._names, self._of_outputs = classes.names, classes.of_outputs(coding)
        self._coding, self._settings = coding, [classes.setting, *settings]

    def describe(self, info: DataInfo) -> None:
        info.settings += self._settings
        info.manifest = {"classes": self._names, "output_classes": self._of_outputs.tolist()}

    def start(self, batch: Batch, predictor: Predictor) -> Pending:
        if isinstance(predictor, Segmenter):
            return start_counting(batch, predictor, self._of_outputs, self._coding.classes or 0)
        return super().start(batch, predictor)

    def score(self, batch: Batch, predictions: Predictions) -> Mapping[str, Any]:
        if "records" in predictions:  # They were counted on the device.
            return dict(predictions["records"])
        found = [self._of_outputs[mask] for mask in predictions["mask"]]
        return mask_columns(batch.targets, found, self._coding.classes or 0)


class MaskFiles(_Masks):
    """True masks from files, each named like its image."""

    def __init__(
        self, classes: MaskClasses, masks: TrueMasks, found: MaskSet, is_turned: bool
    ) -> None:
        super().__init__(classes, masks.coding, masks.settings())
        self._masks, self._paths, self._folder = masks, found.masks, found.folder
        self._is_turned = is_turned

    def read(self, sample: Sample) -> None:
        if (path := self._paths.get(sample.id)) is None:
            raise UnreadableSampleError(
                f"{sample.row['image']}: has no mask of its name in {self._folder}"
            )
        if (values := self._masks.values(path)).shape != (size := tuple(sample.input.shape[-2:])):
            other = str(not self._is_turned).lower()
            advice = f" (if it has an EXIF rotation, set data.preprocess.exif={other})"
            raise UnreadableSampleError(
                f"{path}: is {values.shape[1]}x{values.shape[0]} pixels, but its image is "
                f"{size[1]}x{size[0]}, and masks are never resized"
                + (advice if values.shape == size[::-1] else "")
            )
        sample.target = self._coding.decode(values, path)
        sample.row["label_name"] = label_of(sample.target)

    def facts(self) -> Iterable[Any]:
        legend = [str(self._masks.reader.values)] if self._masks.reader else []
        return [str(self._coding), *legend, *map(file_size, self.files())]

    def files(self) -> Iterable[str]:
        return map(str, self._paths.values())


class ItemMasks(_Masks):
    """True masks from the user's pairs of an image and a mask, to whose size scores are scaled."""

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
