"""Reading masks, whose values are classes and are never interpolated."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trackeval.errors import UsageError, brief, listing, suggestion
from trackeval.predict.digests import content_hash
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.errors import UnreadableSampleError
from trackeval.tasks.segmentation.options import SegmentationOptions

VOID = -1
Mask = NDArray[np.int32]
WHITES = (255, 65535)
INSPECTED = 200
_USUAL_VOID = 255
_MOST_UNNAMED = 4096
"""The most classes that may go unnamed, since each image's record has counts for every one."""
_MOST_PIXELS = 8192 * 8192
_NO_CLASS = ("background", "void", "unlabeled", "unlabelled", "other", "ignore", "unknown")


def read_mask(path: Path, values: Callable[[Image.Image], Mask] | None = None) -> Mask:
    """Read a mask file. A palette gives its indices, unless `values` reads the image otherwise."""
    try:
        with Image.open(path, formats=("PNG", "TIFF", "BMP", "GIF", "JPEG", "PPM")) as image:
            if image.format == "JPEG":
                raise UnreadableSampleError(
                    "a JPEG file, whose compression changes a mask's values"
                )
            if image.width * image.height > _MOST_PIXELS:
                raise UnreadableSampleError(
                    f"has more than the limit of {_MOST_PIXELS:,} pixels; cut it into tiles"
                )
            return (values or as_mask)(image)
    except UnreadableSampleError as error:
        raise UnreadableSampleError(f"{path}: {error}") from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        raise UnreadableSampleError(f"{path}: cannot be read ({brief(error, 120)})") from None


def as_mask(given: Any) -> Mask:
    values = np.asarray(given)
    if isinstance(given, Image.Image) and values.ndim == 3:
        if values.shape[2] > 2 and (values[..., :3] != values[..., :1]).any():
            raise UnreadableSampleError(
                "a mask in colours; name them in a labelmap.txt beside the masks' folder, with "
                "lines such as road:0,0,255:: or save it with a class's index in each pixel"
            )
        values = values[..., 0]
    values = values[0] if values.ndim == 3 and len(values) == 1 else values
    if values.ndim != 2 or (values.dtype.kind == "f" and (values % 1).any()):
        raise UnreadableSampleError("not a mask with one whole number in each pixel")
    return values.astype(np.int32)


@dataclass(frozen=True)
class MaskCoding:
    """What the masks' values mean."""

    classes: int | None
    """None if nothing tells how many there are."""
    void: tuple[int, ...]
    is_binary: bool = False
    """Whether `white` stands for the second of two classes."""
    shift: int = 0
    white: int = field(default=255, repr=False)
    may_shift: bool | None = field(default=False, repr=False)
    """For advice: whether 0 seems to be void although nothing says so. None if that is open."""

    def decode(self, values: Mask, where: object) -> Mask:
        """Turn a mask's values into class numbers and `VOID`, and refuse any that is unknown."""
        is_void = np.isin(values, (*self.void, VOID))
        labels = values // self.white if self.is_binary else values - self.shift
        known = (labels >= 0) & (labels < (self.classes or _MOST_UNNAMED))
        known &= values % self.white == 0 if self.is_binary else True
        if len(unknown := np.unique(values[~known & ~is_void])):
            meant = f"{self.classes} classes" if self.classes else "classes that nothing names"
            meant = f"0 and {self.white}" if self.is_binary else meant
            raise UnreadableSampleError(
                f"{where}: has the value {listing(unknown)}, but the masks are of {meant} "
                f"({self._advice(int(unknown[0]))})"
            )
        return np.where(is_void, VOID, labels).astype(np.int32)

    def _advice(self, value: int) -> str:
        """Say what to do about an unknown value. One past the last class can mean two things.

        It is void in CamVid, and the last class in ADE20K.
        """
        void = f"if {value} is void, set data.ignore={value}"
        shift = "if 0 is void and the classes start from 1, set data.reduce_labels=true"
        if self.classes is None:
            return f"{void}; if it is a class, name them all in data.classes"
        if value != self.classes or self.may_shift is False:
            return void
        return shift if self.may_shift else f"{shift}; {void}"

    def setting(self) -> ResolvedSetting:
        words = [f"0 and {self.white} are the two classes"] if self.is_binary else []
        words += ["values less 1 are classes"] if self.shift else []
        words += [f"void {listing(self.void)}" if self.void else "no void"]
        return ResolvedSetting("masks", ", ".join(words), "their values and data.ignore")


def shift_of(options: SegmentationOptions, shifted: bool) -> int:
    """Return 1 if the value 0 is void and the classes start from 1, and else 0.

    `shifted` is what the checkpoint says, which `data.reduce_labels` overrules.
    """
    return int(shifted if options.reduce_labels is None else options.reduce_labels)


def choose_coding(
    options: SegmentationOptions, names: list[str] | None, masks: Iterable[Mask], shifted: bool
) -> MaskCoding:
    """Settle which values are void and how the others number the classes, or refuse to guess."""
    shift = shift_of(options, shifted)
    void = {_value_of(entry, names, shift) for entry in options.ignore} | ({0} if shift else set())
    first_is_class = names and names[0].strip("_").lower() not in (*_NO_CLASS, "0")
    if 0 in void and not shift and first_is_class and options.reduce_labels is None:
        raise UsageError(
            "The value 0 is void, which leaves open whether the value 1 is the first class, as in "
            "ADE20K, or the second. Set data.reduce_labels to true or to false."
        )
    may_be_binary = not shift and (names is None or len(names) == 2) and 255 not in void
    if may_be_binary and (white := _white_of_binary(masks, void)):
        return MaskCoding(2, tuple(sorted(void)), is_binary=True, white=white)
    if names is None or len(names) + shift <= _USUAL_VOID:
        void.add(_USUAL_VOID)
    is_open = not shift and options.reduce_labels is None
    count = len(names) if names else None
    return MaskCoding(count, tuple(sorted(void)), shift=shift, may_shift=None if is_open else False)


def _value_of(entry: str, names: list[str] | None, shift: int) -> int:
    if entry.lstrip("-").isdecimal():
        return int(entry)
    if entry not in (names or ()):
        raise UsageError(f"data.ignore: no class is {entry!r}. {suggestion(entry, names or ())}")
    return (names or []).index(entry) + shift


def _white_of_binary(masks: Iterable[Mask], void: set[int]) -> int | None:
    """Return the value of white if the masks are all black and white."""
    values: set[int] = set()
    for mask in islice(masks, INSPECTED):
        values |= set(np.unique(mask).tolist()) - void - {0}
        if len(values) > 1 or not values <= set(WHITES):
            return None
    return max(values, default=None)


def label_of(mask: Mask) -> str:
    """Make a record's `label_name` from a mask's size and hash."""
    return f"{mask.shape[1]}x{mask.shape[0]} {content_hash(mask.tobytes())[:16]}"
