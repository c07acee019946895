"""Finding scores that are more likely a mistake in the set-up than the classifier's own."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from trackeval.config.yaml import flow
from trackeval.errors import listing
from trackeval.predict.doubts import Doubt, Remark
from trackeval.runs.manifest import Manifest
from trackeval.stats.chance import FEWEST_SAMPLES, chance_accuracy, near_chance
from trackeval.stats.metric import Columns
from trackeval.stats.renaming import Indices, Renaming, find_renaming


def remarks_on(records: Columns, manifest: Manifest, titles: Sequence[str]) -> list[Remark]:
    label, prediction = (records[name].astype(np.int64) for name in ("label", "prediction"))
    if label.min() == label.max():
        return []
    if prediction.min() == prediction.max():
        only = titles[prediction[0]]
        text = f"Every prediction is {only!r}. Check the weights and preprocessing."
        return [Doubt("chance", text) if len(label) >= FEWEST_SAMPLES else text]
    if renaming := find_renaming(label, prediction, len(titles)):
        return [_class_order(renaming, records, manifest, titles)]
    chance = chance_accuracy(label, prediction, len(titles))
    remedy = "Check the weights, the preprocessing and the order of the classes."
    return [
        *near_chance(label == prediction, chance, remedy),
        *_split_classes(label, prediction, manifest.classes),
    ]


def _class_order(
    renaming: Renaming, records: Columns, manifest: Manifest, titles: Sequence[str]
) -> Doubt:
    pairs = (f"{titles[n]!r} as {titles[renaming.meant[n]]!r}" for n in renaming.moved)
    accuracy = (records["label"] == records["prediction"]).mean()
    seen = (
        f"The accuracy would be about {renaming.accuracy:.2f}, not {accuracy:.2f}, with the "
        f"classes in another order (reading the prediction {listing(pairs, 3)}). Nothing was "
        "reordered."
    )
    if not manifest.model.digest:
        return Doubt("class-order", f"{seen} Write the predictions with the labels' own names.")
    # Labels that are numbers would keep their outputs under any order of the model's names.
    numbers, first = np.unique(records["label"], return_index=True)
    written = dict(zip(numbers.tolist(), records["label_name"][first], strict=True))
    names = [str(written.get(n, manifest.classes[n])) for n in renaming.meant.tolist()]
    remedy = "Check that data.classes follows the model's output order, which these samples give as"
    return Doubt("class-order", f"{seen} {remedy}: {flow(names)}")


def _split_classes(label: Indices, prediction: Indices, classes: Sequence[str]) -> list[Doubt]:
    """Doubt classes whose names differ only by case, unless the model predicts all of them."""
    spellings = defaultdict(list)
    for number in np.unique(label).tolist():
        spellings[classes[number].casefold()].append(number)
    predicted = set(np.unique(prediction).tolist())
    for numbers in spellings.values():
        if 0 < len(predicted.intersection(numbers)) < len(numbers):
            names = " and ".join(repr(classes[number]) for number in numbers)
            text = f"{names} count as different classes, but not all are ever predicted."
            return [Doubt("class-names", f"{text} If they are one class, spell its labels alike.")]
    return []
