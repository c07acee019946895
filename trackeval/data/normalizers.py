"""What `data.normalize` does to a reference and a prediction before they are compared."""

import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Literal

import regex

NormalizerName = Literal["none", "basic", "english"]

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
"""The scripts that have no spaces between their words, for a class of `regex`."""
_PUNCTUATION = regex.compile(
    r"""
    (
        (?<=[\p{L}\p{M}])'(?=\p{L})  # don't
        | (?<=\d)[.,:/](?=\d)        # 3.14
        | (?<!\w)-(?=\d)             # -5
    )
    | \p{P}
    """,
    regex.VERBOSE,
)


@cache
def normalizer(name: NormalizerName) -> Callable[[str], str]:
    """Return the named normalizer. All but `none` leave single spaces between words."""
    if name == "english":
        from whisper_normalizer.english import EnglishTextNormalizer

        english = EnglishTextNormalizer()
        return lambda text: " ".join(english(text).split())
    return _basic if name == "basic" else _as_written


def _as_written(text: str) -> str:
    """Strip the text and compose its accents, and change nothing else."""
    return unicodedata.normalize("NFC", text).strip()


def _basic(text: str) -> str:
    """Lower case without punctuation. Marks stay, since they are the vowels of Indic scripts."""
    text = unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")
    return " ".join(_PUNCTUATION.sub(lambda found: found[1] or " ", text).split())
