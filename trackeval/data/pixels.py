"""From an image file's bytes to its pixels, through the disk cache."""

import platform
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, features

from trackeval.data import image_properties
from trackeval.data.image_properties import ImageProperties, properties_of
from trackeval.predict import decoding, transforms
from trackeval.predict.cache import Arrays, with_notes, without_notes
from trackeval.predict.decoding import decode
from trackeval.predict.digests import file_sha256, json_digest
from trackeval.predict.transforms import ImageSteps
from trackeval.utils.disk_cache import DiskCache

SMALL_FILE = 8192
"""Decoding so few bytes is mostly Python's own work, and as quick as reading a cache."""


class PixelDecoder:
    """Decodes and resizes with Pillow, unless an earlier run has."""

    def __init__(self, steps: ImageSteps, disk: DiskCache | None) -> None:
        self._steps, self._disk = steps, disk
        # A training script may have set these, and they decide which files can be read.
        switches = [ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS]
        self._recipe = disk and json_digest([steps.identity(), switches, _decoder()])

    def decode(
        self, content: bytes, digest: str, notes: Counter[str]
    ) -> tuple[NDArray[Any], ImageProperties]:
        """Return the model's pixels, and the image's own properties. `digest` is the content's."""

        def make() -> Arrays:
            own = Counter[str]()
            image = decode(content, self._steps.channels, self._steps.exif, own)
            properties = np.array(properties_of(image))
            return with_notes({"pixels": self._steps.prepare(image), "properties": properties}, own)

        if self._disk is None or len(content) < SMALL_FILE:
            arrays = without_notes(make(), notes)
        else:
            arrays = without_notes(self._disk.get_or_make([digest, self._recipe], make), notes)
        width, height, *others = arrays["properties"].tolist()
        return arrays["pixels"], ImageProperties(int(width), int(height), *others)


@cache
def _decoder() -> list[str | None]:
    """The versions of Pillow, of its codecs and of our own code around it."""
    codecs = ("pil", "jpg", "libjpeg_turbo", "zlib", "libtiff", "webp", "jpg_2000", "avif")
    versions = [features.version(name) for name in features.get_supported() if name in codecs]
    modules = (decoding, transforms, image_properties)
    code = [file_sha256(Path(str(module.__file__))) for module in modules]
    return [*versions, *code, platform.machine()]
