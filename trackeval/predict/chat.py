"""Conversations, and where the assistant's turns lie in the text of a model's chat template."""

import re
from dataclasses import dataclass
from typing import Any

from .errors import TrackevalError, blamed_on

Message = dict[str, Any]
ASSISTANT = "assistant"
_MARK = "\ue000\ue001"  # Characters for private use, which no template treats specially.
_MARKED_TURN = {"role": ASSISTANT, "content": _MARK}


@dataclass(frozen=True)
class Conversation:
    """Messages as transformers' chat templates take them."""

    messages: list[Message]
    answers: list[int]
    """The places of the assistant's turns that are to be scored."""
    tools: list[Any] | None
    where: str
    """The file and the line that it came from, for errors."""


class ChatTemplate:
    """A tokenizer's own chat template."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = (token for token in tokenizer.get_added_vocab() if token.strip())
        longest_first = sorted(added, key=len, reverse=True)
        self._added_token = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def render(self, conversation: Conversation, turns: int | None = None) -> str:
        """Return the text of all messages, or the prompt that follows the first `turns`."""
        if not self._tokenizer.chat_template:
            raise TrackevalError(
                f"{conversation.where}: is a conversation, but {self._tokenizer.name_or_path} has "
                "no chat template. Save the tokenizer with the template that the model was trained "
                "with, or write each row as the texts `prompt` and `completion`."
            )
        self._require_tools(conversation)
        return self._text(conversation, conversation.messages[:turns], prompt=turns is not None)

    def answers(self, conversation: Conversation, text: str) -> list[tuple[int, int]]:
        """Return where each scored turn starts and ends in the text, with its end token."""
        return [self._answer(conversation, turn, text) for turn in conversation.answers]

    def scored_bytes(self, conversation: Conversation) -> int:
        """Measure the scored turns as they are written, without the template's own tokens."""
        text = self.render(conversation)
        turns = (text[start:end] for start, end in self.answers(conversation, text))
        return sum(len(self._added_token.sub("", each).encode()) for each in turns)

    def _answer(self, conversation: Conversation, turn: int, text: str) -> tuple[int, int]:
        """Locate one turn in the text, by seeing what changes when a mark takes its place.

        Rendering only the first turns would not do, since templates treat the last turn specially.
        A tool call is tried that way first, since templates write its result by the call.
        """
        messages = conversation.messages
        if "tool_calls" in messages[turn]:
            prompt = self.render(conversation, turn)
            whole = self._text(conversation, messages[: turn + 1]).rstrip()
            if text.startswith(whole) and whole.startswith(prompt) and whole != prompt:
                return len(prompt), len(whole)
        marked = [*messages[:turn], _MARKED_TURN, *messages[turn + 1 :]]
        before, mark, after = self._text(conversation, marked).partition(_MARK)
        start = shared_length(before, text)
        following = shared_length(after[::-1], text[start:][::-1])
        end, unmatched = len(text) - following, before[start:] + after[: len(after) - following]
        near = (*messages[:turn][-1:], *messages[turn + 1 :][:1])
        neighbours = filter(None, (each["content"].strip() for each in near))
        if not mark or _MARK in after or any(each in unmatched for each in neighbours):
            raise TrackevalError(
                f"{conversation.where}: message {turn + 1} cannot be found in the text of the "
                "model's chat template. Write the row as the texts `prompt` and `completion`."
            )
        return start, end + len(self._end_of_turn(conversation, text[end:]))

    def _end_of_turn(self, conversation: Conversation, rest: str) -> str:
        """Return the start of `rest` that ends a turn. It is usually one special token."""
        if token := self._added_token.match(rest):
            return token[0]
        exchange = [{"role": "user", "content": "?"}, _MARKED_TURN]
        closing = self._text(conversation, exchange).partition(_MARK)[2].rstrip()
        if token := self._added_token.search(closing):
            closing = closing[: token.end()]
        return closing if rest.startswith(closing) else ""

    def _text(
        self, conversation: Conversation, messages: list[Message], *, prompt: bool = False
    ) -> str:
        with blamed_on(f"{conversation.where}: applying the model's chat template"):
            text: str = self._tokenizer.apply_chat_template(
                messages, tools=conversation.tools, add_generation_prompt=prompt, tokenize=False
            )
        return text

    def _require_tools(self, conversation: Conversation) -> None:
        """Refuse tools that the template does not know, since it would silently drop them."""
        source = self._tokenizer.get_chat_template(tools=conversation.tools)
        has_calls = any("tool_calls" in message for message in conversation.messages)
        for name, is_used in (("tool_calls", has_calls), ("tools", conversation.tools)):
            if is_used and name not in source:
                raise TrackevalError(
                    f"{conversation.where}: has {name}, which the model's chat template leaves "
                    "out. Remove them, or write them into the messages' content as in training."
                )


def shared_length(one: str, other: str) -> int:
    """Count the characters with which both texts start."""
    if other.startswith(one):
        return len(one)
    differing = (
        n for n, (own, theirs) in enumerate(zip(one, other, strict=False)) if own != theirs
    )
    return next(differing, len(other))
