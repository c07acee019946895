"""Reading a list of messages, as OpenAI, TRL or ShareGPT write it, for a chat template."""

import ast
from contextlib import suppress
from typing import Any

from .chat import ASSISTANT, Message
from .errors import TrackevalError
from .text_files import parse_json

_CALL = "function_call"
_ROLES = {
    **{role: role for role in ("system", "developer", "user", ASSISTANT, "tool")},
    **dict.fromkeys(("gpt", "chatgpt", "model", "bot", _CALL), ASSISTANT),
    **dict.fromkeys(("observation", "function", "ipython"), "tool"),
    "human": "user",
}
_TEXT_PARTS = ("text", "input_text", "output_text")
_MEDIA = ("image", "images", "image_url", "audio", "audios", "video", "videos")


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and bool(value.keys() & {"role", "from"})


def read_messages(value: Any, where: str) -> list[Message]:
    """Return each message with a `role` and a text as its `content`. Its other fields stay."""
    entries = [value] if isinstance(value, dict) else value
    if not isinstance(entries, list) or not all(map(is_message, entries)):
        raise TrackevalError(
            f"{where}: has {value!r:.60} for its messages. Give a list of mappings, each with "
            "`role` and `content`."
        )
    return [_message(entry, f"{where}, message {n}") for n, entry in enumerate(entries, 1)]


def require_no_media(fields: dict[str, Any], where: str) -> None:
    if media := next((name for name in _MEDIA if fields.get(name) not in (None, "", [], "[]")), ""):
        raise TrackevalError(f"{where}: has {media}, and only text is scored. Remove such rows.")


def _message(entry: dict[str, Any], where: str) -> Message:
    """Normalize one message. Null fields, which Parquet adds, count as absent."""
    fields = {name: value for name, value in entry.items() if value is not None and value != []}
    require_no_media(fields, where)
    written = str(fields.pop("role", None) or fields.pop("from", None)).strip().lower()
    if written not in _ROLES:
        raise TrackevalError(
            f"{where}: has the role {written!r:.40}. Use system, user, assistant or tool."
        )
    content = fields.pop("content", fields.pop("value", None))
    calls = fields.pop("tool_calls", None) or fields.pop(_CALL, None)
    if written == _CALL:
        content, calls = "", content
    if content is None and not calls:
        raise TrackevalError(f"{where}: has no `content`. Give it its text under that name.")
    message = {"role": _ROLES[written], "content": _text(content or "", where), **fields}
    return message | {"tool_calls": _calls(calls, where)} if calls else message


def _text(content: Any, where: str) -> str:
    """Return a message's text. Parts are joined with nothing between, as templates do."""
    if isinstance(content, str):
        return content
    texts = []
    for part in content if isinstance(content, list) else [content]:
        is_text = isinstance(part, dict) and part.get("type") in _TEXT_PARTS
        if not isinstance(text := part.get("text") if is_text else part, str):
            raise TrackevalError(
                f"{where}: has the content {part!r:.60}, and only text is scored. Give a string, "
                "or parts of the type `text`."
            )
        texts.append(text)
    return "".join(texts)


def _calls(written: Any, where: str) -> list[dict[str, Any]]:
    """Normalize tool calls, parsing the arguments that OpenAI writes as a JSON string."""
    given = _parsed(written)
    calls = []
    for call in given if isinstance(given, list) else [given]:
        inner = call.get("function", call) if isinstance(call, dict) else None
        function: dict[str, Any] = inner if isinstance(inner, dict) else {}
        arguments = _parsed(function.get("arguments") or {})
        if not (function.get("name") and isinstance(arguments, dict)):
            raise TrackevalError(
                f"{where}: has the tool call {written!r:.60}. Give each a `name`, and a JSON "
                "object as its `arguments`."
            )
        identifier = {"id": call["id"]} if isinstance(call, dict) and call.get("id") else {}
        function = {"name": function["name"], "arguments": arguments}
        calls.append({**identifier, "type": "function", "function": function})
    return calls


def _parsed(value: Any) -> Any:
    for parse in (parse_json, ast.literal_eval) if isinstance(value, str) else ():
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return parse(value.strip())
    return value
