"""The recipe: what decides a model's answers besides its weights."""

from typing import Any

from .digests import json_digest
from .documents import JsonModel


class Recipe(JsonModel):
    """All that decides a model's answers besides its weights. A task may add fields."""

    architecture: str | None = None
    args: dict[str, Any] = {}
    program: str | None = None
    """For a checkpoint that holds its own code, a digest of its files."""
    configuration: str | None = None
    """A digest of the checkpoint's configuration and tokenizer, or of a whole pickled module."""
    classes: list[str] | None = None
    preprocess: dict[str, Any] = {}
    threshold: float | None = None
    """The probability from which the model says yes, if it does not take the most probable."""
    outputs: str | None = None
    """`load.outputs`, if it was set or found not to be logits."""

    def digest(self) -> str:
        """Without the configuration, so that a model keeps the digest that 0.1.0 gave it."""
        return json_digest({k: v for k, v in self.to_dict().items() if k != "configuration"})


class TensorInput(JsonModel):
    """One array of a sample that the user's data set prepared."""

    dtype: str
    shape: list[int]
