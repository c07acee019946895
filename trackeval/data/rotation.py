"""Whether photos with an EXIF rotation were annotated as they are shown or as they are stored."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from PIL import Image

from trackeval.config.data_options import WholeImageOptions, WholeImagePreprocess
from trackeval.predict.decoding import orientation
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.doubts import Doubt, Remark

Size = tuple[int, int]
_Options = TypeVar("_Options", bound=WholeImageOptions)


class Photo(NamedTuple):
    """What an image's header says: its width and height in both frames."""

    stored: Size
    upright: Size
    is_rotated: bool


def read_header(path: Path) -> Photo | None:
    """Read an image's size and rotation, or return None and leave the error to its turn."""
    try:
        with Image.open(path) as image:
            # Pillow turns a TIFF by itself, and would decode a whole PNG to look for EXIF data.
            may_turn = image.format != "TIFF" and (image.format != "PNG" or "exif" in image.info)
            turn, (width, height) = orientation(image) if may_turn else None, image.size
    except (OSError, ValueError, Image.DecompressionBombError):
        return None
    upright = (height, width) if turn in range(5, 9) else (width, height)
    return Photo((width, height), upright, turn in range(2, 9))


def stated_exif(preprocess: WholeImagePreprocess) -> bool | None:
    return preprocess.exif if "exif" in preprocess.model_fields_set else None


@dataclass
class Orientation:
    """The frame that the annotations of rotated photos are in."""

    is_upright: bool = False
    settings: list[ResolvedSetting] = field(default_factory=list)
    doubts: list[Remark] = field(default_factory=list)

    def apply(self, options: _Options) -> _Options:
        """Return the options with `exif` switched on, if the annotations are of upright photos."""
        preprocess = options.preprocess.model_copy(update={"exif": True})
        return options.model_copy(update={"preprocess": preprocess}) if self.is_upright else options


def find_orientation(
    paths: Iterable[Path],
    annotated_size: Callable[[Path], Size | None],
    preprocess: WholeImagePreprocess,
    upright_in: str | None,
) -> Orientation:
    """Work out whether rotated photos were annotated upright, or doubt it.

    `upright_in` names the format or the tool, if that is known to turn photos upright.
    """
    if stated_exif(preprocess) is not None:
        return Orientation()
    rotated = {path: photo for path in paths if (photo := read_header(path)) and photo.is_rotated}
    if not rotated:
        return Orientation()
    votes = (
        size == photo.upright
        for path, photo in rotated.items()
        if photo.upright != photo.stored
        and (size := annotated_size(path)) in (photo.upright, photo.stored)
    )
    is_upright, source = next(votes, None), "the annotations' sizes"
    if is_upright is None and upright_in:
        is_upright, source = True, upright_in
    if is_upright is None:
        text = (
            f"{len(rotated)} photo(s), such as {next(iter(rotated)).name}, have an EXIF rotation, "
            "and nothing tells how they were annotated. They were scored as stored. Set "
            "data.preprocess.exif=true if they were annotated upright, or else set it to false."
        )
        return Orientation(doubts=[Doubt("rotation", text)])
    how = "turned upright" if is_upright else "left as stored"
    value = f"{len(rotated)} photo(s) with an EXIF rotation are {how}"
    return Orientation(is_upright, [ResolvedSetting("rotation", value, source)])
