"""MLflow stores that the client opens itself: SQLite files, and a real PostgreSQL."""

import shutil
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

import pytest

from tests.kit import servers
from tests.kit.project import cli, cli_json, imported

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
