"""An image's size, brightness and sharpness, which a comparison searches for slices that fell.

They come from a few pairs of pixels, so that they cost next to nothing beside the decoding.
"""

from typing import Any, NamedTuple

from PIL import Image

Point = tuple[int, int]
"""A pixel's x and y."""

_FEWEST, _MOST, _PIXELS_EACH = 12, 256, 20_000
# Roberts's sequence: any number of its first points covers a square evenly.
_SPREAD = [((0.5 + 0.7548777 * n) % 1, (0.5 + 0.5698403 * n) % 1) for n in range(_MOST)]


class ImageProperties(NamedTuple):
    """The columns of an image's record that describe it as it was decoded."""

    width: int
    height: int
    brightness: float
    """The mean grey level, from 0 to 1."""
    sharpness: float
    """The mean difference between diagonal neighbours, as a share of that level."""


def properties_of(image: Image.Image) -> ImageProperties:
    pixels = (image if image.mode in ("RGB", "L") else image.convert("RGB")).load()
    return from_pixels(pixels, *image.size)


def pairs(width: int, height: int) -> list[tuple[Point, Point]]:
    """Return the pixels to look at, each with its neighbour."""
    right, down = int(width > 1), int(height > 1)
    return [
        ((x := int(across * (width - 1)), y := int(along * (height - 1))), (x + right, y + down))
        for across, along in _SPREAD[: max(_FEWEST, width * height // _PIXELS_EACH)]
    ]


def from_pixels(pixels: Any, width: int, height: int) -> ImageProperties:
    """Compute the properties from the grey levels or colours at the points of `pairs`."""
    total, steps, places = 0, 0, pairs(width, height)
    for here, beside in places:
        one, other = pixels[here], pixels[beside]
        if not isinstance(one, int):
            one = (19595 * one[0] + 38470 * one[1] + 7471 * one[2] + 0x8000) >> 16
            other = (19595 * other[0] + 38470 * other[1] + 7471 * other[2] + 0x8000) >> 16
        total, steps = total + one + other, steps + abs(one - other)
    return ImageProperties(width, height, total / (510 * len(places)), 2 * steps / max(1, total))
