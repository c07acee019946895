"""A set's protocol, and the counts by which each answer is compared with its references."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cache
from typing import Any

import numpy as np
import regex

from trackeval.data.normalizers import UNSPACED, normalizer
from trackeval.predict.documents import ResolvedSetting
from trackeval.tasks.text_generation.options import GenerationOptions
from trackeval.tasks.text_generation.prompts import THINKING, THOUGHT

_WORD = regex.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
# rouge-score's tokens are runs of a-z and 0-9. Other scripts' words, which it drops, are kept.
_ROUGE_WORD = regex.compile(
    rf"[a-z0-9]+|[{UNSPACED}]|(?:[\p{{L}}--[\p{{Latin}}\p{{Common}}{UNSPACED}]]\p{{M}}*)+",
    regex.V1,
)
_BLEU_TOKENS = dict.fromkeys(("zh", "zho", "cmn", "yue"), "zh")
_BLEU_TOKENS |= dict.fromkeys(("ja", "th", "lo", "km", "my"), "char")
_BLEU_TOKENS |= dict.fromkeys(("jpn", "tha", "lao", "khm", "mya"), "char")
_LONG_ANSWER = 8  # Words. Hardly any answer so long equals its reference.
_SEEN = 2000


def protocol_of(
    options: GenerationOptions, references: Sequence[Sequence[str]]
) -> tuple[dict[str, Any], ResolvedSetting]:
    """Return all that must be equal for two runs' scores to compare, and sacrebleu's signature."""
    if options.language:
        tokens = _BLEU_TOKENS.get(re.split("[-_]", options.language.lower())[0], "13a")
    else:
        tokens = _tokens_for(_some(references))
    stated = options.model_dump(include={"max_new_tokens", "stop", "extract"})
    protocol = {name: value for name, value in stated.items() if value}
    counts = {len(each) for each in references if each}
    signatures = []
    for metric in (bleu(tokens), chrf()):
        metric.num_refs = max(counts) if len(counts) == 1 else -1
        signatures.append(metric.get_signature())
    source = "data.language" if options.language else "the references' script"
    setting = ResolvedSetting("sacrebleu", "BLEU {}; chrF {}".format(*signatures), source)
    return protocol | {"normalize": options.normalize, "tokenize": tokens}, setting


def are_long(protocol: Mapping[str, Any], references: Sequence[Sequence[str]]) -> bool:
    """Whether most references are sentences, so that exact matches tell little."""
    measures = Measures(protocol)
    lengths = [len(_WORD.findall(measures.reference(text))) for text in _some(references)]
    return bool(np.median(lengths) >= _LONG_ANSWER)


class Measures:
    """Compares answers with their references, as a protocol says."""

    def __init__(self, protocol: Mapping[str, Any]) -> None:
        self._pattern = re.compile(protocol["extract"]) if "extract" in protocol else None
        self._tokenize, self._normalize = protocol["tokenize"], protocol["normalize"]

    def answer(self, text: str) -> str:
        """Return the part of a generated text that is scored. Unfinished reasoning has none."""
        return self._extracted(_without_reasoning(text)) or ""

    def reference(self, text: str) -> str:
        """Return the compared part of a reference: a worked solution's result, or all of it."""
        text = _without_reasoning(text) or text
        return self._extracted(text) or text

    def words(self, text: str) -> list[str]:
        normalize = normalizer("english" if self._normalize == "english" else "basic")
        return list(_WORD.findall(normalize(text)))

    def columns(self, texts: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, Any]:
        rows = [
            self._row(self.answer(text), list(map(self.reference, own)))
            for text, own in zip(texts, references, strict=True)
        ]
        return {"prediction": list(texts)} | {
            n: np.array([row[n] for row in rows]) for n in rows[0]
        }

    def _row(self, answer: str, references: list[str]) -> dict[str, Any]:
        """Score one answer. Of several references, sacrebleu uses all and the rest the best."""
        normalize, value = normalizer(self._normalize), _json(answer)
        streams = [[each] for each in references]
        is_same = answer in references  # Even if it is all punctuation, and so has no words.
        is_match = is_same or normalize(answer) in filter(None, map(normalize, references))
        words = self.words(answer)
        return {
            "exact_match": float(is_match),
            "token_f1": max(float(is_same), *(_f1(words, self.words(r)) for r in references)),
            "rouge_l": max(_rouge_l(answer, each) for each in references),
            "json_valid": float(bool(value)),
            "json_match": float(bool(value) and value in map(_json, references)),
            # sacrebleu has no public way to the statistics that it sums.
            "bleu_counts": bleu(self._tokenize)._extract_corpus_statistics([answer], streams)[0],
            "chrf_counts": chrf()._extract_corpus_statistics([answer], streams)[0],
        }

    def _extracted(self, text: str) -> str | None:
        if self._pattern is None:
            return text
        if (found := self._pattern.search(text)) is None:
            return None
        return str(next((each for each in found.groups() if each is not None), found[0])).strip()


@cache
def bleu(tokenize: str = "13a") -> Any:
    from sacrebleu.metrics.bleu import BLEU

    return BLEU(tokenize=tokenize, force=True)


@cache
def chrf() -> Any:
    from sacrebleu.metrics.chrf import CHRF

    return CHRF()


def _some(references: Sequence[Sequence[str]]) -> list[str]:
    """Pick first references from across the data, the same in whichever order its rows are."""
    texts = sorted(each[0] for each in references if each)
    return texts[:: 1 + len(texts) // _SEEN]


def _tokens_for(texts: list[str]) -> str:
    """Choose BLEU's tokenizer by the script, since the usual one needs spaces between words."""
    whole = "".join(text[:200] for text in texts)
    letters, unspaced, han = (
        len(regex.findall(f"[{kind}]", whole)) for kind in (r"\p{L}", UNSPACED, r"\p{Han}")
    )
    if 3 * unspaced <= letters:
        return "13a"
    return "zh" if han > 0.9 * unspaced else "char"


def _without_reasoning(text: str) -> str:
    if THOUGHT in text:
        return text.rpartition(THOUGHT)[2].strip()
    return "" if text.lstrip().startswith(THINKING) else text.strip()


def _f1(said: list[str], wanted: list[str]) -> float:
    shared = (Counter(said) & Counter(wanted)).total()
    return 2 * shared / (len(said) + len(wanted)) if shared else 0.0


def _rouge_l(answer: str, reference: str) -> float:
    from rapidfuzz.distance import LCSseq

    numbers: dict[str, int] = {}
    said, wanted = (
        [numbers.setdefault(word, len(numbers)) for word in _ROUGE_WORD.findall(text.lower())]
        for text in (answer, reference)
    )
    shared = LCSseq.similarity(said, wanted)
    return 2 * shared / (len(said) + len(wanted)) if shared else 0.0


def _json(text: str) -> list[Any]:
    """Return the text's value in a list, or an empty list. 1 equals 1.0 there, but not `true`."""

    def number(digits: str) -> tuple[Decimal]:
        return (Decimal(digits),)

    def refuse(constant: str) -> None:
        raise ValueError(constant)

    try:
        return [json.loads(text, parse_int=number, parse_float=number, parse_constant=refuse)]
    except (ValueError, ArithmeticError, RecursionError):
        return []
