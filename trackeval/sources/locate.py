"""Fetching a checkpoint from wherever its reference points."""

from dataclasses import dataclass
from pathlib import Path

from trackeval.errors import TrackevalError
from trackeval.sources import hub


@dataclass(frozen=True)
class Located:
    path: Path
    source: str
    """The reference, pinned so that it names these files for good."""


def locate(reference: str) -> Located:
    if reference.startswith("hf://"):
        return Located(*hub.download(reference))
    if not Path(reference).exists():
        raise TrackevalError(
            f"{reference}: no such checkpoint. Check load.checkpoint or --checkpoint."
        )
    return Located(Path(reference), reference)
