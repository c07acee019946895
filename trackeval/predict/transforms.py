"""From a decoded image to the model's input, pixel for pixel as timm or transformers do it."""

import math
from functools import cache
from importlib.metadata import version
from typing import Annotated, Any, Literal, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from pydantic import BeforeValidator, PositiveFloat
from torch import Tensor

from .decoding import check_resize
from .documents import Section
from .errors import TrackevalError, UnreadableSampleError
from .recipe import Interpolation, Side


class ImageSteps(Protocol):
    """`prepare` runs in loader threads on one image, `finish` on the device on a batch."""

    @property
    def channels(self) -> int: ...

    @property
    def exif(self) -> bool: ...

    def prepare(self, image: Image.Image) -> NDArray[Any]: ...

    def finish(self, batch: Tensor) -> Tensor: ...

    def recipe(self) -> dict[str, Any]: ...

    def identity(self) -> Any:
        """All that decides the result of `prepare`, as JSON."""


def _pair(size: Any) -> Any:
    return (size, size) if isinstance(size, int) else size


@cache
def _by_channel(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Made once, since each copy to a GPU from ordinary memory waits for the GPU."""
    return torch.tensor(values, device=device).view(-1, 1, 1)


class Transform(Section):
    """Resizing, cropping and normalising, as timm does them."""

    size: Annotated[tuple[Side, Side] | None, BeforeValidator(_pair)] = None
    resize: Literal["crop", "squash", "border", "none"] = "crop"
    crop_pct: PositiveFloat = 1.0
    interpolation: Interpolation = "bilinear"
    channels: Literal[1, 3] = 3
    mean: list[float] = [0.0]
    std: list[PositiveFloat] = [1.0]
    exif: bool = False

    def prepare(self, image: Image.Image) -> NDArray[Any]:
        if self.size and self.resize != "none":
            scaled = self.scaled_size(*image.size)
            check_resize(*image.size, scaled[0] * scaled[1])
            image = image.resize(scaled, Image.Resampling[self.interpolation.upper()])
            image = self._cropped(image, self.size)
        elif self.size and self.size != (image.height, image.width):
            raise UnreadableSampleError(
                f"{image.height}x{image.width} pixels, but data.preprocess asks for "
                f"{self.size[0]}x{self.size[1]} with `resize: none`"
            )
        pixels = np.asarray(image).reshape(image.height, image.width, self.channels)
        return pixels.transpose(2, 0, 1).copy()

    def finish(self, batch: Tensor) -> Tensor:
        mean, std = (_by_channel(tuple(each), batch.device) for each in (self.mean, self.std))
        return batch.float().div_(255).sub_(mean).div_(std)

    def recipe(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def identity(self) -> Any:
        """A border has the mean's colour."""
        later = {"std"} if self.resize == "border" else {"mean", "std"}
        return self.model_dump(mode="json", exclude=later)

    def __str__(self) -> str:
        size = "{}x{}".format(*self.size) if self.size else "any size"
        how = f"{self.resize} {self.crop_pct:.4g}, {self.interpolation}"
        mean, std = ("/".join(f"{x:.4g}" for x in values) for values in (self.mean, self.std))
        parts = [size, "not resized" if self.resize == "none" else how]
        parts += ["RGB" if self.channels == 3 else "grey", f"mean {mean}", f"std {std}"]
        if self.exif:
            parts.append("EXIF rotation")
        return ", ".join(parts)

    def scaled_size(self, width: int, height: int) -> tuple[int, int]:
        """The width and height that an image is scaled to, before it is cropped."""
        assert self.size is not None
        high, wide = (math.floor(side / self.crop_pct) for side in self.size)
        if self.resize == "squash":
            return wide, high
        if self.resize == "crop" and high == wide:
            stretched = int(high * max(width, height) / min(width, height))
            return (wide, stretched) if width <= height else (stretched, high)
        ratio = (max if self.resize == "border" else min)(height / high, width / wide)
        return max(1, round(width / ratio)), max(1, round(height / ratio))

    def corner(self, width: int, height: int) -> tuple[int, int]:
        """Where the crop of a scaled image starts: its left and its top."""
        assert self.size is not None
        left, top = (
            round(excess / 2) if excess >= 0 else -(-excess // 2)
            for excess in (width - self.size[1], height - self.size[0])
        )
        return left, top

    def _cropped(self, image: Image.Image, size: tuple[int, int]) -> Image.Image:
        (height, width), (left, top) = size, self.corner(*image.size)
        if self.resize != "border":
            return image.crop((left, top, left + width, top + height))
        canvas = Image.new(image.mode, (width, height), tuple(round(255 * m) for m in self.mean))
        canvas.paste(image, (-left, -top))
        return canvas


class Processor:
    """A transformers image processor, used as it is."""

    channels = 3

    def __init__(self, processor: Any, settings: dict[str, Any], exif: bool = False) -> None:
        """`settings` are the checkpoint's own, which do not vary with transformers' version."""
        self.processor, self._settings, self.exif = processor, settings, exif

    def prepare(self, image: Image.Image) -> NDArray[Any]:
        size = getattr(self.processor, "size", None) or {}
        if (short := size.get("shortest_edge")) and not size.get("longest_edge"):
            check_resize(*image.size, short**2 * max(image.size) / min(image.size))
        made = self.processor(image, return_tensors="pt")
        if others := [name for name in made if name not in ("pixel_values", "pixel_mask")]:
            raise TrackevalError(
                f"{self} also makes {others[0]}, and only pixel values are supported. Give a data "
                "set whose samples have all of the model's inputs, as data.source=file.py:name."
            )
        pixels: NDArray[Any] = made["pixel_values"][0].numpy()
        return pixels

    def finish(self, batch: Tensor) -> Tensor:
        return batch

    def recipe(self) -> dict[str, Any]:
        return {"processor": self._settings, "exif": self.exif}

    def identity(self) -> Any:
        """torch resizes bytes a little differently with and without AVX."""
        versions = [version(name) for name in ("transformers", "torch", "torchvision", "numpy")]
        instructions = torch.backends.cpu.get_cpu_capability()
        return [str(self), self.processor.to_json_string(), versions, instructions]

    def __str__(self) -> str:
        name = type(self.processor).__name__
        return f"{name}, EXIF rotation" if self.exif else name

    def normalisation(self) -> dict[str, Any]:
        """What carries over when `data.preprocess` takes the processor's place."""
        processor = self.processor
        found = {"interpolation": Image.Resampling(int(processor.resample)).name.lower()}
        if processor.do_normalize:
            found |= {"mean": processor.image_mean, "std": processor.image_std}
        return found
