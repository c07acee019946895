"""Naming the sample cache for GitHub's cache, which keeps it from one job to the next."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trackeval.actions import runner
from trackeval.actions.inputs import is_private, optional, shows_samples
from trackeval.errors import UsageError
from trackeval.predict.digests import json_digest
from trackeval.utils.environment import environment

_USUAL_GB = "2"


def restore_outputs() -> dict[str, str]:
    """Return the outputs that restore the sample cache, or none if it is turned off."""
    if not float(_gigabytes()):
        return {}
    return {"samples": str(_folder()), "samples-key": _key_prefix()}


@contextmanager
def kept_samples() -> Iterator[None]:
    """Cache in the restored folder. Afterwards, ask for it to be saved if it has changed."""
    if not float(gigabytes := _gigabytes()):
        yield
        return
    before = _key()
    try:
        with environment(
            TRACKEVAL_SAMPLE_CACHE=str(_folder()), TRACKEVAL_SAMPLE_CACHE_GB=gigabytes
        ):
            yield
    finally:
        if (after := _key()) != before:
            runner.set_outputs({"samples-key": after})


def _gigabytes() -> str:
    """Return the cache's size limit. It is 0 in a public repository, whose caches anyone reads."""
    given = optional("sample-cache-gb") or (_USUAL_GB if is_private() and shows_samples() else "0")
    if not re.fullmatch(r"\d+(\.\d+)?", given):
        raise UsageError(
            f"The action's input `sample-cache-gb` is {given!r}. Write such as 2, or 0."
        )
    return given


def _folder() -> Path:
    return Path(runner.variable("RUNNER_TEMP"), "trackeval-samples")


def _key_prefix() -> str:
    return f"trackeval-samples-{json_digest(optional('pipeline'))[3:19]}-"


def _key() -> str:
    """Make the cache's key from its entries' names, each of which is a hash of its content."""
    return _key_prefix() + json_digest(sorted(path.name for path in _folder().glob("??/*")))[3:19]
