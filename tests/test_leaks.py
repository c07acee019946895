"""Secrets in the user's code, files, arguments and data reach nothing that is stored or sent."""

import csv
import io
import json
import os
import random
import re
import string
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from contextlib import chdir
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import trackeval
from tests.kit import transformers as tiny
from tests.kit import warm
from tests.kit.backends import only
from tests.kit.masking import mask, secrets_in_file
from tests.kit.processes import corpus_project
from tests.kit.project import (
    NET,
    Project,
    cli,
    cli_json,
    imported,
    invoke,
    manifest_of,
    weights,
    write_policy,
)

SECRET = "Xy7qk9QzLm2w"
HUB_TOKEN = "hf_" + "QwErTyUiOpAsDfGhJkLzXcVbNmQwErTyUi"
IN_CODE = [
    'HF = "hf_{0}{0}{0}"',
    'DB_PASSWORD = "{0}"',
    "class Settings:\n    password: str = '{0}'",
    'DATABASE = {{"user": "me", "password": "{0}"}}',
    'URL = "postgresql://me:{0}@db.internal/runs"',
    'DSN = "host=db user=me password={0}"',
    'WEIGHTS = "https://store.internal/w.pt?sv=1&sig={0}"',
    'apiKey = (\n    "{0}"\n)',
    'import os\nKEY = os.environ.get("WANDB_API_KEY", "{0}")',
    'import os\ndef log_in(): os.environ["HF_TOKEN"] = "{0}"',
    'def fetch(get): return get("x", auth=("me", "{0}"))',
    'def log_in(wandb): wandb.login(key="{0}")',
    'HEADERS = {{"Authorization": "Bearer {0}{0}"}}',
    '# aws_secret_access_key = "{0}/{0}"',
]
IN_FILES = [
    ("config.yaml", "width: 3\ndb:\n  password: {0}"),
    ("config.json", '{{"width": 3,\n"client_secret": "{0}"}}'),
    ("config.toml", "width = 3\nhf_token = '{0}'"),
    (".env", "WIDTH=3\nexport API_TOKEN={0}"),
    ("key.pem", "-----BEGIN " + "PRIVATE KEY-----{1}{0}{0}{0}"),
    ("mirrors.txt", "https://a.internal\nhttps://me:{0}@b.internal"),
]
IN_ARGUMENTS = [
    "load.args.token={0}",
    "load.args.password={0}",
    "load.args.hub={{api_key: {0}}}",
    "load.args.mirrors=['https://me:{0}@b.internal']",
    "load.args.source=hf_{0}{0}{0}",
]
IN_DATA = [
    "https://cdn.internal/a.png?token={0}",
    "https://cdn.internal/a.png?X-Amz-Date=1&X-Amz-Signature={0}&size=2",
    "see (https://me:{0}@cdn.internal/a.png), or ask",
    "postgresql://me:{0}/x@db.internal/runs",
    "Server=db;Pwd={0};Uid=me",
    "my token is hf_{0}{0}{0}.",
]
ORDINARY = """
import os
cls_token = "first"
pad_token = "<pad>"
eos_token, mask_token = "<|endoftext|>", "[MASK]"
sentinel_token = "extra_id_0"
token = os.environ["HF_TOKEN"]
password = os.getenv("DB_PASSWORD", "")
api_key = os.environ.get("API_KEY", "EMPTY")
TOKEN_KEY = "input_ids"
HF_TOKEN_VARIABLE = API_KEY = "MY_SERVICE_API_KEY"
forward_pass = "chunked"
state_key = "model.layers.12.self_attn.k_proj"
SHA256 = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"
revision = "2c1a14c0f0fea8fb975362e031e93a5583fa087f"
URL = "https://download.pytorch.org/models/resnet50-0676ba61.pth?download=true&key=train"
OTHERS = ["hf://org/name@main", "git@github.com:a/b.git", "ssh://git@github.com/a/b.git"]
DATABASE = f"postgresql://{token}:{password}@db:5432/runs?token={token}"
SIGNED = "https://store.internal/a?token=" + token + "&sig=%s" % password
HELP = "Set password='YOUR_PASSWORD', or use postgresql://user:password@host/db."
def ask(): return {"password": "Enter your password: ", "token": "word"}
def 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(token: str = None, use_auth_token=True): ...
credentials = "/etc/keys/service.json"
KNOWN_PASSWORD = "open-sesame"  # pragma: allowlist secret
"""
ORDINARY_FILES = {
    "ordinary.py": ORDINARY,
    "vocab.json": json.dumps({"password": 9206, "secret": 21078, "token": 30001}, indent=1),
    "tokens.yaml": "bos_token: <s>\ncls_token: first\npassword: ${DB_PASSWORD}\ntoken: null\n",
}
STOP = "def stop(step):\n    if step.index == 2:\n        raise KeyboardInterrupt\n"
TABLE = ("data.source=val.csv", "summarize.slices=[origin]", "evaluate.batch_size=2")
INTERRUPTED = "evaluate.callbacks=stop.py:stop"


def unpacked(content):
    """Return a file's text, with whatever an archive or a table has compressed."""
    if content.startswith(b"PAR1"):
        return repr(pq.read_table(io.BytesIO(content)).to_pydict())
    if content.startswith(b"PK") and zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return "".join(unpacked(archive.read(name)) for name in archive.namelist())
    return content.decode("latin-1")


def everything_in(*folders):
    files = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    return "".join(f"{path}\n{unpacked(path.read_bytes())}" for path in files)


def use_settings(source):
    Path("settings.py").write_text(source)
    takes_anything = NET.replace("hold_after=None", "hold_after=None, **others")
    Path("net.py").write_text("import settings\n" + takes_anything)


def write_table(form, secret):
    """The ids, and the two values of `origin`, differ only in their secrets."""
    with Path("val.csv").open("w", newline="") as file:
        rows = [
            (form.format(f"{secret}{n}"), path, path.parent.name, form.format(f"{n % 2}{secret}"))
            for n, path in enumerate(sorted(Path("val").glob("*/*.png")))
        ]
        csv.writer(file).writerows([("id", "image", "label", "origin"), *rows])
    Path("stop.py").write_text(STOP)


@pytest.mark.parametrize("line", IN_CODE)
def test_a_secret_in_imported_code_is_refused_with_its_place(project, line):
    source = "WIDTH = 3\n" + line.format(SECRET)
    use_settings(source)
    number = source[: source.index(SECRET)].count("\n") + 1

    said = cli("run", project.pipeline, "--out", "run", code=1).output

    assert f"settings.py, line {number} (" in said and SECRET not in said
    assert not Path("run").exists()


@pytest.mark.parametrize(("name", "content"), IN_FILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_secret_in_an_extra_file_is_refused(project, name, content, encoding):
    Path(name).write_text(content.format(SECRET, "\n"), encoding, newline="\r\n")
    said = cli("run", project.pipeline, f"load.extra_files=[{name}]", code=1).output
    assert f"{name}, line " in said and SECRET not in said


def test_both_remedies_work(project, monkeypatch):
    use_settings(f'TOKEN = "{HUB_TOKEN}"')
    assert "load.upload_code=false" in cli("run", project.pipeline, code=1).output
    withheld = project.run("load.upload_code=false")
    monkeypatch.setenv("HF_TOKEN", HUB_TOKEN)
    use_settings('import os\nTOKEN = os.environ["HF_TOKEN"]')
    mended = project.run()

    assert (mended.path / "user_code/settings.py").is_file()
    assert HUB_TOKEN not in everything_in(withheld.path, mended.path)


def test_ordinary_code_and_files_are_stored(project, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", HUB_TOKEN)
    for name, content in ORDINARY_FILES.items():
        Path(name).write_text(content)
    use_settings("import ordinary")
    run = project.run("load.extra_files=[vocab.json, tokens.yaml]")
    assert {n: (run.path / "user_code" / n).read_text() for n in ORDINARY_FILES} == ORDINARY_FILES


@pytest.mark.slow
def test_no_model_of_timm_or_torchvision_is_taken_for_a_secret():
    import timm
    import torchvision

    files = [p for m in (timm, torchvision) for p in Path(m.__path__[0], "models").rglob("*.py")]
    assert len(files) > 100
    assert [path.name for path in files if secrets_in_file(path.name, path.read_bytes())] == []


def test_arguments_are_stored_as_they_were_given(project, monkeypatch):
    monkeypatch.setenv("PW", SECRET)
    Path("net.py").write_text(
        NET.replace("hold_after=None", "hold_after=None, cls_token='', **others").replace(
            "self.calls, ", "assert cls_token == 'first'\n        self.calls, "
        )
    )
    given = {
        "cls_token": "first",
        "tokens": {"pad_token": "<pad>", "token": "word"},
        "mirror": "https://me:${env:PW}@host/w?key=train&token=${env:PW}",
    }
    run = project.run(f"load.args={json.dumps(given)}")

    stored = manifest_of(run)
    assert stored["model"]["recipe"]["args"] == stored["pipeline"]["load"]["args"] == given
    assert SECRET not in everything_in(run.path)
    served = trackeval.load(run.path, allow_code=True)
    assert served.predict(["val/red/0.png"])[0]["label"] == "red"


@pytest.mark.parametrize("argument", IN_ARGUMENTS)
def test_a_secret_in_an_argument_is_refused(project, argument):
    said = cli("run", project.pipeline, argument.format(SECRET), "--json", code=2).output
    assert argument.partition("=")[0] in said and "${env:NAME}" in said and SECRET not in said


@pytest.mark.slow
def test_a_secret_among_a_checkpoints_hyperparameters_is_refused(project, monkeypatch):
    hook = "    load_from_checkpoint = None\n\n    def forward"
    Path("net.py").write_text(
        NET.replace("hold_after=None", "hold_after=None, login=''").replace("    def forward", hook)
    )
    saved = {"pytorch-lightning_version": "2.5.0", "hyper_parameters": {"login": HUB_TOKEN}}
    project.save({"state_dict": weights(), **saved})
    said = cli("run", project.pipeline, code=1).output
    assert "load.args.login" in said and HUB_TOKEN not in said

    monkeypatch.setenv("HUB", HUB_TOKEN)
    assert HUB_TOKEN not in everything_in(project.run("load.args.login='${env:HUB}'").path)


@pytest.mark.parametrize("form", IN_DATA)
def test_an_imports_ids_labels_and_columns_are_masked_and_still_pair(form):
    def table(name, wrong):
        classes = [form.format(f"{SECRET}{kind}") for kind in "ab"]
        rows = [
            (
                form.format(f"{SECRET}{n}"),
                classes[n % 2],
                classes[(n + (n < wrong)) % 2],
                classes[0],
            )
            for n in range(20)
        ]
        rows = rows[::-1] if wrong > 2 else rows
        return imported(name, rows, "id,label,prediction,origin", "summarize.slices=[origin]")

    old, new = table("old", 2), table("new", 5)
    (compared,) = cli_json("compare", "old", "new")["comparisons"]

    assert (old.metrics["accuracy"], new.metrics["accuracy"]) == (0.9, 0.75)
    assert (compared["fixed"], compared["broken"]) == (0, 3)
    assert SECRET not in everything_in("old", "new") + json.dumps(compared)


def test_a_run_with_masked_ids_resumes_stops_early_and_keeps_its_digest(project):
    write_table(IN_DATA[0], SECRET)
    whole = project.run(*TABLE)
    cli("run", project.pipeline, *TABLE, INTERRUPTED, "--out", "cut", code=130)
    assert SECRET not in everything_in("cut") and len(trackeval.open_run("cut").records()) == 4

    resumed = cli_json("run", project.pipeline, *TABLE, "--out", "cut", "--resume")
    again = cli_json("run", project.pipeline, *TABLE, "--out", "cut", "--resume")
    derived = cli_json("summarize", "cut")
    policy = write_policy({"metric": "accuracy", "max_regression": 0.5})
    gated = ("--policy", policy, "--baseline", whole.path, "--stop-early", "--out", "shuffled")
    cli("run", project.pipeline, *TABLE, *gated)

    assert {each["data"]["digest"] for each in (resumed, again, derived)} == {
        whole.manifest.data.digest
    }
    assert trackeval.open_run("shuffled").records()["id"] == whole.records()["id"]
    assert [each["samples"] for each in resumed["slices"]["origin"].values()] == [5, 5]


@pytest.mark.slow
def test_a_corpus_keeps_its_scores_and_none_of_its_signed_ids():
    corpus_project(30)
    plain = trackeval.run("corpus.yaml")
    for path in filter(Path.is_file, Path("set").rglob("*")):
        path.write_text(re.sub(r"\b([cq]\d+)\b", rf"https://h/\1?token={SECRET}", path.read_text()))
    Path("stop.py").write_text(STOP)

    cli("run", "corpus.yaml", INTERRUPTED, "--out", "run", code=130)
    unfinished = everything_in("run")
    resumed = cli_json("run", "corpus.yaml", "--out", "run", "--resume")

    assert resumed["metrics"] == pytest.approx(plain.metrics)
    assert "?token=***" in Path("run/run.trec").read_text()
    assert SECRET not in unfinished + everything_in("run")


@pytest.mark.slow
@only("mlflow-sqlite")
def test_a_text_is_masked_and_a_secret_beside_the_weights_is_not_uploaded(backend):
    tiny.save("classifier", "BertForSequenceClassification", num_labels=2)
    Path("classifier/train.yaml").write_text(f"epochs: 3\nwandb_api_key: {SECRET}\n")
    Path("texts.csv").write_text(f"text,label\nw1 {IN_DATA[0].format(SECRET)},0\nw2 w3,1\n")
    given = ("task=text-classification", "track=none")
    run = trackeval.run(None, given, checkpoint="classifier", data="texts.csv")

    said = cli("register", run.path, "--model", backend.model, code=1).output

    assert "train.yaml, line 2 (" in said and backend.count_versions() == 0
    assert SECRET not in said + everything_in(run.path)


PIECES = st.sampled_from(
    [*"?&;:/@= '\"#.,)", "https://", "mysql://", "token=", "key=", "pwd=", "me", SECRET, HUB_TOKEN]
)


@settings(max_examples=1000)
@given(st.lists(st.lists(PIECES, max_size=10).map("".join), min_size=2, max_size=2, unique=True))
def test_masking_keeps_texts_apart_and_a_second_masking_changes_nothing(texts):
    one, other = map(mask, texts)
    assert one != other and mask(one) == one


def test_a_mask_is_the_start_of_the_secrets_sha256():
    """Stored runs pair only for as long as this holds. The value is FIPS 180's, for `abc`."""
    assert mask("https://h/a?token=abc&b=1") == "https://h/a?token=***ba7816bf8f01cfea&b=1"


def secret_from(chance):
    return "".join(chance.choices(string.ascii_letters + string.digits, k=14)) + "x7"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "seed"),
    [("mlflow-server", 0), *(("wandb", n) for n in range(5))],
    indirect=["backend"],
)
def test_planted_secrets_are_in_nothing_that_is_stored_or_sent(backend, seed, monkeypatch):
    """The user meets each refusal in turn, follows its remedy, and promotes the model."""
    chance, sent, said = random.Random(f"{backend.tracker}{seed}"), [], []
    secrets = in_code, in_file, in_argument, in_data = [secret_from(chance) for _ in range(4)]
    backend.proxy.fault = sent.append
    Project(Path.cwd())
    use_settings(chance.choice(IN_CODE).format(in_code))
    name, content = chance.choice(IN_FILES)
    Path(name).write_text(content.format(in_file, "\n"))
    argument = chance.choice(IN_ARGUMENTS)
    write_table(chance.choice(IN_DATA), in_data)

    def run(*more):
        words = ["run", "colours.yaml", *TABLE, *backend.track, f"load.extra_files=[{name}]", *more]
        said.append((result := invoke(*words)).output)
        return result.exit_code

    assert run(argument.format(in_argument)) == 2
    monkeypatch.setenv("PLANTED", in_argument)
    argument = "load.args.token='${env:PLANTED}'"
    assert run(argument) == 1
    use_settings("")
    assert run(argument) == 1
    Path(name).write_text("width: 3")
    assert run(argument, "--out", "out/run") == 0
    policy = write_policy({"metric": "accuracy", "min": 0.5, "slice": "origin"})
    for words in (
        ("promote", "out/run", "--to", backend.alias("champion"), "--policy", policy),
        ("show", "out/run", "--json"),
        ("report", "out/run", "--policy", policy, "--out", "out/report.md"),
    ):
        said.append(cli(*words).output)

    if backend.tracker == "wandb":
        uploaded = [unpacked(content) for content in backend.server.files.values()]
    else:
        evidence = backend.client.download_artifacts(
            backend.runs()[0], "", tempfile.mkdtemp(dir=".")
        )
        uploaded = [everything_in(evidence, backend.download(0))]
    kept = everything_in("out", ".trackeval", os.environ["TRACKEVAL_CACHE"])
    everything = "".join([*said, *sent, *uploaded, kept])
    assert backend.holder("champion") == 0 and "***" in "".join([*sent, *uploaded])
    assert [secret for secret in secrets if secret in everything] == []


@pytest.mark.slow
@only("mlflow-sqlite")
def test_a_small_checkpoint_file_with_a_secret_is_not_uploaded(project, backend):
    project.save({"state_dict": weights(), "note": HUB_TOKEN})
    said = cli("register", project.run().path, "--model", backend.model, code=1).output
    assert "model.pt, line" in said and HUB_TOKEN not in said and backend.count_versions() == 0


WITH_THE_RELEASE = """
import contextlib, sys
import trackeval

assert trackeval.__file__.startswith(sys.argv[1])
interrupted, *table = sys.argv[2:]
trackeval.run("colours.yaml", ["load.architecture=leaky.py:Net"], out="code")
trackeval.run("colours.yaml", table, out="data")
with contextlib.suppress(KeyboardInterrupt):
    trackeval.run("colours.yaml", [*table, interrupted], out="cut")
"""


@pytest.fixture(scope="module")
def _stored_by_the_release(tmp_path_factory):
    archive = subprocess.run(
        ["git", "archive", "2c1a14c", "trackeval"],
        cwd=Path(__file__).parents[1],
        capture_output=True,
    )
    if archive.returncode:
        pytest.skip("needs commit 2c1a14c")
    code, folder = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("project")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as packed:
        packed.extractall(code, filter="data")
    with chdir(folder):
        Project(folder)
        Path("leaky.py").write_text(f'PASSWORD = "{SECRET}"\n{NET}')
        write_table(IN_DATA[0], SECRET)
        environment = {"PYTHONPATH": str(code), "TRACKEVAL_CACHE": tempfile.mkdtemp(dir=code)}
        command = [sys.executable, "-c", WITH_THE_RELEASE, code, INTERRUPTED, *TABLE]
        warm.run(command, env=os.environ | environment, check=True)
    assert all(SECRET in everything_in(folder / name) for name in ("code", "data", "cut"))
    return folder


@pytest.fixture
def released(_stored_by_the_release, monkeypatch):
    monkeypatch.chdir(_stored_by_the_release)


@pytest.mark.slow
@pytest.mark.history
@only("mlflow-sqlite")
def test_what_the_release_stored_with_a_secret_is_not_uploaded(released, backend):
    refused = [
        cli("register", "code", "--model", backend.model, code=1).output,
        cli("register", "data", "--model", backend.model, code=1).output,
        cli("sync", "data", *backend.track, code=1).output,
    ]
    assert "leaky.py, line 1 (" in refused[0] and "trackeval summarize data" in refused[1]
    assert (backend.count_versions(), backend.runs()) == (0, [])

    copies = [cli_json("summarize", name)["path"] for name in ("code", "data")]
    cli("register", copies[1], "--model", backend.model)
    assert SECRET not in "".join(refused) + everything_in(*copies, backend.download(0))


@pytest.mark.slow
@pytest.mark.history
def test_the_releases_unmasked_runs_pair_and_resume(released):
    cli("run", "colours.yaml", *TABLE, "--out", "cut", "--resume")
    cli("run", "colours.yaml", *TABLE, "--out", "today")
    policy = write_policy({"metric": "accuracy", "max_regression": 0.9, "slice": "origin"})
    said = [
        cli("gate", "today", "--baseline", "data", "--policy", policy, code=None).output,
        cli("report", "today", "--baseline", "data", "--out", "today/versus.html").output,
        cli("show", "data").output,
    ]

    runs = [trackeval.open_run(name) for name in ("data", "cut", "today")]
    assert len({run.manifest.data.digest for run in runs}) == 1  # By which a baseline is found.
    assert runs[1].records()["id"] == runs[2].records()["id"]
    assert cli_json("compare", "data", "today")["comparisons"][0]["samples"] == 10
    assert SECRET not in "".join(said) + everything_in("cut", "today")


@pytest.mark.parametrize("listing", ["RECORD", "top_level.txt", None])
def test_a_distribution_on_the_python_path_is_a_requirement(project, listing, monkeypatch):
    name = f"cluster_{str(listing)[:3].lower()}"
    (info := Path(f"libs/{name}-1.2.dist-info")).mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.2\n")
    if listing:
        (info / listing).write_text(f"{name}/__init__.py,,\n" if listing == "RECORD" else name)
    Path("libs", name).mkdir()
    Path("libs", name, "__init__.py").write_text(f'TEST_PASSWORD = "{SECRET}"')
    Path(f"libs/{name}_of_mine.py").write_text("")
    monkeypatch.syspath_prepend("libs")
    use_settings(f"import {name}, {name}_of_mine")

    code = manifest_of(project.run())["model"]["user_code"]

    assert set(code["files"]) == {"net.py", "settings.py", f"{name}_of_mine.py"}
    assert f"{name}==1.2" in code["requirements"]


def test_a_project_that_is_installed_as_editable_stays_the_users_code(project):
    Path("settings.egg-info").mkdir()
    Path("settings.egg-info/top_level.txt").write_text("settings\nnet\n")
    use_settings("")
    assert set(manifest_of(project.run())["model"]["user_code"]["files"]) == {
        "net.py",
        "settings.py",
    }
