"""The samples of one run as the page shows them, within its share of the page's size."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from trackeval.gating.loaded_run import LoadedRun
from trackeval.report import media
from trackeval.report.breakdown import Breakdown, SampleGroup
from trackeval.report.changes import changes_in_words
from trackeval.report.drawings import Answer, Pane, panes_of
from trackeval.report.marks import with_differences
from trackeval.report.samples import choose_samples
from trackeval.summary.views import Drawing, SampleView, Text

_MOST, _MOST_DRAWN = 240, 60  # A run's own report, which every run pays for, has 2 in 5 of that.
_PHOTO_SIDE, _DRAWN_SIDE, _TINY = 256, 640, 64
_MOST_TURNS = 4
_READ_TOGETHER = 20  # Each reading decodes whole parts, and a record with masks can be large.


class Line(NamedTuple):
    """One text of a sample, under its caption."""

    caption: str
    text: Text
    note: str = ""
    marks: str = ""
    """`old` or `new`, if its marks are the words that only it has."""


@dataclass
class Card:
    """One sample."""

    id: str
    state: str
    lines: list[Line] = field(default_factory=list)
    panes: list[Pane] = field(default_factory=list)
    size: tuple[float, float] = (1, 1)
    photo: str | None = None
    is_tiny: bool = False
    audio: str | None = None
    turns: str = ""
    """A drawn sample's changes, in words."""
    tags: list[str] = field(default_factory=list)
    """The keys of its groups."""


class Gallery:
    """Rendered cards, the gravest first, and the groups by which they can be filtered."""

    def __init__(self, found: Breakdown, room: int, render: Callable[[Card], str]) -> None:
        self._found = found
        self.tables = {"change": found.changes, "class": found.classes, "slice": found.slices}
        self.held, self.tags = Counter[str](), set[str]()
        """How many cards each state has, and the keys of the groups that have any."""
        self.kind, self.lacks_files = "short", False
        """The cards are `drawn`, `long` or `short`."""
        chosen, cards, whole = self._choose(), {}, room
        tags = self._tags([row for _, row in chosen])
        samples = self._samples([row for _, row in chosen])
        for (state, row), own, sides in zip(chosen, tags, samples, strict=True):
            card = self._card(state, sides, with_audio=room > whole / 4)
            card.tags = own
            if (size := len((text := render(card)).encode(errors="replace"))) <= room:
                room -= size
                cards[row] = text
                self.held[state] += 1
                self.tags.update(own)
            elif room < whole / 20:
                break
        order = np.concatenate(list(found.states.values()))
        self.cards = [cards[row] for row in order[np.isin(order, list(cards))].tolist()]

    def groups(self, table: str) -> list[tuple[str | None, SampleGroup]]:
        """Return a table's groups, each with its key if the page has samples of it."""
        keyed = ((f"{table}-{n}", group) for n, group in enumerate(self.tables[table]))
        return [(key if key in self.tags else None, group) for key, group in keyed]

    def _choose(self) -> list[tuple[str, int]]:
        found = self._found
        if not any(map(len, found.states.values())):
            return []
        if isinstance(found.run.scoring.view(found.run.records.select([0])[0]).got, Drawing):
            self.kind = "drawn"
        most = _MOST_DRAWN if self.kind == "drawn" else _MOST
        tables = [[group.rows for group in groups] for groups in self.tables.values()]
        return choose_samples(found.states, tables, most if found.paired else most * 2 // 5)

    def _tags(self, rows: list[int]) -> list[list[str]]:
        tags: list[list[str]] = [[] for _ in rows]
        for table, groups in self.tables.items():
            for number, group in enumerate(groups):
                for place in np.flatnonzero(np.isin(rows, group.rows)):
                    tags[place].append(f"{table}-{number}")
        return tags

    def _samples(self, places: list[int]) -> Iterator[list[tuple[LoadedRun, dict[str, Any]]]]:
        """Yield each place's record in the run, and in the baseline if there is one."""
        run, paired = self._found.run, self._found.paired
        sides = [(run, run.records), *([(paired.baseline, paired.ordered)] if paired else [])]
        for start in range(0, len(places), _READ_TOGETHER):
            some = places[start : start + _READ_TOGETHER]
            read = [[(side, row) for row in records.select(some)] for side, records in sides]
            yield from map(list, zip(*read, strict=True))

    def _card(
        self, state: str, sides: list[tuple[LoadedRun, dict[str, Any]]], with_audio: bool
    ) -> Card:
        run, paired = self._found.run, self._found.paired
        view, *earlier = (side.scoring.view(row) for side, row in sides)
        card = Card(sides[0][1]["id"], state)
        card.lines = [Line(name.capitalize(), Text(text)) for name, text in view.inputs.items()]
        if isinstance(view.got, Drawing):
            before = _answer(earlier[0], paired.baseline) if paired else None
            card.panes, card.size = panes_of(_answer(view, run), before), view.got.size
            card.turns = _turns(sides)
        else:
            card.lines += _lines(view, next(iter(earlier), None))
        side, size = (_DRAWN_SIDE, card.size) if card.panes else (_PHOTO_SIDE, None)
        photos = (media.photo(each.manifest, row, side, size) for each, row in sides)
        if image := next(filter(None, photos), None):
            card.photo = media.address("image/jpeg", media.jpeg(image))
            card.is_tiny = max(image.size) <= _TINY
        elif card.panes or any(row.get("image") or row.get("photo") for _, row in sides):
            self.lacks_files = True
        longest = max((len(line.text.text) for line in card.lines), default=0)
        if not card.panes and (view.inputs or view.audio or longest > (60 if card.photo else 20)):
            self.kind = "long"
        if with_audio:
            views = zip(sides, (view, *earlier), strict=True)
            clips = (media.audio_address(s.manifest, row, v.audio) for (s, row), v in views)
            card.audio = next(filter(None, clips), None)
        return card


def _answer(view: SampleView, run: LoadedRun) -> Answer:
    assert isinstance(view.expected, Drawing) and isinstance(view.got, Drawing)
    return Answer(view.expected, view.got, run.manifest.classes, view.note)


def _turns(sides: list[tuple[LoadedRun, dict[str, Any]]]) -> str:
    own, *earlier = (run.scoring.answers(row) for run, row in sides)
    if own is None:
        return ""
    counts = Counter(changes_in_words(own, next(iter(earlier), None))).most_common()
    words = [change + f" ({n} times)" * (n > 1) for change, n in counts]
    rest = [f"and {len(words) - _MOST_TURNS} more"] if len(words) > _MOST_TURNS else []
    return ", ".join(words[:_MOST_TURNS] + rest)


def _lines(view: SampleView, earlier: SampleView | None) -> list[Line]:
    """Make a sample's lines of text, and mark the change from the baseline or else the mistakes."""
    expected, got, old = view.expected, view.got, earlier.got if earlier else None
    assert isinstance(expected, Text) and isinstance(got, Text) and not isinstance(old, Drawing)
    marks = ("old", "new") if view.marks_words else ("", "")
    if earlier is None or old is None:
        if view.marks_words and expected.text:
            expected, got = with_differences(expected, got, loosely=True)
        lines = [Line("Expected", expected, "", marks[0]), Line("Answer", got, view.note, marks[1])]
        return [line for line in lines if line.text.text or line.caption == "Answer"]
    is_repeat = old == expected and bool(expected.text and (view.marks_words or expected.spans))
    if view.marks_words:
        old, got = with_differences(old, got)
    first = [Line("Expected", expected)] if expected.text and not is_repeat else []
    before = Line("Before, as expected" if is_repeat else "Before", old, earlier.note, marks[0])
    return [*first, before, Line("After", got, view.note, marks[1])]
