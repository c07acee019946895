"""From image files to a model's inputs, each hashed as it is read."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch

from trackeval.data import gpu_jpeg
from trackeval.data.cache import SampleCache
from trackeval.data.decoder_processes import DecoderProcesses
from trackeval.data.image_properties import ImageProperties
from trackeval.data.pixels import PixelDecoder
from trackeval.errors import TrackevalError
from trackeval.predict.digests import content_hash, json_digest
from trackeval.predict.errors import UnreadableSampleError
from trackeval.predict.transforms import ImageSteps
from trackeval.utils.disk_cache import DiskCache

_BY_PILLOW = "nvJPEG failed on {} image(s), which Pillow decoded instead."


class Decoding(NamedTuple):
    """Where a job decodes its images, and where it keeps them."""

    cache: SampleCache | None = None
    device: torch.device | None = None
    """Where ordinary JPEG files are decoded, if not by Pillow."""
    disk: DiskCache | None = None


class DecodedImage(NamedTuple):
    pixels: torch.Tensor
    properties: ImageProperties
    hash: str


class _File(NamedTuple):
    path: str
    content: bytes
    hash: str


class ImageReader:
    """Reads, decodes and resizes image files, or takes them from a cache."""

    def __init__(
        self,
        steps: ImageSteps,
        cache: SampleCache | None,
        device: torch.device | None,
        disk: DiskCache | None = None,
    ) -> None:
        """With a `device`, ordinary JPEG files are decoded there."""
        self._decoder = PixelDecoder(steps, disk, DecoderProcesses(steps).decoded)
        self._cache, self._device = cache, device
        self._on_device = device and gpu_jpeg.check_supported(steps)
        self._recipe = json_digest([steps.recipe(), str(steps), device is None])

    def read(
        self, paths: Iterable[str], notes: Counter[str], load: Callable[[str], bytes]
    ) -> list[DecodedImage | UnreadableSampleError]:
        found: dict[int, DecodedImage | UnreadableSampleError] = {}
        waiting: dict[int, _File] = {}
        for place, path in enumerate(paths):
            try:
                content = load(path)
            except (OSError, ValueError) as error:
                found[place] = _unreadable(path, error)
                continue
            digest = content_hash(content)
            if self._cache is not None and (kept := self._cache.get(digest, self._recipe)):
                notes.update(kept[2])
                found[place] = DecodedImage(kept[0], kept[1], digest)
            elif self._on_device and gpu_jpeg.is_ordinary(content):
                waiting[place] = _File(path, content, digest)
            else:
                found[place] = self._with_pillow(_File(path, content, digest), notes)
        found.update(zip(waiting, self._on_gpu(list(waiting.values()), notes), strict=True))
        return [found[place] for place in range(len(found))]

    def _with_pillow(
        self, file: _File, notes: Counter[str], *remarks: str
    ) -> DecodedImage | UnreadableSampleError:
        own = Counter(remarks)
        try:
            pixels, properties = self._decoder.decode(file.content, file.hash, own)
        except (OSError, ValueError, UnreadableSampleError) as error:
            return _unreadable(file.path, error)
        notes.update(own)
        return self._kept(DecodedImage(torch.from_numpy(pixels), properties, file.hash), own)

    def _on_gpu(
        self, files: list[_File], notes: Counter[str]
    ) -> list[DecodedImage | UnreadableSampleError]:
        if not (files and self._on_device and self._device):
            return []
        try:
            images = gpu_jpeg.decode_all([f.content for f in files], self._on_device, self._device)
        except RuntimeError as error:
            if len(files) > 1:  # One damaged file must not change how its neighbours are decoded.
                return [self._on_gpu([file], notes)[0] for file in files]
            if "out of memory" in str(error):
                raise TrackevalError(
                    f"{files[0].path}: the device has no memory to decode it. Lower "
                    "evaluate.batch_size, or remove evaluate.gpu_decode."
                ) from None
            return [self._with_pillow(files[0], notes, _BY_PILLOW)]
        pairs = zip(images, files, strict=True)
        return [self._kept(DecodedImage(*image, file.hash), Counter()) for image, file in pairs]

    def _kept(self, image: DecodedImage, notes: Counter[str]) -> DecodedImage:
        if self._cache is not None:
            self._cache.put(image.hash, self._recipe, (image.pixels.cpu(), image.properties, notes))
        return image


def _unreadable(path: str, error: Exception) -> UnreadableSampleError:
    return UnreadableSampleError(f"{path}: {getattr(error, 'strerror', None) or error}")
