"""The panes of a drawn sample: its labels, each model's answer, and their difference."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

from trackeval.report.media import png_address
from trackeval.report.palette import TONES, class_colour, coloured
from trackeval.summary.views import Drawing, Shape

_MASK_SIDE = 480
_NEAR = 0.05  # Of a shape's size: what moved by less is the same shape.
_MOST_MOVES = 3


class Outline(NamedTuple):
    """A shape as a pane draws it."""

    shape: Shape
    tone: str
    """A key of `TONES`."""
    mask: str | None
    """The address of its mask's image."""


@dataclass
class Pane:
    """One picture of a sample."""

    caption: str
    outlines: list[Outline] = field(default_factory=list)
    """The shapes to draw: faults first, and large before small. A small card names only a few."""
    pixels: str | None = None
    """The address of the image that is laid over the photo."""
    key: dict[str, str] = field(default_factory=dict)
    """What each colour stands for."""
    note: str = ""


class Answer(NamedTuple):
    """One run's view of a drawn sample."""

    expected: Drawing
    got: Drawing
    classes: Sequence[str]
    note: str

    def shapes(self) -> list[tuple[Shape, str]]:
        """List what the model found and what it missed, each with its tone."""
        missed = [(shape, "missed") for shape in self.expected.shapes if shape.fault]
        return missed + [(shape, "wrong" if shape.fault else "right") for shape in self.got.shapes]


def panes_of(after: Answer, before: Answer | None) -> list[Pane]:
    """Make a sample's panes. The first two are those to compare, which a small card shows."""
    if after.expected.pixels is None:
        labelled = _shapes("Labelled", [(shape, "labelled") for shape in after.expected.shapes])
        difference = [_changed_shapes(after, before)] if before else []
    else:
        labelled = _classes("Labelled", after.expected.pixels, after.classes)
        difference = [_changed_pixels(after, before)]
    if before is None:
        return [labelled, _answer("Answer", after), *difference]
    return [_answer("Before", before), _answer("After", after), labelled, *difference]


def _answer(caption: str, answer: Answer) -> Pane:
    if answer.got.pixels is None:
        return _shapes(caption, answer.shapes(), answer.note)
    return _classes(caption, answer.got.pixels, answer.classes, answer.note)


def _changed_shapes(after: Answer, before: Answer) -> Pane:
    old, new = before.got.shapes, after.got.shapes
    changed = [(a, "only before") for a in old if not any(_is_like(a, b) for b in new)]
    changed += [(b, "only after") for b in new if not any(_is_like(a, b) for a in old)]
    return _shapes("Difference", changed, "" if changed else "only slight shifts, or other scores")


def _shapes(caption: str, shapes: list[tuple[Shape, str]], note: str = "") -> Pane:
    ranked = sorted(shapes, key=lambda each: (not each[0].fault, -each[0].box[2] * each[0].box[3]))
    outlines = [Outline(shape, tone, _mask(shape.mask, tone)) for shape, tone in ranked]
    counts = Counter(tone for _, tone in shapes)
    key = {f"{counts[tone]} {tone}": colour for tone, colour in TONES.items() if counts[tone]}
    return Pane(caption, outlines, key=key, note=note)


def _mask(mask: NDArray[Any] | None, tone: str) -> str | None:
    if mask is None:
        return None
    step = -(-max(mask.shape) // _MASK_SIDE)
    image = Image.fromarray(mask[::step, ::step].astype(bool).astype(np.uint8))
    image.putpalette([0, 0, 0, 0, *ImageColor.getrgb(TONES[tone]), 255], "RGBA")
    return png_address(image)


def _is_like(one: Shape, other: Shape) -> bool:
    if (one.name, one.fault) != (other.name, other.fault):
        return False
    slack = _NEAR * np.array(one.box[2:]) + 0.5
    if (np.abs(np.subtract(one.box, other.box)) > np.tile(slack, 2)).any():
        return False
    if one.mask is not None and other.mask is not None and one.mask.shape == other.mask.shape:
        return bool((one.mask != other.mask).sum() <= 2 * _NEAR * np.count_nonzero(one.mask))
    return all(
        a is b if a is None or b is None else (np.abs(np.subtract(a[:2], b[:2])) <= slack).all()
        for a, b in zip(one.points, other.points, strict=False)
    )


def _classes(caption: str, pixels: Any, names: Sequence[str], note: str = "") -> Pane:
    numbers, counts = np.unique(pixels[pixels >= 0], return_counts=True)
    key = {names[n]: class_colour(n) for n in numbers[np.argsort(-counts, kind="stable")].tolist()}
    return Pane(caption, pixels=png_address(coloured(pixels)), key=key, note=note)


def _changed_pixels(after: Answer, before: Answer | None) -> Pane:
    """Draw the pixels that changed or, without a baseline, those that are wrong."""
    truth, new = np.asarray(after.expected.pixels), np.asarray(after.got.pixels)
    old = np.asarray(before.got.pixels) if before else truth
    is_changed = (old != new) & (truth >= 0)
    kinds = np.select([~is_changed, old == truth, new == truth], [-1, 0, 1], 2)
    colours = [TONES["wrong"], TONES["right"], TONES["missed"]]
    words = ("broken", "fixed", "wrong in another way") if before else ("wrong",)
    shares = [float(np.mean(kinds == n)) for n in range(len(words))]
    key = {f"{x:.1%} {words[n]}": colours[n] for n, x in enumerate(shares) if x}
    broken = (kinds == 0) & (new >= 0)
    moves = Counter(zip(old[broken].tolist(), new[broken].tolist(), strict=True))
    note = ", ".join(
        f"{after.classes[a]} → {after.classes[b]} {count / truth.size:.1%}"
        for (a, b), count in moves.most_common(_MOST_MOVES)
    )
    return Pane("Difference", pixels=png_address(coloured(kinds, colours)), key=key, note=note)
