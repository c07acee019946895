"""Settings of memory and threads for the processes that are trackeval's own."""

import ctypes
import gc
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


def collect_rarely() -> None:
    """Collect garbage less often, since importing torch or MLflow makes a million objects."""
    gc.set_threshold(50_000, 20, 20)


def spin_briefly() -> None:
    """Have torch's idle threads sleep after 0.2 ms, not 6, so that the readers get their cores."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")


def keep_freed_memory() -> None:
    """Have glibc keep freed memory, or each layer's output would cost new page faults."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
