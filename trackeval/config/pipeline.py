"""The keys of a pipeline file."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from trackeval.predict.documents import Section
from trackeval.predict.recipe import Interpolation, Side
from trackeval.usercode.references import is_code_reference


def expecting(description: str) -> WrapValidator:
    """Report one plain expectation for a union, not one failure for each of its members."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"should be {description}") from None

    return WrapValidator(validate)


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple | None) else [value]


def _digit(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _auto_is_on(value: Any) -> Any:
    return True if value == "auto" else value


def _names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


NO_CHECKPOINT = "endpoint://"
"""What stands for the checkpoint in a pipeline that has only `load.endpoint`."""
NonEmpty = Annotated[str, Field(min_length=1)]
Names = Annotated[list[NonEmpty], BeforeValidator(_names)]
Count = Annotated[PositiveInt | Literal["auto"], expecting("a positive whole number or `auto`")]
Share = Annotated[float, Field(ge=0, le=1)]
Size = Annotated[Side | tuple[Side, Side] | None, expecting("pixels, or [height, width]")]
Channels = Annotated[Literal[1, 3] | None, BeforeValidator(_digit), expecting("1 or 3")]


class Endpoint(Section):
    """An OpenAI-compatible server, and how it is asked."""

    url: NonEmpty
    model: NonEmpty
    key_variable: Annotated[str, Field(pattern=r"^[A-Z][A-Z0-9_]*$")] = "OPENAI_API_KEY"
    concurrency: Annotated[int, Field(ge=1, le=1024)] = 8
    timeout: Annotated[float, Field(gt=0, le=86400)] = 300
    retries: NonNegativeInt = 5

    @field_validator("url")
    @classmethod
    def _plain_address(cls, url: str) -> str:
        if not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url):
            raise ValueError("should be such as http://localhost:8000/v1, with no key or query")
        return re.sub(r"(/chat)?/completions/?$", "", url)


class Load(Section):
    """The checkpoint, and how a model is made of it."""

    checkpoint: NonEmpty
    passage_checkpoint: NonEmpty | None = None
    base: NonEmpty | None = None
    architecture: NonEmpty | None = None
    predictor: NonEmpty | None = None
    endpoint: Endpoint | None = None
    args: dict[str, Any] = {}
    weights: NonEmpty = "auto"
    outputs: Literal["logits", "probabilities", "log_probabilities"] | None = None
    allow_pickle: bool = False
    allow_code: bool = False
    upload_code: bool = True
    upload_base: bool | None = None
    extra_files: Names = []

    @model_validator(mode="after")
    def _predictor_stands_alone(self) -> Self:
        if self.predictor and not is_code_reference(self.predictor):
            raise ValueError("its predictor should be written as file.py:name")
        ours = {"passage_checkpoint", "base", "architecture", "weights", "outputs"}
        if self.predictor and (given := self.model_dump(include=ours, exclude_defaults=True)):
            raise ValueError(f"a predictor opens the checkpoint itself, so remove {min(given)}")
        if self.predictor and self.endpoint:
            raise ValueError("a predictor or an endpoint runs the model, so remove one of them")
        unused = self.model_dump(include={*ours, "args"}, exclude_defaults=True)
        if self.is_endpoint_alone and unused:
            raise ValueError(f"{min(unused)} is for a checkpoint, so name one or remove it")
        return self

    @property
    def is_endpoint_alone(self) -> bool:
        return self.endpoint is not None and self.checkpoint == NO_CHECKPOINT


class ImagePreprocess(Section):
    """How images are prepared. Each key left out keeps the checkpoint's own value."""

    size: Size = None
    resize: Literal["crop", "squash", "none"] | None = None
    crop_pct: Annotated[float, Field(ge=0.1, le=2)] | None = None
    interpolation: Interpolation | None = None
    channels: Channels = None
    mean: Annotated[list[float] | None, BeforeValidator(listed)] = None
    std: Annotated[list[PositiveFloat] | None, BeforeValidator(listed)] = None
    exif: bool = False


class ColumnNames(Section):
    """The columns of a table that hold the input, the label and the id."""

    input: Annotated[
        NonEmpty | Annotated[list[NonEmpty], Field(min_length=1, max_length=2)] | None,
        expecting("a column, or a pair of columns"),
    ] = None
    label: NonEmpty | None = None
    id: NonEmpty | None = None


class DataOptions(Section):
    """The keys of `data` that every task takes. Each task adds its own in a subclass."""

    path_keys: ClassVar[tuple[str, ...]] = ()
    """The task's keys whose values are paths, which start from the pipeline's folder."""
    of_data: ClassVar[tuple[str, ...]] = ()
    """Which of `classes` and `preprocess` describe the data, and so apply to a baseline too."""

    source: NonEmpty
    group: NonEmpty | None = None
    limit: PositiveInt | None = None
    on_error: Literal["fail", "skip"] = "fail"


class Parallel(Section):
    processes: Count = "auto"
    tensor: PositiveInt = 1
    pipeline: PositiveInt = 1
    timeout: Annotated[float, Field(ge=2, le=86400)] = 600


class FittedThreshold(Section):
    """A threshold that is fitted to reach a rate. In a suite, `fit_on` names the set to fit on."""

    fpr: Share | None = None
    recall: Share | None = None
    precision: Share | None = None
    fit_on: NonEmpty | None = None

    @model_validator(mode="after")
    def _one_rate(self) -> Self:
        if len(self.model_dump(exclude_none=True, exclude={"fit_on"})) != 1:
            raise ValueError("give one of fpr, recall and precision")
        return self

    @property
    def target(self) -> tuple[str, float]:
        return next(iter(self.model_dump(exclude_none=True, exclude={"fit_on"}).items()))


_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "typical_p", "seed")


class Generate(Section):
    """transformers' generation settings, and a `seed` for sampling. The default is greedy."""

    max_new_tokens: PositiveInt | None = None
    min_new_tokens: NonNegativeInt = 0
    min_length: NonNegativeInt = 0
    do_sample: bool = False
    temperature: NonNegativeFloat | None = None
    top_k: NonNegativeInt | None = None
    top_p: Share | None = None
    min_p: Share | None = None
    typical_p: Annotated[float, Field(gt=0, le=1)] | None = None
    seed: NonNegativeInt | None = None
    num_beams: Annotated[int, Field(ge=1, le=256)] = 1
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False
    repetition_penalty: PositiveFloat = 1.0
    encoder_repetition_penalty: PositiveFloat = 1.0
    no_repeat_ngram_size: NonNegativeInt = 0
    encoder_no_repeat_ngram_size: NonNegativeInt = 0
    renormalize_logits: bool = False
    eos_token_id: Annotated[list[NonNegativeInt] | None, BeforeValidator(listed)] = None
    decoder_start_token_id: NonNegativeInt | None = None
    forced_bos_token_id: NonNegativeInt | None = None
    suppress_tokens: list[NonNegativeInt] | None = None
    begin_suppress_tokens: list[NonNegativeInt] | None = None
    bad_words_ids: list[list[NonNegativeInt]] | None = None

    @model_validator(mode="after")
    def _one_strategy(self) -> Self:
        given = self.decoding()
        if not self.do_sample and (unused := [name for name in _SAMPLING if name in given]):
            raise ValueError(f"{unused[0]} is for sampling, so remove it or set do_sample: true")
        if "do_sample" in given and self.num_beams > 1:
            raise ValueError("beams cannot be sampled repeatably, so remove do_sample or num_beams")
        return self

    def decoding(self) -> dict[str, Any]:
        """Return what differs from greedy decoding, which a temperature of 0 also asks for."""
        unused = {"do_sample", *_SAMPLING} if self.temperature == 0 else set()
        return self.model_dump(exclude_defaults=True, exclude={"max_new_tokens", *unused})


class Evaluate(Section):
    """Where and how the model runs."""

    batch_size: Count = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    device: str = "auto"
    parallel: Parallel = Parallel()
    callbacks: Names = []
    optimize: Annotated[bool, BeforeValidator(_auto_is_on), expecting("`auto` or `off`")] = True
    compile: bool = False
    gpu_decode: bool = False
    threshold: Annotated[
        Share | FittedThreshold | None,
        expecting(
            "a probability, or one of fpr, recall and precision, as {fpr: 0.05, fit_on: SET}"
        ),
    ] = None
    latency: bool = False
    generate: Generate | None = None

    @field_validator("callbacks")
    @classmethod
    def _references(cls, callbacks: list[str]) -> list[str]:
        if not all(map(is_code_reference, callbacks)):
            raise ValueError("each should be written as file.py:name")
        return callbacks

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
            raise ValueError("should be auto, cpu, cuda, cuda:N or mps")
        return device


class Summarize(Section):
    """The metrics and the slices to compute."""

    metrics: Annotated[Names, Field(min_length=1)] | None = None
    slices: Names = []


class MlflowSettings(Section):
    """Where in MLflow a run is tracked."""

    uri: NonEmpty | None = None
    experiment: NonEmpty | None = None


class WandbSettings(Section):
    """Where in W&B a run is tracked."""

    project: NonEmpty | None = None
    entity: NonEmpty | None = None
    mode: Literal["online", "offline"] | None = None


class Track(Section):
    """The trackers that a run is sent to."""

    mlflow: MlflowSettings | None = None
    wandb: WandbSettings | None = None
    run_name: NonEmpty | None = None
    tags: dict[str, str] = {}
    timeout: PositiveFloat = 30

    @model_validator(mode="before")
    @classmethod
    def _shorthands(cls, value: Any) -> Any:
        """Accept `none`, `wandb` and `[mlflow, wandb]`, and fall back on MLflow."""
        if value in ("none", "off", "false", False):
            value = {"mlflow": "none"}
        elif isinstance(value, str | list):
            value = {} if value == "auto" else {str(name): {} for name in _names(value)}
        if not isinstance(value, dict):
            return value
        named = {name: value[name] for name in ("mlflow", "wandb") if name in value}
        trackers = {
            name: None if settings == "none" else settings or {} for name, settings in named.items()
        }
        return value | (trackers or {"mlflow": {}})


class TrackOnly(Section):
    """A pipeline's `track`, for reading it without the rest."""

    track: Track = Track()


class Register(Section):
    model: NonEmpty


class Pipeline(Section):
    """Everything that a pipeline file can say."""

    name: NonEmpty = "trackeval"
    task: NonEmpty = "image-classification"
    load: Load
    data: SerializeAsAny[DataOptions]
    evaluate: Evaluate = Evaluate()
    summarize: Summarize = Summarize()
    track: Track = Track()
    # `register` is taken: every class inherits it from ABCMeta.
    registration: Register | None = Field(None, alias="register")
