"""Reading masks, whose values are classes and are never interpolated."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from trackeval.data.images import is_image_name
from trackeval.data.imagesets import by_stem, files_in
from trackeval.errors import TrackevalError, UsageError, brief, listing, suggestion
from trackeval.predict.decoding import MAX_PIXELS
from trackeval.predict.digests import content_hash
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.errors import UnreadableSampleError
from trackeval.tasks.segmentation.options import SegmentationOptions

VOID = -1
Mask = NDArray[np.int32]
_USUAL_VOID, _MOST_VALUES = 255, 1 << 16
_INSPECTED = 200
_NO_CLASS = ("background", "void", "unlabeled", "unlabelled", "other", "ignore", "unknown")


def list_masks(folder: str | Path | None) -> dict[str, Path]:
    """By their paths from the folder, without the extension."""
    if folder is None:
        raise UsageError("Segmentation needs the true masks. Name their folder in data.masks.")
    if not (folder := Path(folder)).is_dir():
        raise TrackevalError(f"{folder}: no such folder of masks. Check its name.")
    if not (found := by_stem(folder, filter(is_image_name, files_in(folder)))):
        raise TrackevalError(f"{folder}: has no masks. Save them as PNG files.")
    return {stem: folder / name for stem, name in found.items()}


def read_mask(path: Path) -> Mask:
    """A palette file gives its indices, and not its colours."""
    try:
        with Image.open(path, formats=("PNG", "TIFF", "BMP", "GIF", "JPEG", "PPM")) as image:
            if image.format == "JPEG":
                raise UnreadableSampleError(
                    "a JPEG file, whose compression changes a mask's values"
                )
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError(f"more than {MAX_PIXELS:,} pixels")
            return as_mask(image)
    except UnreadableSampleError as error:
        raise UnreadableSampleError(f"{path}: {error}") from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        raise UnreadableSampleError(f"{path}: cannot be read ({brief(error, 120)})") from None


def as_mask(given: Any) -> Mask:
    values = np.asarray(given)
    if isinstance(given, Image.Image) and values.ndim == 3:
        if values.shape[2] > 2 and (values[..., :3] != values[..., :1]).any():
            raise UnreadableSampleError(
                "a mask in colours; save it with a class's index in each pixel"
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
    """Whether 255 stands for the second of two classes."""
    shift: int = 0

    def decode(self, values: Mask, where: object) -> Mask:
        """Return class numbers, and `VOID`."""
        is_void = np.isin(values, self.void)
        labels = values // 255 if self.is_binary else values - self.shift
        known = (labels >= 0) & (labels < (self.classes or _MOST_VALUES))
        known &= values % 255 == 0 if self.is_binary else True
        if len(unknown := np.unique(values[~known & ~is_void])):
            meant = "0 and 255" if self.is_binary else f"{self.classes} classes"
            raise UnreadableSampleError(
                f"{where}: has the value {listing(unknown)}, but the masks are of {meant} (if it "
                f"is void, set data.ignore={unknown[0]})"
            )
        return np.where(is_void, VOID, labels).astype(np.int32)

    def setting(self) -> ResolvedSetting:
        words = ["0 and 255 are the two classes"] if self.is_binary else []
        words += ["values less 1 are classes"] if self.shift else []
        words += [f"void {listing(self.void)}" if self.void else "no void"]
        return ResolvedSetting("masks", ", ".join(words), "their values and data.ignore")


def choose_coding(
    options: SegmentationOptions, names: list[str] | None, masks: Iterable[Mask], shifted: bool
) -> MaskCoding:
    """`shifted` is the checkpoint's word that the value 0 is void and the classes start from 1."""
    shift = int(shifted if options.reduce_labels is None else options.reduce_labels)
    void = {_value_of(entry, names, shift) for entry in options.ignore} | ({0} if shift else set())
    first_is_class = names and names[0].strip("_").lower() not in (*_NO_CLASS, "0")
    if 0 in void and not shift and first_is_class and options.reduce_labels is None:
        raise UsageError(
            "The value 0 is void, which leaves open whether the value 1 is the first class, as in "
            "ADE20K, or the second. Set data.reduce_labels to true or to false."
        )
    if (
        not shift
        and (names is None or len(names) == 2)
        and 255 not in void
        and _are_binary(masks, void)
    ):
        return MaskCoding(2, tuple(sorted(void)), is_binary=True)
    if names is None or len(names) + shift <= _USUAL_VOID:
        void.add(_USUAL_VOID)
    return MaskCoding(len(names) if names else None, tuple(sorted(void)), shift=shift)


def _value_of(entry: str, names: list[str] | None, shift: int) -> int:
    if entry.lstrip("-").isdecimal():
        return int(entry)
    if entry not in (names or ()):
        raise UsageError(f"data.ignore: no class is {entry!r}. {suggestion(entry, names or ())}")
    return (names or []).index(entry) + shift


def _are_binary(masks: Iterable[Mask], void: set[int]) -> bool:
    values: set[int] = set()
    for mask in islice(masks, _INSPECTED):
        values |= set(np.unique(mask).tolist()) - void
        if not values <= {0, 255}:
            return False
    return 255 in values


def readable(paths: Iterable[Path]) -> Iterable[Mask]:
    """The others are reported in their turn."""
    for path in paths:
        try:
            yield read_mask(path)
        except UnreadableSampleError:
            continue


def label_of(mask: Mask) -> str:
    """The record's `label_name`."""
    return f"{mask.shape[1]}x{mask.shape[0]} {content_hash(mask.tobytes())[:16]}"
