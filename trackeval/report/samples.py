"""Choosing the samples that a report holds, and describing one in a few words."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trackeval.stats.sampling import Rows
from trackeval.summary.scoring import Scoring

_TEXT_CHARACTERS = 500
_SLOWER = {"fixed": 4}


def describe_sample(scoring: Scoring, row: dict[str, Any]) -> dict[str, Any]:
    """Describe a sample for a table: its id, its text, and what was expected and answered."""
    text = {"text": str(row["text"])[:_TEXT_CHARACTERS]} if row.get("text") is not None else {}
    return {"id": row["id"], **text, **scoring.describe(row)}


def choose_samples(
    states: Mapping[str, Rows], tables: Sequence[Sequence[Rows]], most: int
) -> list[tuple[str, int]]:
    """Choose the samples for a page, as states and rows, the most needed first.

    Each group of each table takes turns with the gravest samples of all, so that choosing a group
    finds some of its own. The higher a group stands, the more often its turn comes.
    """
    turns: list[tuple[float, str, int]] = []
    for state, rows in states.items():
        queues = [(0.5, rows)] + [
            (1 + place / 2, rows[np.isin(rows, group, kind="table")])
            for groups in tables
            for place, group in enumerate(groups)
        ]
        for wait, queue in queues:
            pace = wait * _SLOWER.get(state, 1)
            turns += [(n * pace, state, row) for n, row in enumerate(queue[:most].tolist(), 1)]
    turns.sort(key=lambda turn: turn[0])
    return list(dict.fromkeys(turn[1:] for turn in turns))[:most]
