"""Writing to a terminal or a CI log, where users' text must stay text."""

import re
from typing import Any, TextIO, cast

from trackeval.utils.credentials import mask

# GitHub's runner obeys `::name::` at the start of a line, and `##[name]` anywhere. Azure's and
# TeamCity's obey `##vso[…]` and `##teamcity[…]`. They may overlook characters that have no width.
_COMMAND = re.compile(r"(?:^|[\r\n])[^!-~\r\n]*:[^ -~\r\n]*:|#[^ -~\r\n]*#[^ !-@\[\r\n]{0,20}\[")
_IN_ASCII = str.maketrans({"→": "->", "…": "...", "±": "+/-", "≥": ">=", "≤": "<=", "\ufffd": "?"})


def defused(text: str, before: str = "") -> str:
    """Put a backslash into whatever a CI runner would obey. `before` is the line so far."""

    def broken(found: re.Match[str]) -> str:
        return found[0] if found.end() <= len(before) else f"{found[0][:-1]}\\{found[0][-1]}"

    return _COMMAND.sub(broken, before + text)[len(before) :]


class _SafeStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream, self._line = stream, ""

    def write(self, text: str) -> int:
        shown = defused(self._encodable(mask(text)), self._line)
        self._line = re.split(r"[\r\n]", self._line + shown)[-1][-1000:]
        self._stream.write(shown)
        return len(text)

    def writelines(self, lines: list[str]) -> None:
        self.write("".join(lines))

    def _encodable(self, text: str) -> str:
        encoding = self._stream.encoding or "utf-8"
        try:
            text.encode(encoding)
        except UnicodeEncodeError:
            return text.translate(_IN_ASCII).encode(encoding, "backslashreplace").decode(encoding)
        return text

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def safe_stream(stream: TextIO) -> TextIO:
    """Wrap a stream so that no text fails to encode, shows a credential or acts as a command."""
    return stream if isinstance(stream, _SafeStream) else cast(TextIO, _SafeStream(stream))
