"""Masks that another system predicted, as records."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from trackeval.data.class_lists import given_classes
from trackeval.errors import TrackevalError
from trackeval.predict.doubts import Doubt, Remark
from trackeval.predict.errors import UnreadableSampleError
from trackeval.runs.records import joined, to_column
from trackeval.tasks.segmentation.masks import (
    Mask,
    MaskCoding,
    choose_coding,
    label_of,
    list_masks,
    read_mask,
    readable,
)
from trackeval.tasks.segmentation.options import SegmentationOptions
from trackeval.tasks.segmentation.scoring import KIND, mask_columns
from trackeval.tasks.spec import Imported


def read_predicted_masks(folder: Path, options: SegmentationOptions) -> Imported:
    """Predictions are class numbers from 0, whatever `reduce_labels` says of the true masks."""
    truths, found = list_masks(options.masks), list_masks(folder)
    names = given_classes(options.classes)
    for own, other, lacking in ((truths, found, folder), (found, truths, options.masks)):
        if alone := [path for stem, path in own.items() if stem not in other]:
            raise TrackevalError(
                f"{alone[0]}: has no mask of its name in {lacking} ({len(alone)} such file(s)). "
                "Give every true mask a prediction, and no others."
            )
    coding = choose_coding(options, names, readable(truths.values()), False)
    warnings: list[Remark] = []
    try:
        if names is None:
            names, warnings = _numbered_classes(coding, truths, found)
            coding = replace(coding, classes=len(names))
        tables = [_record(stem, path, found[stem], coding) for stem, path in truths.items()]
    except UnreadableSampleError as error:
        raise TrackevalError(f"{error}. Correct that.") from None
    return Imported(joined(tables), KIND, {"classes": names}, warnings, {"source": options.masks})


def _record(stem: str, true_path: Path, path: Path, coding: MaskCoding) -> pa.Table:
    truth = coding.decode(read_mask(true_path), true_path)
    said = _predicted(path, coding)
    if said.shape != truth.shape:
        raise UnreadableSampleError(
            f"{path}: is {said.shape[1]}x{said.shape[0]} pixels, but {true_path} is "
            f"{truth.shape[1]}x{truth.shape[0]}, and masks are never resized"
        )
    columns = mask_columns([truth], [said], coding.classes or 0)
    start = {"id": [stem], "label_name": [label_of(truth)]}
    return pa.table(start | {name: to_column(values) for name, values in columns.items()})


def _predicted(path: Path, coding: MaskCoding) -> Mask:
    values = read_mask(path)
    if coding.classes == 2 and values.max() == 255 and not (values == 1).any():
        return MaskCoding(2, (), is_binary=True).decode(values, path)
    void = tuple(value - coding.shift for value in coding.void if value >= coding.shift)
    return MaskCoding(coding.classes, (*void, *[255] * (255 in coding.void))).decode(values, path)


def _numbered_classes(
    coding: MaskCoding, truths: dict[str, Path], found: dict[str, Path]
) -> tuple[list[str], list[Remark]]:
    """As many as the values show. Also return a doubt if the last may well be void."""
    labelled = max(int(coding.decode(read_mask(path), path).max()) for path in truths.values())
    predicted = max(int(_predicted(path, coding).max()) for path in found.values())
    last = labelled + coding.shift
    doubt = Doubt(
        "void",
        f"The value {last} is in the true masks and never predicted. If it is void and no class, "
        f"set data.ignore={last}; otherwise name the classes in data.classes.",
    )
    names = [str(number) for number in range(max(labelled, predicted, 1) + 1)]
    return names, [doubt] if labelled > predicted and not coding.is_binary else []
