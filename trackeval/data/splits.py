"""Choosing one split of a data set, so that training images are never scored along with it."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from trackeval.errors import TrackevalError, UsageError, listing
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.text_files import composed, read_lines

ALL = "all"
"""The value of `data.split` that takes every split together."""
_KINDS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "minival"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_NAME = re.compile(
    r"(?:(?:obj|seg|autosplit|images?|labels?|masks?|instances|annotations?)[_-])?"
    rf"({'|'.join(_KINDS)})[_-]?\d*(?:[_-]?(?:set|data|images?|labels?|masks?|annot))?"
)


def kind_of(name: str) -> str | None:
    """Return `train`, `val` or `test` for a name such as `valid`, `val2017` or `obj_train_data`."""
    found = _NAME.fullmatch(name.lower())
    return _KINDS[found[1]] if found else None


class SplitChoice:
    """Picks the split that `data.split` names, or else the validation split, or the test split."""

    def __init__(self, wanted: str = "auto") -> None:
        self.wanted = None if wanted == "auto" else wanted
        self._settings: list[ResolvedSetting] = []

    @property
    def takes_all(self) -> bool:
        return self.wanted == ALL

    def choose(self, where: Path, names: Iterable[str], known: str | None = None) -> str:
        names, wanted = sorted(names), known or self.wanted
        kinds = [kind_of(wanted) or wanted] if wanted else ["val", "test"]
        fitting = [[name for name in names if name == wanted]]
        fitting += [[name for name in names if kind_of(name) == kind] for kind in kinds]
        found = next(filter(None, fitting), [] if wanted else names)
        if len(found) != 1:
            asked = f", but {wanted} is wanted" if wanted else ""
            raise TrackevalError(
                f"{where}: holds the splits {listing(names, 9)}{asked}. Name one in data.split, or "
                "its own folder or file as the data."
            )
        if not self._settings:
            others = [name for name in names if name != found[0]]
            value = f"{found[0]}, leaving out {listing(others)}" if others else found[0]
            source = "data.split" if self.wanted else where.name
            self._settings.append(ResolvedSetting("split", value, source))
        return found[0]

    def folder(self, root: Path, like: Path | None = None) -> Path:
        """Return the split's folder, or `root` itself if it is not divided.

        `like` is the folder that goes with it, such as its images'. It decides if it is a split's.
        """
        names, known = _split_folders(root), _split_of(like) if like else None
        if names and known and not self.takes_all:
            return root / self.choose(root, names, known)
        if self.takes_all or len(names) < (1 if self.wanted and not self._settings else 2):
            return root
        return root / self.choose(root, names)

    def image_set(self, folder: Path) -> tuple[Path, list[str]] | None:
        """Return the split's list in one of VOC's `ImageSets`, and the names that it holds."""
        files = {path.stem: path for path in folder.glob("*.[tT][xX][tT]")}
        of_classes = {f"_{stem}" for stem in files}  # As `cat_val.txt` is, beside `val.txt`.
        lists = {
            stem: names
            for stem, path in files.items()
            if (stem == self.wanted or not stem.endswith(tuple(of_classes)))
            and (names := listed_names(path))
        }
        if self.takes_all or not lists:
            return None
        chosen = self.choose(folder, lists)
        return files[chosen], lists[chosen]

    def refuse_mixed(self, where: Path, paths: Iterable[str]) -> None:
        """Refuse training images mixed with others deeper down, as in `north/train`."""
        folders = {part for path in paths for part in path.split("/")[:-1] if kind_of(part)}
        kinds = set(map(kind_of, folders))
        if "train" in kinds and len(kinds) > 1 and not self.takes_all:
            raise TrackevalError(
                f"{where}: has images of the splits {listing(sorted(folders))}. Name the folder "
                f"of one, or set data.split={ALL} to score them together."
            )

    def settings(self, where: Path) -> list[ResolvedSetting]:
        if self.takes_all:
            return [ResolvedSetting("split", "all together", "data.split")]
        if self.wanted and not self._settings:
            raise UsageError(f"{where}: is not divided into splits. Remove data.split.")
        return self._settings


def _split_folders(root: Path) -> list[str]:
    return [path.name for path in root.iterdir() if kind_of(path.name) and path.is_dir()]


def _split_of(folder: Path) -> str | None:
    """Return `val` for `images/val` and for `val/images`."""
    is_part = folder.name in ("images", "labels", "masks", "annotations")
    name = folder.parent.name if is_part else folder.name
    return name if kind_of(name) and not _split_folders(folder) else None


def listed_names(path: Path) -> list[str]:
    """Read a list of images, one on each line."""
    names = (line.strip().strip('"').replace("\\", "/") for _, line in read_lines(path))
    return list(dict.fromkeys(composed(name) for name in names if name and name[0] != "#"))


def only_listed(
    files: Mapping[str, str], where: Path, names: list[str], what: str
) -> dict[str, str]:
    """Keep the files, by their stems, that a split's list names. It must name no others."""
    if lacking := [name for name in names if name not in files]:
        raise TrackevalError(
            f"{where}: lists {listing(lacking, 3)}, for which there is no {what}. Add what is "
            "missing, or name another split in data.split."
        )
    wanted = set(names)
    return {stem: file for stem, file in files.items() if stem in wanted}
