"""Keeping credentials out of run folders, messages and trackers."""

import os
import re
from collections.abc import Mapping
from typing import Any

ENV_REFERENCE = re.compile(r"\$\{env:([A-Za-z_][A-Za-z0-9_]*)\}")
_SECRET_NAME = re.compile(
    r"(?:^|[_.-])(?:token|secret|password|passwd|pwd|credentials?|(?:api|access)[_-]?key)$"
    r"|(?:^|[_.-])secret[_.-]",
    re.IGNORECASE,
)
_USERINFO = re.compile(r"(?<=://)[^/\s]*@")
_QUERY_SECRET = re.compile(
    r"([?&;][\w.-]*(?:token|secret|password|pwd|key|sig|signature|credential)=)[^&;\s'\"]+",
    re.IGNORECASE,
)
_SHORTEST_SECRET = 6  # Replacing anything shorter would garble ordinary words and numbers.


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def without_credentials(uri: str) -> str:
    """Drop `user:password@` and signed query values from every address in the text."""
    return _QUERY_SECRET.sub(r"\1***", _USERINFO.sub("", uri))


def redact(text: str) -> str:
    """Hide credentials in addresses, and the values of secret environment variables."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and value in text and name != "PWD":
            text = text.replace(value, "***") if is_secret_name(name) else text
    return without_credentials(text)


def redact_tree(value: Any) -> Any:
    """Redact every string in nested JSON, and whole values under keys such as `password`."""
    if isinstance(value, Mapping):
        return {
            key: "***" if _holds_secret(key, item) else redact_tree(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [redact_tree(item) for item in value]
    return redact(value) if isinstance(value, str) else value


def _holds_secret(key: object, item: object) -> bool:
    return isinstance(item, str) and is_secret_name(str(key)) and not ENV_REFERENCE.fullmatch(item)


def expand_known(text: str) -> str:
    """Fill in the `${env:NAME}` references that are set, and leave the others."""
    return ENV_REFERENCE.sub(lambda match: os.environ.get(match[1], match[0]), text)
