"""Quicker imports, for the processes that are trackeval's own."""

import gc


def collect_rarely() -> None:
    """Importing torch or MLflow makes a million objects, each to be searched many times."""
    gc.set_threshold(50_000, 20, 20)
