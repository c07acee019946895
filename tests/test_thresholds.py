"""Two classes: the positive one's metrics, its threshold and its curves, against scikit-learn."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics as reference

import trackeval
from tests.kit.backends import only
from tests.kit.project import cli, cli_json, imported, paint, write_policy, wrong_usage
from tests.kit.scoring import fit

NET = """
import torch

class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 2)

    def forward(self, images):
        return super().forward(images.mean((2, 3)))
"""
PIPELINE = """
load: {checkpoint: model.pt, architecture: net.py:Net}
data:
  classes: [healthy, sick]
  preprocess: {resize: none, mean: 0, std: 1}
sets:
  test: {source: test}
  tune: {source: tune}
track: none
"""
FITTED = "evaluate.threshold={fpr: 0.1, fit_on: tune}"


def save(name, slope, offset):
    weight = torch.tensor([[0, 0, 0], [slope, 0.0, 0]])
    torch.save({"weight": weight, "bias": torch.tensor([0, offset])}, name)


@pytest.fixture
def sets():
    """For each set: its files, whether each is sick, and the model's probability of that."""
    Path("net.py").write_text(NET)
    Path("p.yaml").write_text(PIPELINE)
    save("model.pt", 10, -5.0)
    random, found = np.random.default_rng(0), {}
    for name in ("test", "tune"):
        sick = random.random(120) < 0.3
        red = random.normal(100 + 50 * sick, 35).clip(0, 255).astype(int)
        files = [Path(name, ("healthy", "sick")[int(s)], f"{n}.png") for n, s in enumerate(sick)]
        for file, value in zip(files, red, strict=True):
            paint(file, (value, 0, 0))
        found[name] = files, sick, expit(10 * red / 255 - 5)
    return found


def expected(truth, chances, threshold):
    said = chances >= threshold
    return {
        "accuracy": reference.accuracy_score(truth, said),
        "recall": reference.recall_score(truth, said),
        "precision": reference.precision_score(truth, said),
        "f1": reference.f1_score(truth, said),
        "fpr": 1 - reference.recall_score(~truth, ~said),
        "average_precision": reference.average_precision_score(truth, chances),
        "roc_auc": reference.roc_auc_score(truth, chances),
    }


def assert_scores(shown, *arguments):
    wanted = expected(*arguments)
    assert {name: shown["metrics"][name] for name in wanted} == pytest.approx(wanted)


@pytest.mark.parametrize("positive", ["sick", "healthy"])
def test_a_given_threshold_is_on_the_positive_class(sets, positive):
    _, sick, chances = sets["test"]
    truth, chances = (sick, chances) if positive == "sick" else (~sick, 1 - chances)
    named = [] if positive == "sick" else ["data.positive=healthy"]
    shown = cli_json("run", "p.yaml", "--data", "test", "evaluate.threshold=0.3", *named)
    assert_scores(shown, truth, chances, 0.3)
    assert (shown["model"]["recipe"]["threshold"], shown["model"]["recipe"]["positive"]) == (
        0.3,
        positive,
    )


def test_a_threshold_is_fitted_on_one_set_and_applied_to_the_others(sets):
    rates, _, thresholds = reference.roc_curve(*sets["tune"][1:], drop_intermediate=False)
    threshold = thresholds[rates <= 0.1][-1]

    shown = cli_json("run", "p.yaml", FITTED, "--out", "out")["sets"]

    for name, (_, sick, chances) in sets.items():
        assert shown[name]["threshold"]["value"] == pytest.approx(threshold, abs=2e-6)
        assert shown[name]["threshold"]["in_sample"] == (name == "tune")
        assert_scores(shown[name], sick, chances, threshold)
    assert shown["test"]["model"]["recipe_digest"] == shown["tune"]["model"]["recipe_digest"]
    assert "these very samples" in shown["tune"]["warnings"][0] and not shown["test"]["warnings"]
    assert "on the set tune" in cli("show", "out").stdout
    assert cli_json("run", "p.yaml", FITTED, "--out", "out", "--resume")["sets"] == shown

    files, _, chances = sets["tune"]
    answers = trackeval.load("out", allow_code=True).predict(files)
    assert [each["label"] == "sick" for each in answers] == list(chances >= threshold)
    own = np.where(chances >= threshold, chances, 1 - chances)
    assert [each["confidence"] for each in answers] == pytest.approx(own, abs=1e-5)


@given(
    st.lists(st.tuples(st.booleans(), st.integers(0, 12)), min_size=2, max_size=40),
    st.sampled_from(["fpr", "recall", "precision"]),
    st.sampled_from([0, 0.1, 0.5, 0.75, 1]),
)
def test_a_fitted_threshold_decides_as_scikit_learns(rows, rate, target):
    truth, levels = np.array([(True, 5), (False, 5), *rows]).T
    truth, chances = truth.astype(bool), levels / 12
    value, warning = fit(chances, truth, rate, target)

    fpr, recall, cuts = reference.roc_curve(truth, chances, drop_intermediate=False)
    precision, _, rising = reference.precision_recall_curve(truth, chances)
    meeting = {
        "fpr": cuts[fpr <= target][::-1],
        "recall": cuts[1:][recall[1:] >= target],
        "precision": rising[precision[:-1] >= target],
    }[rate]
    if len(meeting):
        assert list(chances >= value) == list(chances >= meeting[0])
    assert bool(warning) == (not len(meeting) or np.isinf(meeting[0]))


def test_the_curves_are_scikit_learns_with_the_operating_point(sets):
    _, sick, chances = sets["test"]
    cli("run", "p.yaml", "--data", "test", "evaluate.threshold=0.3", "--out", "out")
    panels = {
        each["name"]: each for each in json.loads(Path("out/panels.json").read_text())["panels"]
    }
    at = expected(sick, chances, 0.3)

    fpr, recall, _ = reference.roc_curve(sick, chances, drop_intermediate=False)
    np.testing.assert_allclose(np.array(panels["roc"]["points"])[:, :2].T, [fpr, recall])
    precision, recall, _ = reference.precision_recall_curve(sick, chances)
    points = np.array(panels["precision_recall"]["points"])[::-1, :2].T
    np.testing.assert_allclose(points, [recall, precision])
    assert panels["roc"]["marked"] == pytest.approx([at["fpr"], at["recall"]])
    assert panels["precision_recall"]["marked"] == pytest.approx([at["recall"], at["precision"]])


@pytest.mark.slow
@only("mlflow-sqlite")
def test_each_model_is_registered_served_and_judged_at_its_own_threshold(sets, backend):
    import mlflow
    import pandas as pd

    alias = backend.alias("champion")
    policy = write_policy(
        {"metric": "recall", "min": 0.1},
        {"metric": "recall", "max_regression": 0, "method": "point"},
    )
    old = cli_json("run", "p.yaml", FITTED, "sets.test=null", "--out", "old")["sets"]["tune"]
    assert (
        cli_json("promote", "old", "--to", alias, "--policy", policy)["load_check"]["result"]
        == "reproduced"
    )
    files, _, chances = sets["tune"]
    served = mlflow.pyfunc.load_model(backend.download(0))
    labels = served.predict(pd.DataFrame({"image": [file.read_bytes() for file in files]}))["label"]
    assert list(labels == "sick") == list(chances >= old["threshold"]["value"])

    save("shifted.pt", 10, -8.0)  # The same order of samples, so the same decisions once fitted.
    cli("run", "p.yaml", FITTED, "--checkpoint", "shifted.pt", "--out", "new")
    found = cli_json(
        "promote", "new", "--to", alias, "--policy", policy, "--reevaluate", "p.yaml", FITTED
    )

    assert [check["difference"] for check in found["checks"][2:]] == [0, 0]
    assert "threshold" in [each["name"] for each in found["differences"]]


def test_a_baseline_with_the_classes_in_the_other_order_is_judged_on_the_same_class(sets):
    state = torch.load("model.pt")
    torch.save({name: value.flip(0) for name, value in state.items()}, "flipped.pt")
    cli("run", "p.yaml", "--data", "test", "--out", "new")
    cli(
        "run",
        "p.yaml",
        "--data",
        "test",
        "--checkpoint",
        "flipped.pt",
        "data.classes=[sick, healthy]",
        "--out",
        "old",
    )
    changes = trackeval.compare("old", "new").metrics
    assert {name: each["difference"] for name, each in changes.items()} == pytest.approx(
        dict.fromkeys(changes, 0)
    )


def test_an_import_has_the_positive_classs_metrics():
    rows = [(1, "ham", "ham", 0.1), (2, "ham", "spam", 0.6), (3, "spam", "spam", 0.9)]
    header = "id,label,prediction,score"
    assert imported("a", rows, header).metrics["precision"] == 0.5
    assert imported("b", rows, header, "data.positive=ham").metrics["recall"] == 0.5


def test_a_threshold_that_cannot_apply_is_named(sets, project):
    with wrong_usage("two classes, but this one has 3"):
        project.run("evaluate.threshold=0.3")
    for wrong in ("30", "{fpr: 0.1, recall: 0.9}"):
        with wrong_usage("a probability, or one of"):
            project.run(f"evaluate.threshold={wrong}")
    Path("net.py").write_text(NET)
    save("model.pt", 1, 0.0)
    with wrong_usage("Did you mean 'sick'"):
        trackeval.run("p.yaml", ["data.positive=sik"])
