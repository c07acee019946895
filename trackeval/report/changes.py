"""Counting the commonest changes between two runs, or one run's commonest mistakes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from trackeval.summary.views import Answers

_MOST_WORDS = 6


class _Turn(NamedTuple):
    """One thing that became another. A side is empty for what was added or lost."""

    old: str
    new: str
    is_labelled: bool | None = None
    """Of a class that was added or lost, whether the labels have one in its place."""

    def in_words(self, has_baseline: bool) -> str:
        if self.old and self.new:
            return (
                f"{self.old} became {self.new}"
                if has_baseline
                else f"{self.new} in place of {self.old}"
            )
        if self.is_labelled is False:
            return f"a false {self.new} appeared" if self.new else f"a false {self.old} went away"
        if self.new:
            return f"{self.new} was {'found' if self.is_labelled else 'added'}"
        return f"{self.old} was {'lost' if has_baseline else 'missed'}"


def changes_in_words(answers: Answers, earlier: Answers | None) -> list[str]:
    """Say what changed in one sample from the `earlier` answer, or else from its label."""
    return [turn.in_words(bool(earlier)) for turn in _turns(answers, earlier)]


def _turns(answers: Answers, earlier: Answers | None) -> Iterator[_Turn]:
    old: Any = earlier.got if earlier else answers.expected
    new: Any = answers.got
    if isinstance(new, Mapping):
        for place in {**old, **new}:
            before, after = old.get(place, ""), new.get(place, "")
            if before != after:
                yield _Turn(before, after, None if before and after else place in answers.expected)
        return
    for kind, start, end, other_start, other_end in SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            yield _Turn(_quoted(old[start:end]), _quoted(new[other_start:other_end]))


def _quoted(words: Sequence[str]) -> str:
    rest = " …" if len(words) > _MOST_WORDS else ""
    return f"“{' '.join(words[:_MOST_WORDS])}{rest}”" if words else ""


@dataclass
class Tally:
    """The changes in some samples, and the rows in which each change and each class is."""

    counts: Counter[str] = field(default_factory=Counter)
    rows: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    classes: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    """The samples in which a class's answer changed. A sample with one answer is its label's."""
    labelled: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    samples: int = 0

    def count(self, row: int, changes: Sequence[str]) -> None:
        self.counts.update(changes)
        for change in set(changes):
            self.rows[change].append(row)

    def add(self, row: int, answers: Answers | None, earlier: Answers | None) -> None:
        if answers is None:
            return
        self.samples += 1
        turns = list(_turns(answers, earlier))
        self.count(row, [turn.in_words(bool(earlier)) for turn in turns])
        if isinstance(answers.expected, Mapping):
            labels = set(answers.expected.values())
            names = {name for turn in turns for name in (turn.old, turn.new)}
            is_one_answer = len(answers.expected) == len(answers.got) == 1 and len(turns) < 2
            for name in labels if is_one_answer else names:
                self.classes[name].append(row)
            for name in labels:
                self.labelled[name].append(row)
