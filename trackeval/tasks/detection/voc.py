"""Annotations as PASCAL VOC's XML files."""

from pathlib import Path
from xml.etree import ElementTree

from trackeval.data.images import is_image_name
from trackeval.data.imagesets import by_stem, files_in
from trackeval.data.splits import SplitChoice, only_listed
from trackeval.errors import TrackevalError
from trackeval.predict.text_files import check_size, composed
from trackeval.tasks.detection.boxes import AnnotatedImage, Annotations, Box

PASCAL_CLASSES = [
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
]
_MAX_BYTES = 16 << 20
_IGNORED = {"folder", "path", "source", "owner", "segmented", "pose", "truncated", "occluded"}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(folder: Path, splits: SplitChoice, task: str = "Main") -> Annotations:
    """Read a folder of XML files. `difficult` boxes count as any other, as in COCO's protocol."""
    files = by_stem(folder, (name for name in files_in(folder) if name.lower().endswith(".xml")))
    found = Annotations(folder, [], [], "VOC", lists_classes=False)
    is_cvats, empty = (folder.parent / "labelmap.txt").is_file(), []
    if chosen := splits.image_set(folder.parent / "ImageSets" / task):
        (path, names), count, found.is_listed = chosen, len(files), True
        if is_cvats and not files.keys().isdisjoint(names):  # It writes none for an empty image.
            empty = [name for name in names if name not in files]
            names = [name for name in names if name in files]
        files = only_listed(files, path, names, f"XML file in {folder}")
        found.notes.append(f"{count - len(files):,} XML file(s) are not in {path.name}")
        found.notes += [f"{len(empty):,} image(s) without one have no boxes"] if empty else []
    found.images = [_read(folder / name, stem, found.unread) for stem, name in files.items()]
    found.images += [AnnotatedImage(stem, f"{stem}.jpg", 0, 0, str(folder)) for stem in empty]
    found.listed = sorted({box.name for image in found.images for box in image.boxes})
    found.upright_in = "CVAT" if is_cvats else None
    return found


def _read(path: Path, stem: str, unread: set[str]) -> AnnotatedImage:
    check_size(path, path.stat().st_size, _MAX_BYTES)
    try:
        root = ElementTree.parse(path).getroot()
        size, named = _take(root, "size"), _take(root, "filename").text or ""
        width, height = (int(float(size.findtext(n) or 0)) for n in ("width", "height"))
        boxes = [_box(each) for each in root.findall("object")]
    except (ElementTree.ParseError, LookupError, ValueError, OverflowError) as error:
        raise TrackevalError(f"{path}: not a valid VOC annotation ({error}). Correct it.") from None
    if root.tag != "annotation":
        raise TrackevalError(f"{path}: is no VOC annotation. Move it out of this folder.")
    others = [each for each in root if each.tag != "object"]
    if any(inner.tag.lower() == "bndbox" for each in others for inner in each.iter()):
        raise TrackevalError(f"{path}: has a box outside <annotation><object>. Move it there.")
    others += [inner for each in root.findall("object") for inner in each]
    unread.update(e.tag for e in others if e.tag not in _IGNORED and (e.text or "").strip() != "0")
    # The name inside is often that of before a renaming, so only its extension is taken.
    file = stem + (Path(named.strip()).suffix if is_image_name(named.strip()) else ".jpg")
    return AnnotatedImage(stem, file, width, height, str(path), boxes)


def _box(entry: ElementTree.Element) -> Box:
    name, box = composed(_take(entry, "name").text or "").strip(), _take(entry, "bndbox")
    corners = [box.findtext(key) for key in _CORNERS]
    if not name or not all(corners):
        raise ValueError("an object lacks its name or a corner")
    left, top, right, bottom = (float(each or 0) for each in corners)
    return Box(name, (left, top, right - left, bottom - top))


def _take(parent: ElementTree.Element, tag: str) -> ElementTree.Element:
    """Remove a child, so that only what was not read remains. One that is absent is empty."""
    if (child := parent.find(tag)) is None:
        return ElementTree.Element(tag)
    parent.remove(child)
    return child
