"""How often the gate passes a recognizer whose word error rate is worse by exactly the margin.

    python -m benchmarks.speaker_error_rates [--trials 1000]

Speakers differ in how hard they are and in how much they say, and the damage falls on some more
than on others. A trial draws new speakers from a large population. Seeded.
"""

import argparse

import numpy as np
from numpy.random import Generator

from trackeval.stats.metric import Columns
from trackeval.stats.paired import paired_difference
from trackeval.stats.sampling import INDEPENDENT, Sampling
from trackeval.tasks.speech.scoring import METRICS

WER, POPULATION = METRICS[0], 20_000
DESIGNS = ((10, 30), (33, 30), (100, 10))
"""Speakers in a trial, and the usual number of clips of each."""


def population(random: Generator, clips: int) -> tuple[list[np.ndarray], Columns, Columns]:
    """Return each speaker's rows, and two models' counts, at about LibriSpeech's 7% and 9%."""
    sizes = 1 + random.poisson(clips * random.lognormal(-0.1, 0.4, POPULATION))
    speaker = np.repeat(np.arange(POPULATION), sizes)
    words = 1 + random.lognormal(2.6, 0.7, len(speaker)).astype(int)
    hard = (
        0.06 * random.lognormal(0, 0.55, POPULATION)[speaker] * random.gamma(2, 0.5, len(speaker))
    )
    damage = random.gamma(1.5, 0.2, POPULATION)[speaker]
    shared = random.poisson(0.6 * hard * words)
    old, new = (
        {"word_errors": shared + random.poisson((0.4 + more) * hard * words), "words": words}
        for more in (0, damage)
    )
    return np.split(np.arange(len(speaker)), np.cumsum(sizes)[:-1]), old, new


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials, random = parser.parse_args().trials, np.random.default_rng(0)
    print("| speakers | clips of each | margin | by speaker | by clip |\n" + "|---" * 5 + "|")
    for speakers, clips in DESIGNS:
        rows_of, old, new = population(random, clips)
        margin, passes = WER(new) - WER(old), np.zeros(2)
        for trial in range(trials):
            drawn = [rows_of[each] for each in random.integers(POPULATION, size=speakers)]
            rows = np.concatenate(drawn)
            ids = {"id": np.arange(len(rows)).astype(str)}
            sides = [{**WER.subset(side, rows), **ids} for side in (old, new)]
            groups = Sampling.of(np.repeat(np.arange(speakers), list(map(len, drawn))))
            # A quarter of the trials are enough to show what happens without the groups.
            for place, sampling in enumerate([groups, INDEPENDENT][: 1 if trial % 4 else 2]):
                passes[place] += paired_difference(WER, *sides, sampling).bounds(0.95)[1] < margin
        rates = " | ".join(f"{rate:.1%}" for rate in passes / [trials, -(-trials // 4)])
        print(f"| {speakers} | {clips} | {margin:.4f} | {rates} |", flush=True)


if __name__ == "__main__":
    main()
