"""A password in an address reaches no output, run folder or report, whatever its characters."""

import json
import os
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy.engine import make_url

from tests.kit.backends import only
from tests.kit.masking import redact, redact_tree, redacted_error, without_credentials
from tests.kit.project import cli, invoke, write_policy
from tests.kit.servers import FaultyProxy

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


SECRETS = st.tuples(
    *[st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=4)] * 3
).map(lambda parts: f"{parts[0]}{HALVES[0]}{parts[1]}{HALVES[1]}{parts[2]}") | st.lists(
    st.sampled_from("/?#@:;'\" \\%+=[]{}"), min_size=1, max_size=3
).map(lambda marks: "".join([HALVES[0], *marks, HALVES[1], *marks]))
ADDRESSES = {
    "database": "postgresql+psycopg2://me:{raw}@127.0.0.1:9/mlflow",
    "database, encoded": "mysql+pymysql://me:{encoded}@127.0.0.1:9/mlflow",
    "database, in the query": "postgresql://me@127.0.0.1:9/mlflow?password={in_query}&sslmode=require",
    "odbc": "mssql+pyodbc:///?odbc_connect=SERVER%3D127.0.0.1%2C9%3BPWD%3D{braced}%3BUID%3Dme",
    "server": "https://me:{raw}@127.0.0.1:9",
    "server, encoded": "http://me:{encoded}@127.0.0.1:9/mlflow",
    "token as the user": "https://{encoded}@127.0.0.1:9/model.pt",
    "signed": "https://127.0.0.1:9/model.pt?X-Amz-Credential={encoded}&X-Amz-Signature={in_query}",
    "shared access": "https://127.0.0.1:9/model.pt?sv=2024&sig={in_query}",
}


def address_with(kind, secret):
    """An `&` ends a query's value, so there it has to be encoded."""
    return ADDRESSES[kind].format(
        raw=secret,
        encoded=quote(secret, safe=""),
        in_query=secret.replace("&", "%26"),
        braced=quote("{" + secret.replace("}", "}}") + "}", safe=""),
    )


def assert_clean(*texts):
    assert [(half, text) for text in texts for half in HALVES if half in text] == []


@pytest.mark.parametrize("kind", ADDRESSES)
@settings(max_examples=300)
@given(secret=SECRETS)
def test_no_part_of_any_secret_is_left_in_any_address(kind, secret):
    address = address_with(kind, secret)
    error = OSError(f"No answer from {address}, nor from {address!r}.")
    with mock.patch.dict(os.environ, {"MLFLOW_TRACKING_URI": address}):
        from_environment = redact(f"Sent to {address}.")
    stored = json.dumps(redact_tree({"track": {"uri": address}}))
    assert_clean(without_credentials(address), redacted_error(error, address), stored)
    assert_clean(from_environment)
    assert "127.0.0.1" in without_credentials(address)


@pytest.mark.slow
@settings(max_examples=12)
@given(kind=st.sampled_from(list(ADDRESSES)), secret=SECRETS)
def test_no_command_prints_or_stores_any_secret(project, kind, secret):
    address, out = address_with(kind, secret), Path(tempfile.mkdtemp(dir="."))
    policy = write_policy({"metric": "accuracy", "min": 0.5})
    promote = ["promote", out / "run", "--to", "models:/m@champion", "--policy", policy]
    commands = [
        [
            "run",
            project.pipeline,
            "track=mlflow",
            "track.timeout=1",
            "--out",
            out / "run",
            "--json",
        ],
        ["report", out / "run", "--out", out / "report.md"],
        [*promote, "--registry-uri", address],
        ["run", project.pipeline, "--checkpoint", address, "--out", out / "other"],
    ]
    environment = {"MLFLOW_TRACKING_URI": address, "MLFLOW_TRACKING_TOKEN": secret}
    with mock.patch.dict(os.environ, environment | {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}):
        outputs = [invoke(*each).output for each in commands]
    files = [path.read_bytes().decode("latin-1") for path in out.rglob("*") if path.is_file()]
    assert all(outputs)
    assert_clean(*outputs, *files)


@pytest.mark.slow
@only("mlflow-server")
@settings(max_examples=3)
@given(secret=SECRETS.map(lambda text: text.encode("latin-1", "ignore").decode("latin-1")))
def test_a_server_gets_a_secret_only_as_its_login(project, backend, secret):
    """MLflow's client can send only Latin-1 as a login."""
    proxy, sent = FaultyProxy(backend.uri), []
    proxy.fault = sent.append
    address = proxy.url.replace("://", f"://me:{quote(secret, safe='')}@")
    environment = dict.fromkeys(("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"), address)
    with closing(proxy), mock.patch.dict(os.environ, environment | {"MY_API_KEY": secret}):
        run = project.run("track={mlflow: {}, tags: {key: '${env:MY_API_KEY}'}}")
        cli("register", run.path, "--model", backend.model)
    assert any("runs/log-batch" in request for request in sent)
    assert_clean(*sent)
