"""Predicting a few of a run's samples again, to see that a loaded model is the one evaluated."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from trackeval.data.image_files import as_evaluated
from trackeval.data.texts import PAIR_SEPARATOR, text_columns
from trackeval.runs.run import StoredRun
from trackeval.utils.secrets import expand_known

SAMPLES = 8
"""How many samples the load check tries."""
Row = Mapping[str, Any]


@dataclass
class Reproduction:
    """How a predictor did on a few of a run's samples."""

    samples: int = 0
    differences: list[str] = field(default_factory=list)

    def compare(self, what: str, now: float, then: float, tolerance: float) -> None:
        """Count one sample, and note it if its number is not what the run has."""
        self.samples += 1
        if not is_close(now, then, tolerance):
            self.differences.append(f"{what} is {now:.4f}, but should be {then:.4f}")


def is_close(now: Any, then: Any, tolerance: float) -> bool:
    """Whether numbers or arrays agree. Above 1, the tolerance is relative. NaN never agrees."""
    return bool(np.all(abs(now - then) <= tolerance * np.maximum(1, abs(then))))


def reproduce_number(
    run: StoredRun, what: str, both: Callable[[Row, Row], tuple[float, float]], tolerance: float
) -> Reproduction:
    """Check one number on a few of a run's samples.

    `both` gets a record and its request, and returns the number as it is now and as it was.
    """
    found = Reproduction()
    for record, row in samples_at_hand(run):
        found.compare(f"for sample {record['id']}, {what}", *both(record, row), tolerance)
    return found


def samples_at_hand(run: StoredRun, by: str | None = None) -> Iterator[tuple[Row, Row]]:
    """Yield a few records, each with the request for its sample, spread over a column's values."""
    return islice(_at_hand(run, by), SAMPLES)


def records_to_try(run: StoredRun, by: str | None = None) -> list[Row]:
    """Return a few records from across the run, and then more in case those cannot be used."""
    records = run.records()
    order = np.argsort(records[by].to_numpy(), kind="stable") if by else np.arange(len(records))
    spread = np.linspace(0, len(order) - 1, SAMPLES).astype(int)
    chosen = list(dict.fromkeys(order[spread].tolist() + order[:100].tolist()))
    return list(records.take(chosen).to_pylist())


def _at_hand(run: StoredRun, by: str | None) -> Iterator[tuple[Row, Row]]:
    root = expand_known(run.manifest.data.root or "")
    for record in records_to_try(run, by):
        if root and "image" in record:
            if content := as_evaluated(Path(root, record["image"]), record["hash"]):
                yield record, {"image": content}
        elif (text := record.get("text")) is not None:
            for whole in (text, text.split(PAIR_SEPARATOR)):
                if text_columns(whole)["hash"] == record.get("hash"):
                    texts = [whole] if isinstance(whole, str) else whole
                    yield record, dict(zip(("text", "text_pair"), texts, strict=False))
