"""A password in an address reaches no output, run folder or report, whatever its characters."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy.engine import make_url

from tests.kit.project import cli, write_policy
from trackeval.utils.secrets import redact, without_credentials

HALVES = ("Xy7q", "k9QzLm2")


@pytest.mark.slow
@pytest.mark.parametrize("place", ["environment", "pipeline"])
@pytest.mark.parametrize(
    "address",
    [
        "postgresql+psycopg2://me:Xy7q/k9QzLm2@127.0.0.1:9/mlflow",
        "postgresql+psycopg2://me:Xy7q ?#@k9QzLm2@127.0.0.1:9/mlflow",
        "http://me:Xy7q/k9QzLm2@127.0.0.1:9",
    ],
)
def test_a_password_is_in_nothing_that_is_written(project, address, place, monkeypatch):
    settings = ["track=mlflow", f"track.mlflow.uri='{address}'"]
    if place == "environment":
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        settings = ["track=mlflow"]
    policy = write_policy({"metric": "accuracy", "min": 0.5})
    promotion = ("--to", "models:/m@champion", "--policy", policy, "--registry-uri", address)

    outputs = [
        cli("run", project.pipeline, *settings, "track.timeout=1", "--out", "run", "--json").output,
        cli("show", "run").output,
        cli("report", "run", "--out", "run/report.md").output,
        cli("promote", "run", *promotion, code=1).output,
    ]

    files = [path.read_bytes() for path in Path("run").rglob("*") if path.is_file()]
    written = b"".join(files).decode(errors="replace") + "".join(outputs)
    assert "127.0.0.1:9" in outputs[0] and "127.0.0.1:9" in outputs[-1]
    assert [half for half in HALVES if half in written] == []


@given(st.text(st.characters(codec="utf-8", exclude_characters="@"), min_size=1))
def test_a_databases_login_is_what_sqlalchemy_takes_for_it(password):
    address = f"mysql+pymysql://me:{password}@db:3306/mlflow"
    parsed = make_url(address)
    clean = f"mysql+pymysql://{parsed.host}:{parsed.port}/{parsed.database}"
    assert without_credentials(address) == clean
    assert redact(f"No answer from {address}.", address) == f"No answer from {clean}."


@pytest.mark.parametrize(
    "text",
    [
        "hf://org/name@main",
        "https://hub:8000/user/me@example.org/proxy/5000",
        "In postgresql://db:5432/mlflow, models:/m@champion has no holder.",
        "wandb://team/project/model@v3",
    ],
)
def test_an_at_sign_that_ends_no_login_is_left_alone(text):
    assert redact(text) == text
