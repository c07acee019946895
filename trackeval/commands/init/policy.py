"""A first policy, with a margin that suits the size of the data."""

import math
from statistics import NormalDist

from trackeval.gating.checks import round_up
from trackeval.stats.metric import SHARE, Metric
from trackeval.stats.paired import tango

ASSUMED_DISAGREEMENT = 0.1


def fair_margin(samples: int) -> float:
    """The margin that an equally good model passes nine times in ten, at confidence 0.95."""
    changed = samples * ASSUMED_DISAGREEMENT
    unlucky = min(changed, NormalDist().inv_cdf(0.9) * math.sqrt(changed))
    lower, _ = tango((changed - unlucky) / 2, (changed + unlucky) / 2, samples, 0.95)
    return min(round_up(-lower), 0.99)


def starter_policy(headline: Metric, samples: int, classes: int) -> str:
    name, margin = headline.name, fair_margin(samples)
    if headline.bounds != SHARE or not headline.higher_is_better:
        return (
            "checks:\n  # GUESS, please check. Set the margin in the metric's own unit, and add a\n"
            "  # `min` or `max` check, which decides the first promotion.\n"
            f"  - {{metric: {name}, max_regression: 0}}\n"
        )
    floor = round((1 + 1 / classes) / 2, 2) if classes else 0.1
    lines = [
        "# Use with: trackeval gate RUN --baseline RUN --policy policy.yaml",
        "confidence: 0.95",
        "checks:",
        "  # GUESS, please check. The least that you would ship; it decides the first promotion.",
        f"  - {{metric: {name}, min: {floor}}}",
        f"  # On {samples:,} samples, an equally good model passes this about nine times in ten,",
        f"  # if {ASSUMED_DISAGREEMENT:.0%} of the samples are right in only one of the two.",
        f"  - {{metric: {name}, max_regression: {margin}}}",
    ]
    return "\n".join(lines) + "\n"
