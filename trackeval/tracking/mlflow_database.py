"""Making sure that opening an MLflow database never migrates one that is someone else's.

MLflow's client upgrades an older schema unasked, after which the owner's MLflow cannot read it.
"""

import sqlite3
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock
from mlflow import MlflowClient, __version__, db
from mlflow.store import db_migrations
from mlflow.store.db.utils import create_sqlalchemy_engine
from sqlalchemy import inspect

from trackeval.errors import TrackevalError
from trackeval.tracking.destinations import is_embedded, sqlite_path
from trackeval.utils.secrets import without_credentials

_UNVERSIONED = "none"


def prepare_database(uri: str) -> None:
    """Create a new SQLite store, upgrade trackeval's own, and refuse any other that is outdated."""
    if (path := sqlite_path(uri)) is None:
        _require_current(uri, _revision(uri))
        return
    with FileLock(f"{path}.lock"):
        revision = _revision(uri) if path.exists() else None
        if revision is None or (is_embedded(uri) and revision in _revisions()[1:]):
            _build(path, upgrade=revision is not None)
        else:
            _require_current(uri, revision)


def _require_current(uri: str, revision: str | None) -> None:
    store = without_credentials(uri)
    if revision in (_UNVERSIONED, *_revisions()[1:]):
        raise TrackevalError(
            f"{store} has the schema of an older MLflow than this one, {__version__}, and was left "
            "as it is. Name an MLflow server that runs on it; or back it up and run "
            f"`mlflow db upgrade {store}`, after which older MLflows cannot read it."
        )
    if revision not in (None, _revisions()[0]):
        raise TrackevalError(
            f"{store} has a schema that MLflow {__version__} does not know. Upgrade mlflow here, "
            "or name an MLflow server that runs on it."
        )


def _revision(uri: str) -> str | None:
    """Return the revision of a database's schema, or None if MLflow has never used it."""
    engine = create_sqlalchemy_engine(uri)
    try:
        with engine.connect() as connection:
            unversioned = _UNVERSIONED if inspect(connection).has_table("experiments") else None
            return MigrationContext.configure(connection).get_current_revision() or unversioned
    finally:
        engine.dispose()


@cache
def _revisions() -> list[str]:
    """Return the revisions that the installed MLflow knows, the current one first."""
    scripts = ScriptDirectory(str(Path(db_migrations.__file__).parent))
    return [each.revision for each in scripts.walk_revisions()]


def _build(path: Path, *, upgrade: bool) -> None:
    """Create or upgrade the database as a draft, and copy it into place in one transaction."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # MLflow keeps it open.
        draft = Path(folder, path.name)
        if upgrade:
            _copy(path, draft)
            db.commands.main(["upgrade", f"sqlite:///{draft}"], standalone_mode=False)
        else:
            MlflowClient(f"sqlite:///{draft}").get_experiment("0")
        _copy(draft, path)


def _copy(source: Path, target: Path) -> None:
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)
