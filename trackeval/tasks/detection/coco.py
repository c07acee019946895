"""Annotations in COCO's JSON format."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trackeval.errors import TrackevalError
from trackeval.tasks.detection.boxes import AnnotatedImage, Annotations, Box, around

_NO_COLUMNS = {"id", "file_name", "width", "height", "coco_url", "flickr_url", "url", "license"}
_NO_COLUMNS |= {"date_captured"}
_IGNORED = {"id", "info", "licenses", "type", "supercategory", "ignore", "date_captured", "license"}
"""Fields that need not be reported as unread. pycocotools does not heed `ignore` either."""
LABEL_STUDIO = "Label Studio"


def read_coco(path: Path, document: Any, fields: Sequence[str]) -> Annotations:
    """Read a parsed COCO file. `fields` are those of an annotation that become its shape."""
    parts = ("images", "annotations", "categories")
    if not isinstance(document, dict) or not all(isinstance(document.get(n), list) for n in parts):
        raise TrackevalError(
            f"{path}: is not in COCO's format, with lists of images, annotations and categories. "
            "Check data.source."
        )
    with reading(path, "a category"):
        names = {key(each["id"]): str(each["name"]) for each in document["categories"]}
    with reading(path, "an image"):
        others = _other_keys(document["images"])
        images = [_image(path, entry, others) for entry in document["images"]]
    by_id = {image.id: image for image in images}
    unread = {name for name, value in document.items() if value and name not in parts}
    for number, entry in enumerate(document["annotations"]):
        with reading(path, f"annotation {number + 1}"):
            image, category = key(entry.pop("image_id")), key(entry.pop("category_id"))
            x, y, width, height = map(float, entry.pop("bbox", None) or _outline(entry))
            area = None if (given := entry.pop("area", None)) is None else float(given)
            is_crowd = bool(int(entry.pop("iscrowd", None) or 0))
            shape = {name: entry.pop(name) for name in fields if name in entry} or None
            unread.update(name for name, value in entry.items() if value)
        if image not in by_id or category not in names:
            what = f"image {image}" if image not in by_id else f"category {category}"
            raise TrackevalError(
                f"{path}: annotation {number + 1} is of the {what}, which the file does not list. "
                "Add it, or remove the annotation."
            )
        by_id[image].boxes.append(
            Box(names[category], (x, y, width, height), area, is_crowd, shape)
        )
    listed = list(dict.fromkeys(names.values()))
    found = Annotations(path, images, listed, "COCO", names, is_listed=True)
    found.categories = {str(each["name"]): each for each in document["categories"]}
    found.unread = unread - _IGNORED
    if isinstance(info := document.get("info"), dict) and info.get("contributor") == LABEL_STUDIO:
        found.upright_in = LABEL_STUDIO
    return found


def _outline(entry: dict[str, Any]) -> list[float]:
    """Return the box around an annotation's polygons or run lengths."""
    if isinstance(polygons := entry.get("segmentation"), dict):
        from hotcoco.mask import to_bbox

        return list(to_bbox(polygons))
    if not isinstance(polygons, list) or not polygons:
        raise KeyError("bbox")
    points = [float(value) for polygon in polygons for value in polygon]
    return around(points[::2], points[1::2])


def key(value: Any) -> str:
    """Write an id as text. Some tools write whole numbers as `7.0`."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        problem = f"lacks {error}" if isinstance(error, KeyError) else f"is not valid ({error})"
        raise TrackevalError(f"{path}: {what} {problem}. Correct it.") from None


def _other_keys(images: list[dict[str, Any]]) -> list[str]:
    """List the images' further keys, such as a video's id or the weather, to group or slice by."""
    names = (n for each in images for n, v in each.items() if isinstance(v, str | int | float))
    return [name for name in dict.fromkeys(names) if name not in _NO_COLUMNS]


def _image(path: Path, entry: dict[str, Any], others: list[str]) -> AnnotatedImage:
    name = key(entry["id"])
    width, height = (int(entry.get(side) or 0) for side in ("width", "height"))
    image = AnnotatedImage(name, str(entry.get("file_name") or name), width, height, str(path))
    image.columns = {f"data.{n}": "" if entry.get(n) is None else str(entry[n]) for n in others}
    return image
