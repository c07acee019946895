"""How the policies that `init` and `policy` write treat good and bad models, and seeds and tries.

    python -m benchmarks.policies [tasks|sets|retrained|tries|seeds] [--trials 400]

The runs' records are made in memory, and the product's own code writes each policy and judges them.
`retrained` needs Debian's dataset-fashion-mnist. Seeded, so it repeats.
"""

import gzip
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from ruamel.yaml import YAML

from benchmarks import task_error_rates as populations
from benchmarks.doubts import bare, classified
from benchmarks.gate_in_use import MARGIN, policy_for, policy_of, print_tables, run_of, verdict
from trackeval.config.policy import Policy
from trackeval.gating.equal_models import EqualModels
from trackeval.gating.loaded_run import LoadedRun, LoadedSuite
from trackeval.gating.pairing import pair
from trackeval.gating.proposal import propose
from trackeval.gating.seeds import compare_recipes
from trackeval.gating.verdict import decide
from trackeval.runs.records import to_column
from trackeval.stats.sampling import INDEPENDENT
from trackeval.tasks.multi_label.scoring import decided_columns
from trackeval.tasks.retrieval.metrics import ranking_columns

POPULATION, SAMPLES = populations.POPULATION, 500
FASHION = Path("/usr/share/datasets/fashion-mnist")


def classifier(random: Generator) -> populations.Model:
    label, ease = random.integers(10, size=POPULATION), random.normal(1.6, 1, POPULATION)

    def records(random: Generator, damage: float) -> dict[str, Any]:
        wrong = ease + random.normal(0, 0.7, POPULATION) < 0.1 * damage
        prediction = (label + wrong * random.integers(1, 10, POPULATION)) % 10
        return {"label_name": label.astype(str), "label": label, "prediction": prediction}

    return records


def multi_labeller(random: Generator) -> populations.Model:
    truth = random.random((POPULATION, 6)) < np.linspace(0.4, 0.05, 6)
    shared = 2.5 * truth - 1.5 + random.normal(0, 0.8, truth.shape)

    def records(random: Generator, damage: float) -> dict[str, Any]:
        said = shared + random.normal(0, 0.5 + 0.1 * damage, truth.shape) > 0
        return decided_columns(truth.astype(np.int8), said.astype(np.int8))

    return records


def retriever(random: Generator) -> populations.Model:
    hardness = random.normal(0.5, 1.3, POPULATION)

    def records(random: Generator, damage: float) -> dict[str, Any]:
        ranks = np.exp(hardness + random.normal(0.1 * damage, 0.6, POPULATION)).clip(0, 20)
        rankings = [["other"] * int(rank) + ["wanted"] for rank in ranks]
        columns = ranking_columns(rankings, [{"wanted": 1}] * POPULATION)
        return {name: each.to_numpy(zero_copy_only=False) for name, each in columns.items()}

    return records


def judge(random: Generator) -> populations.Model:
    quality = random.normal(3.5, 1, POPULATION)
    return lambda random, damage: {
        "score.grade": (quality + random.normal(-0.1 * damage, 0.6, POPULATION)).round().clip(1, 5)
    }


def names(count: int) -> dict[str, Any]:
    return {"classes": list(map(str, range(count)))}


GRADE = {"name": "grade", "aggregation": "mean", "higher_is_better": True}
TASKS = {
    "classification": (classifier, {}, names(10)),
    "multi-label": (multi_labeller, {}, names(6)),
    "regression": (populations.regressor, {}, {}),
    "object-detection": (populations.detector, {}, names(5)),
    "segmentation": (populations.segmenter, {}, names(8)),
    "language-modeling": (populations.language_model, {"samples": "tokens"}, {}),
    "token-classification": (
        populations.tagger,
        {"spans": "lenient"},
        names(1) | {"tag_scheme": "runs"},
    ),
    "retrieval": (retriever, {}, {}),
    "similarity": (populations.regressor, {}, {}),
    "scores": (judge, {}, {"scores": [GRADE]}),
}


def task_rates(kind: str, trials: int) -> tuple[str, float, float, float, float]:
    """Each policy is written from one run, and judges ten pairs on other samples."""
    (scenario, protocol, fields), random = TASKS[kind], np.random.default_rng(0)
    model = scenario(random)
    old, equal, mild, severe = (model(random, damage) for damage in (0, 0, 6, 40))

    def run(columns: dict[str, Any], rows: Any) -> LoadedRun:
        own = {
            n: to_column(x[rows].tolist() if x.dtype.kind in "OU" else x[rows])
            for n, x in columns.items()
        }
        return bare(str(id(columns)), own, protocol={"kind": kind} | protocol, task=kind, **fields)

    def passes(policy: Policy, new: dict[str, Any]) -> bool:
        rows = random.choice(POPULATION, SAMPLES, replace=False)
        sides = run(old, rows), run(new, rows)
        return verdict(policy, pair(*sides)) == "pass"

    def loss(columns: dict[str, Any]) -> float:
        return abs(metric(columns | ids) - metric(old | ids))

    metric, whole = run(old, np.arange(50)).scoring.headline, np.arange(POPULATION)
    ids, margins, rates = {"id": whole.astype(str)}, [], []
    for _ in range(max(1, trials // 40)):
        policy = policy_for(run(old, random.choice(POPULATION, SAMPLES, replace=False)))
        margin = policy.checks[1].max_regression
        # The floor is of the run's own samples, so on other samples only the comparisons apply.
        compared = policy.model_copy(update={"checks": policy.checks[1:]})
        worse = [_worse_by(margin, loss, equal, bad) for bad in (mild, severe)]
        alone = policy_of(margin, metric.name)
        margins.append(margin)
        rates.append(
            [
                np.mean([passes(compared, equal) for _ in range(10)]),
                *(np.mean([passes(alone, each) for _ in range(40)]) for each in worse),
            ]
        )
    return metric.name, float(np.median(margins)), *np.mean(rates, 0)


def _worse_by(margin: float, loss: Any, equal: dict[str, Any], bad: dict[str, Any]) -> Any:
    """Give so many of the population's samples a bad model's results that it loses the margin."""
    assert loss(bad) > margin
    low, high = 0, POPULATION
    while high - low > 8:
        middle = (low + high) // 2
        mixed = {name: np.concatenate([bad[name][:middle], equal[name][middle:]]) for name in equal}
        low, high = (middle, high) if loss(mixed) < margin else (low, middle)
    return mixed


def tasks_table(trials: int) -> Iterator[list[str]]:
    yield ["task, 500 samples", "metric", "margin", "an equal model passes", "mild", "severe"]
    for kind in TASKS:
        metric, margin, equal, *worse = task_rates(kind, trials)
        yield [
            f"`{kind}`",
            f"`{metric}`",
            f"{margin:.2g}",
            f"{equal:.0%}",
            *(f"{each:.1%}" for each in worse),
        ]


def suite_rates(sets: int, trials: int) -> tuple[float, float]:
    """Return what the policy says of an equal model, and how often one passes it."""
    random, passed, said = np.random.default_rng(sets), 0, []
    data = {
        f"set{n}": (random.integers(10, size=size), random.normal(1.6, 1, size))
        for n, size in enumerate(random.integers(500, 3000, sets))
    }

    def trained(name: str) -> dict[str, LoadedRun]:
        runs = {}
        for key, (label, ease) in data.items():
            wrong = ease + random.normal(0, 0.7, len(label)) < 0
            prediction = (label + wrong * random.integers(1, 10, len(label))) % 10
            runs[key] = classified(name, label, prediction, 10)
        return runs

    for trial in range(trials):
        if trial % 10 == 0:
            old = trained("old")
            proposal = propose({key: EqualModels(run, INDEPENDENT) for key, run in old.items()})
            policy = Policy(**YAML(typ="safe").load(proposal.text()))
            said.append(proposal.equal_passes)
        new = trained("new")
        suite = LoadedSuite(new["set0"].describe(), new, is_suite=True)
        passed += decide(policy, suite, {k: pair(old[k], new[k]) for k in new}).verdict == "pass"
    return float(np.mean(said)), passed / trials


def sets_table(trials: int) -> Iterator[list[str]]:
    yield ["sets of 500 to 3,000 samples", "the policy says", "an equal model passes"]
    for sets in (1, 3, 8):
        yield [str(sets), *(f"{rate:.0%}" for rate in suite_rates(sets, trials // 2))]


def retrainings(seeds: int, samples: int = 4500) -> list[LoadedRun]:
    """Perceptrons that differ in their seed alone, each after three passes over 20,000 images."""
    import torch

    def read(name: str, count: int) -> tuple[Any, Any]:
        images, labels = (
            np.frombuffer(gzip.decompress((FASHION / f"{name}-{kind}-ubyte.gz").read_bytes()), "u1")
            for kind in ("images-idx3", "labels-idx1")
        )
        pixels = torch.tensor(images[16:].reshape(-1, 784)[:count]) / 255
        return pixels, torch.tensor(labels[8:][:count]).long()

    (inputs, targets), (held_out, labels), runs = read("train", 20_000), read("t10k", samples), []
    for seed in range(seeds):
        torch.manual_seed(100 + seed)
        layers = torch.nn.Linear(784, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10)
        optimizer = torch.optim.Adam((model := torch.nn.Sequential(*layers)).parameters(), 2e-3)
        for rows in (rows for _ in range(3) for rows in torch.randperm(len(inputs)).split(128)):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs[rows]), targets[rows]).backward()
            optimizer.step()
        prediction, brightness = model(held_out).argmax(1).numpy(), held_out.mean(1).numpy()
        runs.append(classified(str(seed), labels.numpy(), prediction, 10, brightness=brightness))
    return runs


def retrained_table(_trials: int) -> Iterator[list[str]]:
    """Each policy judges every other seed against the run that it was written from."""
    yield ["written from", "margin", "for each class", "gates", "an unseen seed passes"]
    runs = retrainings(16)
    for count in (1, 3, 5):
        passes, margins = [], []
        for start in range(len(runs)):
            seen, unseen = np.split(np.roll(np.array(runs), -start), [count])
            policy = policy_for(*seen)
            margins.append([policy.checks[at].max_regression for at in (1, 3)])
            passes += [verdict(policy, pair(seen[0], run)) == "pass" for run in unseen]
        cells = (f"{margin:.2g}" for margin in np.median(margins, 0))
        yield [f"{count} run(s)", *cells, str(len(passes)), f"{np.mean(passes):.0%}"]


def first_false_pass(candidates: Any, trials: int, tries: int = 20, size: int = 2000) -> Any:
    """One candidate after another, each worse by the margin. Returns the try that first passed."""
    random, policy, firsts = np.random.default_rng(0), policy_of(MARGIN, candidates=candidates), []
    for _ in range(trials):
        old = random.random(size) < 0.87
        champion, first = run_of(old, "old"), np.inf
        for turn in range(tries):
            luck = random.random(size)
            new = np.where(old, luck > (0.1 + MARGIN) / 2 / 0.87, luck < (0.1 - MARGIN) / 2 / 0.13)
            if verdict(policy, replace(pair(champion, run_of(new)), refused=turn)) == "pass":
                first = turn + 1
                break
        firsts.append(first)
    return np.array(firsts)


def tries_table(trials: int) -> Iterator[list[str]]:
    yield ["a false pass within", "1 try", "5 tries", "20 tries"]
    for candidates in (1, "auto", 20):
        firsts = first_false_pass(candidates, trials)
        yield [f"`candidates: {candidates}`", *(f"{(firsts <= n).mean():.1%}" for n in (1, 5, 20))]


def recipe_wins(seeds: int, spread: float, gain: float, trials: int, size: int = 2000) -> float:
    """`spread` is the seeds' standard deviation of the accuracy, and `gain` the true difference."""
    random, wins = np.random.default_rng(seeds), 0
    for _ in range(trials):
        ease, sides = random.normal(1.4, 1, size), []
        for side, better in (("old", 0), ("new", gain)):
            own = ease + random.normal(0, 0.3, size)  # Each recipe has samples that suit it.
            shifts = (better + random.normal(0, spread, seeds)) / 0.17
            runs = (
                run_of(own + random.normal(shift, 0.6, size) > 0, f"{side}{n}")
                for n, shift in enumerate(shifts)
            )
            sides.append([LoadedSuite.of_run(_summarized(run)) for run in runs])
        wins += compare_recipes(*sides).verdict == "better"
    return wins / trials


def _summarized(run: LoadedRun) -> LoadedRun:
    run.summary.metrics = {"accuracy": None}
    return run


def seeds_table(trials: int) -> Iterator[list[str]]:
    yield ["runs of each", "spread of seeds", "an equal recipe wins", "3 points better wins"]
    for seeds in (3, 5):
        for spread in (0, 0.005, 0.015):
            cases = ((0, 2 * trials), (0.03, trials // 2))
            rates = [f"{recipe_wins(seeds, spread, *case):.1%}" for case in cases]
            yield [str(seeds), str(spread), *rates]


TABLES = {
    "tasks": tasks_table,
    "sets": sets_table,
    "retrained": retrained_table,
    "tries": tries_table,
    "seeds": seeds_table,
}

if __name__ == "__main__":
    print_tables(__doc__, TABLES, 400)
