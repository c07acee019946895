"""Quicker imports, and settings for the processes that are trackeval's own."""

import ctypes
import gc
import importlib
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


def collect_rarely() -> None:
    """Importing torch or MLflow makes a million objects, each to be searched many times."""
    gc.set_threshold(50_000, 20, 20)


def keep_freed_memory() -> None:
    """glibc would hand each layer's output back to the system, and fault it in for the next."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)


@contextmanager
def deferring(name: str, *functions: str) -> Iterator[None]:
    """What imports this module within the block gets a proxy, which imports it on first use.

    The `functions` can be imported from it by name, and import it only when they are called.
    """
    proxy = ModuleType(name)

    def withdraw() -> None:
        if sys.modules.get(name) is proxy:
            del sys.modules[name]

    def attribute(wanted: str) -> Any:
        # `from … import` and `inspect` ask any module for these, without using it.
        if wanted == "__file__" or (functions and wanted == "__path__"):
            raise AttributeError(wanted)
        withdraw()
        return getattr(importlib.import_module(name), wanted)

    def call(function: str, /, *args: Any, **named: Any) -> Any:
        return attribute(function)(*args, **named)

    vars(proxy).update({each: partial(call, each) for each in functions}, __getattr__=attribute)
    sys.modules.setdefault(name, proxy)
    try:
        yield
    finally:
        withdraw()


@contextmanager
def hiding(*packages: str) -> Iterator[None]:
    """Within the block these seem not to be installed, to a library that can do without them."""
    hidden = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
