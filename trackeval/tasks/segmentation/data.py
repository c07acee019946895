"""Image files with their masks, and the user's own data set of images and masks."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trackeval.data.class_lists import given_classes, loose
from trackeval.data.fingerprints import Fingerprint, file_size
from trackeval.data.images import UnreadableSampleError, is_image_name
from trackeval.data.imagesets import by_stem, files_in
from trackeval.data.items import Items, SampleParts
from trackeval.data.samples import Samples
from trackeval.errors import TrackevalError, listing
from trackeval.evaluation.dataset import Batch, Dataset
from trackeval.evaluation.predictor import Predictions
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.errors import blamed_on
from trackeval.tasks.common.image_items import image_and_target
from trackeval.tasks.common.images import ImageFiles
from trackeval.tasks.common.items import ItemDataset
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
from trackeval.tasks.segmentation.predictor import Segmenter
from trackeval.tasks.segmentation.scoring import KIND, mask_columns

_BATCH_SIZE = 8


class _Masked(Dataset):
    """Its batches have each image's mask as their targets."""

    def set_classes(
        self,
        options: SegmentationOptions,
        predictor: Segmenter,
        example: Any,
        masks: Iterable[Mask],
    ) -> None:
        with blamed_on("Running the model on the first image", "Check data.preprocess."):
            outputs = predictor.probe(example)
        given, stored = given_classes(options.classes), predictor.model.checkpoint.classes
        own = stored if stored and len(stored) == outputs else None
        names = given or own or [str(number) for number in range(outputs)]
        shifted = bool(getattr(predictor.images.processor, "do_reduce_labels", False))
        self._coding = choose_coding(options, names, masks, shifted)
        self._numbers = _numbers(
            own, names, outputs, [v - self._coding.shift for v in self._coding.void]
        )
        predictor.recipe.classes = (
            own or (names + [str(n) for n in range(len(names), outputs)])[:outputs]
        )
        source = "data.classes" if given else "the checkpoint" if own else "the masks' values"
        classes = ResolvedSetting("classes", f"{len(names)}: {listing(names, 4)}", source)
        self.info.settings += [classes, self._coding.setting()]
        self.info.manifest = {"classes": names, "output_classes": self._numbers.tolist()}
        self.info.batch_size = min(self.info.batch_size, _BATCH_SIZE)

    def score(self, batch: Batch, predictions: Mapping[str, Any]) -> Mapping[str, Any]:
        found = [self._numbers[mask] for mask in predictions["masks"]]
        return mask_columns(batch.targets, found, self._coding.classes or 0)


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


class MaskedImages(_Masked, ImageFiles):
    """A folder's images, each with the mask of its name."""

    def __init__(self, options: SegmentationOptions, predictor: Segmenter) -> None:
        self._masks, root = list_masks(options.masks), Path(options.source)
        if not root.is_dir():
            raise TrackevalError(f"{root}: no such folder of images. Check data.source.")
        if not (images := by_stem(root, filter(is_image_name, files_in(root)))):
            raise TrackevalError(f"{root}: has no images. Check data.source.")
        files = pa.array(map(os.fsencode, images.values()), pa.large_binary())
        columns = {"id": list(images), "input": files}
        if any("/" in stem for stem in images):
            columns["data.folder"] = [stem.rpartition("/")[0] for stem in images]
        samples = Samples(root, pa.table(columns), root)
        if spare := [path.name for stem, path in self._masks.items() if stem not in images]:
            samples.warnings.append(
                f"Left out {len(spare)} mask(s) with no image: {listing(spare, 3)}."
            )
        ImageFiles.__init__(self, samples, options, KIND, predictor.images, predictor.runtime)
        self._folder = options.masks
        masks = readable(self._masks[stem] for stem in images if stem in self._masks)
        self.set_classes(options, predictor, self.example, masks)

    def read(self, part: Sequence[int]) -> Batch:
        read = super().read(part)
        batch = Batch(unreadable=read.unreadable, notes=read.notes)
        for pixels, row in zip(read.inputs, read.rows, strict=True):
            try:
                mask = self._mask(row, tuple(pixels.shape[-2:]))
            except UnreadableSampleError as error:
                batch.unreadable.append({"id": row["id"], "reason": str(error)})
                continue
            batch.inputs.append(pixels)
            batch.rows.append(row | {"label_name": label_of(mask)})
            batch.targets.append(mask)
        return batch

    def scan(self, batch_size: int, parts: int | None) -> Iterator[list[dict[str, Any]]]:
        return Dataset.scan(self, batch_size, parts)

    def fingerprint(self) -> Fingerprint:
        sizes = (file_size(str(path)) for path in self._masks.values())
        return super().fingerprint().add(str(self._coding)).add_all(sizes)

    def files(self) -> Iterable[str]:
        return [*super().files(), *map(str, self._masks.values())]

    def _mask(self, row: dict[str, Any], size: tuple[int, ...]) -> Mask:
        if (path := self._masks.get(row["id"])) is None:
            raise UnreadableSampleError(
                f"{row['image']}: has no mask of its name in {self._folder}"
            )
        if (values := read_mask(path)).shape != size:
            raise UnreadableSampleError(
                f"{path}: is {values.shape[1]}x{values.shape[0]} pixels, but its image is "
                f"{size[1]}x{size[0]}, and masks are never resized"
            )
        return self._coding.decode(values, path)


class MaskedItems(_Masked, ItemDataset):
    """Pairs of an image and a mask. The scores are scaled to the mask's size."""

    def __init__(self, items: Items, options: SegmentationOptions, predictor: Segmenter) -> None:
        ItemDataset.__init__(self, items, KIND)
        masks = (self._values(item, "at the start") for item in (items.first, *items.neighbours))
        options = options.model_copy(update={"ignore": [*options.ignore, "-100", "-1"]})
        self.set_classes(options, predictor, self.content(items.first), masks)

    def describe(self, item: Any, parts: SampleParts, sample_id: str) -> dict[str, Any]:
        return {"label_name": label_of(self._mask(item, sample_id))}

    def content(self, item: Any) -> Any:
        return image_and_target(item)[0]

    def read(self, part: Any) -> Batch:
        batch = super().read(part)
        batch.targets = list(map(self._mask, batch.inputs, batch.ids))
        return batch

    def predict(self, predictor: Segmenter, batch: Batch) -> Predictions:
        sizes = [mask.shape for mask in batch.targets]
        return predictor.predict(list(map(self.content, batch.inputs)), sizes)

    def _mask(self, item: Any, sample_id: str) -> Mask:
        try:
            return self._coding.decode(self._values(item, sample_id), f"Sample {sample_id}")
        except UnreadableSampleError as error:
            raise TrackevalError(f"{error}.") from None

    def _values(self, item: Any, sample_id: str) -> Mask:
        with blamed_on(f"Reading the mask of sample {sample_id}", "Give (image, mask)."):
            return as_mask(image_and_target(item)[1])
