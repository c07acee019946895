"""From image files to a model's inputs, each hashed as it is read."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch

from trackeval.data import gpu_jpeg
from trackeval.data.cache import SampleCache
from trackeval.data.decoder_processes import DecoderProcesses
from trackeval.data.image_files import file_of, read_image
from trackeval.data.image_properties import ImageProperties
from trackeval.data.pixels import Decode, PixelDecoder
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
    notes: Counter[str]


_Read = DecodedImage | UnreadableSampleError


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
        self._decoder, self._processes = PixelDecoder(steps, disk), DecoderProcesses(steps, disk)
        self._cache, self._device = cache, device
        self._on_device = device and gpu_jpeg.check_supported(steps)
        self._recipe = json_digest([steps.recipe(), str(steps), device is None])

    def read(
        self, paths: Sequence[str], notes: Counter[str], load: Callable[[str], bytes]
    ) -> list[_Read]:
        with self._decoder.batch() as decode:
            images = self._read(paths, load, decode)
        for image in images:
            if isinstance(image, DecodedImage):
                notes.update(image.notes)
        return images

    def _read(
        self, paths: Sequence[str], load: Callable[[str], bytes], decode: Decode
    ) -> list[_Read]:
        is_plain = load is read_image and all(file_of(path) == path for path in paths)
        by_path = is_plain and self._cache is None and not self._on_device
        found = self._in_processes(dict(enumerate(paths))) if by_path else {}
        for_gpu: dict[int, _File] = {}
        for_pillow: dict[int, _File] = {}
        for place, path in enumerate(paths):
            if place in found:
                continue
            try:
                content = load(path)
            except (OSError, ValueError) as error:
                found[place] = _unreadable(path, error)
                continue
            file = _File(path, content, content_hash(content))
            if self._cache is not None and (kept := self._cache.get(file.hash, self._recipe)):
                found[place] = DecodedImage(kept[0], kept[1], file.hash, kept[2])
            elif self._on_device and gpu_jpeg.is_ordinary(content):
                for_gpu[place] = file
            elif by_path:
                found[place] = self._with_pillow(file, decode)
            else:
                for_pillow[place] = file
        found |= self._in_processes({place: file.content for place, file in for_pillow.items()})
        found |= {n: self._with_pillow(f, decode) for n, f in for_pillow.items() if n not in found}
        found.update(zip(for_gpu, self._on_gpu(list(for_gpu.values()), decode), strict=True))
        return [found[place] for place in range(len(paths))]

    def _in_processes(self, files: Mapping[int, str | bytes]) -> dict[int, _Read]:
        """Return, by their places, those of the images that this thread's process has read."""
        answers = zip(files, self._processes.read(list(files.values())), strict=True)
        return {
            place: self._kept(DecodedImage(torch.from_numpy(answer[0]), *answer[1:]))
            for place, answer in answers
            if answer
        }

    def _with_pillow(self, file: _File, decode: Decode, *remarks: str) -> _Read:
        notes = Counter(remarks)
        try:
            pixels, properties = decode(file.content, file.hash, notes)
        except (OSError, ValueError, UnreadableSampleError) as error:
            return _unreadable(file.path, error)
        return self._kept(DecodedImage(torch.from_numpy(pixels), properties, file.hash, notes))

    def _on_gpu(self, files: list[_File], decode: Decode) -> list[_Read]:
        if not (files and self._on_device and self._device):
            return []
        try:
            images = gpu_jpeg.decode_all([f.content for f in files], self._on_device, self._device)
        except RuntimeError as error:
            if len(files) > 1:  # One damaged file must not change how its neighbours are decoded.
                return [self._on_gpu([file], decode)[0] for file in files]
            if "out of memory" in str(error):
                raise TrackevalError(
                    f"{files[0].path}: the device has no memory to decode it. Lower "
                    "evaluate.batch_size, or remove evaluate.gpu_decode."
                ) from None
            return [self._with_pillow(files[0], decode, _BY_PILLOW)]
        pairs = zip(images, files, strict=True)
        return [self._kept(DecodedImage(*image, file.hash, Counter())) for image, file in pairs]

    def _kept(self, image: DecodedImage) -> DecodedImage:
        if self._cache is not None:
            entry = image.pixels.cpu(), image.properties, image.notes
            self._cache.put(image.hash, self._recipe, entry)
        return image


def _unreadable(path: str, error: Exception) -> UnreadableSampleError:
    return UnreadableSampleError(f"{path}: {getattr(error, 'strerror', None) or error}")
