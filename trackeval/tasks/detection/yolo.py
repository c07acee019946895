"""Annotations as YOLO's text files: a class, a centre and a size on each line, from 0 to 1."""

from pathlib import Path

from PIL import Image

from trackeval.config.yaml import read_document
from trackeval.data.class_lists import read_class_list
from trackeval.data.images import is_image_name
from trackeval.data.imagesets import by_stem, files_in
from trackeval.errors import TrackevalError, brief, listing
from trackeval.predict.text_files import read_lines
from trackeval.tasks.detection.boxes import AnnotatedImage, Annotations, Box

_CLASS_FILES = ("classes.txt", "obj.names", "classes.names", "data.yaml", "dataset.yaml")


def read_yolo(folder: Path, images: Path | None, given: list[str] | None) -> Annotations:
    """An image without a text file has no boxes. `given` names the classes if no file does."""
    root = images or _images_beside(folder)
    pictures = by_stem(root, filter(is_image_name, files_in(root))) if root.is_dir() else {}
    texts = (n for n in files_in(folder) if n.endswith(".txt") and n not in _CLASS_FILES)
    labels, names = by_stem(folder, texts), _class_names(folder) or given
    if lost := [labels[stem] for stem in labels if stem not in pictures]:
        raise TrackevalError(
            f"{folder / lost[0]}: has no image in {root}, and YOLO's boxes are shares of its size "
            f"({len(lost)} such file(s)). Name the images' folder in data.images, or remove them."
        )
    if not names:
        raise TrackevalError(
            f"{folder}: its classes are numbers, and no {listing(_CLASS_FILES)} names them. Add "
            "one, or set data.classes."
        )
    found = []
    for stem, picture in pictures.items():
        path = folder / labels.get(stem, f"{stem}.txt")
        image = AnnotatedImage(stem, picture, *_size(root / picture), origin=str(path))
        image.boxes = _boxes(path, names, image) if stem in labels else []
        found.append(image)
    return Annotations(folder, found, names, root=root)


def _images_beside(folder: Path) -> Path:
    parts = list(folder.parts)
    if "labels" not in parts:
        return folder
    parts[len(parts) - 1 - parts[::-1].index("labels")] = "images"
    return Path(*parts)


def _class_names(folder: Path) -> list[str] | None:
    for path in (each / name for each in (folder, *folder.parents[:2]) for name in _CLASS_FILES):
        if path.is_file() and path.suffix != ".yaml":
            return read_class_list(path)
        if path.is_file() and (names := read_document(path).tree.get("names")):
            if isinstance(names, dict):
                names = [names.get(str(number), number) for number in range(len(names))]
            return list(map(str, names))
    return None


def _size(path: Path) -> tuple[int, int]:
    try:
        with Image.open(path) as image:
            return image.size
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise TrackevalError(f"{path}: its size cannot be read ({brief(error)}). Fix it.") from None


def _boxes(path: Path, names: list[str], image: AnnotatedImage) -> list[Box]:
    boxes = []
    for number, line in read_lines(path):
        if not line.strip():
            continue
        try:
            index, *values = map(float, line.split())
            if len(values) >= 6 and len(values) % 2 == 0:
                xs, ys = values[::2], values[1::2]
                centre = [(min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2]
                values = [*centre, max(xs) - min(xs), max(ys) - min(ys)]
            x, y, width, height = values
        except ValueError:
            raise TrackevalError(
                f"{path}, line {number}: expected a class and four numbers, with spaces between. "
                "Scores are not read."
            ) from None
        if not (index.is_integer() and 0 <= index < len(names)):
            raise TrackevalError(
                f"{path}, line {number}: has the class {index:g}, but there are {len(names)}, "
                "from 0. Correct it, or the list of classes."
            )
        if max(values) > 2:
            raise TrackevalError(
                f"{path}, line {number}: is in pixels. Divide by the image's width and height."
            )
        left, top = (x - width / 2) * image.width, (y - height / 2) * image.height
        boxes.append(
            Box(names[int(index)], (left, top, width * image.width, height * image.height))
        )
    return boxes
