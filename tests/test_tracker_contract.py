"""What holds for every tracker, in good times and in outages."""

import contextlib
import itertools
import json
import shutil
import signal
import time
from pathlib import Path

import pytest

import trackeval
from tests.kit.backends import HOSTED, each_service, only, remote_only
from tests.kit.project import cli, cli_json, journal_steps, start
from tests.kit.servers import wait_until

pytestmark = pytest.mark.slow

SMALL_STEPS = "evaluate.batch_size=2"
PATIENT = "track.timeout=200"
HELD = "load.args.hold_after=3"  # Two steps, and then the model waits for a file named `go`.


def state(backend, folder="out"):
    return trackeval.open_run(folder).to_dict()["trackers"][backend.tracker]


def assert_equals_the_journal(backend, folder="out"):
    run, steps = trackeval.open_run(folder), journal_steps(folder)
    remote = state(backend, folder)
    assert remote["synced"] and "error" not in remote
    assert len(steps) > 1
    for name in ("loss", "accuracy", "running_loss", "running_accuracy"):
        expected = [(step["step"], step["time"], step["metrics"][name]) for step in steps]
        assert backend.history(remote["run_id"], f"eval/{name}") == expected
    finals = backend.finals(remote["run_id"])
    assert {name: finals[name] for name in run.metrics} == run.metrics
    assert finals.get("samples") == (run.samples if run.metrics else None)
    assert backend.succeeded(remote["run_id"]) is bool(run.metrics)


@contextlib.contextmanager
def held_run(project, backend, *overrides):
    """Yield a process that is in mid-run, once the tracker shows its first two steps."""

    def streamed():
        run_id = Path("out/delivery").exists() and trackeval.open_run("out").to_dict()["trackers"]
        run_id = run_id and run_id[backend.tracker]["run_id"]
        return run_id and len(backend.history(run_id, "eval/running_loss")) == 2

    process = start(
        "run", project.pipeline, "--out", "out", SMALL_STEPS, HELD, *backend.track, *overrides
    )
    try:
        wait_until(streamed, what="the first steps")
        yield process
    finally:
        Path("go").touch()
        process.errors = process.communicate(timeout=200)[1]


@only("mlflow-sqlite", "wandb", HOSTED)
def test_steps_arrive_while_the_run_is_going_and_then_the_results(project, backend):
    with held_run(project, backend, PATIENT):
        assert trackeval.open_run("out").status == "running"
    assert_equals_the_journal(backend)
    config = backend.config(state(backend)["run_id"])
    assert config["model.digest"] == trackeval.open_run("out").to_dict()["model"]["digest"]
    assert str(config["evaluate.batch_size"]) == "2"


@each_service
def test_a_run_made_without_a_tracker_is_sent_afterwards_and_only_once(project, backend):
    project.run(SMALL_STEPS, out="cluster")
    shutil.move("cluster", "out")
    shutil.copytree("out", "copy")
    shutil.rmtree("val")

    assert cli_json("sync", "out", *backend.track)["runs"][0]["trackers"][backend.tracker]["synced"]
    cli("sync", "out")
    cli("sync", "copy", *backend.track)  # It has no receipt, so it sends everything again.

    assert state(backend, "copy")["run_id"] == state(backend)["run_id"]
    assert_equals_the_journal(backend)


@remote_only
def test_a_killed_run_keeps_its_steps(project, backend):
    with held_run(project, backend) as process:
        process.send_signal(signal.SIGKILL)
        process.wait()
    wait_until(lambda: state(backend)["synced"])
    assert_equals_the_journal(backend)


def slow(_):
    time.sleep(2)


@pytest.mark.parametrize(
    ("backend", "outage"),
    [
        *(("mlflow-server", outage) for outage in ("dead", 429, 401)),
        *(("wandb", outage) for outage in ("dead", "slow", 500, 401)),
    ],
    indirect=["backend"],
)
def test_an_outage_is_a_warning_and_sync_makes_up_for_it(project, backend, outage):
    backend.proxy.fault = slow if outage == "slow" else lambda _: outage
    if outage == "dead":
        backend.proxy.close()

    result = cli(
        "run", project.pipeline, "--out", "out", SMALL_STEPS, "track.timeout=3", *backend.track
    )

    assert f"trackeval sync {Path('out').absolute()}" in result.stderr
    assert trackeval.open_run("out").metrics["accuracy"] == 0.9
    assert not state(backend)["synced"]
    if outage == 401:
        assert "401" in cli("sync", "out", code=1).stderr
    backend.proxy.heal()
    cli("sync", "out")
    assert_equals_the_journal(backend)
    assert len(backend.runs()) == 1


@remote_only
def test_a_tracker_that_dies_midway(project, backend):
    with held_run(project, backend, "track.timeout=3") as process:
        backend.proxy.close()
    assert process.returncode == 0 and "trackeval sync" in process.errors
    assert len(backend.history(state(backend)["run_id"], "eval/loss")) == 2

    backend.proxy.heal()
    cli("sync", "out")
    assert_equals_the_journal(backend)


@remote_only
def test_replies_lost_after_the_write_double_nothing(project, backend):
    writes = ["experiments/create", "runs/create", "eval/loss", "UpsertBucket"]
    seen = []

    def lose_the_first_reply(request):
        seen.extend(first := [w for w in writes if w in request and w not in seen])
        return "drop" if first else None

    backend.proxy.fault = lose_the_first_reply
    project.run(SMALL_STEPS, PATIENT, *backend.track, out="out")

    assert len(seen) >= 2
    assert_equals_the_journal(backend)
    assert len(backend.runs()) == 1


@remote_only
def test_synced_is_claimed_only_after_reading_back(project, backend):
    swallowed = []
    backend.proxy.fault = lambda r: (
        swallowed.append(r) or 200 if "running_loss" in r and r.startswith("POST") else None
    )
    project.run(SMALL_STEPS, out="out")
    process = start("sync", "out", "track.timeout=8", *backend.track)

    process.communicate()
    assert swallowed and process.returncode == 1
    assert not state(backend)["synced"]
    backend.proxy.heal()
    cli("sync", "out")
    assert_equals_the_journal(backend)


@remote_only
def test_an_interrupted_sync_resumes_where_it_stopped(project, backend):
    project.run(SMALL_STEPS, out="out")
    # A long journal, so that it takes several requests.
    first, step, *_, end = Path("out/journal.jsonl").read_text().splitlines()
    steps = [json.dumps(json.loads(step) | {"step": number}) for number in range(600)]
    Path("out/journal.jsonl").write_text("\n".join([first, *steps, end, ""]))
    process = start("sync", "out", *backend.track)
    count = itertools.count()

    def interrupt(request):
        if request.startswith("POST") and "running_loss" in request and next(count) == 0:
            process.terminate()
            process.wait()
            return "drop"
        return None

    backend.proxy.fault = interrupt
    process.communicate()
    assert process.returncode == 130 and not state(backend)["synced"]
    cli("sync", "out")
    assert_equals_the_journal(backend)
