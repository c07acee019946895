"""MLflow stores that the client opens itself: SQLite files, and a real PostgreSQL."""

import json
import shutil
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

import pytest

from tests.kit import servers, tasks
from tests.kit.backends import Mlflow, only
from tests.kit.project import cli, cli_json, imported, weights, write_policy
from tests.kit.team import Team

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def postgres():
    if not (found := sorted(Path("/usr/lib/postgresql").glob("*/bin"))):
        pytest.skip("needs Debian's package postgresql")
    with servers.postgres_server(found[-1]) as create:
        yield lambda: create(f"d{uuid.uuid4().hex[:8]}")


def write_older_schema(uri, steps=12):
    """Make the schema that MLflow had so many migrations ago, with MLflow's own migrations."""
    import sqlalchemy
    from alembic import command
    from alembic.script import ScriptDirectory
    from mlflow.store.db import utils

    config, engine = utils._get_alembic_config(uri), sqlalchemy.create_engine(uri)
    older = list(ScriptDirectory.from_config(config).walk_revisions())[steps].revision
    utils.InitialBase.metadata.create_all(engine)
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, older)
        connection.exec_driver_sql("INSERT INTO registered_models (name) VALUES ('theirs')")
    return engine, older


@pytest.fixture(scope="module")
def older_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("older") / "mlflow.db"
    write_older_schema(f"sqlite:///{path}")[0].dispose()
    return path


def test_someone_elses_older_sqlite_file_is_left_as_it_is(project, older_file):
    uri = f"sqlite:///{Path(shutil.copy(older_file, '.')).absolute()}"
    run = project.run()
    refused = [
        cli("history", "models:/theirs", "--registry-uri", uri, code=1),
        cli("register", run.path, "--model", "models:/m", "--registry-uri", uri, code=1),
        cli("sync", run.path, f"track.mlflow.uri={uri}", code=1),
    ]
    assert all(f"mlflow db upgrade {uri}" in each.stderr for each in refused)
    assert Path("mlflow.db").read_bytes() == older_file.read_bytes()


def test_trackevals_own_store_is_upgraded_and_keeps_what_it_has(project, older_file):
    from mlflow import MlflowClient

    run = project.run()
    shutil.copy(older_file, ".trackeval")
    store = cli_json("register", run.path, "--model", "models:/m")["store"]
    names = {model.name for model in MlflowClient(store, store).search_registered_models()}
    assert names == {"theirs", "m"}


def test_the_store_of_a_later_mlflow_is_refused(sqlite_uri):
    with closing(sqlite3.connect(sqlite_uri.removeprefix("sqlite:///"))) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'later'")
    refused = cli("history", "models:/m", "--registry-uri", sqlite_uri, code=1)
    assert "Upgrade mlflow here" in refused.stderr


def test_an_older_postgres_is_left_as_it_is(postgres):
    engine, older = write_older_schema(uri := postgres())
    imported("run", [(0, 0, 0), (1, 1, 1)])
    refused = cli("register", "run", "--model", "models:/theirs/1", "--registry-uri", uri, code=1)
    assert "mlflow db upgrade" in refused.stderr
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT * FROM alembic_version").scalar() == older


@pytest.fixture
def bare(postgres, monkeypatch):
    backend = Mlflow(postgres())
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", backend.uri)
    return backend


def test_files_that_stay_on_the_client_get_no_alias_and_the_remedy_works(project, bare):
    team = Team(project, bare)
    error = team.promote(run := team.evaluate(1), "--force", "--reason", "now", code=1)["error"]
    assert "mlruns" in error and bare.count_versions() == 0

    bare.client.create_experiment("NAME", Path("shared").absolute().as_uri())
    remedy = error.partition("`trackeval ")[2].partition("`")[0]
    cli(*remedy.replace("=URI", f"={bare.uri}").split())
    assert team.promote(run)["load_check"]["result"] == "reproduced"

    Path("theirs").mkdir()
    project.save(weights(3), "theirs/model.pt")
    bare.register_by_hand("theirs")
    refused = team.promote(project.run(checkpoint=bare.version(1)), code=3)
    assert "out of production's reach" in refused["objections"][0] and team.holder == 0


@only("mlflow-server")
def test_a_folder_counts_as_shared_if_the_server_sees_its_files(team, backend, monkeypatch):
    backend.client.create_experiment(backend.name, str(Path("mlruns/1").absolute()))
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", backend.name)
    team.promote(team.evaluate(1))
    cli("register", (second := team.evaluate(2)).path, "--model", backend.model)

    # As a server on another machine answers.
    listings = ("/artifacts/list", "/artifacts/directories")
    backend.proxy.fault = lambda r: (200, b"{}") if any(each in r for each in listings) else None
    assert "client's own disk" in team.promote(second, code=3)["objections"][0]
    assert "client's own disk" in team.promote(team.evaluate(3), code=1)["error"]
    assert (team.holder, backend.count_versions()) == (0, 2)


def test_the_page_of_seven_detection_sets_fits_in_postgres(bare):
    bare.client.create_experiment("detection", Path("shared").absolute().as_uri())
    example, names = tasks.detection(), [f"camera-{n}-by-night" for n in range(7)]
    pipeline = {
        "task": "object-detection",
        "load": {"checkpoint": "old", "architecture": example.architecture},
        "data": {"classes": example.data["classes"]},
        "sets": {name: {"source": example.data["source"]} for name in names},
        "track": "none",
    }
    Path("detection.yaml").write_text(json.dumps(pipeline))
    cli("run", "detection.yaml", "--out", "run")
    policy = write_policy({"metric": "map", "min": 0})
    promote = ("promote", "run", "--to", bare.alias("champion"), "--policy", policy)

    assert "not up to date" not in cli(*promote).stderr
    description, shown, _ = bare.page(0)
    assert "**PASS**" in description and all(f"The set {name}" in description for name in names)
    assert all(f"{name}_map" in shown for name in names) and bare.holder("champion") == 0

    theirs = "x" * (4990 - len(description))
    bare.client.update_model_version(bare.name, "1", description + theirs)
    assert "not up to date" not in cli(*promote[:3], bare.alias("next"), *promote[4:]).stderr
    assert "promoted to next" in bare.page(0)[0] and bare.page(0)[0].endswith(theirs)
    assert cli_json(*promote)["already_holder"]
