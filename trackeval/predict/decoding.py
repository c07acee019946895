"""Decoding an image file as timm does, except that 16-bit pixels are scaled, not clipped."""

import io
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from .errors import UnreadableSampleError, brief
from .text_files import LFS_POINTER

MAX_PIXELS = 170_000_000
# Pillow also reads formats such as EPS, by starting another program. Those are left out.
_FORMATS = ("JPEG", "PNG", "BMP", "DIB", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000", "TGA")

SCALED = "{} 16-bit image(s) were scaled to 8 bits; timm and torchvision would clip them to white."
NOT_ROTATED = "{} image(s) have an EXIF rotation that was not applied; see data.preprocess.exif."
ROTATED = "{} image(s) were rotated as their EXIF data says."


def opened(content: bytes) -> Image.Image:
    Image.init()
    return Image.open(io.BytesIO(content), formats=[n for n in _FORMATS if n in Image.OPEN])


def decode(
    content: bytes, channels: int, exif: bool, notes: Counter[str], preview: int | None = None
) -> Image.Image:
    """Decode an image file. For a `preview` of that many pixels, a JPEG is scaled down."""
    try:
        image = opened(content)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if preview:
            image.draft(None, (preview, preview))
        image.load()
        if (image.format, image.mode, channels) == ("JPEG", "RGB", 3) and not _is_turned(image):
            return image  # Converting it would only copy it.
        return to_channels(image, channels, exif, notes)
    except UnidentifiedImageError:
        if content.startswith(LFS_POINTER):
            raise UnreadableSampleError("a Git LFS pointer; run `git lfs pull`") from None
        raise UnreadableSampleError("not an image" if content else "an empty file") from None
    except Image.DecompressionBombError:
        raise UnreadableSampleError(f"more than the limit of {MAX_PIXELS:,} pixels") from None
    except UnreadableSampleError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        raise UnreadableSampleError(f"a damaged image ({brief(error, 120)})") from None


def to_channels(image: Image.Image, channels: int, exif: bool, notes: Counter[str]) -> Image.Image:
    """Return an opened image as 8-bit RGB or grey."""
    deep = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    if _is_turned(image):
        notes[ROTATED if exif else NOT_ROTATED] += 1
        image = ImageOps.exif_transpose(image) if exif else image
    if deep:
        notes[SCALED] += 1
        image = Image.fromarray(((np.asarray(image, np.uint32) + 128) // 257).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise UnreadableSampleError("32-bit pixels have no known range; save it in 8 or 16")
    if "transparency" in image.info:  # Dropped either way; this spares Pillow's warning.
        image = image.copy()
        del image.info["transparency"]
    return image.convert("RGB" if channels == 3 else "L")


def example_image(height: int, width: int) -> bytes:
    """A PNG file of a gradient in colour. Runs store their answers to it, so it never changes."""
    file = io.BytesIO()
    down, rings = Image.linear_gradient("L"), Image.radial_gradient("L")
    colours = Image.merge("RGB", (down, rings, down.point(lambda value: value // 4)))
    colours.resize((width, height), Image.Resampling.NEAREST).save(file, "PNG")
    return file.getvalue()


def as_png(mask: NDArray[Any]) -> bytes:
    values = mask.astype(np.uint8 if mask.max(initial=0) < 256 else np.uint16)
    Image.fromarray(values).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def check_resize(width: int, height: int, pixels: float) -> None:
    """Refuse a resize to too many `pixels`, as scaling a very narrow image can give."""
    if pixels > MAX_PIXELS:
        raise UnreadableSampleError(
            f"{height}x{width} pixels, which resizing would take past the limit of "
            f"{MAX_PIXELS:,}; crop it, or set data.preprocess.resize=squash"
        )


def _is_turned(image: Image.Image) -> bool:
    return orientation(image) in range(2, 9)


def orientation(image: Image.Image) -> object:
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, OSError):
        return None  # Damaged metadata does not spoil the pixels.
