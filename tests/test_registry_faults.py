"""Lost evidence, slow servers, races, and errors that name their true cause."""

import errno
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.kit.backends import only
from tests.kit.project import cli, cli_json, empty_machine, spawn
from tests.kit.team import PROMOTED
from trackeval import TrackevalError
from trackeval.registry import moves
from trackeval.registry.entries import Grounds
from trackeval.registry.history import read_history
from trackeval.registry.references import parse
from trackeval.registry.stores import MlflowUris, open_registry

pytestmark = pytest.mark.slow
on_mlflow = only("mlflow-server")


@pytest.mark.parametrize(
    ("backend", "remedy"),
    [
        ("mlflow-server", "force"),
        ("mlflow-server", "reevaluate"),
        ("mlflow-server", "the same run"),
        ("wandb", "a fresh result"),
    ],
    indirect=["backend"],
)
def test_lost_evidence_is_named_and_each_remedy_works(team, backend, remedy, monkeypatch):
    first, second = team.evaluate(1), team.evaluate(2)
    team.promote(first)
    backend.lose_evidence(0)
    monkeypatch.setenv("TRACKEVAL_CACHE", "empty")

    error = team.promote(second, code=1)["error"]
    assert f"the records of run {first.id} are gone" in error and "login" not in error

    options = {
        "force": ["--force", "--reason", "its records are lost"],
        "reevaluate": ["--reevaluate", team.project.pipeline, "--same-recipe"],
    }.get(remedy, [])
    if not options:
        again = first if remedy == "the same run" else team.evaluate(1)
        cli("register", again.path, "--model", backend.model)
    outcome = team.promote(second, *options)
    assert (team.holder, backend.count_versions()) == (1, 2)
    assert outcome["checks"][1].get("baseline") == (None if remedy == "force" else 0.9)


@on_mlflow
def test_a_run_that_was_deleted_and_collected_is_delivered_again(team, backend, monkeypatch):
    first, second = team.evaluate(1), team.evaluate(2)
    team.promote(first)
    backend.lose_evidence(0)
    backend.client.delete_run(gone := backend.client.get_model_version(backend.name, "1").run_id)
    backend.proxy.fault = lambda request: (
        (404, b'{"error_code": "RESOURCE_DOES_NOT_EXIST"}')
        if request.startswith("GET") and f"run_id={gone}" in request
        else None
    )
    empty_machine(monkeypatch)
    assert "are gone" in team.promote(second, code=1)["error"]
    cli("register", first.path, "--model", backend.model)
    assert team.promote(second)["baseline"]["id"] == first.id


@on_mlflow
def test_uploads_may_outlast_the_timeout_and_a_timeout_is_called_one(project, backend, monkeypatch):
    from trackeval.tracking import mlflow_store

    monkeypatch.setattr(mlflow_store, "_REQUEST_SECONDS", "4")
    monkeypatch.setitem(mlflow_store.ENVIRONMENT, "MLFLOW_HTTP_REQUEST_TIMEOUT", "4")
    slow = []

    def delay(request):
        if request.startswith("PUT") and request.split()[1].endswith("model.pt"):
            slow.append(time.sleep(5))

    backend.proxy.fault = delay
    cli("register", project.run().path, "--model", backend.model)
    assert len(slow) == 1

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    backend.proxy.fault = lambda request: time.sleep(2)
    assert "did not answer in time" in cli("show", backend.version(0), code=1).stderr


@on_mlflow
def test_each_error_names_its_cause(project, backend, monkeypatch):
    cli("register", project.run().path, "--model", backend.model)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")

    def error():
        return cli_json("show", backend.version(0), code=1)["error"]

    for status, cause in [
        (401, "did not accept the login"),
        (403, "refused the request"),
        (404, "does not know the request"),
        (429, "is limiting requests"),
        (502, "had an error"),
    ]:
        backend.proxy.fault = lambda _, status=status: status
        assert cause in error()
    backend.proxy.close()
    assert "could not be reached" in error()

    def read_only(path, *_, **__):  # Permissions do not stop root.
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))

    backend.proxy.heal()
    monkeypatch.setattr(Path, "mkdir", read_only)
    assert "Read-only file system). Set TRACKEVAL_CACHE" in error()


@pytest.mark.parametrize(
    ("backend", "rounds"), [("mlflow-server", 12), ("wandb", 4)], indirect=["backend"]
)
def test_of_two_machines_that_move_an_alias_at_once_one_wins(team, backend, rounds, monkeypatch):
    for scale in (1, 2):
        cli("register", team.evaluate(scale).path, "--model", backend.model)
    monkeypatch.setattr(moves, "_POLL_SECONDS", 0.05)
    monkeypatch.setattr(moves, "cache_root", lambda: Path(threading.current_thread().name))
    together = threading.Barrier(2)

    def move(registry, alias, index, pause):
        history = read_history(registry, alias)
        version = registry.find(parse(backend.version(index)))
        together.wait()
        time.sleep(pause)
        try:
            return bool(moves.move_alias(registry, history, version, Grounds(action="promote")))
        except TrackevalError as error:
            assert "Someone else" in str(error)
            return False

    with open_registry(parse(backend.model), MlflowUris()) as registry:
        for number in range(rounds):
            team.alias = backend.alias(name := f"race{number}")
            with ThreadPoolExecutor(2) as pool:
                given = [(registry, parse(team.alias), n, n * number * 0.01) for n in (0, 1)]
                won = list(pool.map(lambda each: move(*each), given))
            assert sum(won) == 1
            assert backend.holder(name) == won.index(True)
            assert team.history() == [(PROMOTED, won.index(True))]


@on_mlflow
def test_a_promotion_that_another_overtakes_leaves_the_alias_alone(team, backend, monkeypatch):
    from trackeval.promotion import decision

    team.promote(team.evaluate(1))
    slow, fast, check_version = team.evaluate(2), team.evaluate(3), decision.check_version

    def overtaken(*arguments, **options):
        assert spawn("promote", fast.path, "--to", team.alias, "--policy", team.policy).wait() == 0
        return check_version(*arguments, **options)

    monkeypatch.setattr(decision, "check_version", overtaken)
    assert "Someone else moved" in team.promote(slow, code=1)["error"]
    assert team.history() == [(PROMOTED, 0), (PROMOTED, 2)]


@only("wandb")
def test_wandbs_own_ways(team, backend, monkeypatch):
    server = backend.server
    server.keeps_latest = False
    monkeypatch.setenv("WANDB_DEBUG", "true")
    first = team.evaluate(1)
    team.promote(first)
    assert not cli_json("register", first.path, "--model", backend.model)["created"]
    assert cli_json("show", f"{backend.model}:latest")["id"] == first.id
    (evidence,) = (a for a in server.artifacts.values() if a["artifactTypeName"] == "evaluation")
    assert evidence["requested_ttl"] == -2  # W&B's code for "never expires".

    backend.proxy.fault = lambda request: 403 if "addAliases" in request else None
    assert "Admin role" in team.promote(team.evaluate(2), code=1)["error"]
    assert team.history() == [(PROMOTED, 0)]


@only("wandb")
def test_a_run_that_was_deleted_in_wandb_is_synced_under_another_id(project, backend):
    run = project.run(*backend.track)
    backend.server.delete_run(run.id)
    again = cli_json("sync", run.path)["trackers"]["wandb"]["run_id"]
    assert again != run.id and backend.finals(again)["accuracy"] == 0.9
