"""Custom tasks, metrics, data sets and callbacks."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn import metrics as sk
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression

import trackeval
from tests.kit.project import PIPELINES, cli, cli_json, journal_steps, manifest_of, write_policy
from trackeval import Metric, TrackevalError

OWN = """
import numpy as np
from PIL import Image
from trackeval import Metric

up, down = {"higher_is_better": True}, {"higher_is_better": False}
sure = Metric("sure", ["confidence"], per_sample=lambda r: r["confidence"] > 0.7,
              bounds=(0, 1), **up)
worst = Metric("worst_loss", ["loss"], compute=lambda r, w: r["loss"][w > 0].max(), **down)
broken = Metric("broken", ["loss"], per_sample=lambda r: np.log(r["loss"] - 1), **down)
lost = Metric.mean("lost", "no_such_column", **down)
twin = Metric.mean("accuracy", "loss", **down)

def mistakes(step):
    assert step.outputs.shape == (len(step.inputs), 3)
    for row in np.flatnonzero(step.records["label"] != step.records["prediction"]):
        pixels = step.inputs[row].permute(1, 2, 0).numpy()
        step.attach(step.records["id"][row], Image.fromarray(pixels))

def endless():
    import itertools, torch
    for n in itertools.count():
        yield torch.eye(3)[n % 3].view(3, 1, 1), n % 2
"""


@pytest.fixture
def own(project):
    Path("own.py").write_text(OWN)
    return project


def test_the_regression_example_goes_through_run_gate_and_report():
    assert len((PIPELINES / "regression.py").read_text().splitlines()) < 40
    runpy.run_path(str(PIPELINES / "regression.py"), run_name="__main__")
    torch.save({"weight": torch.zeros(1, 10), "bias": torch.tensor([100.0])}, "constant.pt")
    for name in ("regression", "constant"):
        cli(
            "run",
            PIPELINES / "regression.yaml",
            "--checkpoint",
            f"{name}.pt",
            "--out",
            name,
            "track=none",
        )

    inputs, targets = load_diabetes(return_X_y=True)
    truth, predicted = (
        targets[250:],
        LinearRegression().fit(inputs[:250], targets[:250]).predict(inputs[250:]),
    )
    shown = cli_json("show", "regression")
    expected = {
        "mae": sk.mean_absolute_error(truth, predicted),
        "rmse": sk.root_mean_squared_error(truth, predicted),
    }
    assert shown["metrics"] == pytest.approx(expected, rel=1e-4)
    assert all(
        low < shown["metrics"][name] < high for name, (low, high) in shown["intervals"].items()
    )
    older = inputs[250:, 0] > 0
    assert shown["slices"]["age"]["older"]["metrics"]["rmse"] == pytest.approx(
        sk.root_mean_squared_error(truth[older], predicted[older]), rel=1e-4
    )
    assert journal_steps("regression")[-1]["metrics"]["running_mae"] == pytest.approx(
        shown["metrics"]["mae"]
    )

    policy = write_policy(
        {"metric": "rmse", "max": 60},
        {"metric": "mae", "min_improvement": 5},
        {"metric": f"{PIPELINES}/regression.py:rmse", "max_regression": 1, "slice": "age"},
    )
    assert [
        c["metric"]
        for c in cli_json("gate", "regression", "--baseline", "constant", "--policy", policy)[
            "checks"
        ]
    ] == ["rmse", "mae", "rmse"]
    arguments = ("constant", "--baseline", "regression", "--policy", policy)
    assert [c["verdict"] for c in cli_json("gate", *arguments, code=3)["checks"]] == ["fail"] * 3
    cli("report", *arguments, "--out", "r.html")
    assert f">100 (mae {truth.max() - 100:.4g})" in Path("r.html").read_text()
    write_policy({"metric": "rmse", "max_regression": 1})
    assert cli_json("gate", *arguments, code=3)["checks"][0]["method"] == "bootstrap"
    write_policy({"metric": "rmse", "max_regression": 1, "slice": "age"})
    assert "needs its code" in cli("gate", *arguments, code=2).stderr


def test_custom_metrics_on_a_built_in_task_need_no_code_later(own):
    run = own.run("summarize.metrics=[accuracy, own.py:sure]", "summarize.slices=label")
    later = cli_json("summarize", run.path, "summarize.metrics=[own.py:worst]")
    Path("own.py").unlink()

    assert run.metrics == {"accuracy": 0.9, "sure": 1.0}
    assert later["metrics"]["worst_loss"] == pytest.approx(np.log(np.exp(2) + 2))
    verdict = trackeval.gate(
        run, {"checks": [{"metric": "sure", "max_regression": 0.3}]}, baseline=run
    )
    assert verdict.passed and verdict.checks[0]["method"] == "tango"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("broken", r"nan for sample blue/0\.png"),
        ("lost", "reads 'no_such_column'"),
        ("twin", "is taken"),
        ("np", "Make it a trackeval.Metric"),
    ],
)
def test_a_faulty_metric_is_named(own, name, message):
    with pytest.raises(TrackevalError, match=message):
        own.run(f"summarize.metrics=[own.py:{name}]")


def test_a_callbacks_images_reach_the_report_and_the_tracker(own, wandb_server):
    run = own.run("evaluate.callbacks=[own.py:mistakes]", "evaluate.batch_size=4", "track=wandb")

    assert manifest_of(run)["pictures"] == [
        {"name": "red/odd.png", "step": 2, "thumbnail": "media/picture-000.png"}
    ]
    assert "Attached images" in (run.path / "report.html").read_text()
    assert (run.path / "media/picture-000.png").read_bytes() in wandb_server.files.values()
    assert "pictures" in json.loads(wandb_server.runs[run.id]["summaryMetrics"])


def test_a_stream_is_bounded_by_the_limit_and_is_then_complete(own):
    run = own.run(
        "data.limit=12", "data.preprocess={}", "evaluate.batch_size=5", data="own.py:endless"
    )
    assert (run.status, run.samples, run.metrics["accuracy"]) == ("complete", 12, 4 / 12)
    with pytest.raises(TrackevalError, match="no effect"):
        own.run("data.limit=12", data="own.py:endless")


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda model, batch: {"error": model(batch[0]).mean()}, "no batch means"),
        (lambda model, batch: {"error": batch[1] / 0}, "not finite"),
        (lambda model, batch: model(batch[0]), "must return a mapping"),
    ],
)
def test_a_faulty_task_is_named(score, message):
    task = type(
        "Faulty",
        (),
        {"metrics": [Metric.mean("error", higher_is_better=False)], "score": staticmethod(score)},
    )
    with pytest.raises(TrackevalError, match=message):
        trackeval.evaluate(torch.nn.Linear(2, 1), [(torch.ones(2), 1.0)] * 4, task=task, track=None)


def test_a_task_that_broadcasts_across_its_batch_is_refused():
    class Broadcasting:
        metrics = (Metric.mean("error", higher_is_better=False),)

        def score(self, model, batch):
            return {"error": model(batch[0]) - batch[1]}  # [n, 1] less [n] is [n, n].

    data = [(torch.tensor([3.0 * n]), float(n)) for n in range(4)]
    with pytest.raises(trackeval.TrackevalError, match=r"shape \[4, 4\] for 4 samples"):
        trackeval.evaluate(torch.nn.Identity(), data, task=Broadcasting(), track=None)
