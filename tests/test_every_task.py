"""What every task gets: `init`, steps, slices, groups, suites, resuming, processes and serving."""

import json
from pathlib import Path

import pandas as pd
import pytest

import trackeval
from tests.kit.backends import only
from tests.kit.consumer import Consumer
from tests.kit.processes import assert_same_run
from tests.kit.project import cli, cli_json, journal_steps, write_policy
from tests.kit.tasks import EXAMPLES, SAMPLES

pytestmark = pytest.mark.slow
INTERRUPT = """
import os

def third(step):
    if step.index == 3 and os.path.exists("interrupt"):
        os.remove("interrupt")
        raise KeyboardInterrupt
"""


def margin(name):
    """One that any model keeps to."""
    return {"mae": 1000, "loss": 1000, "spearman": 1.9}.get(name, 0.99)


@pytest.fixture(params=EXAMPLES)
def example(request):
    made = EXAMPLES[request.param]()
    made.pipeline = {
        "task": request.param,
        "load": {"checkpoint": "old", "architecture": made.architecture},
        "data": made.data | {"group": "folder"},
        "evaluate": {"batch_size": 4},
        "track": "none",
    }
    Path("task.yaml").write_text(json.dumps(made.pipeline))
    return made


def test_init_writes_a_pipeline_and_a_policy_that_its_checkpoint_passes(example):
    overrides = [f"data.{k}={json.dumps(v)}" for k, v in example.data.items() if k != "source"]
    overrides += [f"load.architecture={example.architecture}"] * bool(example.architecture)
    cli("init", "old", example.data["source"], f"task={example.pipeline['task']}", *overrides)
    cli("run", "pipeline.yaml", "track=none", "--out", "run")
    assert (
        cli_json("gate", "run", "--policy", "policy.yaml", "--allow-no-baseline")["verdict"]
        == "pass"
    )


def test_a_suite_is_streamed_gated_by_groups_and_reported(example):
    source = example.pipeline["data"].pop("source")
    sets = {"sets": {"all": {"source": source}, "again": {"source": source}}}
    slices = {"summarize": {"slices": ["folder"]}}  # Their intervals take seconds, so only here.
    Path("task.yaml").write_text(json.dumps(example.pipeline | sets | slices))
    for model in ("old", "new"):
        trackeval.run("task.yaml", checkpoint=model, out=f"runs/{model}")
    old, new = (trackeval.open_run(f"runs/{model}/all") for model in ("old", "new"))
    name = next(iter(new.metrics))
    policy = write_policy({"metric": name, "max_regression": margin(name)})

    checks = trackeval.gate("runs/new", policy=policy, baseline="runs/old").to_dict()["checks"]
    assert [(each["set"], each["groups"]) for each in checks] == [("all", 12), ("again", 12)]
    assert checks[0]["difference"] == pytest.approx(new.metrics[name] - old.metrics[name])
    assert checks[0]["difference"] != 0
    assert [bool(step["metrics"]) for step in journal_steps(new.path)] == [True] * (SAMPLES // 4)
    for one, other in (("new", "old"), ("old", "new")):
        cli("report", f"runs/{one}/all", "--baseline", f"runs/{other}/all", "--out", f"{one}.html")
    pages = Path("new.html").read_text() + Path("old.html").read_text()
    assert 'class="sample broken"' in pages and "folder = s" in pages


@pytest.mark.usefixtures("no_gpu")
def test_a_run_resumes_in_several_processes(example):
    Path("stop.py").write_text(INTERRUPT)
    callback = "evaluate.callbacks=[stop.py:third]"
    whole = trackeval.run("task.yaml", [callback])
    Path("interrupt").touch()
    cli("run", "task.yaml", callback, "--out", "out", code=130)
    assert len(trackeval.open_run("out").records()) == 12

    cli("run", "task.yaml", callback, "--out", "out", "--resume", "evaluate.parallel.processes=2")
    assert_same_run(trackeval.open_run("out"), whole)


@only("mlflow-sqlite")
def test_the_champion_is_checked_served_and_evaluated_again(example, backend):
    run, champion = trackeval.run("task.yaml", backend.track), backend.alias("champion")
    name = next(iter(run.metrics))
    value = run.metrics[name]
    most = 1 if value == 1 else value + 0.001  # A share takes no limit above 1.
    policy = write_policy({"metric": name, "min": value - 0.001, "max": most})
    promoted = cli_json("promote", run.path, "--to", champion, "--policy", policy)
    assert promoted["load_check"]["samples"] == 8, promoted

    (ours,) = trackeval.load(run.path, allow_code=True).predict([example.request])
    # A new Python takes 15 s; these have the most types, or libraries of their own.
    if "boxes" in ours or "tags" in ours or "audio" in example.request:
        assert_same_answer(Consumer(backend.uri, champion).predict([example.request])[0], ours)

    assert trackeval.load(champion, allow_code=True).predict([example.request]) == [ours]

    part = trackeval.run("task.yaml", ["data.limit=20"], checkpoint="new")
    again = ("--baseline", champion, "--reevaluate", "task.yaml", "data.limit=20")
    policy = write_policy({"metric": name, "max_regression": margin(name)}, allow={"partial": True})
    verdict = cli_json("gate", part.path, "--policy", policy, *again, code=None)
    expected = trackeval.run("task.yaml", ["data.limit=20"]).metrics[name]
    assert verdict["checks"][0]["baseline"] == pytest.approx(expected)


def assert_same_answer(served, ours):
    frames = (pd.DataFrame([each]) for each in (served, ours))
    pd.testing.assert_frame_equal(*frames, check_dtype=False, atol=1e-5)
