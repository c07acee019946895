"""`run --policy`, and ending a run that the whole data would fail."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import trackeval
from benchmarks import gate_in_use as simulated
from tests.kit.backends import only
from tests.kit.processes import command, ended, forked
from tests.kit.project import cli, cli_json, journal_steps, paint, weights, write_policy
from tests.kit.scoring import MeanBelow

SAMPLES = 3000
CODE = f"""
import os, torch

class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(2, 2, bias=False)

    def forward(self, x, **_):
        return super().forward(x)

def rows():
    return [
        {{"x": torch.tensor([1 - (n + 0.5) / {SAMPLES}, 1]) * (n % 2 * 2 - 1), "label": n % 2,
          "clip": n // 10}}
        for n in range({SAMPLES})
    ]

def stream():
    yield from rows()

def interrupt(step):
    if step.index == 2:
        raise KeyboardInterrupt
"""
PIPELINE = """
task: classification
load: {checkpoint: 0.1.pt, architecture: line.py:Net}
data: {source: line.py:rows}
evaluate: {batch_size: 20}
track: none
"""
MARGIN = {"metric": "accuracy", "max_regression": 0.01}
EARLY = ("--baseline", "old", "--policy", "policy.yaml", "--stop-early")


@pytest.fixture
def line():
    """The model `P.pt` is wrong on the last share P of the samples, so a prefix flatters it."""
    Path("line.py").write_text(CODE)
    Path("line.yaml").write_text(PIPELINE)
    for wrong in (0.09, 0.1, 0.2, 0.3):
        torch.save({"weight": torch.tensor([[0, 0], [1, -wrong]])}, f"{wrong}.pt")
    write_policy({"metric": "accuracy", "min": 0.5}, MARGIN)
    return trackeval.run("line.yaml", out="old")


def run(wrong, *arguments, code=0):
    return cli_json("run", "line.yaml", "--checkpoint", f"{wrong}.pt", *arguments, code=code)


def records(folder):
    return trackeval.open_run(folder).records().drop_columns("step")


def test_run_gates_with_the_gates_exit_code(line):
    whole = run(0.2, *EARLY[:-1], "--out", "new", code=3)
    assert (whole["status"], whole["samples"]) == ("complete", SAMPLES)
    assert whole["gate"] == cli_json("gate", "new", *EARLY[:-1], code=3)
    assert "--policy" in run(0.2, "--stop-early", code=2)["error"]
    assert "--baseline" in run(0.2, "--policy", "policy.yaml", code=2)["error"]
    run(0.2, "--policy", "policy.yaml", "--baseline", "absent", "--out", "never", code=1)
    assert not Path("never").exists()


def test_a_worse_model_is_stopped_never_passes_and_can_be_scored_to_the_end(line):
    stopped = run(0.2, *EARLY, "--out", "new", code=3)

    assert (stopped["status"], stopped["metrics"], stopped["gate"]["verdict"]) == (
        "stopped",
        {},
        "fail",
    )
    assert stopped["samples"] == len(records("new")) < SAMPLES / 5
    assert [check["verdict"] for check in stopped["gate"]["checks"]] == ["skipped", "fail"]
    assert "is stopped" in cli_json("gate", "new", *EARLY[:-1], code=1)["error"]
    assert "stopped" in cli("show", "new").stdout
    assert run(0.2, *EARLY, "--out", "new", "--resume", code=3)["samples"] == stopped["samples"]

    whole = run(0.2, "--out", "new", "--resume")
    assert (whole["status"], whole["metrics"]["accuracy"]) == ("complete", 0.8)
    assert "stopped" not in whole and len(journal_steps("new")) == SAMPLES / 20
    run(0.2, "--out", "plain")
    assert records("new").equals(records("plain"))


def test_a_run_that_goes_to_the_end_has_the_same_records(line):
    early, plain = run(0.09, *EARLY, "--out", "early"), run(0.09, *EARLY[:-1], "--out", "plain")
    assert records("early").equals(records("plain"))
    assert early["gate"]["checks"] == plain["gate"]["checks"]
    assert [early[n] for n in ("metrics", "intervals", "data")] == [
        plain[n] for n in ("metrics", "intervals", "data")
    ]
    assert len(list(Path("early/records").iterdir())) == 1


def test_an_interrupted_run_stops_where_it_would_have(line):
    expected = run(0.2, *EARLY, code=3)["samples"]
    run(0.2, *EARLY, "evaluate.callbacks=line.py:interrupt", "--out", "new", code=130)
    assert run(0.2, *EARLY, "--out", "new", "--resume", code=3)["samples"] == expected > 60


@pytest.mark.slow
@pytest.mark.usefixtures("no_gpu")
def test_several_processes_stop_at_the_same_sample_and_finish_alike(line):
    expected = run(0.2, *EARLY, code=3)["samples"]
    for wrong, code, samples in ((0.2, 3, expected), (0.1, 0, SAMPLES)):
        words = ("run", "line.yaml", "--checkpoint", f"{wrong}.pt", *EARLY, "--json")
        with forked(command, *words, "evaluate.parallel.processes=3", "--out", wrong) as process:
            assert ended(process) == code
        assert json.loads(Path("stdout.txt").read_text())["samples"] == samples
    assert records("0.1").equals(records("old"))


def test_groups_make_it_wait_for_a_failure_that_holds_for_groups(line):
    write_policy(MARGIN | {"max_regression": 0.08})
    assert run(0.2, *EARLY, code=3)["gate"]["verdict"] == "fail"
    write_policy(MARGIN | {"max_regression": 0.08}, group="clip")
    assert run(0.2, *EARLY, code=4)["status"] == "complete"
    assert run(0.3, *EARLY, code=3)["status"] == "stopped"


def test_a_floor_stops_a_run_without_a_baseline(line):
    policy = write_policy({"metric": "accuracy", "min": 0.85})
    assert run(0.3, "--policy", policy, "--stop-early", code=3)["samples"] < SAMPLES / 5


@pytest.mark.parametrize(
    ("check", "override", "why"),
    [
        (MARGIN, "data.source=line.py:stream", "random order"),
        ({"metric": "f1_macro", "max_regression": 0.01}, "name=macro", "mean with bounds"),
    ],
)
def test_where_it_cannot_stop_it_says_so_and_goes_to_the_end(line, check, override, why):
    write_policy(check)
    done = cli("run", "line.yaml", "--checkpoint", "0.3.pt", override, *EARLY, "--json", code=3)
    assert why in done.stderr and json.loads(done.stdout)["status"] == "complete"


def test_class_folders_are_taken_in_random_order(project):
    for colour in ("red", "green", "blue"):
        for number in range(3, 150):
            paint(Path(f"val/{colour}/{number}.png"), colour)
    project.run(out="old")
    project.save(weights() | {"head.bias": torch.tensor([-9.0, 0, 0])})  # Red's folder is last.
    write_policy(MARGIN)
    stopped = cli_json("run", project.pipeline, "evaluate.batch_size=10", *EARLY, code=3)
    assert stopped["status"] == "stopped" and stopped["samples"] < 150


@pytest.mark.slow
@only("mlflow-server")
def test_a_stopped_run_is_tracked_as_such_and_not_registered(line, backend):
    stopped = run(0.3, *EARLY, *backend.track, f"register.model={backend.model}", code=3)
    remote = backend.client.get_run(backend.runs()[0])
    assert (remote.info.status, backend.count_versions()) == ("KILLED", 0)
    assert "accuracy" not in remote.data.metrics and stopped["trackers"]["mlflow"]["synced"]


def test_a_sweep_drops_the_checkpoints_that_cannot_be_the_best(line):
    arguments = ("sweep", "line.yaml", "0.3.pt", "0.1.pt", "0.2.pt", "--out", "sweep")
    shown = cli_json(*arguments, "--stop-early")

    board = [
        (Path(each["path"]).name, each["status"], each["rank"]) for each in shown["leaderboard"]
    ]
    assert board == [("0.1", "complete", 1), ("0.2", "stopped", None), ("0.3", "stopped", None)]
    assert sum(each["samples"] for each in shown["runs"]) < 1.3 * SAMPLES
    assert records("sweep/0.1").equals(records("old"))
    assert (
        trackeval.gate(
            "sweep/0.1", {"candidates": "auto", "checks": [MARGIN]}, baseline="old"
        ).candidates
        == 3
    )
    assert "cannot be the best" in cli(*arguments, "--stop-early").stdout
    assert [each["rank"] for each in cli_json(*arguments)["leaderboard"]] == [1, 2, 3]


@given(st.lists(st.sampled_from([-1.0, 0.0, 1.0]), min_size=2, max_size=60), st.integers(1, 9))
def test_the_evidence_does_not_depend_on_the_size_of_a_step(values, size):
    def proven(step):
        test, parts = (
            MeanBelow(100, 0, 1, 0.2),
            np.split(np.array(values), range(step, len(values), step)),
        )
        return any(map(test.add, parts))

    assert proven(size) == proven(1)


@pytest.mark.slow
def test_a_short_simulation_of_stopping():
    ends, fails = simulated.stops(0.05, 60)
    assert fails and np.median(ends) <= 800
    ends, fails = simulated.stops(0.009, 150)
    assert not fails and (ends < 10_000).sum() <= 4
