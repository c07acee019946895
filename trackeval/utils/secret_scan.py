"""Refusing files and arguments that hold a secret, since they cannot be stored in a masked form."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from trackeval.errors import TrackevalError, listing
from trackeval.utils.credentials import (
    credentials_in,
    is_harmless_token,
    is_placeholder,
    login_of,
    looks_random,
)
from trackeval.utils.secrets import is_secret_name

ALLOWED = "pragma: allowlist secret"
"""The comment that exempts its line from the scan. Other scanners know the same words."""

_PASSWORD = re.compile(
    r"(?:^|_)(?:\w*password|passwd|passphrase|pwd|(?:db|database|smtp|mail|ftp|sql|admin)_?pass)$"
)
_KEY = re.compile(
    r"(?:^|_)(?:secret|credentials?|(?:api|access|secret|private|auth|account|wandb)_?key|"
    r"(?:hf|hub|huggingface|api|auth|access|refresh|bearer|secret|github|gh|gitlab|slack|bot|"
    r"wandb|tracking|databricks|session)_?token)$"
)
_NAMES_SOMETHING = re.compile(
    r"(?:[A-Z0-9]+[_-])+(?:TOKEN|KEY|SECRET|PASSWORD|PASS|PWD)|[.~]*/[\w./-]*/[\w.-]*|"
    r"[\w./~-]+\.(?:json|ya?ml|txt|pem|key|env)|(?i:(?=.*\s).*\b(?:password|token|key|secret)\b.*)"
)
_NO_WORD = re.compile(r"(?=.*\d)[\w.+/=~-]{12,}|[A-Za-z]{24,}")
_NAME = r"(?<![\w.-])(?P<name>[\w.-]{0,80}(?i:token|secret|pass\w{0,6}|pwd|key|credentials?))"
_QUOTED = r"[rbuf]{0,2}(?P<quote>\"\"\"|'''|[\"'])(?P<value>[^\n]{1,500}?)(?P=quote)"
_IN_ANY_FILE = [
    # password = "…", "password": "…", password: str = "…", environ["PASSWORD"] = "…"
    rf"{_NAME}(?:[\"']\]?)?[ \t]*(?::[\w \[\]|.]{{1,40}}=|:?=|:)[ \t]*(?:\(\s*)?{_QUOTED}",
    # getenv("PASSWORD", "…"), getenv("PASSWORD") or "…", add_argument("--password", default="…")
    rf"(?:get|getenv|putenv|setdefault)\(\s*[\"']{_NAME}[\"'](?:,\s*|\)\s+or\s+){_QUOTED}",
    rf"[\"']{_NAME}[\"'],[^()]{{0,100}}?default=\s*{_QUOTED}",
    # "host=db user=me password=…"
    r"\b(?:host|port|dbname|user)=[^\s,]{1,200} (?P<name>password)=(?P<value>[^\s\"']+)",
]
_IN_SETTINGS = [
    rf"(?m)^[ \t#-]*(?:export )?{_NAME}[ \t]*[:=][ \t]*(?P<value>[^\s\"'#{{\[|>&*][^\s]*)",
    r"\blogin \S{1,200}\s+(?P<name>password) (?P<value>\S+)",  # .netrc
]
_LOGIN = [
    rf"\blogin\(\s*(?:key\s*=\s*)?{_QUOTED}",
    rf"(?:\bauth\s*=\s*|BasicAuth)\(\s*[\"'][^\"'\n]{{1,100}}[\"'],\s*{_QUOTED}",
]


def is_secret(name: str, value: str) -> bool:
    """Tell whether a value is a secret, given the name of the variable or key that has it."""
    if is_placeholder(value) or _NAMES_SOMETHING.fullmatch(value):
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).lower()
    if "header" in words:
        return False
    if _PASSWORD.search(words):
        return len(value) >= 4
    if _KEY.search(words):
        return len(value) >= 8 and (not value.isalpha() or "_" in words or len(value) >= 16)
    if not words.endswith("token") or is_harmless_token(words):
        return False
    return bool(_NO_WORD.fullmatch(value)) or looks_random(value, 10)  # Else it may be a model's.


def secrets_in_file(name: str, content: bytes) -> dict[int, str]:
    """Return what kind of secret a file has on which line."""
    is_wide = content[:2] in (b"\xff\xfe", b"\xfe\xff")
    text = content.decode("utf-16" if is_wide else "utf-8-sig", "replace")
    text = re.sub(r"\r\n?", "\n", text)
    found = [*_by_form(text), *(() if "\0" in text else _by_name(name, text))]
    lines, kinds = text.split("\n") if found else [], {}
    number, position = 0, 0
    for start, kind in sorted(found):
        number, position = number + text.count("\n", position, start), start
        if ALLOWED not in lines[number]:
            kinds[number + 1] = kind
    return kinds


def has_secrets(files: Mapping[str, bytes]) -> bool:
    return any(secrets_in_file(name, content) for name, content in files.items())


def refuse_secrets(files: Mapping[str, bytes], remedy: str) -> None:
    """Raise an error that names each file and line with a secret, and never the secret."""
    places = [
        f"{name}, line {line} ({kind})"
        for name, content in files.items()
        for line, kind in secrets_in_file(name, content).items()
    ]
    if places:
        raise TrackevalError(
            f"A secret would be stored with the model: {listing(places, 10)}. {remedy} If it is "
            f"no secret, end that line with the comment `# {ALLOWED}`."
        )


def secret_arguments(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """Yield the path to each secret in nested arguments."""
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from secret_arguments(item, (*path, key))
    elif isinstance(value, str | int):
        name = next((key for key in reversed(path) if isinstance(key, str)), "")
        text = str(value)
        password = login_of(text)[:-1].partition(":")[2]  # In one address, it may have spaces.
        if is_secret(name, text) or any(_by_form(text)) or not is_placeholder(password):
            yield path


def _by_form(text: str) -> Iterator[tuple[int, str]]:
    yield from ((each.start, each.kind) for each in credentials_in(text))
    for name, value in os.environ.items():
        is_distinct = is_secret_name(name) and looks_random(value, 8) and is_secret(name, value)
        if is_distinct and value in text:
            yield text.index(value), f"the value of ${name}"


def _by_name(file: str, text: str) -> Iterator[tuple[int, str]]:
    """Find secrets by the names that they are assigned to. In code, only quoted ones count."""
    is_code = file.endswith((".py", ".ipynb", ".md"))
    for pattern in _IN_ANY_FILE if is_code else _IN_ANY_FILE + _IN_SETTINGS:
        for found in re.finditer(pattern, text):
            is_number = re.fullmatch(r"[\d.]{,7},?", found["value"])  # Such as a word's id.
            if is_secret(found["name"], found["value"]) and (is_code or not is_number):
                yield found.start("value"), f"the value of {found['name'][-40:]}"
    for pattern in _LOGIN:
        for found in re.finditer(pattern, text):
            if looks_random(found["value"], 6):
                yield found.start("value"), "a login"
