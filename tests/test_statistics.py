import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.doubts import bare, pair, policy_of, verdict
from benchmarks.gate_error_rates import SCENARIOS, lower_bounds, true_regression
from tests.kit.scoring import classification, paired_difference, tango

FAMILY = classification("abc")


@pytest.mark.parametrize(
    ("counts", "bounds"),
    [
        ((0, 0, 1000), (-0.00270, 0.00270)),
        ((10, 50, 1000), (-0.05348, -0.02800)),
        ((60, 20, 2000), (0.01288, 0.02770)),
    ],
)
def test_tangos_known_answers(counts, bounds):
    assert tango(*counts, 0.95) == pytest.approx(bounds, abs=5e-6)


@given(st.integers(0, 50), st.integers(0, 50), st.integers(0, 50))
def test_tango_is_symmetric_and_holds_the_measured_difference(gained, lost, same):
    samples = max(1, gained + lost + same)
    low, high = tango(gained, lost, samples, 0.95)
    assert (
        -1 <= low <= (gained - lost) / samples + 1e-12
        and (gained - lost) / samples - 1e-12 <= high <= 1
    )
    assert tango(lost, gained, samples, 0.95) == pytest.approx((-high, -low), abs=1e-6)


@pytest.mark.parametrize("samples", [30, 300])
def test_the_closed_form_equals_drawing_gaffkes_bound(samples):
    random = np.random.default_rng(0)
    old, new = random.lognormal(-1, 1, (2, samples))
    reach = 1.25 * max(old.max(), new.max())
    draws = stats.dirichlet(np.ones(samples + 1)).rvs(40_000, random)
    expected = [
        np.quantile(draws @ np.append(new - old, x), q) for x, q in ((-reach, 0.05), (reach, 0.95))
    ]

    bounds = paired_difference(FAMILY.metric("loss"), {"loss": old}, {"loss": new}).bounds(0.95)
    assert bounds == pytest.approx(expected, abs=0.02 * (expected[1] - expected[0]))


@pytest.mark.parametrize("name", ["accuracy", "loss", "f1_macro"])
def test_identical_runs_on_few_samples_prove_no_small_margin(name):
    labels = np.arange(60) % 3
    records = {"label": labels, "prediction": labels, "loss": np.arange(60.0) % 4}
    low, high = paired_difference(FAMILY.metric(name), records, records).bounds(0.95)
    assert low < -0.04 and high > 0.04


def test_macro_metrics_over_tiny_classes_have_no_bounds():
    records = {"label": np.arange(200), "prediction": np.arange(200)}
    found = paired_difference(FAMILY.metric("f1_macro"), records, records)
    assert found.bounds(0.95) == (-math.inf, math.inf)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda each: f"{each.metric}, {each.name}")
def test_a_short_simulation_of_a_model_worse_by_the_margin(scenario):
    trials = 1000 if scenario.metric in ("accuracy", "loss") else 60
    passes = (lower_bounds(scenario, 100, True, trials)[1] > -true_regression(scenario)).sum()
    assert stats.binomtest(int(passes), trials, 0.065, "greater").pvalue > 0.05


def test_a_short_document_that_breaks_is_allowed_for_in_a_long_one():
    random, tokens = np.random.default_rng(0), np.tile([40, 40, 40, 2000], 100)
    old, new = (tokens * (3 + random.normal(0, 0.01, 400)) for _ in range(2))

    def verdict_with(damage):
        nll = {"old": old, "new": new + damage * tokens * (np.arange(400) == 0)}
        protocol = {"kind": "language-modeling", "samples": "tokens"}
        runs = (bare(n, {"nll": x, "tokens": tokens}, protocol=protocol) for n, x in nll.items())
        return verdict(policy_of(0.03, "loss"), pair(*runs))

    # The loss rises by 0.002, and would by 0.09 if the document were a long one.
    assert (verdict_with(0), verdict_with(10)) == ("pass", "inconclusive")
