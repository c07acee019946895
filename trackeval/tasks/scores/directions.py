"""Whether a score is better when higher or when lower, as far as its name tells."""

import re

_HIGHER = {"acc", "accuracy", "correct", "correctness", "exact", "em", "f", "precision", "recall"}
_HIGHER |= {"bleu", "chrf", "rouge", "rougel", "meteor", "pass", "passed", "success", "reward"}
_HIGHER |= {"auc", "ndcg", "mrr", "map", "iou", "miou", "dice", "quality", "helpfulness", "win"}
_LOWER = {"loss", "error", "errors", "wer", "cer", "ter", "nll", "perplexity", "ppl", "mae"}
_LOWER |= {"mse", "rmse", "distance", "latency", "ms", "seconds", "cost", "toxicity"}
_NEUTRAL = {"score", "is", "at", "top", "match", "rate", "mean", "norm", "macro", "micro", "l"}
_NEUTRAL |= {"word", "byte", "strict", "flexible", "extract"}


def by_name(name: str) -> bool | None:
    """Whether a name says that higher is better. None if a word is unknown, as in `error_free`."""
    words = set(re.findall("[a-z]+", name)) - _NEUTRAL
    if name in ("score", "judge_score") or (words and words <= _HIGHER):
        return True
    return False if words and words <= _LOWER else None


def guess(name: str) -> bool:
    return _LOWER.isdisjoint(re.findall("[a-z]+", name))
