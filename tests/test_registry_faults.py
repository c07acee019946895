"""Lost evidence, slow servers, races, and errors that name their true cause."""

import errno
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.kit.backends import cheapest, only, remote_only
from tests.kit.parsers import parse
from tests.kit.project import cli, cli_json, empty_machine, start
from tests.kit.registries import Grounds, MlflowUris, moves, open_registry, read_history
from tests.kit.team import OUTSIDE, PROMOTED
from trackeval import TrackevalError

pytestmark = pytest.mark.slow
on_mlflow = only("mlflow-server")


@pytest.mark.parametrize(
    ("backend", "remedy"),
    [
        ("wandb", "force"),
        ("wandb", "reevaluate"),
        ("mlflow-sqlite", "the same run"),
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
    outcome = team.promote(second, "--allow-code", *options)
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
    assert team.promote(second, "--allow-code")["baseline"]["id"] == first.id


@on_mlflow
def test_uploads_may_outlast_the_timeout_and_a_timeout_is_called_one(project, backend, monkeypatch):
    from tests.kit.registries import mlflow_store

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
            return bool(
                moves.move_alias(registry, history, version, Grounds(action="promote"), None)
            )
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


@cheapest
def test_a_promotion_that_another_overtakes_leaves_the_alias_alone(team, backend, monkeypatch):
    from tests.kit.registries import attempt

    team.promote(team.evaluate(1))
    slow, fast, check_version = team.evaluate(2), team.evaluate(3), attempt.check_version

    def overtaken(*arguments, **options):
        other = start("promote", fast.path, "--to", team.alias, "--policy", team.policy)
        errors = other.communicate()[1]
        assert other.returncode == 0, errors
        return check_version(*arguments, **options)

    monkeypatch.setattr(attempt, "check_version", overtaken)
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


@remote_only
def test_a_registry_error_never_counts_as_no_holder(team, backend):
    team.promote(team.evaluate(1))
    bad = team.evaluate(0)
    asking = ("registered-models/get", "ArtifactMembershipByName")
    for status in (403, 404):
        backend.proxy.fault = lambda r, status=status: (
            status if any(a in r for a in asking) else None
        )
        team.promote(bad, code=1)
        cli(
            "gate",
            bad.path,
            "--baseline",
            team.alias,
            "--policy",
            team.policy,
            "--allow-no-baseline",
            code=1,
        )
    backend.proxy.heal()
    assert team.holder == 0
    shown = cli(
        "gate",
        bad.path,
        "--baseline",
        backend.alias("champ"),
        "--policy",
        team.policy,
        "--allow-no-baseline",
    )
    assert "the aliases champion" in shown.stdout


class Killed(BaseException):
    pass


WRITES = ("create", "store_evidence", "add_entry", "show_result", "set_alias")


def registry_class(backend):
    from tests.kit.registries import MlflowRegistry, WandbRegistry

    return {"mlflow": MlflowRegistry, "wandb": WandbRegistry}[backend.tracker]


def kill_after(patch, kind, writes):
    """Stop dead after so many writes; nothing that follows in the command reaches the registry."""
    done = []

    def counted(method):
        def call(*arguments):
            done.append(method(*arguments))
            if len(done) == writes:
                raise Killed
            return done[-1]

        return call

    for name in WRITES:
        patch.setattr(kind, name, counted(getattr(kind, name)))


# The writes are the version, evidence, result, page, move, alias and its mark. The last five are
# all tags or an alias in MLflow, and their order is not the adapter's.
@pytest.mark.parametrize(
    ("backend", "kills"),
    [("wandb", range(1, 8)), ("mlflow-sqlite", (1, 2, 6))],
    indirect=["backend"],
    ids=["wandb", "mlflow-sqlite"],
)
def test_a_kill_after_any_write_is_completed_by_repeating(team, backend, kills, monkeypatch):
    team.promote(team.evaluate(1))
    expected = [(PROMOTED, 0)]
    for index, writes in enumerate(kills, 1):
        run = team.evaluate(1 + writes)
        with monkeypatch.context() as patch, pytest.raises(Killed):
            kill_after(patch, registry_class(backend), writes)
            team.promote(run)
        moved = [(PROMOTED, index)] * (writes >= 6)
        assert (team.history(), team.holder) == (expected + moved, index - 1 + len(moved))

        team.promote(run)
        expected.append((PROMOTED, index))
        assert (team.history(), backend.count_versions()) == (expected, index + 1)

    for writes in (1, 2):
        with monkeypatch.context() as patch, pytest.raises(Killed):
            kill_after(patch, registry_class(backend), writes)
            cli("rollback", team.alias)
        cli("rollback", team.alias)
        expected.append(("rollback", len(kills) - writes))
        assert (team.history(), team.holder) == (expected, len(kills) - writes)


@cheapest
@pytest.mark.parametrize("method", ["store_evidence", "set_alias"])
def test_an_alias_that_someone_moves_meanwhile_is_an_error(team, backend, monkeypatch, method):
    team.promote(team.evaluate(1))
    cli("register", team.evaluate(2).path, "--model", backend.model)
    original = getattr(registry_class(backend), method)

    def interfering(*arguments):
        result = original(*arguments)
        backend.set_alias("champion", 1)
        return result

    monkeypatch.setattr(registry_class(backend), method, interfering)
    assert "Someone else moved" in team.promote(team.evaluate(3), code=1)["error"]
    assert team.history() == [(PROMOTED, 0), (OUTSIDE, 1)]


@remote_only
def test_a_registry_that_fails_once_the_alias_has_moved_causes_only_warnings(team, backend):
    team.promote(team.evaluate(1))
    promote = ("promote", team.evaluate(2).path, "--to", team.alias, "--policy", team.policy)

    for command, holder in ((promote, 1), (("rollback", team.alias), 0)):
        seen = []

        def refuse_after_the_move(request, seen=seen):
            # W&B's client goes on after the move, so only a read can tell whether it took place.
            if seen and (backend.tracker == "mlflow" or "mutation" in request):
                return 403
            if request.startswith("POST") and ("/alias " in request or "addAliases" in request):
                seen.append(request)
            return None

        backend.proxy.fault = refuse_after_the_move
        assert f"{team.alias} was moved" in cli(*command).stderr
        backend.proxy.heal()
        assert team.holder == holder
        cli(*command)
        assert team.holder == holder

    assert team.history() == [(PROMOTED, 0), (PROMOTED, 1), ("rollback", 0)]
    assert "ROLLBACK" in backend.page(1)[0]


@on_mlflow
def test_a_move_whose_reply_is_lost_is_a_move(team, backend):
    backend.proxy.fault = lambda r: "drop" if r.startswith("POST") and "/alias " in r else None
    assert team.promote(team.evaluate(1))["promoted"] and team.holder == 0


@cheapest
def test_a_version_that_is_promoted_and_rolled_back_meanwhile_stays_out(team, monkeypatch):
    from tests.kit.registries import attempt

    team.promote(team.evaluate(1))
    run, check_version = team.evaluate(2), attempt.check_version

    def overtaken(*arguments, **options):
        monkeypatch.setattr(attempt, "check_version", check_version)
        team.promote(run)
        cli("rollback", team.alias)
        return check_version(*arguments, **options)

    monkeypatch.setattr(attempt, "check_version", overtaken)
    assert "away and back" in team.promote(run, code=1)["error"] and team.holder == 0
