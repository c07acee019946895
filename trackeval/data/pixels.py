"""From an image file's bytes to its pixels, through the disk cache."""

import math
import platform
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, features

from trackeval.data import image_properties
from trackeval.data.image_properties import ImageProperties, properties_of
from trackeval.predict import decoding, framing
from trackeval.predict.cache import Arrays, with_notes, without_notes
from trackeval.predict.decoding import decode
from trackeval.predict.digests import file_sha256, json_digest
from trackeval.predict.framing import Framing
from trackeval.utils.disk_cache import DiskCache, Packer

if TYPE_CHECKING:  # A decoder's process imports this module, and must not import torch.
    from trackeval.predict.transforms import ImageSteps

SMALL_FILE = 8192
"""A smaller file that gives fewer values than this is decoded as quickly as the cache is read."""

Decode = Callable[[bytes, str, Counter[str]], tuple[NDArray[Any], ImageProperties]]
"""From a file's content, its hash, and the notes to add to, to its pixels and properties."""


def _decoded(content: bytes, steps: "ImageSteps | Framing") -> Arrays:
    """Return the model's pixels, the image's own properties, and the notes on its decoding."""
    notes = Counter[str]()
    image = decode(content, steps.channels, steps.exif, notes)
    properties = np.array(properties_of(image))
    return with_notes({"pixels": steps.prepare(image), "properties": properties}, notes)


class PixelDecoder:
    """Decodes and resizes with Pillow, unless an earlier run has."""

    def __init__(self, steps: "ImageSteps | Framing", disk: DiskCache | None) -> None:
        self._steps, self._disk = steps, disk
        self._stays_small = (
            isinstance(steps, Framing) and steps.channels * math.prod(steps.size or ()) < SMALL_FILE
        )
        # A training script may have set these, and they decide which files can be read.
        switches = [ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS]
        self._recipe = disk and json_digest([steps.identity(), switches, _decoder()])

    @contextmanager
    def batch(self) -> Iterator[Decode]:
        """Give one thread a function that decodes a batch's images, which are cached together."""
        with Packer(self._disk) if self._disk else nullcontext() as packer:
            yield partial(self._decode, packer)

    def _decode(
        self, packer: Packer | None, content: bytes, digest: str, notes: Counter[str]
    ) -> tuple[NDArray[Any], ImageProperties]:
        make = partial(_decoded, content, self._steps)
        if packer is None or (self._stays_small and len(content) < SMALL_FILE):
            arrays = without_notes(make(), notes)
        else:
            arrays = without_notes(packer.get_or_make([digest, self._recipe], make), notes)
        width, height, *others = arrays["properties"].tolist()
        return arrays["pixels"], ImageProperties(int(width), int(height), *others)


@cache
def _decoder() -> list[str | None]:
    """The versions of Pillow, of its codecs and of our own code around it."""
    codecs = ("pil", "jpg", "libjpeg_turbo", "zlib", "libtiff", "webp", "jpg_2000", "avif")
    versions = [features.version(name) for name in features.get_supported() if name in codecs]
    files = [Path(str(module.__file__)) for module in (decoding, framing, image_properties)]
    code = list(map(file_sha256, [*files, files[0].with_name("transforms.py")]))
    return [*versions, *code, platform.machine()]
