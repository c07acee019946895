"""Writing Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote


def escape(text: object, most: int = 200) -> str:
    flat = " ".join(str(text).split())
    flat = flat if len(flat) <= most else flat[:most] + "…"
    flat = flat.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    flat = re.sub(r"([\\`*\[\]|~$!]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", flat)
    # A zero-width space keeps GitHub from making mentions, references and links of the text.
    return re.sub(r"(@|#|:(?=//)|(?<=www)\.)", "\\1\u200b", flat)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(escape, line)) + " |" for line in lines)


def link(text: str, address: str) -> str:
    return f"[{text}]({quote(address, safe=':/#?=&%')})"
