"""How far a model gives its baseline's answers, as an export or a quantized copy should."""

import numpy as np

from trackeval.config.policy import AGREEMENT, PROBABILITY_DIFFERENCE
from trackeval.gating.pairing import Pair
from trackeval.stats.sampling import Rows


def agreement_of(paired: Pair, rows: Rows | None = None) -> dict[str, float]:
    """Return the share of equal answers and the largest difference in probability, if known."""
    scoring, sides = paired.candidate.scoring, (paired.aligned, paired.candidate.records)
    chosen, found = np.s_[:] if rows is None else rows, {}
    if (same := scoring.same_answers(*sides)) is not None:
        found[AGREEMENT] = float(same[chosen].mean())
    if (differences := scoring.probability_differences(*sides)) is not None:
        found[PROBABILITY_DIFFERENCE] = float(differences[chosen].max())
    return found
