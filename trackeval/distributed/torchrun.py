"""What torchrun's environment says about this process."""

import os
from pathlib import Path


def worker_rank() -> int | None:
    """Return this process's rank if torchrun started it, and not a trainer that called it."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or "RANK" not in os.environ:
        return None
    parent = Path(f"/proc/{os.getppid()}")
    try:
        inherited = f"RANK={os.environ['RANK']}".encode()
        if inherited in (parent / "environ").read_bytes().split(b"\0"):
            return None
    except OSError:
        pass
    return int(os.environ["RANK"])


def restarts_by_itself() -> bool:
    """Whether this is a worker of a torchrun that allows restarts."""
    return worker_rank() is not None and os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0") != "0"


def will_be_restarted() -> bool:
    """Whether torchrun would start this worker again if it failed now."""
    used, allowed = (
        os.environ.get(f"TORCHELASTIC_{n}", "0") for n in ("RESTART_COUNT", "MAX_RESTARTS")
    )
    return restarts_by_itself() and int(used) < int(allowed)
