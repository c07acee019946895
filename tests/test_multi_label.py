"""Multi-label classification, against scikit-learn and the GoEmotions references."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

import trackeval
from tests.kit import transformers as tiny
from tests.kit.project import cli_json, imported
from tests.kit.references import expected, reference_weights, weighted

NAMES = ["very good", "bad", "odd, or worse", "calm"]
METRICS = ("f1_micro", "f1_macro", "exact_match", "average_precision", "roc_auc", "loss")
THEIRS = {
    "exact_match": "subset_accuracy",
    "average_precision": "average_precision_macro",
    "roc_auc": "roc_auc_macro",
}


def of_logits(truth, logits, model=None, **options):
    data = [
        (torch.tensor(x, dtype=torch.float32), torch.tensor(y))
        for x, y in zip(logits, truth, strict=True)
    ]
    return trackeval.evaluate(
        model or torch.nn.Identity(), data, task="multi-label", track=None, **options
    )


def by_scikit_learn(truth, logits):
    present = truth.any(0)
    values = (
        metrics.f1_score(truth, logits > 0, average="micro"),
        metrics.f1_score(truth, logits > 0, average="macro", zero_division=0),
        metrics.accuracy_score(truth, logits > 0),
        metrics.average_precision_score(truth[:, present], logits[:, present]),
        metrics.roc_auc_score(truth[:, present], logits[:, present]),
        metrics.log_loss(truth.ravel(), 1 / (1 + np.exp(-logits.ravel()))),
    )
    return pytest.approx(dict(zip(METRICS, values, strict=True)), abs=1e-5)


def tied(seed):
    random = np.random.default_rng(seed)
    truth = (random.random((80, 4)) < [0.5, 0.3, 0.1, 0]).astype(int)
    return truth, (2 * truth - 1 + random.normal(size=truth.shape)).round() + 0.5


@pytest.mark.parametrize("model", [torch.nn.Identity(), torch.nn.Sigmoid(), torch.nn.LogSigmoid()])
def test_ties_draws_and_a_label_with_no_sample(model):
    truth, logits = tied(0)
    run, weights = of_logits(truth, logits, model), np.random.default_rng(0).integers(3, size=80)
    assert run.metrics == by_scikit_learn(truth, logits)
    drawn = dict(zip(METRICS, weighted(run, weights, *METRICS), strict=True))
    assert drawn == by_scikit_learn(truth.repeat(weights, 0), logits.repeat(weights, 0))


def test_a_threshold_is_fitted_over_all_labels():
    truth, logits = tied(1)
    run = of_logits(truth, logits, overrides=["evaluate.threshold={recall: 0.95}"])
    _, recalls, cuts = metrics.precision_recall_curve(truth.ravel(), logits.ravel())
    said = logits >= cuts[recalls[:-1] >= 0.95].max()
    assert run.metrics["f1_micro"] == pytest.approx(metrics.f1_score(truth, said, average="micro"))
    assert (said != (logits > 0)).any()


@pytest.mark.parametrize("head", ["head-a", "head-b"])
def test_goemotions_stored_logits(shared, head):
    folder = shared / "tasks/goemotions"
    table = pd.read_csv(folder / "test.tsv", sep="\t", names=["text", "labels", "id"])
    logits = pd.read_csv(folder / f"reference/{head}.csv", index_col="id")
    data = [
        {
            "id": row.id,
            "input": torch.tensor(logits.loc[row.id].values),
            "labels": row.labels.split(","),
        }
        for row in table.itertuples()
    ]
    run = trackeval.evaluate(
        torch.nn.Identity(), data, task="multi-label", classes=list(logits), track=None
    )

    known, names = expected(folder)[head], [THEIRS.get(name, name) for name in METRICS]
    assert list(run.metrics.values()) == pytest.approx([known[name] for name in names], abs=1e-5)
    drawn = weighted(run, reference_weights(folder, run), *METRICS)
    assert drawn == pytest.approx([known["resampled"][name] for name in names], abs=1e-5)


def test_every_way_to_write_labels_is_one_data_set():
    options = {"id2label": dict(enumerate(NAMES)), "problem_type": "multi_label_classification"}
    model = tiny.save("model", "BertForSequenceClassification", **options)
    truth, random = tied(0)[0], np.random.default_rng(0)
    texts = [tiny.sentence(random) for _ in truth]
    with torch.no_grad():
        logits = model(**tiny.tokenizer()(texts, padding=True, return_tensors="pt")).logits.numpy()
    named = [np.array(NAMES)[row > 0] for row in truth]
    ways = [
        {"labels": [json.dumps(each.tolist()) for each in named]},
        {"labels": [str(each.tolist()) for each in named]},
        {"labels": list(map(str, named))},
        {"labels": ["|".join(each) for each in named]},
        {"labels": [",".join(map(str, np.flatnonzero(row))) for row in truth]},
        {"labels": [str(row.astype(float)) for row in truth]},
        dict(reversed(list(zip(NAMES, truth.T, strict=True)))),
    ]
    digests = set()
    for way in ways:
        pd.DataFrame({"text": texts} | way).to_csv("a.csv", index=False)
        run = trackeval.run(None, ["track=none"], checkpoint="model", data="a.csv")
        assert run.metrics == by_scikit_learn(truth, logits.astype(float))
        digests.add(run.to_dict()["data"]["digest"])
    assert len(digests) == 1

    pd.DataFrame({"text": ["w1", "w2"], "labels": ["bad", "bad|sad"]}).to_csv("a.csv", index=False)
    error = cli_json("run", "--checkpoint", "model", "--data", "a.csv", code=1)["error"]
    assert "a.csv, line 3: has the label 'sad'" in error


def test_imported_lists():
    rows = [(1, "a;b", "a"), (2, "", "b"), (3, "c", "c")]
    run = imported("run", rows, "id,labels,prediction", "task=multi-label")
    assert run.metrics == pytest.approx(
        {"f1_micro": 2 / 3, "f1_macro": 2 / 3, "exact_match": 1 / 3}
    )
