"""From a decoded image to the model's input, pixel for pixel as timm or transformers do it."""

from functools import cache
from importlib.metadata import version
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from .decoding import check_resize
from .errors import TrackevalError
from .framing import Framing


class ImageSteps(Protocol):
    """Makes a model's pixels: `prepare` for one image in a thread, and `finish` for a batch."""

    @property
    def channels(self) -> int: ...

    @property
    def exif(self) -> bool: ...

    def prepare(self, image: Image.Image) -> NDArray[Any]: ...

    def finish(self, batch: Tensor) -> Tensor: ...

    def recipe(self) -> dict[str, Any]: ...

    def identity(self) -> Any:
        """All that decides the result of `prepare`, as JSON."""


@cache
def _by_channel(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Return per-channel values as a tensor. It is cached, since a copy waits for the GPU."""
    return torch.tensor(values, device=device).view(-1, 1, 1)


def _as_floats(batch: Tensor) -> Tensor:
    """Convert a batch to fp32. On a CPU, NumPy allocates it, since its huge pages are faster."""
    if not batch.is_cpu or batch.is_floating_point():
        return batch.float()
    memory = np.empty(batch.numel() + 16, np.float32)
    aligned = memory[-memory.ctypes.data % 64 // 4 :][: batch.numel()]
    return torch.from_numpy(aligned).view(batch.shape).copy_(batch)


class Transform(Framing):
    """Resizing, cropping and normalising, as timm does them."""

    def finish(self, batch: Tensor) -> Tensor:
        mean, std = (_by_channel(tuple(each), batch.device) for each in (self.mean, self.std))
        return _as_floats(batch).div_(255).sub_(mean).div_(std)

    def recipe(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def __str__(self) -> str:
        size = "{}x{}".format(*self.size) if self.size else "any size"
        how = f"{self.resize} {self.crop_pct:.4g}, {self.interpolation}"
        mean, std = ("/".join(f"{x:.4g}" for x in values) for values in (self.mean, self.std))
        parts = [size, "not resized" if self.resize == "none" else how]
        parts += ["RGB" if self.channels == 3 else "grey", f"mean {mean}", f"std {std}"]
        if self.exif:
            parts.append("EXIF rotation")
        return ", ".join(parts)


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
        """Return all that affects `prepare`, including AVX, which changes how torch resizes."""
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
