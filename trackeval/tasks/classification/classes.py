"""Matching the data's labels to the model's outputs, by name wherever there are names."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from trackeval.data.class_lists import loose, read_class_list
from trackeval.data.schema import DataLabels
from trackeval.errors import TrackevalError, listing
from trackeval.predict.documents import ResolvedSetting
from trackeval.utils.files import natural_key

_WORDNET_ID = re.compile(r"n\d{8}")
_INDEX = re.compile(r"[0-9]{1,9}(?:\.0+)?")
_REMEDY = "Set data.classes to the class names in the model's output order."


@dataclass
class Classes:
    """A model's classes, and which of them each label means."""

    names: list[str]
    """The names, in the model's output order."""
    index: dict[str, int]
    """The output for each label of the data."""
    settings: list[ResolvedSetting]
    warnings: list[str] = field(default_factory=list)


def classes_of(
    found: DataLabels,
    outputs: int | None,
    given: str | list[str] | None,
    stored: list[str] | None,
    unknown_order: str | None,
) -> Classes:
    """Name a model's outputs. `given` is `data.classes`; `stored` are the checkpoint's own names.

    `outputs` is None for a model that does not show them; the names then go unchecked.
    `unknown_order` says what ordered the model's classes, if sorting did not.
    """
    if found.complete:
        return _matched(found, outputs, given, stored, unknown_order)
    # Only the first label is known yet, unless the data set names its classes.
    (label,), names, found = found.first_samples, found.numbered, replace(found, numbered=None)
    if given is not None or stored is not None:
        return _matched(found, outputs, given, stored)
    if not names and not label.lstrip("-").isdecimal():
        raise TrackevalError(
            f"The labels are names, such as {label!r}. List all of them in the model's "
            "output order, as data.classes or as `classes=`."
        )
    if not names:
        return _matched(found, outputs)
    found = replace(found, first_samples=dict.fromkeys(names, "0"))
    if unknown_order or outputs not in (None, len(names)):
        return _matched(found, outputs, unknown_order=unknown_order)
    classes = _matched(found, outputs, stored=names)
    classes.settings = [replace(classes.settings[0], source="the data set", guessed=True)]
    return classes


def outputs_by_label(found: DataLabels, names: list[str]) -> dict[str, int]:
    """Return the output that each label means, once the outputs have their names."""
    return _matched(
        found if found.complete else replace(found, numbered=None), None, None, names
    ).index


def _matched(
    found: DataLabels,
    outputs: int | None,
    given: str | list[str] | None = None,
    stored: list[str] | None = None,
    unknown_order: str | None = None,
) -> Classes:
    labels = sorted(found.first_samples, key=natural_key)
    if given is not None:
        names = read_class_list(Path(given)) if isinstance(given, str) else given
        source, guessed = "data.classes", False
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            names = _imagenet_ids_for(names) or []
            if not names:
                raise TrackevalError(f"data.classes lists {repeated[0]!r} twice. Rename one.")
    elif stored is not None:
        names, source, guessed = stored, "the checkpoint", False
    else:
        names, source = _guess_names(found, labels, outputs, unknown_order)
        guessed = True
    outputs = outputs or len(names)
    if len(names) != outputs:
        raise TrackevalError(
            f"The model has {outputs} outputs, but {source} names {len(names)} classes "
            f"({listing(names, 3)}). {_REMEDY}"
        )
    names = _imagenet_ids_for(names) or names
    titles = titles_of(names)
    settings = [ResolvedSetting("classes", f"{outputs}: {listing(names, 4)}", source, guessed)]
    classes = Classes(names, _by_name(labels, names, titles), settings)
    if not classes.index and _are_indices(found, labels, names):
        classes.index = {label: int(float(label)) for label in labels}
        if names != [str(index) for index in range(outputs)]:
            settings.append(
                ResolvedSetting("labels", "output indices", "they are numbers", guessed=True)
            )
    elif not classes.index and found.numbered and len(found.numbered) == outputs:
        classes.index = {name: number for number, name in enumerate(found.numbered)}
        why = "none of their names is the model's"
        settings.append(ResolvedSetting("labels", "output indices", why, guessed=True))
    if unmatched := [label for label in labels if label not in classes.index]:
        first = found.first_samples[unmatched[0]]
        raise TrackevalError(
            f"{found.source}: these labels match no single class of "
            f"the model: {listing(unmatched)} (first at sample {first}). The classes, from "
            f"{source}, are {listing(names)}. Correct the labels, or list the model's classes in "
            "output order in data.classes. To leave such samples out, set data.ignore."
        )
    if given and stored and names != stored and sorted(names) == sorted(stored):
        classes.warnings.append(
            "data.classes has the checkpoint's own class names in another order; it was followed."
        )
    return classes


def titles_of(names: list[str]) -> list[str] | None:
    """Return readable names, where `names` are ImageNet's ids."""
    return imagenet()[1] if len(names) == 1000 and names == imagenet()[0] else None


@cache
def imagenet() -> tuple[list[str], list[str]]:
    """Return ImageNet-1k's WordNet ids and their descriptions, in the usual output order."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo("imagenet-1k")
    return list(info.label_names()), list(info.label_descriptions())


def _imagenet_ids_for(names: list[str]) -> list[str] | None:
    """Recognise ImageNet's descriptions, which publishers spell a little differently."""
    if len(names) != 1000:
        return None
    ids, titles = imagenet()
    ours, theirs = ([loose(name.partition(",")[0]) for name in each] for each in (titles, names))
    differing = [b for a, b in zip(ours, theirs, strict=True) if a != b]
    # A name that belongs to another position is another order, not another spelling.
    return ids if len(differing) <= 10 and set(ours).isdisjoint(differing) else None


def _guess_names(
    found: DataLabels, labels: list[str], outputs: int | None, unknown_order: str | None
) -> tuple[list[str], str]:
    if found.folders is None and all(re.fullmatch(r"-?[0-9.]+", label) for label in labels):
        if outputs is None:
            raise TrackevalError(f"The model does not show how many classes it has. {_REMEDY}")
        return [str(index) for index in range(outputs)], "the labels, read as output indices"
    if found.numbered and outputs in (None, len(found.numbered)):
        return found.numbered, found.numbered_by
    if unknown_order:
        file = unknown_order.partition(", ")[2] if "class_map" in unknown_order else "FILE"
        raise TrackevalError(
            f"The checkpoint took the order of its classes from {unknown_order}, and does "
            f"not store it. Name a list of them, as in data.classes={file}."
        )
    names = found.folders or labels
    if outputs == 1000:
        ids, titles = imagenet()
        own_ids = len(names) == 1000 and all(map(_WORDNET_ID.fullmatch, names))
        by_id = all(label in ids for label in labels)
        by_title = not own_ids and len(names) != 1000 and _by_name(labels, ids, titles)
        if by_id or by_title:
            return ids, "ImageNet-1k, since the model has 1000 outputs"
    what = "class folders" if found.folders else "labels"
    if outputs not in (None, len(names)):
        raise TrackevalError(
            f"{found.source}: has {len(names)} {what} ({listing(names)}), but the model has "
            f"{outputs} outputs and no class names to match them by. {_REMEDY}"
        )
    if sorted(names) != sorted(names, key=natural_key):
        raise TrackevalError(
            f"{found.source}: the order of the {what} is ambiguous: torchvision sorts them as "
            f"{listing(sorted(names))}, timm as {listing(sorted(names, key=natural_key))}. "
            + _REMEDY
        )
    return sorted(names), f"the sorted {what}"


def _by_name(labels: Sequence[str], names: list[str], titles: list[str] | None) -> dict[str, int]:
    """Match labels to classes: exactly, or else apart from case and separators if one fits."""
    spellings: list[dict[str, set[int]]] = [defaultdict(set) for _ in range(3)]
    exact, similar, short = spellings
    for index, name in enumerate(names):
        exact[name].add(index)
        similar[loose(name)].add(index)
        if titles:
            short[loose(titles[index])].add(index)
            short[loose(titles[index].partition(",")[0])].add(index)
    matches = {
        label: exact.get(label) or similar.get(loose(label)) or short.get(loose(label)) or set()
        for label in labels
    }
    return {label: min(found) for label, found in matches.items() if len(found) == 1}


def _are_indices(found: DataLabels, labels: list[str], names: list[str]) -> bool:
    if not all(_INDEX.fullmatch(label) and float(label) < len(names) for label in labels):
        return False
    if any(_INDEX.fullmatch(name) and float(name) != index for index, name in enumerate(names)):
        return False  # The names are numbers themselves, so a number could mean either.
    # A few numbered folders more likely belong to another data set than to a large model.
    return found.folders is None or len(found.folders) == len(names)
