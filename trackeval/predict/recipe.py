"""The recipe: what decides a model's answers besides its weights."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer

from .digests import json_digest
from .documents import JsonModel, ResolvedSetting
from .doubts import Remark

Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]
Side = Annotated[int, Field(gt=0, le=16384)]

USERS = "predictor:"
"""The prefix of a recipe's architecture that names the function in `load.predictor`."""
ENDPOINT = "endpoint:"
"""The prefix of a recipe's architecture that names a model which only a server has."""


class TensorInput(JsonModel):
    """One array of a sample that the user's data set prepared."""

    dtype: str
    shape: list[int]


class ServedTask(JsonModel):
    """How a custom task's `predict` answers requests."""

    code: str
    """A digest of that method, and of what it uses."""
    takes: str
    outputs: dict[str, Any]
    """The type of each column that it returns, by name."""


class Handling(JsonModel):
    """How samples reach the model, which is no part of its identity.

    A recipe has these fields, and a card stores them beside the rest of the recipe.
    """

    tensors: dict[str, TensorInput] = {}
    """A sample's arrays, if the data set prepared them. A lone one is named `input`."""
    image_size: list[int] | None = None
    """One image's height and width, if images are not resized. The input example has this size."""
    raw_texts: bool = False
    """True if texts keep the white space around them, as a table's cells do not."""
    one_at_a_time: bool = False
    """True if a sample's outputs depend on its padding or its neighbours in a batch."""
    batches_images: bool = False
    """True if a detector or a segmenter may be given several images of one shape at once."""
    hides_scores: bool = False
    """True if the model returns only its own loss and accuracy."""
    limits: dict[str, Any] = {}
    """Where a text ends, and a clip's language, by the set's protocol, unless a request says."""

    def handling(self) -> dict[str, Any]:
        """Return those of these fields that are set."""
        return {n: getattr(self, n) for n in Handling.model_fields if n in self.model_fields_set}


class Recipe(Handling):
    """All that decides a model's answers besides its weights.

    It is settled before the first sample is scored, and never changes afterwards.
    """

    model_config = ConfigDict(frozen=True)

    architecture: str | None = None
    args: dict[str, Any] = {}
    program: str | None = None
    """A digest of the checkpoint's files, if it holds its own code."""
    configuration: str | None = None
    """A digest of the checkpoint's configuration and tokenizer, or of a whole pickled module."""
    classes: list[str] | None = None
    preprocess: dict[str, Any] = {}
    threshold: float | None = None
    """The probability from which the model says yes, if it does not take the most probable."""
    positive: str | None = None
    """The class of a binary classifier that the threshold is for."""
    outputs: str | None = None
    """`load.outputs`, if it was set or found not to be logits."""
    activation: str | None = None
    """The layer of `torch.nn` that a regressor's library applies to the model's output."""
    served_task: ServedTask | None = None
    generate: dict[str, Any] | None = None
    """The settings that differ from greedy decoding, if the model generates text."""

    guesses: tuple[ResolvedSetting, ...] = Field(default=(), exclude=True)
    """What was worked out, and from what, to show and to store with the run."""
    remarks: tuple[Remark, ...] = Field(default=(), exclude=True)
    """The warnings and doubts that came up while the recipe was worked out."""

    @model_serializer(mode="wrap")
    def _without_handling(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {n: value for n, value in serialize(self).items() if n not in Handling.model_fields}

    @property
    def is_users(self) -> bool:
        """Whether the user's own function runs the model, as `load.predictor` has it."""
        return str(self.architecture).startswith(USERS)

    @property
    def is_endpoint(self) -> bool:
        return str(self.architecture).startswith(ENDPOINT)

    @property
    def takes(self) -> str:
        """The kind of input: `texts`, `images`, `audio`, or `tensors` that a data set prepared."""
        if self.served_task:
            return self.served_task.takes
        if self.is_users:
            return str(self.preprocess["input"])
        if "sampling_rate" in self.preprocess:
            return "audio"
        if "max_length" in self.preprocess:
            return "texts"
        return "images" if self.preprocess else "tensors"

    def changed(self, *guesses: ResolvedSetting, **fields: Any) -> Self:
        """Return a copy with other values, and with the account of where they came from."""
        return self.model_copy(update={"guesses": (*self.guesses, *guesses), **fields})

    def remarking(self, *remarks: Remark) -> Self:
        return self.changed(remarks=tuple(dict.fromkeys((*self.remarks, *remarks))))

    def digest(self) -> str:
        """Identify the recipe. The configuration is compared separately, and does not count."""
        return json_digest({k: v for k, v in self.to_dict().items() if k != "configuration"})
