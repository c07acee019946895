"""`load.endpoint`: a server generates, and a few of its answers are checked against the weights."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from trackeval.data.dataset import DataInfo
from trackeval.errors import UsageError
from trackeval.predict.chat import Message
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.errors import UnreadableSampleError
from trackeval.predict.predictor import Notes, Outputs, Predictions, Predictor
from trackeval.predict.recipe import Recipe
from trackeval.recipes.job_model import JobModel
from trackeval.tasks.text_generation.client import Client, ServerCall
from trackeval.tasks.text_generation.predictor import Generator
from trackeval.tasks.text_generation.prompts import Prompt, before_stop
from trackeval.tasks.text_generation.same_weights import CHECKED_TOKENS, require_same_weights
from trackeval.tasks.text_generation.steering import TOP_K

_CHECKED_PROMPTS = 8
_ROUNDS = 8  # Of requests in a step, which waits for its slowest.
_SENT = {"do_sample", "temperature", "top_k", "top_p", "min_p", "seed", "repetition_penalty"}
_MOST_STOPS = 4  # OpenAI's limit. All are applied to the text here.


class RemoteGenerator(Predictor):
    """Predicts what `Generator` does, through a server. `local` runs the checkpoint, if any."""

    has_fast_path = False

    def __init__(self, model: JobModel, recipe: Recipe, local: Generator | None = None) -> None:
        super().__init__(model, recipe)
        assert model.endpoint is not None
        unsent = sorted((recipe.generate or {}).keys() - _SENT)
        unsent = [f"evaluate.generate.{name}" for name in unsent]
        if unsent := unsent + ["data.preprocess.max_length"] * ("cut" in recipe.preprocess):
            raise UsageError(f"{unsent[0]} cannot be asked of load.endpoint. Remove one of them.")
        self._endpoint, self._local = model.endpoint, local
        share = self._endpoint.concurrency // model.runtime.group.layout.replicas
        self._client = Client(self._endpoint, max(1, share))

    def preprocess(self, given: Prompt) -> Prompt:
        """Check a prompt's length against the checkpoint, since a server might cut it silently."""
        if self._local:
            self._local.preprocess(given)
        return given

    def lengths(self, texts: Sequence[Prompt]) -> list[int]:
        return [len(str(prompt.request())) for prompt in texts]

    def collate(self, prepared: Sequence[Prompt], notes: Notes) -> Sequence[Prompt]:
        return prepared

    def forward(self, batch: Sequence[Prompt]) -> Outputs:
        calls = [_call(prompt, prompt.settings_with(self.recipe)) for prompt in batch]
        replies = self._client.ask(calls)
        return Outputs({"replies": replies, "prompts": batch}, replies)

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        texts, reasons = [], []
        for prompt, reply in zip(columns["prompts"], columns["replies"], strict=True):
            texts.append(before_stop(reply.text, prompt.settings_with(self.recipe)["stop"]))
            reasons.append(reply.finish_reason if texts[-1] == reply.text else "stop")
        counts = [reply.output_tokens for reply in columns["replies"]]
        known = {} if None in counts else {"output_tokens": counts}
        return {"text": texts, "finish_reason": reasons, **known}

    def try_out(self, prompts: Sequence[Prompt], info: DataInfo) -> bool:
        """See that the server answers, with the right weights. Return whether it counts tokens."""
        endpoint, chosen = self._endpoint, self._some(prompts)
        settings = {"max_new_tokens": CHECKED_TOKENS if self._local else 1, "stop": []}
        calls = [_call(prompt, settings, with_logprobs=bool(self._local)) for prompt in chosen]
        replies = self._client.ask(calls) if calls else []
        info.batch_size = _ROUNDS * endpoint.concurrency
        proof = "nothing shows which weights answer"
        if self._local and replies:
            proof = require_same_weights(self._local, chosen, replies, endpoint.url)
        shown = f"{endpoint.model} at {endpoint.url}"
        info.settings.append(ResolvedSetting("endpoint", shown, f"load.endpoint; {proof}"))
        return all(reply.output_tokens is not None for reply in replies)

    def _some(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        """Pick a few prompts from across the data, of those that the model can take."""
        usable, count = [], _CHECKED_PROMPTS if self._local else 1
        for prompt in prompts[:: max(1, len(prompts) // (4 * count))]:
            with suppress(UnreadableSampleError):  # The run will name it.
                usable.append(self.preprocess(prompt))
        return usable[:: max(1, len(usable) // count)][:count]


def _call(
    prompt: Prompt, settings: Mapping[str, Any], *, with_logprobs: bool = False
) -> ServerCall:
    """Make a prompt's request. It has every setting, since a server would fill in its own."""
    body, penalty = prompt.request(), settings.get("repetition_penalty", 1.0)
    if "messages" in body:
        body["messages"] = list(map(_as_openai, body["messages"]))
    body |= {"max_tokens": settings["max_new_tokens"], "temperature": 0, "top_p": 1}
    body |= {"frequency_penalty": 0, "presence_penalty": 0}
    body |= {"repetition_penalty": penalty, "repeat_penalty": penalty}  # vLLM's, and llama.cpp's.
    if settings.get("do_sample"):
        usual = {"temperature": 1, "top_k": TOP_K, "top_p": 1, "min_p": 0, "seed": 0}
        body |= {name: settings.get(name, value) for name, value in usual.items()}
    if settings["stop"]:
        body["stop"] = settings["stop"][:_MOST_STOPS]
    if with_logprobs:
        body |= {"logprobs": True, "top_logprobs": 1} if "messages" in body else {"logprobs": 1}
    return ServerCall(body, prompt.where)


def _as_openai(message: Message) -> Message:
    """Write the arguments of a message's tool calls as JSON in a string, as servers take them."""
    calls = [
        call
        | {"function": call["function"] | {"arguments": json.dumps(call["function"]["arguments"])}}
        for call in message.get("tool_calls", ())
    ]
    return message | {"tool_calls": calls} if calls else message
