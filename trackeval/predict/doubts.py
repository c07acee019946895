"""Doubts: evidence that a number may be wrong. A gate does not pass while one stands."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

DoubtName = Literal[
    "base-data",
    "baseline-guess",
    "box-format",
    "chance",
    "class-names",
    "class-order",
    "cut-prompts",
    "direction",
    "former-holders",
    "image-ids",
    "load-check",
    "missing-data",
    "new-class",
    "normalizer",
    "precision",
    "prompts",
    "remote-code",
    "rotation",
    "self-matches",
    "tag-scheme",
    "threshold",
    "tokenizer",
    "unread",
    "unrepeatable",
    "unscored-outputs",
    "void",
]
"""The names that a policy may allow. docs/doubts.md describes each."""


@dataclass(frozen=True)
class Doubt:
    """One piece of evidence that a run's numbers, or a verdict, may be wrong."""

    name: str
    """A `DoubtName`, unless a later release stored the run."""
    text: str
    """What was seen, and the remedy."""

    def __str__(self) -> str:
        return f"Doubt ({self.name}): {self.text}"


Remark = str | Doubt
"""What a run has noticed: a warning, which no verdict depends on, or a doubt."""


def doubts_among(remarks: Iterable[Remark]) -> list[Doubt]:
    return [each for each in dict.fromkeys(remarks) if isinstance(each, Doubt)]


def texts_of(remarks: Iterable[Remark]) -> list[str]:
    return list(dict.fromkeys(each.text if isinstance(each, Doubt) else each for each in remarks))


# These are counted batch by batch. Each is a doubt once it holds for more than its share of inputs.
UNKNOWN_TOKENS = (
    "{} text(s) are mostly tokens that the tokenizer does not know. Check that the checkpoint has "
    "the model's own tokenizer, and that the texts are in its language."
)
TIED_QUERIES = (
    "{} queries' ten best documents all have one score, so their ids decide. Check the weights and "
    "the pooling."
)
UNSCORED_OUTPUTS = (
    "Only the boxes were scored, but the detections of {} image(s) also have masks or keypoints. "
    "Set task to instance-segmentation or keypoints. If boxes are all that you ship, allow this "
    "doubt in the policy."
)
UNSCORED_SHAPES = (
    "The detections of {} image(s) have both masks and keypoints, and a task scores one of them. "
    "Gate the other too, and allow this doubt in the policy."
)
UNLISTED_CLASSES = (
    "{} detection(s) have names that the annotations lack, and were left out. If those are other "
    "names for the annotations' classes, have load.predictor's function rename them. If they are "
    "other classes, list all of the model's in data.classes."
)
CUT_PROMPTS = (
    "{} prompt(s) were cut to data.preprocess.max_length, so the model may not have seen what it "
    "was asked. If production cuts them in the same way, allow this doubt in the policy."
)
_COUNTED = {
    CUT_PROMPTS: ("cut-prompts", 0.0),
    UNLISTED_CLASSES: ("class-names", 0.0),
    UNKNOWN_TOKENS: ("tokenizer", 0.1),
    TIED_QUERIES: ("chance", 0.1),
    UNSCORED_OUTPUTS: ("unscored-outputs", 0.0),
    UNSCORED_SHAPES: ("unscored-outputs", 0.0),
}


def counted(template: str, count: int, total: int) -> Remark:
    """Word what was seen on `count` of a run's `total` inputs."""
    text = template.format(count)
    name, share = _COUNTED.get(template, ("", 0.0))
    return Doubt(name, text) if name and count > share * total else text
