"""Marking the words in which two texts differ, and cutting a text at its marks."""

import re
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher

from trackeval.summary.views import Mark, Text

_UNSPACED = "\u0e00-\u0e7f\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"  # Thai, Japanese and Chinese.
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")


def with_differences(old: Text, new: Text, *, loosely: bool = False) -> tuple[Text, Text]:
    """Mark the words in which two texts differ.

    `loosely` overlooks case and punctuation, unless the texts differ in nothing else.
    """
    spans = _differences(old.text, new.text, _folded) if loosely else ([], [])
    if not any(spans):
        spans = _differences(old.text, new.text, str)
    return Text(old.text, spans[0]), Text(new.text, spans[1])


def _folded(word: str) -> str:
    return re.sub(r"\W", "", word.casefold()) or word


def _differences(old: str, new: str, key: Callable[[str], str]) -> tuple[list[Mark], list[Mark]]:
    words = [list(_WORD.finditer(text)) for text in (old, new)]
    before, after = ([key(word[0]) for word in each] for each in words)
    spans: tuple[list[Mark], list[Mark]] = [], []
    for kind, *ends in SequenceMatcher(None, before, after).get_opcodes():
        for own, found, (first, last) in zip(spans, words, (ends[:2], ends[2:]), strict=True):
            if kind != "equal" and first < last:
                own.append(Mark(found[first].start(), found[last - 1].end()))
    return spans


def pieces(text: Text) -> Iterator[tuple[str, Mark | None]]:
    """Yield the whole text in parts, each with its mark if it has one."""
    done = 0
    for span in sorted(text.spans):
        yield text.text[done : span.start], None
        yield text.text[max(done, span.start) : span.end], span
        done = max(done, span.end)
    yield text.text[done:], None
