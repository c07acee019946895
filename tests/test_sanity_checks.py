"""Warnings about scores that are probably a mistake, and silence about honest ones."""

import time

import numpy as np
import pytest

from tests.kit.project import cli_json, imported
from tests.kit.scoring import scoring

PERMUTED, CHANCE = "in another order", "near or below chance"


def model(samples, classes, skill, seed=0, shares=None):
    """It knows the label of a share `skill` of the samples, and guesses at the others."""
    random = np.random.default_rng(seed)
    label, guess = random.choice(classes, (2, samples), p=shares)
    return label, np.where(random.random(samples) < skill, label, guess)


def said(label, prediction, classes):
    names = [f"c{index}" for index in range(classes)]
    records = {"label": label, "prediction": prediction}
    return " ".join(map(str, scoring("classification", classes=names).remarks(records)))


def test_rotated_labels_are_pointed_out_once_and_never_put_right():
    names = ["entailment", "neutral", "contradiction"]
    rows = [(n, names[n % 3], names[(n + (n % 10 > 0)) % 3]) for n in range(300)]
    run = imported("run", rows)

    (warning,) = run.to_dict()["warnings"]
    assert run.metrics["accuracy"] == 0.1
    assert "about 0.90, not 0.10" in warning and "'neutral' as 'entailment'" in warning
    assert cli_json("summarize", "run")["warnings"] == [warning]


def test_two_swapped_classes_among_ten_are_named():
    label, prediction = model(2000, 10, 0.9)
    swapped = np.array([0, 1, 7, 3, 4, 5, 6, 2, 8, 9])[prediction]
    rows = [(n, f"c{a}", f"c{b}") for n, (a, b) in enumerate(zip(label, swapped, strict=True))]
    warnings = imported("run", rows).to_dict()["warnings"]
    assert "'c7' as 'c2'" in " ".join(warnings)
    assert imported("reversed", rows[::-1]).to_dict()["warnings"] == warnings


def test_two_swapped_classes_among_hundreds_are_named():
    label, prediction = model(5000, 300, 0.9)
    assert said(label, prediction, 300) == ""
    order = np.arange(300)
    order[[20, 70]] = 70, 20
    doubt = said(label, order[prediction], 300)
    assert "'c20' as 'c70'" in doubt and "'c70' as 'c20'" in doubt


@pytest.mark.parametrize(("samples", "classes"), [(60, 2), (50_000, 1000), (500_000, 20_000)])
def test_a_shifted_order_is_found_quickly_at_any_number_of_classes(samples, classes):
    label, prediction = model(samples, classes, 0.8)
    started = time.process_time()
    assert PERMUTED in said(label, (prediction + 1) % classes, classes)
    assert time.process_time() - started < 3


@pytest.mark.parametrize("classes", [2, 3, 10, 1000])
@pytest.mark.parametrize("samples", [10, 30, 200, 2000])
def test_no_other_order_is_offered_for_an_honest_model_however_weak(samples, classes):
    for seed, skill in enumerate([0, 0.05, 0.3, 0.9] * 10):
        assert PERMUTED not in said(*model(samples, classes, skill, seed), classes)


def test_favouring_the_rare_class_is_no_other_order():
    label, _ = model(2000, 2, 0, shares=[0.9, 0.1])
    warning = said(label, model(2000, 2, 0, seed=1, shares=[0.05, 0.95])[1], 2)
    assert CHANCE in warning and PERMUTED not in warning


@pytest.mark.parametrize(
    ("samples", "classes", "shares"), [(200, 2, None), (200, 1000, None), (5000, 2, [0.9, 0.1])]
)
def test_guessing_is_pointed_out(samples, classes, shares):
    found = [said(*model(samples, classes, 0, seed, shares), classes) for seed in range(40)]
    assert sum(CHANCE in warning for warning in found) >= 38


@pytest.mark.parametrize(
    ("samples", "classes", "skill", "shares"),
    [
        (10, 2, 0, None),
        (2000, 2, 0.2, None),
        (2000, 1000, 0.02, None),
        (200, 2, 0.9, [0.98, 0.02]),
        (200, 2, 0.9, [1, 0]),
    ],
)
def test_a_weak_model_or_a_small_or_lopsided_set_is_not_called_chance(
    samples, classes, skill, shares
):
    for seed in range(20):
        assert CHANCE not in said(*model(samples, classes, skill, seed, shares), classes)


def test_ranking_candidates_at_random_is_pointed_out():
    def warnings(worst):
        records = {"rank": np.arange(600) % worst + 1, "candidates": np.full(600, 60)}
        return scoring("candidates", candidates=60).remarks(records)

    assert "0.0167, is near or below chance (0.0167)" in warnings(60)[0].text
    assert warnings(10) == []
