"""Keeping credentials out of run folders, messages and trackers."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote_plus, unquote, unquote_plus

from trackeval.errors import brief
from trackeval.utils.credentials import is_database, is_harmless_token, login_of, mask

ENV_REFERENCE = re.compile(r"\$\{env:([A-Za-z_][A-Za-z0-9_]*)\}")
_SECRET_NAME = re.compile(
    r"(?:^|[_.-])(?:token|secret|password|passwd|pwd|credentials?|(?:api|access)[_-]?key)$"
    r"|(?:^|[_.-])secret[_.-]",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"([A-Za-z][\w+.-]*)://(.*)", re.DOTALL)
_ADDRESS_IN_TEXT = re.compile(r"[A-Za-z][\w+.-]{0,31}://\S*@")
_SECRET_KEY = r"[?&;][\w.-]*(?:token|secret|password|passwd|pwd|key|sig|signature|credential)="
_QUERY_SECRET = re.compile(rf"({_SECRET_KEY})([^&]+)", re.IGNORECASE)
_QUERY_SECRET_IN_TEXT = re.compile(rf"({_SECRET_KEY})[^&;\s'\"]+", re.IGNORECASE)
_SECRET_IN_QUERY = re.compile(
    rf"(?is)([^?]*://(?:[^?]*@)?[\w.\[\]-]*(?::\d*)?(?:/[^?@]*)?)((?=\?).*?{_SECRET_KEY}.*)"
)
_ODBC = re.compile(r"([?&]odbc_connect=)([^&]+)")
_ODBC_PASSWORD = re.compile(r"(?is)\b(pwd=|password=)(\{(?:[^}]|\}\})*\}|[^;]*)")
_SHORTEST_SECRET = 6  # Replacing anything shorter would garble ordinary words and numbers.


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not is_harmless_token(name)


def without_credentials(uri: str) -> str:
    """Drop `user:password@` and the query's secret values from one address."""
    if not _ADDRESS.fullmatch(uri):
        return _QUERY_SECRET_IN_TEXT.sub(r"\1***", uri)
    if found := _SECRET_IN_QUERY.fullmatch(uri):  # So an `@` in its value ends no login.
        uri = found[1] + _without_query_secrets(found[2])
    return _without_query_secrets(uri.replace(f"://{login_of(uri)}", "://", 1))


def _without_query_secrets(uri: str) -> str:
    def odbc(found: re.Match[str]) -> str:
        return found[1] + quote_plus(_ODBC_PASSWORD.sub(r"\1***", unquote_plus(found[2])), "*")

    return _QUERY_SECRET.sub(r"\1***", _ODBC.sub(odbc, uri))


def _secrets_of(address: str) -> list[str]:
    """List an address's secrets, as written and as decoded, the longest first."""
    user, _, password = login_of(address)[:-1].partition(":")
    found = [password or user, *(value for _, value in _QUERY_SECRET.findall(address))]
    for _, settings in _ODBC.findall(address):
        found += [value for _, value in _ODBC_PASSWORD.findall(unquote_plus(settings))]
    spellings = {spell(each) for each in found for spell in (str, unquote, unquote_plus)}
    return sorted(spellings, key=len, reverse=True)


def redact(text: str, *addresses: str) -> str:
    """Hide the credentials of addresses, well-known tokens, and the values of secret variables.

    In running text an address ends at a space, so a password that has one is found only if its
    address is among `addresses` or in the environment.
    """
    return _redact(text, addresses, dict(os.environ))


def _redact(text: str, addresses: Sequence[str], environment: Mapping[str, str]) -> str:
    for address in (*addresses, *environment.values()):
        if _ADDRESS.fullmatch(address):
            for spelled in (address, repr(address)[1:-1]):
                text = text.replace(spelled, without_credentials(address))
            text = text.replace(f"://{login_of(address)}", "://")
            for key, value in _QUERY_SECRET.findall(address):
                text = text.replace(key[1:] + value, f"{key[1:]}***")
    for name, value in environment.items():
        if value in text and name != "PWD" and is_secret_name(name):
            text = _hide(text, value)
    text = _ADDRESS_IN_TEXT.sub(lambda found: without_credentials(found[0]), text)
    return mask(_QUERY_SECRET_IN_TEXT.sub(r"\1***", text))


def _hide(text: str, secret: str) -> str:
    return text.replace(secret, "***") if len(secret) >= _SHORTEST_SECRET else text


def redacted_error(error: BaseException, *addresses: str) -> str:
    """Describe a client's error, which may quote an address or only its password.

    It is redacted before it is shortened, since part of a password would not be found.
    """
    text = redact(str(error), *addresses)
    for address in addresses:
        for secret in _secrets_of(address):
            text = _hide(_hide(text, secret), repr(secret)[1:-1])
        password = login_of(address)[:-1].partition(":")[2]
        # The client takes the rest of such a password for a host or a port, and quotes that.
        if re.search("@" if is_database(address) else r"[/?#\[\]]", password):
            text = "the address's password must be percent-encoded"
    return brief(error, 300, text)


def redact_tree(value: Any) -> Any:
    """Redact every string in nested JSON, and whole values under keys such as `password`."""
    return _redact_tree(value, dict(os.environ))  # Reading `os.environ` decodes each variable.


def _redact_tree(value: Any, environment: Mapping[str, str]) -> Any:
    if isinstance(value, Mapping):
        return {
            key: "***" if _holds_secret(key, item) else _redact_tree(item, environment)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_redact_tree(item, environment) for item in value]
    return _redact(value, [value], environment) if isinstance(value, str) else value


def _holds_secret(key: object, item: object) -> bool:
    return isinstance(item, str) and is_secret_name(str(key)) and not ENV_REFERENCE.fullmatch(item)


def expand_known(text: str) -> str:
    """Fill in the `${env:NAME}` references that are set, and leave the others."""
    return ENV_REFERENCE.sub(lambda match: os.environ.get(match[1], match[0]), text)
