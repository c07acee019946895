"""The files in which labelling tools say what a mask's colours or values stand for."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from trackeval.data.class_lists import loose
from trackeval.data.tables import read_table
from trackeval.errors import TrackevalError, listing
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.errors import UnreadableSampleError
from trackeval.predict.text_files import composed, read_lines
from trackeval.tasks.segmentation.masks import INSPECTED, VOID, Mask, read_mask

_RGB = r"(?P<rgb>\d{1,3}[\s,;]+\d{1,3}[\s,;]+\d{1,3})"
_LINES = {
    "labelmap.txt": (
        re.compile(rf"(?P<name>.+?)\s*:\s*{_RGB}?\s*(:[^:]*){{0,2}}"),
        "road:0,0,255::",
    ),
    "label_colors.txt": (re.compile(rf"({_RGB}\s+)?(?P<name>.+)"), "0 0 255 road"),
}
_UNMATCHED = -2


@dataclass
class Legend:
    """A name for each colour, packed into one number, or for each value."""

    path: Path
    names: dict[int, str]
    has_colours: bool

    def pixels(self, path: Path) -> Mask:
        return read_mask(path, _packed_colours) if self.has_colours else read_mask(path)

    def fits(self, paths: Iterable[Path]) -> bool:
        """Whether the masks are in its colours, rather than indices that were made from them."""
        for path in islice(paths, INSPECTED if self.has_colours else 0):
            try:
                found = np.unique(self.pixels(path)).tolist()
            except UnreadableSampleError:
                continue  # It is reported in its turn.
            if not self.names.keys() >= set(found):
                return not _holds_indices(path)
            if len(found) > 1:
                break
        return True


def find_legend(folder: Path, masks: Collection[Path]) -> Legend | None:
    """Look for Roboflow's file among the masks, and for CVAT's also in the folders above them."""
    if (path := folder / "_classes.csv").is_file():
        return Legend(path, _read_values(path), has_colours=False)
    for path in (each / name for each in (folder, *folder.parents[:2]) for name in _LINES):
        if path.is_file() and (names := _read_colours(path)):
            legend = Legend(path, names, has_colours=True)
            return legend if legend.fits(masks) else None
    return None


class LegendReader:
    """Reads masks as the values of a run's classes, which it matches to the legend's by name."""

    def __init__(
        self, legend: Legend, classes: list[str], ignore: Collection[str], shift: int
    ) -> None:
        self._legend, self._classes = legend, classes
        listed = list(legend.names.values())
        index = {loose(name): number + shift for number, name in enumerate(classes)}
        index |= {name: number + shift for number, name in enumerate(classes)}
        values = [index.get(name, index.get(loose(name), _UNMATCHED)) for name in listed]
        is_in_place = all(value in (place, _UNMATCHED) for place, value in enumerate(values))
        self._by_place = _UNMATCHED in values[shift:] and is_in_place
        self._by_place &= len(listed) == len(classes) + shift
        if self._by_place:
            values = list(range(len(listed)))
        elif shift and values[0] == _UNMATCHED:
            values[0] = 0
        values = [VOID if n in ignore else value for n, value in zip(listed, values, strict=True)]
        self.values = dict(zip(legend.names, values, strict=True))

    def read(self, path: Path) -> Mask:
        pixels = self._legend.pixels(path)
        found = np.unique(pixels)
        values = np.array([self._value(key, path) for key in found.tolist()], np.int32)
        return values[np.searchsorted(found, pixels)]

    def setting(self) -> ResolvedSetting:
        kind = "colours" if self._legend.has_colours else "values"
        how = "in their order" if self._by_place else "by name"
        value = f"the {kind} of {listing(self._legend.names.values())}, matched {how}"
        return ResolvedSetting("legend", value, self._legend.path.name)

    def _value(self, key: int, path: Path) -> int:
        legend = self._legend
        if key not in self.values and legend.has_colours:
            colour = ",".join(map(str, key.to_bytes(3)))
            raise UnreadableSampleError(
                f"{path}: has the colour {colour}, which {legend.path} does not name (add it "
                "there, and if it is void put its name in data.ignore)"
            )
        if (value := self.values.get(key, key)) == _UNMATCHED:
            raise UnreadableSampleError(
                f"{path}: has pixels of {legend.names[key]}, which is none of the classes "
                f"{listing(self._classes)} (to leave them out, set data.ignore={legend.names[key]})"
            )
        return value


def _packed_colours(image: Image.Image) -> Mask:
    red, green, blue = (np.asarray(band, np.int32) for band in image.convert("RGB").split())
    return red << 16 | green << 8 | blue


def _holds_indices(path: Path) -> bool:
    try:
        return read_mask(path) is not None
    except UnreadableSampleError:
        return False


def _read_colours(path: Path) -> dict[int, str]:
    pattern, example = _LINES[path.name]
    names: dict[int, str] = {}
    lines = [(n, text) for n, line in read_lines(path) if (text := composed(line.strip()))]
    if not any(re.search(_RGB, text) for _, text in lines):
        return {}  # It only lists names.
    for number, text in (each for each in lines if not each[1].startswith("#")):
        found = pattern.fullmatch(text)
        parts = [int(part) for part in re.findall(r"\d+", (found and found["rgb"]) or "")]
        if not found or not parts or max(parts) > 255:
            raise TrackevalError(
                f"{path}, line {number}: expected a name and its colour, as in {example}"
            )
        if (other := names.setdefault(int.from_bytes(parts), found["name"])) != found["name"]:
            raise TrackevalError(
                f"{path}, line {number}: {found['name']} has the colour of {other}, so the masks "
                "cannot tell them apart. Give each its own colour, and export them again."
            )
    return names


def _read_values(path: Path) -> dict[int, str]:
    table = read_table(path, ["Pixel Value", "Class"])
    remedy = "Write the header Pixel Value,Class."
    values = table.unique(table.require("value", ["Pixel Value"], remedy))
    names = table.filled(table.require("class", ["Class"], remedy))
    if not values or not all(value.isdecimal() for value in values):
        raise TrackevalError(f"{path}: expected a whole number for each class. Correct it.")
    return dict(sorted(zip(map(int, values), map(composed, names), strict=True)))
