"""Annotations in CVAT's own XML format, "CVAT for images"."""

import math
from pathlib import Path
from xml.etree import ElementTree

from trackeval.data.splits import SplitChoice
from trackeval.errors import TrackevalError
from trackeval.predict.text_files import check_size
from trackeval.tasks.detection.boxes import AnnotatedImage, Annotations, Box, around, turned

_CORNERS, _OF_MASK = ("xtl", "ytl", "xbr", "ybr"), ("left", "top", "width", "height")


def read_cvat(path: Path, splits: SplitChoice) -> Annotations:
    """Read a CVAT file. A polygon, mask, ellipse or rotated box counts as the box around it."""
    check_size(path, path.stat().st_size)
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise TrackevalError(f"{path}: not valid XML ({error}). Correct it.") from None
    if root.tag != "annotations" or root.find("track") is not None:
        raise TrackevalError(
            f'{path}: is not in the format "CVAT for images". Export it so, or for VOC\'s files '
            "name their folder."
        )
    listed = [(each.text or "").strip() for each in root.iterfind("meta//labels/label/name")]
    found = Annotations(path, [], [], "CVAT", upright_in="CVAT", is_listed=True)
    entries = root.findall("image")
    subsets = {each.get("subset", "") for each in entries}
    if subsets - {""} and not splits.takes_all:
        found.subset = splits.choose(path, subsets)
        entries = [each for each in entries if each.get("subset", "") == found.subset]
    for entry in entries:
        try:
            found.images.append(_image(path, entry, found.unread))
        except (KeyError, ValueError, OverflowError) as error:
            raise TrackevalError(
                f"{path}: the image {entry.get('name')} lacks a value or has a bad one ({error}). "
                "Correct it."
            ) from None
    found.listed = list(dict.fromkeys([*listed, *(b.name for i in found.images for b in i.boxes)]))
    return found


def _image(path: Path, entry: ElementTree.Element, unread: set[str]) -> AnnotatedImage:
    name, size = entry.attrib["name"], (int(entry.attrib[side]) for side in ("width", "height"))
    stem = name.rpartition(".")[0] or name
    image = AnnotatedImage(stem, name, next(size), next(size), str(path))
    for shape in entry:
        if box := _bounds(shape.tag, shape.attrib):
            image.boxes.append(Box(shape.attrib["label"], box))
        unread.update([each.tag for each in shape] if box else [shape.tag])
    return image


def _bounds(kind: str, values: dict[str, str]) -> list[float] | None:
    degrees = float(values.get("rotation", 0))
    if kind == "box":
        left, top, right, bottom = (float(values[name]) for name in _CORNERS)
        box = [left, top, right - left, bottom - top]
        return turned(box, degrees, ((left + right) / 2, (top + bottom) / 2))
    if kind == "polygon":
        points = list(map(float, values["points"].replace(";", ",").split(",")))
        return around(points[::2], points[1::2])
    if kind == "ellipse":
        x, y, across, down = (float(values[name]) for name in ("cx", "cy", "rx", "ry"))
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        across, down = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
        return [x - across, y - down, 2 * across, 2 * down]
    return [float(values[name]) for name in _OF_MASK] if kind == "mask" else None
