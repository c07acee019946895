"""Masks as COCO's compressed run lengths: `{"size": [height, width], "counts": text}`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

RunLengths = dict[str, Any]
MOST_PIXELS = 170_000_000
_MOST_POLYGON_REACH = 100  # Times the image's size. Drawing an edge takes memory by its length.


def as_run_lengths(mask: Any, size: tuple[int, int]) -> RunLengths:
    """Take run lengths, polygons or an array, for an image of this height and width.

    Raises a ValueError whose text follows the name of the mask's owner.
    """
    from hotcoco import mask as masks

    height, width = size
    if not 0 < height * width <= MOST_PIXELS or height < 0:
        raise ValueError(
            f"is on an image of {width}x{height} pixels, but masks need its width and height, "
            f"with at most {MOST_PIXELS:,} pixels"
        )
    if isinstance(mask, list | tuple):
        mask = masks.merge([masks.fr_poly(each, height, width) for each in _polygons(mask, size)])
    elif hasattr(mask, "__array__"):
        mask = encoded(np.asarray(mask))
    if not (isinstance(mask, Mapping) and "size" in mask and "counts" in mask):
        raise ValueError("has no mask, as COCO's polygons or run lengths or as YOLO's polygon")
    if tuple(mask["size"]) != size:
        sides = "x".join(map(str, mask["size"][::-1]))
        raise ValueError(f"has a mask of {sides:.20} pixels, but the image is {width}x{height}")
    counts = mask["counts"]
    if not _add_up(counts, height * width):
        raise ValueError(f"has run lengths that do not add up to {width}x{height} pixels")
    if isinstance(counts, list):
        counts = masks.frPyObjects({"size": size, "counts": counts}, height, width)["counts"]
    return {"size": list(size), "counts": counts.decode() if isinstance(counts, bytes) else counts}


def encoded(mask: Any) -> RunLengths:
    """Encode an array of 0 and 1, of 0 and 255, or of probabilities."""
    from hotcoco import mask as masks

    mask = mask[0] if mask.ndim == 3 and len(mask) == 1 else mask
    if mask.ndim != 2 or mask.dtype.kind not in "biuf":
        raise ValueError(f"has a mask of {mask.dtype} {list(mask.shape)}, and not [height, width]")
    if mask.dtype != bool:
        low, high = mask.min(), mask.max()
        if not (low >= 0 and (high <= 1 + 1e-3 or high == 255)):
            raise ValueError(f"has a mask with values from {low:g} to {high:g}, and not 0 to 1")
        mask = mask > (127.5 if high == 255 else 0.5)
    return {"size": list(mask.shape), "counts": masks.encode(mask)["counts"].decode()}


def _polygons(given: Any, size: tuple[int, int]) -> list[list[float]]:
    """Check polygons, and leave out those of under three points, as Detectron2 does."""
    if not all(isinstance(each, list | tuple) and len(each) % 2 == 0 for each in given):
        raise ValueError("has polygons that are not lists of x and y, as in [[x1, y1, x2, y2, …]]")
    polygons = [list(map(float, each)) for each in given if len(each) >= 6]
    if not polygons:
        raise ValueError("has no polygon of three or more points")
    reach = _MOST_POLYGON_REACH * max(size)
    if not all(abs(value) < reach for each in polygons for value in each):
        raise ValueError("has a polygon with a point that is undefined or far outside the image")
    return polygons


def _add_up(counts: Any, pixels: int) -> bool:
    """Whether run lengths add up to so many pixels.

    hotcoco refuses only runs that are too long, so the right ones fail with a pixel less.
    """
    from hotcoco.mask import area

    fitted = 0
    try:
        for length in (pixels, pixels - 1):
            area({"size": (1, length), "counts": counts})
            fitted += 1
    except (ValueError, TypeError, OverflowError):
        pass
    return fitted == 1
