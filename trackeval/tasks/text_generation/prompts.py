"""What a model is asked, by a data set or by a request. Nothing here needs torch."""

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from ...predict.chat import Conversation
from ...predict.errors import TrackevalError, UnreadableSampleError
from ...predict.messages import read_messages
from ...predict.recipe import Recipe

MAX_NEW_TOKENS = 256
THINKING, THOUGHT = "<think>", "</think>"
_REQUEST = "the request"


@dataclass(frozen=True)
class Prompt:
    """A text to continue or to transform, or messages that await the assistant's turn."""

    content: str | Conversation
    where: str = _REQUEST
    """The file and the line that it came from, for errors."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The settings that take the place of the recipe's."""

    def request(self) -> dict[str, Any]:
        """Return the prompt as a served model or an endpoint takes it."""
        if isinstance(self.content, str):
            return {"prompt": self.content}
        tools = {"tools": self.content.tools} if self.content.tools else {}
        return {"messages": self.content.messages, **tools}

    def settings_with(self, recipe: Recipe) -> dict[str, Any]:
        usual = {"max_new_tokens": MAX_NEW_TOKENS, "stop": []}
        return usual | (recipe.generate or {}) | recipe.limits | dict(self.settings)


class _Parameters(BaseModel):
    """The parameters of OpenAI's API that a request may have."""

    max_tokens: Annotated[int, Field(gt=0)] | None = None
    max_completion_tokens: Annotated[int, Field(gt=0)] | None = None
    temperature: Annotated[float, Field(ge=0, le=100)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    tools: list[dict[str, Any]] | None = None
    n: Literal[1] = 1
    stream: Literal[False] = False
    response_format: None = None

    def settings(self) -> dict[str, Any]:
        given = self.model_dump(include={"top_p", "seed"}, exclude_none=True)
        if most := self.max_completion_tokens or self.max_tokens:
            given["max_new_tokens"] = most
        if self.stop is not None:
            stops = [self.stop] if isinstance(self.stop, str) else self.stop
            given["stop"] = list(filter(None, stops))
        if self.temperature:
            sampling = {"do_sample": True, "num_beams": 1, "temperature": self.temperature}
            return sampling | {"seed": secrets.randbits(31)} | given
        return given if self.temperature is None else given | {"do_sample": False}


def prompt_of(request: Mapping[str, Any]) -> Prompt:
    """Read a served model's request."""
    request = {n: v.tolist() if hasattr(v, "tolist") else v for n, v in request.items()}
    try:
        parameters = _Parameters.model_validate(request)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UnreadableSampleError(
            f"its {problem['loc'][0]} is {problem['input']!r:.60}. {problem['msg']}"
        ) from None
    if ("prompt" in request) == ("messages" in request):
        raise UnreadableSampleError("it needs either `prompt` or `messages`. Give one of them")
    if "prompt" in request:
        return Prompt(request["prompt"], settings=parameters.settings())
    try:
        messages = read_messages(request["messages"], _REQUEST)
    except TrackevalError as error:
        raise UnreadableSampleError(str(error).rstrip(".")) from None
    if not messages:
        raise UnreadableSampleError("it has no messages. Give at least one")
    chat = Conversation(messages, [], parameters.tools or None, _REQUEST)
    return Prompt(chat, settings=parameters.settings())


def recorded_prompt(record: Mapping[str, Any], settings: Mapping[str, Any]) -> Prompt:
    request = json.loads(record["request"]) if record["request"] else {"prompt": record["text"]}
    return Prompt(prompt_of(request).content, f"sample {record['id']}", settings)


def before_stop(text: str, stops: Sequence[str]) -> str:
    """Return the text up to the first stop string in it."""
    return text[: min((text.index(stop) for stop in stops if stop in text), default=None)]
