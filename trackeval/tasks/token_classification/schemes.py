"""Telling how a set of tags marks its entities, and rewriting the tags with prefixes."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from trackeval.tasks.token_classification.spans import OUTSIDE

Scheme = Literal["prefixes", "suffixes", "letters", "runs", "words"]
DESCRIPTIONS: dict[Scheme, str] = {
    "prefixes": "a letter before the type",
    "suffixes": "a letter after the type",
    "letters": "letters with no type",
    "runs": "no prefix, so a run of one type is an entity",
    "words": "no prefix, so each word is an entity",
}
_LETTER = "(?P<letter>[BIMELSUW])"
_PATTERNS: dict[Scheme, re.Pattern[str]] = {
    "prefixes": re.compile(rf"{_LETTER}[-_:./](?P<kind>.+)", re.IGNORECASE),
    "suffixes": re.compile(rf"(?P<kind>.+)[-_:./]{_LETTER}", re.IGNORECASE),
    "letters": re.compile(_LETTER, re.IGNORECASE),
}
_USUAL_LETTERS = {"M": "I", "W": "S"}


def scheme_of(tags: Iterable[str], bare: Scheme | None) -> Scheme:
    """Return the scheme that most of the different tags follow.

    `bare` is the scheme for tags without letters. Unless it is given, an O shows that they name
    entities, and not parts of speech.
    """
    every = set(tags)
    marked = every - {OUTSIDE, OUTSIDE.lower()}
    fitting = {scheme: sum(fits(tag, scheme) for tag in marked) for scheme in _PATTERNS}
    best = max(fitting, key=fitting.__getitem__)
    if fitting[best] == len(marked) or (best != "letters" and 2 * fitting[best] >= len(marked)):
        return best
    return bare or ("runs" if marked != every else "words")


def fits(tag: str, scheme: Scheme) -> bool:
    if tag.upper() == OUTSIDE or scheme == "words":
        return True
    if scheme == "runs":
        return not fits(tag, "prefixes")
    return bool(_PATTERNS[scheme].fullmatch(tag))


def with_prefixes(tags: Sequence[str], scheme: Scheme) -> list[str]:
    """Rewrite a sentence's tags as `spans` reads them. One that does not fit stays as it is."""
    if scheme == "words":
        return list(tags)
    before = [OUTSIDE, *tags]
    return [_with_prefix(tag, before[place], scheme) for place, tag in enumerate(tags)]


def are_rewritten(tags: Iterable[str], scheme: Scheme) -> bool:
    """Whether any of the tags means something else than `spans` would take it for."""
    return any(_with_prefix(tag, OUTSIDE, scheme) != tag for tag in tags if scheme != "words")


def _with_prefix(tag: str, before: str, scheme: Scheme) -> str:
    if tag.upper() == OUTSIDE:
        return OUTSIDE
    if tag in ("B", "I") or not fits(tag, scheme):
        return tag
    if scheme == "runs":
        return f"{'I' if tag == before else 'B'}-{tag}"
    found = _PATTERNS[scheme].fullmatch(tag)
    assert found
    letter, kind = found["letter"].upper(), found.groupdict().get("kind", "entity")
    is_usual = letter not in _USUAL_LETTERS and tag in (f"{letter}-{kind}", f"{letter}_{kind}")
    return tag if is_usual else f"{_USUAL_LETTERS.get(letter, letter)}-{kind}"
