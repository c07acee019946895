"""Finding the images that annotations name, often by their paths on another machine."""

import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from trackeval.data.images import is_image_name
from trackeval.data.imagesets import spelling_on_disk
from trackeval.data.splits import kind_of
from trackeval.errors import TrackevalError
from trackeval.tasks.detection.boxes import AnnotatedImage, Annotations

_TRIED = 20
_USUAL = ("images", "JPEGImages", "data")


def tails(written: str) -> list[str]:
    """Return a path, and what is left of it as one folder after another is cut from its start."""
    parts = written.replace("\\", "/").split("/")
    return [tail for start in range(len(parts)) if (tail := "/".join(parts[start:]))]


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (a Path raises on a name that is too long)


class _Folder:
    """A folder that may hold the images."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def find(self, written: str) -> str | None:
        """Find an image, though its written path may be an address or have another extension."""
        forms = [*tails(written), *tails(unquote(written.rpartition("?d=")[2]).partition("?")[0])]
        for form in (spelling_on_disk(self.root, each) for each in forms):
            if is_file(self.root / form):
                return form
        alike = self._by_stem.get(Path(forms[-1]).stem if forms else "", [])
        return alike[0] if len(alike) == 1 else None

    def fit(self, files: list[str]) -> tuple[int, int]:
        found = list(map(self.find, files))
        return sum(map(bool, found)), sum(a == b for a, b in zip(found, files, strict=True))

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self.root.glob("*"):
            if is_image_name(path.name):
                found[path.stem].append(path.name)
        return found


def find_images(found: Annotations, given: Path | None) -> None:
    """Set the images' folder, and each image's path from it. `given` is `data.images`."""
    files = [image.file for image in found.images[:_TRIED]]
    places = [given, *_of_split(given, found)] if given else _places(found)
    folder = max((_Folder(path) for path in places if path.is_dir()), key=lambda f: f.fit(files))
    if not given and not any(folder.fit(files)):
        return
    found.root = folder.root
    taken: dict[str, AnnotatedImage] = {}
    paths = [folder.find(image.file) or image.file for image in found.images]
    for image, path in zip(found.images, paths, strict=True):
        if (other := taken.setdefault(path, image)).file != image.file:
            raise TrackevalError(
                f"{found.source}: both {other.file} and {image.file} could only be "
                f"{folder.root / path}. Name the folder that holds both in data.images."
            )
    for image, path in zip(found.images, paths, strict=True):
        image.file = path


def _places(found: Annotations) -> list[Path]:
    """List the folders that may hold the images: `val2017`, `JPEGImages`, `images` and the like."""
    source = found.source
    near = [source if source.is_dir() else source.parent, source.parent.parent, source.parent]
    places = []
    for folder in near:
        places += [folder, *_of_split(folder, found)]
        for usual in (folder / name for name in _USUAL):
            places += [*_of_split(usual, found), usual]
    # Another split's images may well have the same names.
    others = sorted(source.parent.iterdir())
    return places + [path for path in others if not (found.subset and kind_of(path.name))]


def _of_split(folder: Path, found: Annotations) -> list[Path]:
    subset = found.subset or found.source.stem.rpartition("_")[2]
    alike = (p for p in folder.glob("*") if kind_of(subset) and kind_of(p.name) == kind_of(subset))
    return [folder / subset, *sorted(alike)]
