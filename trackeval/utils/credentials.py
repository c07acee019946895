"""Recognising credentials by their form, in any text, and masking them."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

MASK = "***"
HINT = (
    r"@|[?&;#][\w.-]*=|%3[Dd]|PRIVATE KEY|Bearer |eyJ|"
    r"hf_|gh[pousr]_|github_pat_|glpat-|sk-|sk_live_|xox[abprs]-|AKIA|ASIA|AIza|dapi|wandb_v1_|pypi-"
)
"""A quick pattern that every text with a credential matches. It suits Python's `re` and RE2."""

_HINT = re.compile(HINT, re.ASCII)
_ADDRESS = re.compile(r"([A-Za-z][\w+.-]*)://(.*)", re.DOTALL)
_DATABASE = re.compile(r"(postgres(ql)?|mysql|mariadb|mssql|oracle)(\+\w+)?", re.IGNORECASE)
_HOST_AND_PORT = re.compile(r"(\[[^\]]*\]|[^:/]*)(:\d*)?/")
_SCHEME = re.compile(r"[A-Za-z][\w+.-]*$")
# An address that was taken for a path has lost one of its slashes.
_AFTER_SCHEME = re.compile(r"(?:://|(?<=http):/|(?<=https):/)(?=((?:(?!'[,)\]}])[^\s\"]){1,2000}))")
_QUERY = re.compile(
    r"(?i)(?:[?&#]|&amp;|%3F|%26)"
    r"([\w.-]{0,40}(?:token|secret|password|passwd|pwd|key|signature|credential)|sig|auth)(?:=|%3D)"
)
_QUERY_VALUE = re.compile(r"[^\s&\"'<>]{0,8000}")
_CONNECTION = re.compile(
    r"(?i)(?:;|%3B)(?:password|pwd|accountkey|sharedaccesskey)(?:=|%3D)([^\s&;\"'<>]+)"
)
_TOKEN = re.compile(
    r"(?<![A-Za-z0-9])(?:"
    r"hf_(?!(?:[A-Z][a-z]{2,})+\b)[A-Za-z0-9]{30,}"  # Hugging Face
    r"|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{50,}|glpat-[\w-]{20,}"  # GitHub, GitLab
    r"|sk-(?=[\w-]{0,100}?[A-Za-z0-9]{20})[\w-]+|sk_live_\w{20,}"  # OpenAI, Anthropic, Stripe
    r"|xox[abprs]-\d[\w-]{15,}|AIza[\w-]{35}|dapi[0-9a-f]{32}"  # Slack, Google, Databricks
    r"|(?:AKIA|ASIA)(?=[A-Z]*\d)[A-Z0-9]{16}\b|wandb_v1_\w{40,}|pypi-AgE[\w-]{50,}"
    r"|eyJ[\w-]{10,2000}\.eyJ[\w-]{10,}\.[\w-]{10,}"  # JSON web tokens
    r"|(?<=Bearer )(?=[\w.~+/-]*\d)[\w.~+/-]{16,}"
    r"|(?<=PRIVATE KEY-----)(?:\s|\\n)+[A-Za-z0-9+/]{20}[A-Za-z0-9+/=\s\\]+"
    r")",
    re.ASCII,
)
# A model's own tokens, and those that turn a listing's pages.
_HARMLESS_TOKEN = re.compile(
    r"(?i)(?:^|[_.-])(?:cls|class|sep|pad|padding|mask|unk|unknown|bos|eos|sos|eot|start|end|stop|"
    r"special|blank|image|first|last|next|page|continuation)[_.-]?token$"
)
_TEMPLATE = re.compile(
    r"(?is)\*\*\*.*|.*\*\*\*[0-9a-f]{16}.*|"
    r".*\$\{.*|.*\{(?:[a-z_][\w.]*)?(?:[}\[(!:].*)?|<.*>|\[.*\]|\$[a-z_]+|"
    r"%(?:\(\w+\))?s|.{0,12}x{6,}|.*(?:\.\.\.|…)|\W*"
)
_FILLER = {
    *("api", "access", "change", "changeme", "db", "dummy", "empty", "example", "false", "here"),
    *("hf", "insert", "key", "me", "my", "none", "null", "pass", "passwd", "password", "pwd"),
    *("placeholder", "secret", "test", "the", "todo", "token", "true", "user", "xxx", "your"),
    *("auth", "oauth", "refresh", "value", "x"),
}


class Credential(NamedTuple):
    """Where a text has a secret."""

    start: int
    end: int
    kind: str


def is_placeholder(value: str) -> bool:
    """Tell whether a value only stands for a secret, as `{token}` and `YOUR_KEY` do."""
    words = set(re.findall(r"[^\W_]+", value.lower()))
    return bool(_TEMPLATE.fullmatch(value)) or words <= _FILLER


def is_harmless_token(name: str) -> bool:
    return bool(_HARMLESS_TOKEN.search(name))


def looks_random(value: str, length: int = 16) -> bool:
    """Tell whether a value has so many letters and digits in a row, with some of each."""
    runs = re.findall(rf"[A-Za-z0-9]{{{length},}}", value)
    return any(not run.isalpha() and not run.isdigit() for run in runs)


def is_database(uri: str) -> bool:
    return bool(_DATABASE.match(uri))


def login_of(uri: str) -> str:
    """Return the `user:password@` of one address, or nothing.

    SQLAlchemy lets a database's password hold any character. Other clients end the login at the
    first slash, so there a later `@` belongs to the path, if what precedes the slash is a host.
    """
    if not (address := _ADDRESS.fullmatch(uri)):
        return ""
    scheme, rest = address.groups()
    authority = rest.partition("/")[0]
    if _DATABASE.fullmatch(scheme):
        ends_at_slash = ":" not in authority and "@" not in authority
    else:
        ends_at_slash = bool(_HOST_AND_PORT.match(rest.removeprefix(_up_to_at(authority))))
    return _up_to_at(authority if ends_at_slash else rest)


def _up_to_at(text: str) -> str:
    return text[: text.rfind("@") + 1]


def credentials_in(text: str) -> list[Credential]:
    """Find the passwords and tokens of addresses, and the tokens of well-known services."""
    if not _HINT.search(text):
        return []
    found = [*_logins(text), *_query_values(text)]
    found += [Credential(*each.span(), "an access token or key") for each in _TOKEN.finditer(text)]
    return sorted(each for each in found if not is_placeholder(text[each.start : each.end]))


def _logins(text: str) -> Iterator[Credential]:
    for rest in _AFTER_SCHEME.finditer(text):
        if not (scheme := _SCHEME.search(text[max(0, rest.start() - 32) : rest.start()])):
            continue
        login = login_of(f"{scheme[0]}://{rest[1]}")[:-1]
        user, _, password = login.partition(":")
        if password:
            start = rest.end() + len(user) + 1
            yield Credential(start, start + len(password), "an address with a password")
        if scheme[0].endswith(("http", "https")) and looks_random(user, 16 if password else 10):
            yield Credential(rest.end(), rest.end() + len(user), "an address with a token")


def _query_values(text: str) -> Iterator[Credential]:
    end = 0
    for found in _QUERY.finditer(text):
        if found.end() < end or not (rest := _QUERY_VALUE.match(text, found.end())):
            continue
        name, value = found[1].lower(), rest[0].rstrip(".,;:)]|\\")
        is_any_key = name.endswith("key") and not re.search("api|access|secret|auth", name)
        if not is_harmless_token(name) and (not is_any_key or looks_random(value, 12)):
            end = found.end() + (0 if is_placeholder(value) else len(value))
            yield Credential(found.end(), end, "an address with a token")
    for found in _CONNECTION.finditer(text):
        yield Credential(*found.span(1), "a connection string with a password")


def mask(text: str) -> str:
    """Replace each credential by `***` and a digest of it.

    Texts that differed still differ, and a text is masked alike on every machine, so masked ids,
    labels and groups pair as they did. Stored runs depend on this form staying as it is.
    """
    spans: list[list[int]] = []
    for start, end, _ in credentials_in(text):
        if spans and start <= spans[-1][1]:
            spans[-1][1] = max(end, spans[-1][1])
        else:
            spans.append([start, end])
    for start, end in reversed(spans):
        digest = hashlib.sha256(text[start:end].encode(errors="replace")).hexdigest()[:16]
        text = f"{text[:start]}{MASK}{digest}{text[end:]}"
    return text


def mask_tree(value: Any) -> Any:
    """Mask every text in nested mappings and lists, keys included."""
    if isinstance(value, Mapping):
        return {mask_tree(key): mask_tree(item) for key, item in value.items()}
    if isinstance(value, list):
        return [mask_tree(item) for item in value]
    if isinstance(value, tuple):
        return tuple(mask_tree(item) for item in value)
    return mask(value) if isinstance(value, str) else value
