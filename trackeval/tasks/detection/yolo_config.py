"""Ultralytics' `data.yaml`: a data set's classes, and where each split's images are."""

import math
from pathlib import Path
from typing import Any

from trackeval.config.yaml import read_document
from trackeval.data.class_lists import read_class_list
from trackeval.data.splits import kind_of
from trackeval.errors import TrackevalError, listing
from trackeval.tasks.detection.image_paths import tails

YAML_SUFFIXES = (".yaml", ".yml")
_USUAL = ("data", "dataset")
_IGNORED = {"download", "roboflow", "flip_idx", "license", "description"}


class YoloConfig:
    """A parsed `data.yaml`. Nothing is downloaded, and its `download` script is never run."""

    def __init__(self, path: Path) -> None:
        self.path, tree = path, dict(read_document(path).tree)
        self.splits = {key: _as_list(tree.pop(key)) for key in list(tree) if kind_of(key)}
        self.splits = {key: entries for key, entries in self.splits.items() if entries}
        self._root = str(tree.pop("path", None) or ".").replace("\\", "/")
        self._count = tree.pop("nc", None)
        self.names = self._read_names(tree.pop("names", None))
        shape = _as_list(tree.pop("kpt_shape", None))
        self.keypoint_values = math.prod(self._number("kpt_shape", n) for n in shape) * bool(shape)
        self.keypoint_width = 2 if shape[1:] == ["2"] else 3
        self._sigmas, self._points = tree.pop("kpt_oks_sigmas", None), tree.pop("kpt_names", None)
        self.unread = sorted(tree.keys() - _IGNORED)

    @classmethod
    def within(cls, folder: Path) -> "YoloConfig | None":
        """Return the folder's `data.yaml`, or its one YAML file that names classes and splits."""
        paths = sorted(path for path in folder.glob("*") if path.suffix.lower() in YAML_SUFFIXES)
        if usual := [path for path in paths if path.stem.lower() in _USUAL]:
            return cls(usual[0])
        paths = [path for path in paths if _describes_data(path)]
        if len(paths) > 1:
            raise TrackevalError(
                f"{folder}: could be described by {listing(p.name for p in paths)}. Name one as "
                "the data."
            )
        return cls(paths[0]) if paths else None

    def numbered_names(self) -> list[str]:
        """Name the classes as Ultralytics does for a file that only counts them."""
        count = min(self._number("nc", self._count or 0), 100_000)
        return [f"class_{number}" for number in range(count)]

    def categories(self, names: list[str]) -> dict[str, dict[str, Any]]:
        """Describe each class's keypoints as a COCO category does."""
        points = self._points if isinstance(self._points, dict) else {}
        by_number = {str(number): each for number, each in points.items()}
        return {
            name: {"keypoints": by_number.get(str(number)), "sigmas": self._sigmas}
            for number, name in enumerate(names)
        }

    def places(self, split: str) -> list[Path]:
        """Return the split's folders of images and its lists of images."""
        return [self._place(split, entry.replace("\\", "/")) for entry in self.splits[split]]

    def _place(self, split: str, entry: str) -> Path:
        """Find a split's folder or list, even if the data set was moved here with this file."""
        folder = self.path.parent
        roots = (folder / self._root, Path(self._root).absolute()) if self._root != "." else ()
        places = [root / entry for root in (*roots, folder)]
        named = [part for part in entry.split("/")[-2:] if kind_of(part)]
        whole = [each for each in tails(entry) if set(named) <= set(each.split("/"))]
        places += [root / each for root in (*roots, folder) for each in whole]
        if found := next((place for place in places if place.exists()), None):
            return found.resolve() if ".." in found.parts else found
        raise TrackevalError(
            f"{self.path}: its `{split}` is {entry}, which does not exist. Correct it, or name "
            "another split in data.split."
        )

    def _read_names(self, names: Any) -> list[str] | None:
        if not names:
            return None
        if isinstance(names, str) and (self.path.parent / names).is_file():
            names = read_class_list(self.path.parent / names)
        if isinstance(names, dict):
            by_number = {self._number("names", key): name for key, name in names.items()}
            names = [by_number.get(number) for number in range(len(names))]
        if not isinstance(names, list) or not all(n and isinstance(n, str) for n in names):
            raise TrackevalError(f"{self.path}: `names` needs one name for each number from 0.")
        if self._count and self._number("nc", self._count) != len(names):
            raise TrackevalError(
                f"{self.path}: has {len(names)} names, but `nc` is {self._count}. Correct one."
            )
        return names

    def _number(self, key: str, value: Any) -> int:
        if not (text := str(value).strip().removesuffix(".0")).isdecimal():
            raise TrackevalError(f"{self.path}: `{key}` has {value!r} for a whole number. Fix it.")
        return int(text)


def _as_list(value: Any) -> list[str]:
    return [str(each) for each in (value if isinstance(value, list) else [value]) if each]


def _describes_data(path: Path) -> bool:
    try:
        keys = read_document(path).tree
    except TrackevalError:
        return False  # It is another program's file.
    return "names" in keys and any(map(kind_of, keys))
