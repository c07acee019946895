"""Requests to an OpenAI-compatible server. Each ends in an answer or an error, never in a blank."""

import json
import os
import random
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple

import requests

from trackeval.config.pipeline import Endpoint
from trackeval.errors import TrackevalError, brief
from trackeval.predict.text_files import parse_json
from trackeval.tasks.text_generation.prompts import THINKING, THOUGHT

_PASSING = (408, 409, 425, 429, 500, 502, 503, 504, 529)
_FINISHED = ("stop", "length", "tool_calls")
_LONGEST_PAUSE, _LONGEST_RETRY_AFTER = 30, 900
_MAY_BE_LEFT_OUT = {
    "repetition_penalty": 1,
    "repeat_penalty": 1,
    "min_p": 0,
    "logprobs": 1,
    "top_logprobs": 1,
}
"""Fields that not every server takes, with the values at which they change no answer."""


class ServerCall(NamedTuple):
    """One request's body, and the file and the line that it is for."""

    body: Mapping[str, Any]
    where: str


class Reply(NamedTuple):
    """A server's answer."""

    text: str
    finish_reason: str
    output_tokens: int | None
    prompt_tokens: int | None
    log_probabilities: list[tuple[str, float]]
    """Each token's, if they were asked for and the server has them."""


class _PassingError(Exception):
    """A failure that may be over at the next try."""


class Client:
    """Sends at most `concurrency` requests at once."""

    def __init__(self, endpoint: Endpoint, concurrency: int) -> None:
        self._endpoint, self.concurrency = endpoint, concurrency
        self._key = os.environ.get(endpoint.key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise TrackevalError(f"{endpoint.key_variable} holds no API key. Export it again.")
        self._left_out: set[str] = set()
        self._quiet_until = 0.0
        """When the server's last `Retry-After` ends. It holds for all requests."""

    def ask(self, calls: Sequence[ServerCall]) -> list[Reply]:
        """Send the calls, and return the replies in their order. An interrupt waits for none."""
        over = threading.Event()
        with ThreadPool(min(self.concurrency, len(calls))) as pool:
            try:
                replies = dict(pool.imap_unordered(partial(self._numbered, over), enumerate(calls)))
            finally:
                over.set()
        return [replies[number] for number in range(len(calls))]

    def _numbered(self, over: threading.Event, entry: tuple[int, ServerCall]) -> tuple[int, Reply]:
        (number, call), tries, pause = entry, self._endpoint.retries + 1, 0.0
        failure = "another request failed"
        for attempt in range(tries):
            over.wait(pause)
            while (left := self._quiet_until - time.monotonic()) > 0 and not over.wait(left):
                pass
            if over.is_set():
                break
            try:
                return number, self._post(call)
            except _PassingError as error:
                failure = str(error)
                pause = min(_LONGEST_PAUSE, 2 ** min(attempt, 10)) * random.uniform(0.25, 0.5)
        raise self._error(call, f"gave no answer in {tries} tries ({failure})")

    def _post(self, call: ServerCall) -> Reply:
        spared = [(name, _MAY_BE_LEFT_OUT[name]) for name in self._left_out]
        body = {name: value for name, value in call.body.items() if (name, value) not in spared}
        path = "chat/completions" if "messages" in body else "completions"
        try:
            response = requests.post(
                f"{self._endpoint.url.rstrip('/')}/{path}",
                json={"model": self._endpoint.model, **body},
                auth=self._authorized,
                timeout=self._endpoint.timeout,
                allow_redirects=False,  # Only the pipeline names an address.
            )
        except requests.Timeout:
            raise _PassingError(f"silent for {self._endpoint.timeout:g} seconds") from None
        except requests.RequestException as error:
            raise _PassingError(brief(error, 300)) from None
        status, text = response.status_code, response.content.decode(errors="replace")
        if status == 200:
            return _reply(text, body["max_tokens"], self._shown(text))
        said = f"HTTP {status}: {self._shown(text)}"
        if status in _PASSING:
            self._heed(response.headers.get("Retry-After"), call, said)
            raise _PassingError(said)
        named = (name for name in _MAY_BE_LEFT_OUT if name.removeprefix("top_") in text)
        spare = {name for name in named if body.get(name) == _MAY_BE_LEFT_OUT[name]}
        if status in (400, 422) and spare:
            self._left_out = self._left_out | spare  # Other threads are reading it.
            return self._post(call)
        remedies = dict.fromkeys((401, 403), f"Export its key as {self._endpoint.key_variable}.")
        remedies[404] = "Check load.endpoint: its url usually ends in /v1."
        raise self._error(call, f"refused the request ({said})", remedies.get(status, ""))

    def _authorized(self, request: Any) -> Any:
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _heed(self, retry_after: str | None, call: ServerCall, said: str) -> None:
        """Hold all requests back as long as a `Retry-After` says, in seconds or by a date."""
        seconds = 0.0
        with suppress(ValueError, TypeError):
            seconds = parsedate_to_datetime(retry_after or "").timestamp() - time.time()
        with suppress(ValueError):
            seconds = float(retry_after or "")
        if seconds > _LONGEST_RETRY_AFTER:
            raise self._error(call, f"asks to wait for {seconds:,.0f} seconds ({said})")
        self._quiet_until = max(self._quiet_until, time.monotonic() + seconds)

    def _shown(self, text: str) -> str:
        """Shorten a server's text for a message, and hide the key if the server quotes it."""
        hidden = text.replace(self._key, "***") if self._key else text
        return " ".join(hidden[:1000].split())[:300]

    def _error(self, call: ServerCall, what: str, remedy: str = "") -> TrackevalError:
        remedy = remedy or "Mend that, and go on with --resume."
        return TrackevalError(f"{call.where}: {self._endpoint.url} {what}. {remedy}")


def _reply(content: str, most_tokens: int, shown: str) -> Reply:
    """Read a server's answer, and refuse one that is unfinished.

    Some servers report `stop` at the limit of tokens, and an aborted request as an answer.
    """
    try:
        whole = parse_json(content)
        choice, usage = whole["choices"][0], whole.get("usage") or {}
        text = _said(choice["message"], choice) if "message" in choice else choice["text"]
        counts = (usage.get(name) for name in ("completion_tokens", "prompt_tokens"))
        output, prompt = (None if count is None else int(count) for count in counts)
        if not isinstance(text, str) or choice["finish_reason"] not in _FINISHED:
            raise ValueError
        is_cut = choice["finish_reason"] == "length" or (output or 0) >= most_tokens
        reason = "length" if is_cut else "stop"
        return Reply(text, reason, output, prompt, _log_probabilities(choice.get("logprobs") or {}))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise _PassingError(f"no finished answer in {shown!r}") from None


def _said(message: Mapping[str, Any], choice: Mapping[str, Any]) -> Any:
    """Put back what a server's parsers have taken out of the text: reasoning, and tool calls."""
    text, is_cut = message.get("content"), choice["finish_reason"] == "length"
    if calls := message.get("tool_calls"):
        text = (text or "") + "".join(json.dumps(call["function"]) for call in calls)
    if reasoning := message.get("reasoning_content") or message.get("reasoning"):
        return THINKING + reasoning + ("" if is_cut and not text else THOUGHT + (text or ""))
    return "" if text is None and is_cut else text


def _log_probabilities(given: Mapping[str, Any]) -> list[tuple[str, float]]:
    """Read each token's log-probability, in the form of chats or of vLLM's completions."""
    if "content" in given:
        return [(each["token"], float(each["logprob"])) for each in given["content"] or ()]
    pairs = zip(given.get("tokens") or (), given.get("token_logprobs") or (), strict=False)
    return [(token, float(value)) for token, value in pairs]
