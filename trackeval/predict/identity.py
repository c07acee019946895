"""A model's identity: the one answer to whether two runs or versions have the same model."""

import re
from typing import Any, Self

from .card import ModelCard
from .digests import json_digest
from .documents import JsonModel

WEIGHTS = "the weights"
RECIPE = "the architecture, classes or preprocessing"
CONFIGURATION = "the checkpoint's configuration or tokenizer"
OTHER_FILES = "the checkpoint's chat template or other files"
PRECISION = "evaluate.precision"
_PARTS = {
    "digest": WEIGHTS,
    "program": WEIGHTS,
    "recipe_digest": RECIPE,
    "configuration": CONFIGURATION,
    "other_files": OTHER_FILES,
    "code_digest": "your code",
    "code": "your code",
}
_DOCUMENTATION = re.compile(r"(.*/)?(README|LICEN[CS]E|NOTICE)[^/]*|.*\.(md|pdf|png|jpg)", re.I)


class ModelIdentity(JsonModel):
    """Digests of all that decides a model's answers. A registry stores them as they are.

    None says that the model has no such part. A field that is not set was not recorded.
    """

    digest: str | None = None
    """The digest of the weights."""
    program: str | None = None
    """A digest of the files, for a checkpoint that holds a whole module."""
    recipe_digest: str | None = None
    configuration: str | None = None
    other_files: str | None = None
    code_digest: str | None = None
    """A digest of the user's files, including `load.extra_files`."""
    code: str | None = None
    """A hash of the architecture's own file, which is all that the earliest runs recorded."""
    precision: str | None = None
    """The half precision that it is served in. Not recorded for fp32."""

    @classmethod
    def of(cls, card: ModelCard) -> Self:
        code, program = card.user_code, _program(card)
        known: dict[str, Any] = {
            "digest": card.digest,
            "program": program and json_digest(program),
            "recipe_digest": card.recipe_digest,
            "code": code.main_hash if code else getattr(card, "code", None),
        }
        if code or not known["code"]:
            known["code_digest"] = code and json_digest([code.architecture, code.files])
        if card.recipe.configuration or card.other_files is not None:
            known["configuration"] = card.recipe.configuration
        if card.other_files is not None:
            known["other_files"] = json_digest(counted_other_files(card))
        if card.precision != "fp32":
            known["precision"] = card.precision
        return cls(**known)

    def difference(self, other: "ModelIdentity") -> str | None:
        """Name the first part in which the two models differ, of those that both have on record."""
        recorded = self.model_fields_set & other.model_fields_set
        for name, part in _PARTS.items():
            if name in recorded and getattr(self, name) != getattr(other, name):
                return part
        is_known = self.digest and other.digest
        return PRECISION if is_known and self.precision != other.precision else None


def counted_other_files(card: ModelCard) -> dict[str, str]:
    """Return the hashes of the checkpoint's files that count, and that no other digest covers."""
    settings = {n: sha for n, sha in card.files.items() if n.endswith("generation_config.json")}
    others = (card.other_files or {}).items()
    return settings | {name: sha for name, sha in others if not is_documentation(name)}


def is_documentation(name: str) -> bool:
    """Whether a file is for people to read, so that it is kept with a model but changes nothing."""
    return bool(_DOCUMENTATION.fullmatch(name))


def executable_digest(card: ModelCard) -> str:
    """Identify the part of a model that runs when it is loaded, whatever its weights are."""
    code, recipe = card.user_code, card.recipe
    files = code and [code.architecture, code.files]
    of_task = [card.task_code.architecture, card.task_code.files] if card.task_code else []
    return json_digest([recipe.architecture, recipe.args, files, _program(card), *of_task])


def _program(card: ModelCard) -> list[str] | None:
    return sorted(card.files.values()) if card.is_whole_module else None
