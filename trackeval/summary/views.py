"""How a task describes one sample to the report, which does all the drawing and marking."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_SHIFTS = {0.01: "under 1%", 0.1: "1% to 10%", 0.5: "10% to 50%"}
_MOST_GRADES = 11


class Mark(NamedTuple):
    """Characters of a text to be marked, with a name such as an entity's type."""

    start: int
    end: int
    name: str = ""
    is_wrong: bool = False


@dataclass(frozen=True)
class Text:
    """A whole text, or a short answer such as a class. Its spans do not overlap."""

    text: str
    spans: Sequence[Mark] = ()


@dataclass(frozen=True)
class Shape:
    """An object in an image. Coordinates are in the pixels of the drawing's `size`."""

    name: str
    box: Sequence[float]
    """Left, top, width and height."""
    score: float | None = None
    fault: str = ""
    """Why a detection is wrong, or `missed` for a labelled object that the model did not find."""
    mask: NDArray[Any] | None = None
    """True inside the object. It covers the whole image, at any resolution."""
    points: Sequence[Sequence[float] | None] = ()
    """The x and y of each keypoint, or None for one that is not visible."""
    links: Sequence[Sequence[int]] = ()
    """The pairs of keypoints that are joined by a line, counted from 0."""


@dataclass(frozen=True)
class Drawing:
    """What is drawn over a sample's photo."""

    size: tuple[float, float]
    """The image's width and height."""
    shapes: Sequence[Shape] = ()
    pixels: NDArray[Any] | None = None
    """Each pixel's place in the manifest's `classes`, or -1 for void, at any resolution."""


@dataclass(frozen=True)
class SampleView:
    """One sample as one run answered it. The report finds its photo by the record's `image`."""

    expected: Text | Drawing
    got: Text | Drawing
    inputs: Mapping[str, str] = field(default_factory=dict)
    """The texts that the model was given, by caption, such as `prompt` or `choices`."""
    note: str = ""
    """A few words on how good the answer is, such as `WER 0.25`."""
    marks_words: bool = False
    """Whether the report marks the words in which the texts differ."""
    audio: str | None = None
    """A file under the data's root, played if its content still has the record's `hash`."""


class Answers(NamedTuple):
    """The parts of a sample's label and answer, from which the commonest changes are counted.

    A mapping gives a class for each place, such as an entity's span or a labelled box's number.
    A place that one side lacks is a class that was lost or added. A sequence is a text's words.
    """

    expected: Mapping[Any, str] | Sequence[str]
    got: Mapping[Any, str] | Sequence[str]


class ClassScores(NamedTuple):
    """One metric for each class, under the names that `Answers` gives the classes."""

    metric: str
    """The metric's name. Higher values must be better."""
    unit: str
    """What a class's size is counted in."""
    classes: Mapping[str, tuple[int, float | None]]
    """Each class's size and value."""

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, Any]], metric: str, unit: str) -> "ClassScores":
        """Take them from the rows of a table, which name their `class`."""
        return cls(metric, unit, {row["class"]: (row[unit], row[metric]) for row in rows})


def shifts_in_words(name: str, old: NDArray[Any], new: NDArray[Any]) -> list[str]:
    """Say how each sample's score moved, coarsely enough for samples to have that in common."""
    values = np.union1d(old, new)
    are_grades = len(values) <= _MOST_GRADES and (values == values.round()).all()

    def words(before: float, after: float) -> str:
        start = f"{name} {'rose' if after > before else 'fell'}"
        if are_grades:
            return f"{start} from {before + 0:g} to {after + 0:g}"  # Adding 0 drops a zero's sign.
        if before == 0:
            return f"{start} from 0"
        share = abs(after / before - 1)
        size = next((text for most, text in _SHIFTS.items() if share <= most), "over 50%")
        return f"{start} by {size}"

    return list(map(words, old.tolist(), new.tolist()))
