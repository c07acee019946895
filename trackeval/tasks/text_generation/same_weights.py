"""Whether a server's greedy answers are those of the weights that are loaded here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from trackeval.errors import TrackevalError
from trackeval.tasks.text_generation.client import Reply
from trackeval.tasks.text_generation.predictor import Generator
from trackeval.tasks.text_generation.prompts import Prompt
from trackeval.tasks.text_generation.steering import GuidedToken

CHECKED_TOKENS = 24
LARGEST_GAP = 0.5
"""How far the logit of a server's token may fall short of the best. It may compute in bf16."""
_MEAN_DIFFERENCE = 0.05  # Of log-probabilities. bf16 makes about 0.02.
_CLEAR_Z = 3
_GREEDY = {"do_sample": False, "repetition_penalty": 1.0, "stop": []}


def require_same_weights(
    local: Generator, prompts: Sequence[Prompt], replies: Sequence[Reply], url: str
) -> str:
    """Refuse a server unless each of its tokens is the weights' choice, or as good as tied.

    Return the evidence in words.
    """

    def refuse(seen: str, row: int = 0) -> TrackevalError:
        (own,), theirs = local.lengths([prompts[row]]), replies[row].prompt_tokens
        if theirs not in (None, own):
            seen += f"; it makes {theirs} tokens of a prompt of {own}, so its template may differ"
        return TrackevalError(
            f"{url} does not serve the weights of load.checkpoint: {seen}. Serve that checkpoint "
            "unquantized, with its own chat template; or remove load.checkpoint, to score and "
            "gate the endpoint alone."
        )

    paths = _followed(local, prompts, replies)
    for row, steps in enumerate(paths):
        if steps is None:
            asked = replace(prompts[row], settings=_GREEDY | {"max_new_tokens": CHECKED_TOKENS})
            theirs, (own,) = replies[row].text, local.predict([asked])["text"]
            seen = f"to {asked.where} it answers {theirs!r:.150}, and they {own!r:.150}"
            raise refuse(seen, row)
    proof = f"{len(replies)} of its answers agree with the weights"
    if not (errors := _errors(local, paths, replies)):
        return f"{proof}, by their texts alone"
    if not (mean := np.abs(list(errors.values())).mean()) <= _MEAN_DIFFERENCE:
        raise refuse(f"its tokens' log-probabilities differ from theirs by {mean:.3f} on average")
    # A light adapter changes them no more than rounding does, but in a direction that is known.
    with _without_adapter(local.model.module) as has_adapter:
        of_base = _errors(local, _followed(local, prompts, replies), replies) if has_adapter else {}
    gains = np.array(
        [abs(errors[place]) - abs(of_base[place]) for place in errors.keys() & of_base]
    )
    if len(gains) > 1 and gains.mean() * len(gains) ** 0.5 > _CLEAR_Z * gains.std(ddof=1):
        raise refuse("its log-probabilities are those of the base model, without the adapter")
    return f"{proof}, within {mean:.2g} in a token's log-probability"


def _followed(
    local: Generator, prompts: Sequence[Prompt], replies: Sequence[Reply]
) -> list[list[GuidedToken] | None]:
    settings = _GREEDY | {"max_new_tokens": 2 * CHECKED_TOKENS}
    return local.follow(
        [replace(prompt, settings=settings) for prompt in prompts],
        [reply.text for reply in replies],
        [reply.finish_reason == "stop" for reply in replies],
        LARGEST_GAP,
    )


def _errors(
    local: Generator, paths: Sequence[list[GuidedToken] | None], replies: Sequence[Reply]
) -> dict[tuple[int, int], float]:
    """Compare the log-probabilities for as long as both have cut a text into the same tokens."""

    def is_same(pair: tuple[GuidedToken, tuple[str, float]]) -> bool:
        step, (token, _) = pair
        return local.decoder.text([step.token]).strip() == token.strip()

    found = {}
    for row, (steps, reply) in enumerate(zip(paths, replies, strict=True)):
        pairs = takewhile(is_same, zip(steps or (), reply.log_probabilities, strict=False))
        for place, (step, (_, value)) in enumerate(pairs):
            found[row, place] = value - step.log_probability
    return found


@contextmanager
def _without_adapter(module: Any) -> Iterator[bool]:
    """Switch off peft's layers for the moment, and tell whether there are any."""
    layers = [each for each in module.modules() if type(each).__module__.startswith("peft.")]
    layers = [each for each in layers if getattr(each, "disable_adapters", None) is False]
    try:
        for layer in layers:
            layer.enable_adapters(False)
        yield bool(layers)
    finally:
        for layer in layers:
            layer.enable_adapters(True)
