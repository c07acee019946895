"""Written policies, seeds, and bounds that let a good model pass."""

from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML
from scipy import stats

import trackeval
from benchmarks import policies as simulated
from benchmarks.doubts import loaded
from benchmarks.gate_error_rates import SCENARIOS, lower_bounds
from benchmarks.gate_in_use import policy_for, verdict
from tests.kit.config import Policy
from tests.kit.project import cli, cli_json, imported
from tests.kit.scoring import pair

LABELS, EASE = np.arange(1500) % 5, np.random.default_rng(0).normal(1.5, 1, 1500)


def trained(name, seed, shift=0.0):
    """A classifier whose accuracy rises by about a fifth of `shift`."""
    random = np.random.default_rng(seed)
    wrong = EASE + random.normal(shift, 0.6, 1500) < 0
    Path(name).parent.mkdir(exist_ok=True)
    rows = zip(range(1500), LABELS, (LABELS + wrong * random.integers(1, 5, 1500)) % 5, strict=True)
    return imported(name, rows)


def checks_of(path):
    return YAML(typ="safe").load(Path(path))["checks"]


def test_policy_writes_checks_that_equal_models_pass_and_worse_ones_do_not():
    first = trained("first", 1)
    written = cli_json("policy", "first")
    floor, margin, best, classes, search = checks_of("policy.yaml")
    assert first.metrics["accuracy"] - 0.06 < floor["min"] < first.metrics["accuracy"] - 0.015
    assert (best["against"], classes["slice"], search["slice"]) == ("best", "label", "auto")
    assert written["catches"] == [
        {"set": None, "metric": "accuracy", "margin": margin["max_regression"]}
    ]
    assert 0.9 <= written["equal_passes"] < 1
    assert f"passed {written['equal_passes']:.0%} of" in Path("policy.yaml").read_text()

    def passes(shift):
        runs = (trained(f"run{shift}-{seed}", seed, shift) for seed in range(2, 8))
        return sum(trackeval.gate(run, "policy.yaml", baseline=first).passed for run in runs)

    assert passes(0) >= 5 and passes(-0.25) == 0
    assert "already exists" in cli("policy", "first", code=1).output


def test_the_margins_allow_for_the_spread_of_several_seeds():
    for folder, shifts in (("steady", [0, 0, 0, 0]), ("unsteady", [-0.3, 0, 0.1, 0.3])):
        for seed, shift in enumerate(shifts, 1):
            trained(f"{folder}/{seed}", seed, shift)
    assert cli_json("policy", "steady", "--out", "steady.yaml")["runs"] == 4
    cli("policy", "unsteady/[12]", "unsteady/3", "unsteady/4", "--out", "unsteady.yaml")
    steady, unsteady = (checks_of(f"{n}.yaml")[1]["max_regression"] for n in ("steady", "unsteady"))
    assert unsteady > 2 * steady
    assert trackeval.gate("unsteady/1", "unsteady.yaml", baseline="unsteady/4").passed
    assert "would count as two" in cli("policy", "steady/1", "steady/1", code=2).output


def test_a_suite_gets_checks_for_each_set(project):
    suite = project.run("sets.a=val", "sets.b=val", out="suite")
    assert [each["set"] for each in cli_json("policy", "suite")["catches"]] == ["a", "b"]
    assert {check["set"] for check in checks_of("policy.yaml")} == {"a", "b"}
    assert trackeval.gate(suite, "policy.yaml", baseline=suite).passed


def test_an_equal_model_passes_eight_sets():
    said, passed = simulated.suite_rates(8, 10)
    assert said >= 0.9 and passed >= 0.8


def test_a_recipe_is_better_only_beyond_its_seeds():
    for folder, shifts in (("old", [0, 0, 0]), ("new", [0.4] * 3), ("lucky", [-0.2, 0.1, 0.6])):
        for seed, shift in enumerate(shifts):
            trained(f"{folder}/{seed}", [seed, len(folder), ord(folder[0])], shift)
    found = cli_json("compare", "old", "new/*", "--seeds")
    assert found["verdict"] == "better" and len(found["baseline"]) == 3
    assert "recipe is worse" in cli("compare", "new", "old", "--seeds").stdout

    assert trackeval.compare("old/2", "lucky/2").metrics["accuracy"]["interval"][0] > 0
    lucky = cli_json("compare", "old", "lucky", "--seeds")
    scores = [
        [trackeval.open_run(f"{folder}/{n}").metrics["accuracy"] for n in range(3)]
        for folder in ("lucky", "old")
    ]
    welch = stats.ttest_ind(*scores, equal_var=False).confidence_interval()
    assert lucky["verdict"] == "inconclusive"
    assert lucky["metrics"]["accuracy"]["interval"] == pytest.approx(list(welch), abs=0.02)
    assert "needs 3 or more" in cli("compare", "old", "new/[01]", "--seeds", code=2).output


def test_a_score_without_a_direction_makes_no_recipe_better():
    def scored(folder, cost, *settings):
        for seed in range(3):
            noise = np.random.default_rng([seed, cost]).normal(size=(50, 2))
            rows = (f"{n},{wobble},{cost + extra}" for n, (wobble, extra) in enumerate(noise))
            Path("scores.csv").write_text("\n".join(["id,wobble,fee", *rows]))
            cli("import", "scores.csv", "task=scores", *settings, "--out", f"{folder}/{seed}")
        return folder

    unstated = scored("a", 0), scored("b", 5)
    assert "higher or lower" in cli("compare", *unstated, "--seeds", code=2).output
    stated = "data.higher_is_better=[wobble]"
    found = cli_json("compare", scored("c", 0, stated), scored("d", 5, stated), "--seeds")
    assert (found["verdict"], found["metrics"]["fee"]["verdict"]) == ("inconclusive", "higher")


def test_a_short_simulation_of_equal_recipes():
    assert simulated.recipe_wins(3, 0.015, 0, 40) <= 0.1


def windows(name, losses):
    sizes = {name: np.full(len(losses), 512) for name in ("tokens", "bytes")}
    protocol = {"kind": "language-modeling", "samples": "windows"}
    return loaded(name, {"nll": 512 * losses} | sizes, protocol=protocol)


@pytest.mark.parametrize("count", [5, 20, 60])
def test_a_language_model_passes_its_own_policy_against_its_own_records(count):
    losses = np.random.default_rng(count).normal(3.5, 0.4, count)
    old, new = windows("old", losses), windows("new", losses * (1 + 1e-7))
    assert verdict(policy_for(old), pair(old, new)) == "pass"


def test_a_margin_on_the_loss_and_the_same_on_the_perplexity_agree():
    random, seen = np.random.default_rng(0), set()
    losses = random.normal(3.5, 0.4, 560)
    for rise in np.linspace(-0.005, 0.025, 7):
        paired = pair(
            windows("old", losses), windows("new", losses + random.normal(rise, 0.02, 560))
        )
        on_loss = Policy(checks=[{"metric": "loss", "max_regression": np.log(1.01)}])
        on_perplexity = Policy(checks=[{"metric": "perplexity", "max_relative_regression": 0.01}])
        seen.add(found := verdict(on_loss, paired))
        assert found == verdict(on_perplexity, paired)
    assert seen == {"pass", "inconclusive", "fail"}


@pytest.mark.parametrize("metric", ["mae", "rmse"])
def test_a_regressor_with_the_same_answers_passes_and_is_told_what_was_assumed(metric):
    labels, errors = np.random.default_rng(0).standard_t(3, (2, 300))
    for name in ("old", "new"):
        rows = zip(range(300), 5 * labels, 5 * labels + errors, strict=True)
        imported(name, rows, "id,label,prediction", "task=regression")
    policy = {"checks": [{"metric": metric, "max_relative_regression": 0.02}]}
    found = trackeval.gate("new", policy, baseline="old")
    assert (
        found.passed and "on fewer than one in 100 samples cannot be ruled out" in found.notes[-1]
    )


def test_a_better_model_passes_on_the_macro_average_of_a_long_tail():
    scenario = next(each for each in SCENARIOS if each.name.startswith("30 classes"))
    _, bounds = lower_bounds(scenario, 1000, False, 20)
    assert (bounds + 0.03 > -0.02).mean() > 0.5
