"""A task that is one module and one line of registration gets everything that the others have."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score, recall_score

import trackeval
from tests.kit.backends import each_service
from tests.kit.predictors import TASKS
from tests.kit.processes import command, ended, forked
from tests.kit.project import cli, cli_json, journal_steps, write_policy
from tests.kit.tagging import Tagging

TOKENS, TAGS, SENTENCES = 30, 3, 200
NET = """
import os, signal, torch

class Net(torch.nn.Embedding):
    def __init__(self):
        super().__init__(30, 3)
        self.calls = 0

    def forward(self, tokens):
        self.calls += 1
        if self.calls == 6 and os.path.exists("kill"):
            os.remove("kill")
            os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(tokens)
"""
PIPELINE = """\
task: tagging
load: {checkpoint: good.pt, architecture: "net.py:Net"}
data: {source: val.jsonl, tags: 3}
evaluate: {batch_size: 16}
track: none
"""


@pytest.fixture(autouse=True)
def tokens(monkeypatch):
    """A token's tag is its remainder. One model is wrong on 2 tokens, the other on 12."""
    monkeypatch.setitem(TASKS, "tagging", Tagging())
    random = np.random.default_rng(0)
    sentences = [random.integers(TOKENS, size=random.integers(1, 12)) for _ in range(SENTENCES)]
    lines = [{"tokens": each.tolist(), "tags": (each % TAGS).tolist()} for each in sentences]
    Path("val.jsonl").write_text("\n".join(map(json.dumps, lines)))
    for name, wrong in (("good", 2), ("bad", 12)):
        torch.save({"weight": torch.eye(TAGS)[answers(np.arange(TOKENS), wrong)]}, f"{name}.pt")
    Path("net.py").write_text(NET)
    Path("tagging.yaml").write_text(PIPELINE)
    return sentences


def answers(tokens, wrong):
    return (tokens + (tokens < wrong)) % TAGS


def accuracy(sentences, wrong):
    flat = np.concatenate(sentences)
    return accuracy_score(flat % TAGS, answers(flat, wrong))


def test_it_runs_and_streams_a_ratio_of_sums(tokens):
    run = trackeval.run("tagging.yaml")

    assert run.metrics == {"token_accuracy": pytest.approx(accuracy(tokens, 2))}
    low, high = run.intervals["token_accuracy"]
    assert low < run.metrics["token_accuracy"] < high < low + 0.1
    assert run.records()["prediction"].to_pylist() == [answers(t, 2).tolist() for t in tokens]
    steps = journal_steps(run.path)
    assert len(steps) == 13
    for start, step in zip(range(0, SENTENCES, 16), steps, strict=True):
        assert step["metrics"] == {
            "token_accuracy": pytest.approx(accuracy(tokens[start : start + 16], 2)),
            "running_token_accuracy": pytest.approx(accuracy(tokens[: start + 16], 2)),
        }


@pytest.mark.slow
@pytest.mark.usefixtures("no_gpu")
def test_it_resumes_and_runs_in_several_processes(monkeypatch):
    monkeypatch.setattr("trackeval.runs.records._PART_ROWS", 32)
    monkeypatch.setattr("trackeval.distributed.launcher._start_method", lambda *_: "fork")
    whole, arguments = trackeval.run("tagging.yaml"), ("run", "tagging.yaml", "--out", "out")
    Path("kill").touch()
    with forked(command, *arguments) as process:
        assert ended(process) == -signal.SIGKILL
    assert len(trackeval.open_run("out").records()) == 64

    cli(*arguments, "--resume", "evaluate.parallel.processes=2")

    resumed = trackeval.open_run("out")
    assert resumed.records().to_pylist() == whole.records().to_pylist()
    assert (resumed.metrics, resumed.intervals) == (whole.metrics, whole.intervals)
    values = [[step["metrics"] for step in journal_steps(run.path)] for run in (resumed, whole)]
    assert values[0] == values[1]


def test_it_is_compared_gated_and_reported_with_its_panel(tokens):
    for name in ("good", "bad"):
        trackeval.run("tagging.yaml", checkpoint=f"{name}.pt", out=name)
    policy = write_policy({"metric": "token_accuracy", "max_regression": 0.05})
    flat = np.concatenate(tokens)
    recalls = recall_score(flat % TAGS, answers(flat, 12), average=None)

    comparison = trackeval.compare("good", "bad")
    assert cli_json("gate", "good", "--baseline", "bad", "--policy", policy)["verdict"] == "pass"
    verdict = cli_json("gate", "bad", "--baseline", "good", "--policy", policy, code=3)

    drop = accuracy(tokens, 12) - accuracy(tokens, 2)
    assert verdict["checks"][0]["difference"] == pytest.approx(drop)
    broken = sum(((each >= 2) & (each < 12)).any() for each in tokens)
    assert (comparison.fixed, comparison.broken) == (0, broken)
    for name in ("report.html", "report.md"):
        cli("report", "bad", "--baseline", "good", "--policy", policy, "--out", name)
    for text in (cli("show", "bad").stdout, *map(Path.read_text, Path().glob("report.*"))):
        panel = text.partition("Recall of each tag")[2]
        assert all(f"{recall:.4f}" in panel for recall in recalls)


@pytest.mark.slow
@each_service
def test_its_values_and_its_panel_reach_the_trackers(backend, tokens):
    run = trackeval.run("tagging.yaml", backend.track)

    remote = run.to_dict()["trackers"][backend.tracker]["run_id"]
    assert len(backend.history(remote, "eval/running_token_accuracy")) == 13
    assert backend.finals(remote)["token_accuracy"] == pytest.approx(accuracy(tokens, 2))
    if backend.tracker == "mlflow":
        paths = [each.path for each in backend.client.list_artifacts(remote, "tables")]
        assert "tables/per_tag.json" in paths
    else:
        assert "per_tag" in backend.finals(remote)


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        (["data.split=train"], "data.split"),
        (["data.preprocess.size=8"], "data.preprocess"),
        (["task=image-classification"], "data.tags"),
    ],
)
def test_another_tasks_key_is_an_error(overrides, key):
    error = cli_json("run", "tagging.yaml", *overrides, code=2)["error"]
    assert f"{key} would have no effect, since it is a key of another task" in error
