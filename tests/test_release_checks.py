"""Classes, relative margins, crossed slices, broken samples, latency, and shared samples."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support

import trackeval
from tests.kit.project import (
    cli,
    cli_json,
    imported,
    paint,
    paired_runs,
    weights,
    write_policy,
    wrong_usage,
)
from tests.kit.scoring import tango

FLOOR = {"metric": "accuracy", "min": 0.1}
SLOW = """
import time, torch

class Net(torch.nn.Module):
    def __init__(self, ms=0):
        super().__init__()
        self.head, self.ms = torch.nn.Linear(3, 3), ms

    def forward(self, images):
        open("calls", "a").write(f"{self.ms} {len(images)}\\n")
        time.sleep(self.ms / 1000)
        return self.head(images.mean((2, 3)))

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, row):
        time.sleep(0.2)
        return torch.full((3, 2, 2), row / 4), 0
"""


def gate(*checks, baseline="old"):
    return trackeval.gate("new", {"checks": list(checks)}, baseline=baseline)


@pytest.fixture
def three_classes():
    """The new model takes a fifth of the cats for dogs. Returns the labels and both predictions."""
    random, names = np.random.default_rng(0), np.array(["cat", "dog", "fox"])
    labels = np.arange(3000) % 3
    old = np.where(random.random(3000) < 0.9, labels, random.integers(3, size=3000))
    new = np.where((labels == 0) & (np.arange(3000) < 600), 1, old)
    sites = np.where(np.arange(3000) < 600, "north", "south")
    for name, said in (("old", old), ("new", new)):
        rows = zip(range(3000), names[labels], names[said], sites, strict=True)
        imported(name, rows, "id,label,prediction,site")
    return labels, old, new


@pytest.mark.parametrize(
    ("metric", "failing"), [("precision", ["dog"]), ("recall", ["cat"]), ("f1", ["cat", "dog"])]
)
def test_each_class_has_scikit_learns_value(three_classes, metric, failing):
    labels, old, new = three_classes
    place = ("precision", "recall", "f1").index(metric)

    (check,) = gate({"metric": metric, "per_class": True, "max_regression": 0.04}).checks

    for side, said in (("baseline", old), ("candidate", new)):
        wanted = precision_recall_fscore_support(labels, said)[place]
        assert [each[side] for each in check["values"]] == pytest.approx(wanted)
    assert [each["value"] for each in check["values"] if each["verdict"] != "pass"] == failing
    assert check["verdict"] == "fail"


def test_a_list_of_classes(three_classes):
    labels, old, new = three_classes
    rule = {"metric": "recall", "max_regression": 0.04}
    assert gate(rule | {"per_class": ["dog", "fox"]}).passed
    (check,) = gate(rule | {"per_class": ["cat"]}).checks
    broken = ((old == 0) & (new != 0) & (labels == 0)).sum()
    assert check["interval"] == pytest.approx(tango(0, broken, 1000, 0.95))
    absent = gate(rule | {"per_class": ["wolf"]})
    assert absent.verdict == "fail" and "class wolf" in absent.checks[0]["reason"]
    with wrong_usage("per_class: true"):
        gate(rule)
    with wrong_usage("per_class takes recall"):
        gate(FLOOR | {"per_class": True})


def test_each_combination_of_several_columns(three_classes):
    (check,) = gate({"metric": "accuracy", "slice": ["site", "label"], "min": 0.7}).checks
    assert (check["value"], check["candidate"], check["samples"]) == ("north, cat", 0, 200)
    assert [each["verdict"] for each in check["values"]] == ["fail"] + ["pass"] * 5


def test_a_relative_margin_is_a_share_of_the_baselines_value():
    paired_runs(500, 520, 2000)  # From 0.75 to 0.74.
    rule = {"metric": "accuracy", "method": "point"}
    assert gate(rule | {"max_regression": 0.012}).passed
    found = gate(
        rule | {"max_relative_regression": 0.012}, rule | {"max_relative_regression": 0.014}
    )
    assert [(c["verdict"], c["margin"]) for c in found.checks] == [
        ("fail", pytest.approx(0.009)),
        ("pass", pytest.approx(0.0105)),
    ]
    (unsure,) = gate({"metric": "accuracy", "max_relative_regression": 0.02}).checks
    assert gate(
        {"metric": "accuracy", "max_relative_regression": unsure["margin_that_would_pass"]}
    ).passed


@pytest.mark.parametrize("key", ["max_regression", "max_relative_regression", "min_improvement"])
def test_a_percentage_is_an_error_that_offers_both_meanings(key):
    paired_runs(0, 0, 4)
    Path("policy.yaml").write_text(f"checks:\n  - metric: accuracy\n    {key}: 2%\n")
    with wrong_usage(
        "line 3.*`max_regression: 0.02` for 2 points, or `max_relative_regression: 0.02`"
    ):
        trackeval.gate("new", "policy.yaml", baseline="old")


def test_broken_counts_what_only_the_baseline_gets_right():
    paired_runs(30, 2, 100)
    rule = {"metric": "broken", "max": 0}
    (check,) = gate(rule).checks
    assert (check["verdict"], check["candidate"], check["examples"]) == ("fail", 2, ["30", "31"])
    assert gate(rule | {"max": 2}).passed and gate(rule | {"max": 1, "slice": "label"}).passed
    arguments = ("gate", "new", "--policy", write_policy(rule))
    assert "broken is 2, but" in cli(*arguments, "--baseline", "old", code=3).stdout
    cli(*arguments, code=2)
    assert "must decide" in cli(*arguments, "--allow-no-baseline", code=2).stderr


@pytest.fixture
def timed(project, monkeypatch):
    monkeypatch.setattr("trackeval.engine.latency._SECONDS", 0)
    Path("net.py").write_text(SLOW)
    return lambda ms, *more, **options: project.run(
        f"load.args.ms={ms}", "evaluate.latency=true", *more, **options
    )


def calls():
    return [tuple(map(int, line.split())) for line in Path("calls").read_text().splitlines()]


@pytest.mark.usefixtures("no_gpu")
def test_latency_is_of_single_samples_that_have_been_read(timed):
    run = timed(5, "data.preprocess={}", data="net.py:Rows", out="new")

    assert 5 <= run.metrics["latency_p50_ms"] <= run.metrics["latency_p95_ms"]
    assert run.metrics["latency_p50_ms"] < 200  # The time that reading one takes.
    latency = run.to_dict()["latency"]
    assert calls()[-latency["calls"] - 10 :] == [(5, 1)] * (latency["calls"] + 10)
    assert latency["hardware"]["device"] == "cpu" and latency["hardware"]["cpu"]
    limits = [{"metric": "latency_p95_ms", "max": most} for most in (4, 60_000)]
    assert [check["verdict"] for check in gate(*limits, baseline=None).checks] == ["fail", "pass"]
    assert cli_json("summarize", "new")["metrics"] == run.metrics


def test_a_limit_on_the_latency_of_a_run_that_was_not_timed_fails(project):
    found = trackeval.gate(project.run(), {"checks": [{"metric": "latency_p50_ms", "max": 1e9}]})
    assert found.verdict == "fail" and "evaluate.latency" in found.checks[0]["reason"]


def test_a_margin_on_latency_decides_only_if_both_were_timed_in_turns(timed, project):
    timed(1, out="old")
    timed(40, out="new")
    policy = write_policy({"metric": "latency_p50_ms", "max_regression": 5})

    apart = cli_json("gate", "new", "--baseline", "old", "--policy", policy, code=4)
    assert "--reevaluate" in apart["checks"][0]["reason"]
    again = ("--policy", policy, "--reevaluate", project.pipeline)
    cli("gate", "new", "--baseline", "old", *again, code=3)
    assert [ms for ms, _ in calls()[-80:]] == [1, 40, 40, 1] * 20
    cli("gate", "old", "--baseline", "new", *again)


def test_compare_takes_the_shared_samples_if_asked_and_a_gate_never(project):
    project.run(out="old")
    Path("val/green/0.png").unlink()
    paint(Path("val/green/1.png"), (0, 250, 0))
    for number in (7, 8):
        paint(Path(f"val/red/{number}.png"), "red")
    project.run(checkpoint=project.save(weights(0), "red.pt"), out="new")

    cli("compare", "old", "new", code=1)
    done = cli("compare", "old", "new", "--shared", "--json")

    (found,) = json.loads(done.stdout)["comparisons"]
    assert (found["samples"], found["left_out"]) == (8, {"baseline": 2, "candidate": 3})
    accuracy = found["metrics"]["accuracy"]
    assert (accuracy["baseline"], accuracy["candidate"]) == (7 / 8, 4 / 8)
    assert "Left out: 2" in trackeval.compare("old", "new", shared=True).notes[0]
    cli("gate", "new", "--baseline", "old", "--policy", write_policy(FLOOR), "--shared", code=2)
