import math

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics as sk
from torchmetrics.functional.classification import multiclass_calibration_error

from tests.kit.scoring import classification
from trackeval.errors import UsageError
from trackeval.evaluation.dataset import Batch
from trackeval.runs.records import Records
from trackeval.stats.intervals import interval
from trackeval.summary.compute import summarize_records
from trackeval.summary.scoring import find_metric
from trackeval.tasks.classification.logits import classification_columns

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")


def scored(logits, labels, **columns):
    rows = [{"id": str(i), "label": int(y), "label_name": f"c{y}"} for i, y in enumerate(labels)]
    scores = classification_columns(torch.tensor(logits), Batch(rows=rows))
    family = classification([f"c{index}" for index in range(len(logits[0]))])
    return Records(pa.table(pa.Table.from_pylist(rows).to_pydict() | scores | columns)), family


def summarize(*arguments):
    return summarize_records(*arguments).to_dict()


def random_case(seed, samples, classes):
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=samples)
    logits = random.normal(size=(samples, classes)) + np.eye(classes)[labels]
    return logits, labels, random.integers(1, 4, samples).astype(float)


cases = st.builds(random_case, st.integers(0, 10**6), st.integers(1, 80), st.integers(3, 12))


@given(cases)
def test_weighted_metrics_equal_scikit_learn(case):
    logits, y, weights = case
    records, family = scored(logits, y)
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
    ours = {name: find_metric(family, name)(records, weights) for name in expected}
    assert ours == pytest.approx(expected)


@given(cases)
def test_calibration_error_equals_torchmetrics(case):
    logits, labels, _ = case
    records, family = scored(logits, labels)
    probabilities = torch.tensor(logits).softmax(1)
    expected = multiclass_calibration_error(
        probabilities, torch.tensor(labels), logits.shape[1], 15
    )
    assert family.metric("calibration_error")(records) == pytest.approx(float(expected), abs=1e-5)


@given(st.integers(0, 10**6), st.integers(2, 60))
def test_roc_auc_with_ties_and_huge_logits_equals_scikit_learn(seed, samples):
    logits, labels, weights = random_case(seed, samples, 2)
    logits, labels[:2] = logits.round() * 50, (0, 1)
    records, family = scored(logits, labels)
    expected = sk.roc_auc_score(labels, logits[:, 1] - logits[:, 0], sample_weight=weights)
    assert family.metric("roc_auc")(records, weights) == pytest.approx(expected)


@given(cases)
def test_classes_confusion_and_slices_equal_scikit_learn(case):
    logits, labels, group = case
    records, family = scored(
        logits, labels, **{"data.site": pa.array(group.astype(int).astype(str))}
    )
    predicted = logits.argmax(1)

    summary = summarize(records, family, [family.metric("accuracy")], ["site"])

    expected = sk.precision_recall_fscore_support(labels, predicted, zero_division=0)
    for name, column in zip(("precision", "recall", "f1", "samples"), expected, strict=True):
        assert [row[name] or 0 for row in summary["per_class"]] == pytest.approx(list(column))
    matrix = sk.confusion_matrix(labels, predicted, labels=range(logits.shape[1]))
    assert summary["confusion"] == [[i, j, n] for (i, j), n in np.ndenumerate(matrix) if n]
    for value, entry in summary["slices"]["site"].items():
        rows = group == int(value)
        assert entry["samples"] == rows.sum()
        assert entry["metrics"]["accuracy"] == pytest.approx((labels == predicted)[rows].mean())


@given(cases)
def test_intervals_equal_scipy(case):
    logits, labels, _ = case
    records, family = scored(logits, labels)
    summary = summarize(records, family, [family.metric("accuracy"), family.metric("loss")], [])

    wilson = stats.binomtest(summary["correct"], len(labels)).proportion_ci(method="wilson")
    assert summary["intervals"]["accuracy"] == pytest.approx(list(wilson))
    if len(labels) > 1:
        low, high = stats.ttest_1samp(records["loss"], 0).confidence_interval()
        assert summary["intervals"]["loss"] == pytest.approx([max(0, low), high])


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
    records, family = scored(np.eye(3)[[0, 1, 2] * 3], [0, 1, 2] * 3)
    assert interval(family.metric("f1_macro"), records, 1.0)[0] < 0.75


def test_tied_logits_follow_one_rule():
    records, _ = scored(np.zeros((3, 10)), [0, 4, 8])
    assert list(records["prediction"]) == [0, 0, 0]
    assert list(records["rank"]) == [1, 5, 9]


def test_undefined_metrics_are_not_zero():
    records, family = scored(np.eye(2)[[0, 0]], [0, 0])
    assert math.isnan(family.metric("accuracy")(records, np.zeros(2)))
    assert summarize(records, family, [family.metric("roc_auc")], [])["metrics"] == {
        "roc_auc": None
    }


def test_top5_needs_more_than_five_classes():
    assert "top5_accuracy" in [each.name for each in classification("abcdef").metrics()]
    assert "top5_accuracy" not in [each.name for each in classification("abcde").metrics()]
    with pytest.raises(UsageError, match="always 1"):
        classification("abcde").metric("top5_accuracy")
