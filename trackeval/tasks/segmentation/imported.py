"""Masks that another system predicted, as records."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

import pyarrow as pa

from trackeval.data.class_lists import given_classes
from trackeval.data.photos import Photos
from trackeval.errors import TrackevalError
from trackeval.predict.doubts import Doubt, Remark
from trackeval.predict.errors import UnreadableSampleError
from trackeval.runs.records import joined, to_column
from trackeval.tasks.segmentation.legends import Legend, find_legend
from trackeval.tasks.segmentation.mask_sets import find_masks, list_masks
from trackeval.tasks.segmentation.masks import WHITES, Mask, MaskCoding, label_of, read_mask
from trackeval.tasks.segmentation.options import SegmentationOptions
from trackeval.tasks.segmentation.scoring import KIND, mask_columns
from trackeval.tasks.segmentation.true_masks import TrueMasks, legend_classes
from trackeval.tasks.spec import Imported

_COMPARED = 20


def read_predicted_masks(folder: Path, options: SegmentationOptions) -> Imported:
    """Make records from a folder of predicted masks.

    Their values are class numbers from 0, whatever `reduce_labels` says of the true masks.
    """
    source = None if Path(options.source) == folder.absolute() else Path(options.source)
    data, found = find_masks(options, source), list_masks(folder)
    truths = data.masks
    if found.keys().isdisjoint(truths):
        found = {stem.removesuffix("_mask"): path for stem, path in found.items()}
    for own, other, lacking in ((truths, found, folder), (found, truths, data.folder)):
        if alone := [path for stem, path in own.items() if stem not in other]:
            raise TrackevalError(
                f"{alone[0]}: has no mask of its name in {lacking} ({len(alone)} such file(s)). "
                "Give every true mask a prediction, and no others."
            )
    legend, names = find_legend(data.folder, truths.values()), given_classes(options.classes)
    names = names or (legend_classes(legend, options, False) if legend else None)
    masks = TrueMasks(options, names, legend, truths.values(), False)
    said, warnings = _PredictedMasks(masks, legend, found), list[Remark]()
    try:
        if masks.coding.may_shift is None:
            masks.coding = replace(masks.coding, may_shift=_seem_shifted(truths, found))
        if names is None:
            names, warnings = _numbered_classes(masks, said, truths, found)
            masks.coding = replace(masks.coding, classes=len(names))
        tables = [_record(stem, path, found[stem], masks, said) for stem, path in truths.items()]
    except UnreadableSampleError as error:
        raise TrackevalError(f"{error}. Correct that.") from None
    settings = [*data.settings, *masks.settings()]
    fields = {"source": options.masks or options.source}
    imported = Imported(
        joined(tables), KIND, {"classes": names}, warnings, fields, settings=settings
    )
    if source:
        imported.photos = Photos(data.root, list(map(data.images.get, truths)), exif=False)
    return imported


class _PredictedMasks:
    """Reads class numbers, or the true masks' colours if the predictions are painted in those."""

    def __init__(self, truths: TrueMasks, legend: Legend | None, paths: dict[str, Path]) -> None:
        self._truths = truths
        self._is_painted = bool(legend and legend.has_colours and legend.fits(paths.values()))

    def read(self, path: Path) -> Mask:
        if self._is_painted:
            return self._truths.read(path)
        values, coding = read_mask(path), self._truths.coding
        if coding.classes == 2 and values.max() in WHITES and not (values == 1).any():
            return MaskCoding(2, (), is_binary=True, white=values.max()).decode(values, path)
        void = tuple(value - coding.shift for value in coding.void if value >= coding.shift)
        void += tuple(value for value in WHITES if value in coding.void)
        return MaskCoding(coding.classes, void).decode(values, path)


def _record(
    stem: str, true_path: Path, path: Path, masks: TrueMasks, predicted: _PredictedMasks
) -> pa.Table:
    truth, said = masks.read(true_path), predicted.read(path)
    if said.shape != truth.shape:
        raise UnreadableSampleError(
            f"{path}: is {said.shape[1]}x{said.shape[0]} pixels, but {true_path} is "
            f"{truth.shape[1]}x{truth.shape[0]}, and masks are never resized"
        )
    columns = mask_columns([truth], [said], masks.coding.classes or 0)
    start = {"id": [stem], "label_name": [label_of(truth)]}
    return pa.table(start | {name: to_column(values) for name, values in columns.items()})


def _seem_shifted(truths: dict[str, Path], found: dict[str, Path]) -> bool:
    """Whether more pixels are predicted as their value less 1 than as their value."""
    balance = 0
    for stem, path in islice(truths.items(), _COMPARED):
        if (truth := read_mask(path)).shape == (said := read_mask(found[stem])).shape:
            balance += int((truth - 1 == said).sum() - (truth == said).sum())
    return balance > 0


def _numbered_classes(
    masks: TrueMasks, said: _PredictedMasks, truths: dict[str, Path], found: dict[str, Path]
) -> tuple[list[str], list[Remark]]:
    """Number as many classes as the masks' values show, and doubt a last one that may be void."""
    labelled = max(int(masks.read(path).max()) for path in truths.values())
    predicted = max(int(said.read(path).max()) for path in found.values())
    last = labelled + masks.coding.shift
    advice = f"If it is void and no class, set data.ignore={last}"
    if masks.coding.may_shift:
        advice = "If 0 is void and the classes start from 1, set data.reduce_labels=true"
    doubt = Doubt(
        "void",
        f"The value {last} is in the true masks and never predicted. {advice}; otherwise name the "
        "classes in data.classes.",
    )
    names = [str(number) for number in range(max(labelled, predicted, 1) + 1)]
    return names, [doubt] if labelled > predicted and not masks.coding.is_binary else []
