"""Preparing an image for a detector or a segmenter, which see all of it."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .decoding import check_resize
from .errors import TrackevalError
from .inputs import ImageKind
from .model import Model
from .predictor import Notes, Predictor, Request
from .recipe import Recipe
from .torch_internals import pytree
from .transforms import Transform

_VALUES_AT_ONCE = {"cpu": 1 << 20}  # More no longer fit a core's caches, and are no faster.
_VALUES_ON_ACCELERATORS = 3 << 24
_VALUES_SIDE_BY_SIDE = 1 << 22  # A larger image on each core would take too much memory.


class Extent(NamedTuple):
    """Where an image lies in the model's padded input, in shares of that input's sides."""

    top: float = 0
    left: float = 0
    height: float = 1
    width: float = 1


class WholeImage(NamedTuple):
    """One image of a batch."""

    inputs: dict[str, Any]
    """What the model takes of it, as a batch of one on the host."""
    size: tuple[int, ...]
    """The height and width that its answer is scaled to."""
    frame: Extent


class WholeImages(NamedTuple):
    """A batch, and the calls of the model that it takes."""

    images: Sequence[WholeImage]
    calls: list[tuple[list[int], dict[str, Any]]]
    """For each call, the places of its images, and their inputs on the device."""


class WholeImagePredictor(Predictor):
    """The base of detectors and segmenters. It batches only images of one shape, unpadded."""

    has_fast_path = False
    resizes_itself = False

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self._settings = settings = recipe.preprocess
        decoding = {name: settings[name] for name in ("channels", "exif") if settings.get(name)}
        self.image_steps = Transform(resize="none", **decoding)
        self.inputs = ImageKind(model, self.image_steps)
        self.processor: Any = None
        if "processor" in settings:
            self.processor = configured(model.image_processor(), settings)
        self._frame = lru_cache(1024)(self._find_frame)

    def input_of(self, request: Request) -> Any:
        return self.inputs.of_request(request)

    def preprocess(self, given: Any) -> WholeImage:
        pixels = self.inputs.preprocess(given)
        size = tuple(pixels.shape[-2:])
        is_padded = self._settings.get("padded") and not pixels.is_floating_point()
        frame = self._frame(*size) if is_padded else Extent()
        return WholeImage(self._model_input(pixels), size, frame)

    def collate(self, prepared: Sequence[WholeImage], notes: Notes) -> WholeImages:
        most = _VALUES_AT_ONCE.get(self.runtime.device.type, _VALUES_ON_ACCELERATORS)
        groups: list[list[int]] = []
        latest: dict[object, list[int]] = {}
        for place, image in enumerate(prepared):
            shapes = _shapes(image.inputs) if self.recipe.batches_images else None
            group = latest.get(shapes) if shapes else None
            if not group or (len(group) + 1) * image.inputs["pixel_values"].numel() > most:
                groups.append(group := [])
                latest[shapes] = group
            group.append(place)
        calls = [(group, self._joined([prepared[n].inputs for n in group])) for group in groups]
        return WholeImages(prepared, calls)

    def call(self, module: Any, inputs: dict[str, Any]) -> Any:
        """Give one call's inputs to the model, or to a copy of it, in the way that it takes."""
        return module(**self.runtime.all_narrowed(inputs))

    def outputs_of(self, batch: WholeImages) -> list[Any]:
        """Make the batch's calls, and return each image's output as that of a batch of one."""
        module, calls = self.model.module, [inputs for _, inputs in batch.calls]
        largest = max(inputs["pixel_values"].numel() for inputs in calls)
        if self.recipe.batches_images and largest <= _VALUES_SIDE_BY_SIDE:
            found = self.runtime.call_each(module, self.call, calls)
        else:
            found = [self.runtime.call(self.call, module, inputs) for inputs in calls]
        outputs: dict[int, Any] = {}
        for (places, _), output in zip(batch.calls, found, strict=True):
            is_listed = (
                isinstance(output, list | tuple) and output and isinstance(output[0], Mapping)
            )
            for row, place in enumerate(places):
                if len(places) == 1:
                    outputs[place] = output
                elif is_listed:
                    outputs[place] = [output[row]]
                else:
                    outputs[place] = pytree.tree_map(partial(_row, row, len(places)), output)
        return [outputs[place] for place in range(len(batch.images))]

    def _joined(self, inputs: Sequence[dict[str, Any]]) -> Any:
        if len(inputs) == 1:
            return self.runtime.move(inputs[0])
        return {name: self.runtime.stack([each[name][0] for each in inputs]) for name in inputs[0]}

    def _find_frame(self, height: int, width: int) -> Extent:
        """Find where an image lies in the padding, by comparing a black one with a white one."""
        images = [Image.new("RGB", (width, height), colour) for colour in ("black", "white")]
        black, white = self.processor(images, return_tensors="pt")["pixel_values"]
        inside = (black != white).any(0)
        rows, columns = inside.any(1), inside.any(0)
        top, left = (int(each.int().argmax()) / len(each) for each in (rows, columns))
        return Extent(top, left, int(rows.sum()) / len(rows), int(columns.sum()) / len(columns))

    def _model_input(self, pixels: Tensor) -> dict[str, Any]:
        if pixels.is_floating_point():  # A data set has prepared them.
            return {"pixel_values": pixels[None]}
        image = Image.fromarray(pixels.cpu().permute(1, 2, 0).squeeze(2).numpy())
        if self.processor is not None:
            return dict(self.processor(image, return_tensors="pt"))
        if not self.resizes_itself and (size := self._scaled_size(*image.size)) != image.size:
            image = image.resize(size, Image.Resampling.BILINEAR)
        scaled = torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1) / 255
        mean = torch.tensor(self._settings.get("mean") or [0.0]).view(-1, 1, 1)
        std = torch.tensor(self._settings.get("std") or [1.0]).view(-1, 1, 1)
        return {"pixel_values": ((scaled - mean) / std)[None]}

    def _scaled_size(self, width: int, height: int) -> tuple[int, int]:
        size, most = self._settings.get("size"), self._settings.get("max_size")
        if isinstance(size, list):
            return size[1], size[0]
        scale = size / min(width, height) if size else 1
        scale = min(scale, most / max(width, height)) if most else scale
        check_resize(width, height, width * height * scale**2)
        return max(1, int(width * scale + 1e-9)), max(1, int(height * scale + 1e-9))


def _shapes(inputs: Mapping[str, Any]) -> tuple[torch.Size, ...] | None:
    """Return the inputs' shapes, or None if they are no plain batch of one, as with tiles."""
    is_plain = all(isinstance(each, Tensor) and each.shape[:1] == (1,) for each in inputs.values())
    return tuple(each.shape for each in inputs.values()) if is_plain else None


def _row(row: int, rows: int, value: Any) -> Any:
    return (
        value[row : row + 1] if isinstance(value, Tensor) and value.shape[:1] == (rows,) else value
    )


def configured(processor: Any, settings: Mapping[str, Any]) -> Any:
    """Lay the settings over a transformers processor's own."""
    if settings.get("uncropped"):
        processor.do_center_crop = False
        if processor.size.get("height"):  # Such a model may take no other size than the crop's.
            processor.size = processor.crop_size
    size, most, own = settings.get("size"), settings.get("max_size"), processor.size
    processor.do_resize = processor.do_resize and settings.get("resize") != "none"
    if isinstance(size, list) or (size and not own.get("shortest_edge")):
        if most:
            raise TrackevalError(
                "data.preprocess.max_size has no effect on a fixed size. Remove it."
            )
        height, width = size if isinstance(size, list) else (size, size)
        processor.size = type(own)(height=height, width=width)
    elif size or most:
        sides = {"shortest_edge": size, "longest_edge": most}
        processor.size = type(own)(**{key: side or own.get(key) for key, side in sides.items()})
    for name in ("mean", "std"):
        if values := settings.get(name):
            setattr(processor, f"image_{name}", tuple((values * 3)[:3]))
    return processor
