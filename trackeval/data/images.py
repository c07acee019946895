"""Telling which files are images, and reading one as Hugging Face's `datasets` does."""

import io
from contextlib import suppress

from PIL import ImageOps

from trackeval.predict.decoding import MAX_PIXELS, opened, orientation

# Kinds that need a plugin are listed too: they must fail aloud, not be left out.
_EXTENSIONS = {
    *("jpg", "jpeg", "jpe", "jfif", "png", "apng", "bmp", "dib", "gif", "tif", "tiff", "webp"),
    *("ppm", "pgm", "pbm", "pnm", "avif", "jp2", "j2k", "tga", "heic", "heif", "jxl"),
}


def is_image_name(name: str) -> bool:
    return name.rpartition(".")[2].lower() in _EXTENSIONS


def is_image(content: bytes) -> bool:
    with suppress(Exception):  # Pillow's readers raise many kinds.
        return bool(opened(content))
    return False


def as_datasets_decodes(content: bytes, mode: str | None = None) -> bytes:
    """Return an image as Hugging Face's `datasets` gives it: upright, and in `mode`."""
    with suppress(Exception):  # What is wrong with it shows when it is decoded.
        image = opened(content)
        is_changed = orientation(image) in range(2, 9) or mode not in (None, image.mode)
        if is_changed and image.width * image.height <= MAX_PIXELS:
            upright = ImageOps.exif_transpose(image).convert(mode or image.mode)
            upright.info = {}
            upright.save(file := io.BytesIO(), "TIFF")  # It takes every mode, and loses nothing.
            return file.getvalue()
    return content
