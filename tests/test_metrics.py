import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics as sk
from torchmetrics.functional.classification import multiclass_calibration_error

import trackeval
from tests.kit.project import wrong_usage
from tests.kit.scoring import classification, columns_of, interval

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")


def scored(logits, labels, metrics=None, **slices):
    """Evaluate a model that returns its input."""
    samples = [
        {"input": torch.tensor(row), "label": int(labels[n])}
        | {name: values[n] for name, values in slices.items()}
        for n, row in enumerate(logits)
    ]
    overrides = {"summarize.slices": list(slices)}
    model = torch.nn.Identity()
    return trackeval.evaluate(model, samples, metrics=metrics, track=None, overrides=overrides)


def weighted(run, name, weights):
    """The metric as a bootstrap draw computes it."""
    return classification(run.classes).metric(name)(columns_of(run), weights)


def random_case(seed, samples, classes):
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=samples)
    logits = random.normal(size=(samples, classes)) + np.eye(classes)[labels]
    return logits, labels, random.integers(1, 4, samples).astype(float)


cases = st.builds(random_case, st.integers(0, 10**6), st.integers(1, 80), st.integers(3, 12))


@pytest.mark.slow
@given(cases)
def test_weighted_metrics_equal_scikit_learn(case):
    logits, y, weights = case
    run = scored(logits, y, ["accuracy"])
    predicted, every, w = logits.argmax(1), range(logits.shape[1]), {"sample_weight": weights}
    macro = {"average": "macro", "zero_division": 0, **w}
    expected = {
        "accuracy": sk.accuracy_score(y, predicted, **w),
        "top2_accuracy": sk.top_k_accuracy_score(y, logits, k=2, labels=every, **w),
        "loss": sk.log_loss(y, special.softmax(logits, 1), labels=every, **w),
        "balanced_accuracy": sk.balanced_accuracy_score(y, predicted, **w),
        "precision_macro": sk.precision_score(y, predicted, **macro),
        "recall_macro": sk.recall_score(y, predicted, **macro),
        "f1_macro": sk.f1_score(y, predicted, **macro),
    }
    ours = {name: weighted(run, name, weights) for name in expected}
    assert ours == pytest.approx(expected)


@pytest.mark.slow
@given(cases)
def test_calibration_error_equals_torchmetrics(case):
    logits, labels, _ = case
    run = scored(logits, labels, ["calibration_error"])
    probabilities = torch.tensor(logits).softmax(1)
    expected = multiclass_calibration_error(
        probabilities, torch.tensor(labels), logits.shape[1], 15
    )
    assert run.metrics["calibration_error"] == pytest.approx(float(expected), abs=1e-5)


@pytest.mark.slow
@given(st.integers(0, 10**6), st.integers(2, 60))
def test_roc_auc_with_ties_and_huge_logits_equals_scikit_learn(seed, samples):
    logits, labels, weights = random_case(seed, samples, 2)
    logits, labels[:2] = logits.round() * 50, (0, 1)
    run = scored(logits, labels, ["accuracy"])
    expected = sk.roc_auc_score(labels, logits[:, 1] - logits[:, 0], sample_weight=weights)
    assert weighted(run, "roc_auc", weights) == pytest.approx(expected)


@pytest.mark.slow
@given(cases)
def test_classes_confusion_and_slices_equal_scikit_learn(case):
    logits, labels, group = case
    predicted = logits.argmax(1)

    summary = scored(logits, labels, ["accuracy"], site=[str(int(n)) for n in group]).to_dict()

    expected = sk.precision_recall_fscore_support(labels, predicted, zero_division=0)
    for name, column in zip(("precision", "recall", "f1", "samples"), expected, strict=True):
        assert [row[name] or 0 for row in summary["per_class"]] == pytest.approx(list(column))
    matrix = sk.confusion_matrix(labels, predicted, labels=range(logits.shape[1]))
    assert summary["confusion"] == [[i, j, n] for (i, j), n in np.ndenumerate(matrix) if n]
    for value, entry in summary["slices"]["site"].items():
        rows = group == int(value)
        assert entry["samples"] == rows.sum()
        assert entry["metrics"]["accuracy"] == pytest.approx((labels == predicted)[rows].mean())


@pytest.mark.slow
@given(cases)
def test_intervals_equal_scipy(case):
    logits, labels, _ = case
    run = scored(logits, labels, ["accuracy", "loss"])
    summary = run.to_dict()

    wilson = stats.binomtest(summary["correct"], len(labels)).proportion_ci(method="wilson")
    assert summary["intervals"]["accuracy"] == pytest.approx(list(wilson))
    if len(labels) > 1:
        low, high = stats.ttest_1samp(run.records()["loss"].to_numpy(), 0).confidence_interval()
        assert summary["intervals"]["loss"] == pytest.approx([max(0, low), high])


@pytest.mark.slow
def test_the_macro_f1_interval_covers_the_truth():
    # With four equal classes and errors spread evenly, macro F1 is the accuracy.
    random, metric, covered = np.random.default_rng(0), classification("abcd").metric("f1_macro"), 0
    for _ in range(100):
        label = random.integers(4, size=300)
        prediction = np.where(
            random.random(300) < 0.8, label, (label + random.integers(1, 4, 300)) % 4
        )
        records = {"label": label, "prediction": prediction}
        low, high = interval(metric, records, metric(records))
        covered += low <= 0.8 <= high
        assert high - low < 0.12
    assert covered >= 90


def test_a_perfect_score_on_few_samples_is_not_certain():
    run = scored(np.eye(3)[[0, 1, 2] * 3], [0, 1, 2] * 3)
    assert run.metrics["f1_macro"] == 1
    assert run.intervals["f1_macro"][0] < 0.75


def test_tied_logits_follow_one_rule():
    records = scored(np.zeros((3, 10)), [0, 4, 8]).records()
    assert records["prediction"].to_pylist() == [0, 0, 0]
    assert records["rank"].to_pylist() == [1, 5, 9]


def test_undefined_metrics_are_not_zero():
    run = scored(np.eye(2)[[0, 0]], [0, 0], ["roc_auc"])
    assert run.metrics == {"roc_auc": None}
    assert math.isnan(weighted(run, "accuracy", np.zeros(2)))


def test_top5_needs_more_than_five_classes():
    assert "top5_accuracy" in scored(np.eye(6), range(6)).metrics
    assert "top5_accuracy" not in scored(np.eye(5), range(5)).metrics
    with wrong_usage("always 1"):
        scored(np.eye(5), range(5), ["top5_accuracy"])
