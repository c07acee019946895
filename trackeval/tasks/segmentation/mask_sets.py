"""Finding a split's images and masks in a labelling tool's export."""

from dataclasses import dataclass
from pathlib import Path

from trackeval.data.images import is_image_name
from trackeval.data.imagesets import by_stem, files_in
from trackeval.data.splits import SplitChoice, only_listed
from trackeval.errors import TrackevalError, UsageError
from trackeval.predict.documents import ResolvedSetting
from trackeval.tasks.segmentation.options import SegmentationOptions

_VOC = ("JPEGImages", "SegmentationClass")
_USUAL = (("images", "masks"), ("images", "annotations"), ("images", "labels"))
_MARK = "_mask"
"""Roboflow saves the mask of `a.jpg` beside it, as `a_mask.png`."""


@dataclass
class MaskSet:
    """Images and masks by their ids, which are their paths without the extension."""

    folder: Path
    masks: dict[str, Path]
    root: Path
    images: dict[str, str]
    """Paths from `root`. An import may have none."""
    settings: list[ResolvedSetting]


def find_masks(options: SegmentationOptions, source: Path | None) -> MaskSet:
    """Find the masks and their images. `source`, which an import may lack, is the data's folder."""
    splits = SplitChoice(options.split)
    root, folder = _folders(source, Path(options.masks) if options.masks else None, splits)
    masks = _image_files(folder, "masks. Save them as PNG files")
    images = _image_files(root, "images. Check data.source") if source else {}
    if root == folder and (marked := _marked(masks)):
        if source or not masks.keys().isdisjoint(marked):
            images = {stem: file for stem, file in images.items() if not stem.endswith(_MARK)}
            masks = marked
    elif root == folder and source and not options.masks:
        raise UsageError("Segmentation needs the true masks. Name their folder in data.masks.")
    elif images.keys().isdisjoint(masks) and source:
        masks = _marked(masks) or masks
    if chosen := splits.image_set(folder.parent / "ImageSets" / "Segmentation"):
        masks = only_listed(masks, *chosen, f"mask in {folder}")
        images = only_listed(images, *chosen, f"image in {root}") if source else {}
    else:
        splits.refuse_mixed(folder, masks)
    where = [f"{len(masks):,} masks in {_short(folder)}"]
    where += [f"{len(images):,} images in {_short(root)}"] if source else []
    setting = ResolvedSetting(
        "files", ", ".join(where), "data.masks" if options.masks else "the folder"
    )
    paths = {stem: folder / file for stem, file in masks.items()}
    return MaskSet(folder, paths, root, images, [*splits.settings(root), setting])


def list_masks(folder: Path) -> dict[str, Path]:
    """Return the masks of one plain folder."""
    if not folder.is_dir():
        raise TrackevalError(f"{folder}: no such folder of masks. Check its name.")
    files = _image_files(folder, "masks. Save them as PNG files")
    return {stem: folder / file for stem, file in files.items()}


def _folders(source: Path | None, masks: Path | None, splits: SplitChoice) -> tuple[Path, Path]:
    if masks and not masks.is_dir():
        raise TrackevalError(f"{masks}: no such folder of masks. Check its name.")
    if source and not source.is_dir():
        raise TrackevalError(f"{source}: no such folder of images. Check data.source.")
    if source and not masks and source.name == _VOC[0]:
        source = source.parent
    if not (start := source or masks):
        raise UsageError("Segmentation needs the true masks. Name their folder in data.masks.")
    root, folder = _parts(start)[0], _parts(masks or start)[1]
    if source and not root.is_dir():
        raise TrackevalError(f"{start}: has masks but no {root.name}. Export the images too.")
    root = splits.folder(root, like=folder) if source else folder
    folder = splits.folder(folder, like=root)
    return _parts(root if source else folder)[0 if source else 1], _parts(folder)[1]


def _parts(folder: Path) -> tuple[Path, Path]:
    """Return the images' and the masks' folders of an export, or else the folder itself twice."""
    if (folder / _VOC[1]).is_dir():
        return folder / _VOC[0], folder / _VOC[1]
    for images, masks in ((folder / first, folder / second) for first, second in _USUAL):
        if images.is_dir() and masks.is_dir():
            return images, masks
    return folder, folder


def _image_files(folder: Path, lacking: str) -> dict[str, str]:
    if not (found := by_stem(folder, filter(is_image_name, files_in(folder)))):
        raise TrackevalError(f"{folder}: has no {lacking}.")
    return found


def _marked(files: dict[str, str]) -> dict[str, str]:
    return {stem[: -len(_MARK)]: file for stem, file in files.items() if stem.endswith(_MARK)}


def _short(folder: Path) -> str:
    return "/".join(folder.parts[-2:])
