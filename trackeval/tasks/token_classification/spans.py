"""From tags to entities, in IOB1, IOB2, IOBES or BILOU."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

OUTSIDE = "O"
_PREFIXED = re.compile(r"([BIESLU])[-_](.+)")
_ALIASES = {"L": "E", "U": "S"}


class Entity(NamedTuple):
    """An entity, from its first word to the one after its last."""

    kind: str
    start: int
    end: int


@lru_cache(4096)
def parse(tag: str) -> tuple[str, str]:
    """Return the prefix and the type. A tag with no prefix, such as NOUN, is of a single word."""
    if found := _PREFIXED.fullmatch(tag):
        return _ALIASES.get(found[1], found[1]), found[2]
    if tag in ("B", "I"):
        return tag, "entity"
    return (OUTSIDE, "") if tag == OUTSIDE else ("S", tag)


def spans_of(tags: Sequence[str]) -> list[Entity]:
    """Find the entities as conlleval does: a tag that cannot continue an entity starts one."""
    spans: list[Entity] = []
    is_open = False
    for place, (prefix, kind) in enumerate(map(parse, tags)):
        if is_open and prefix in "IE" and kind == spans[-1].kind:
            spans[-1] = spans[-1]._replace(end=place + 1)
        elif prefix != OUTSIDE:
            spans.append(Entity(kind, place, place + 1))
        is_open = prefix in "BI"
    return spans


def strict_spans(tags: Sequence[str], marks_ends: bool) -> list[Entity]:
    """Find only the entities that begin, and in IOBES also end, as their scheme says."""
    return [
        span
        for span in spans_of(tags)
        if parse(tags[span.start])[0] in "BS"
        and (not marks_ends or parse(tags[span.end - 1])[0] in "ES")
    ]


def as_iob2(spans: Sequence[Entity], words: int) -> list[str]:
    tags = [OUTSIDE] * words
    for kind, start, end in spans:
        tags[start:end] = [f"B-{kind}", *[f"I-{kind}"] * (end - start - 1)]
    return tags


def plain(tag: str) -> str:
    """Rewrite one tag in IOB2's letters, whatever its neighbours are."""
    prefix, kind = parse(tag)
    return tag if prefix == OUTSIDE else f"{'B' if prefix in 'BS' else 'I'}-{kind}"
