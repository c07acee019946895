"""Annotations as PASCAL VOC's XML files."""

from pathlib import Path
from xml.etree import ElementTree

from trackeval.data.images import is_image_name
from trackeval.data.imagesets import by_stem, files_in
from trackeval.errors import TrackevalError
from trackeval.predict.text_files import check_size
from trackeval.tasks.detection.boxes import AnnotatedImage, Annotations, Box

PASCAL_CLASSES = [
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
]
_MAX_BYTES = 16 << 20


def read_voc(folder: Path) -> Annotations:
    """Boxes that are marked `difficult` count as any other, as in COCO's protocol."""
    files = by_stem(folder, (name for name in files_in(folder) if name.endswith(".xml")))
    images = [_read(folder / name, stem) for stem, name in files.items()]
    names = sorted({box.name for image in images for box in image.boxes})
    return Annotations(folder, images, names, lists_classes=False)


def _read(path: Path, stem: str) -> AnnotatedImage:
    check_size(path, path.stat().st_size, _MAX_BYTES)
    try:
        root = ElementTree.parse(path).getroot()
        width, height = (int(float(root.findtext(f"size/{n}") or 0)) for n in ("width", "height"))
        boxes = [_box(each) for each in root.findall("object")]
    except (ElementTree.ParseError, LookupError, ValueError, OverflowError) as error:
        raise TrackevalError(f"{path}: not a valid VOC annotation ({error}). Correct it.") from None
    if root.tag != "annotation":
        raise TrackevalError(f"{path}: is no VOC annotation. Move it out of this folder.")
    # The name inside is often that of before a renaming, so only its extension is taken.
    named = (root.findtext("filename") or "").strip()
    file = stem + (Path(named).suffix if is_image_name(named) else ".jpg")
    return AnnotatedImage(stem, file, width, height, str(path), boxes)


def _box(entry: ElementTree.Element) -> Box:
    name = (entry.findtext("name") or "").strip()
    corners = [entry.findtext(f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax")]
    if not name or not all(corners):
        raise ValueError("an object lacks its name or a corner")
    left, top, right, bottom = (float(each or 0) for each in corners)
    return Box(name, (left, top, right - left, bottom - top))
