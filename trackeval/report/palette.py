"""The colours of what is drawn over photos, which are the same on a light page and a dark one."""

import colorsys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

TONES = {
    "labelled": "#ffffff",
    "right": "#3be06f",
    "wrong": "#ff6b63",
    "missed": "#ffd23c",
    "only before": "#ffa24d",
    "only after": "#5cc8ff",
}


def class_colour(number: int) -> str:
    """Choose a class's colour, so that neighbours in the list get hues that are far apart."""
    parts = colorsys.hsv_to_rgb(number * 0.618 % 1, 0.8, 1 - number % 3 / 5)
    return "#" + bytes(round(255 * part) for part in parts).hex()


def coloured(pixels: NDArray[Any], colours: Sequence[str] | None = None) -> Image.Image:
    """Paint each number in its colour, by default its class's. Where it is -1, paint nothing."""
    numbers, places = np.unique(pixels, return_inverse=True)
    names = [
        "#00000000" if n < 0 else colours[n] if colours else class_colour(n)
        for n in numbers.tolist()
    ]
    table = np.array([ImageColor.getcolor(name, "RGBA") for name in names], np.uint8)
    return Image.fromarray(table[places.reshape(pixels.shape)])
