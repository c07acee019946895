"""What is promoted is what production loads: with MLflow alone, and with `trackeval.load`."""

import base64
import json
import math
import shutil
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import trackeval
from tests.kit import servers
from tests.kit import transformers as tiny
from tests.kit.backends import each_service, only
from tests.kit.consumer import Consumer
from tests.kit.project import PIPELINES, cli_json, empty_machine, whole_module, wrong_usage
from trackeval import TrackevalError

pytestmark = pytest.mark.slow
on_mlflow = only("mlflow-sqlite")

TWO_FILES = {
    "net.py": """
import torch
from colour_blocks import activation

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(3, 3)

    def forward(self, images):
        return activation(self.head(images.mean((2, 3))))
""",
    "colour_blocks.py": "import torch\n\nactivation = torch.relu\n",
}
SURE = math.exp(2) / (math.exp(2) + 2)  # The small project's confidence in a pure colour.


@pytest.fixture
def two_files(project):
    for name, source in TWO_FILES.items():
        (project.root / name).write_text(source)
    return project


def register(run, backend):
    return cli_json("register", run.path, "--model", backend.model)


def image_rows(run, root):
    return [{"image": str(Path(root, name).absolute())} for name in run.records()["id"].to_pylist()]


def assert_answers_as_recorded(answers, run):
    records = run.records().to_pandas()
    assert [each["label"] for each in answers] == [run.classes[n] for n in records.prediction]
    assert [each["confidence"] for each in answers] == pytest.approx(
        list(records.confidence), abs=1e-4
    )


@on_mlflow
def test_a_timm_model_is_served_as_evaluated(shared, backend):
    for folder in sorted((shared / "imagenet-200/images").iterdir())[::8]:
        shutil.copytree(folder, Path("val", folder.name), copy_function=shutil.copyfile)
    run = trackeval.run(None, ["track=none"], checkpoint="hf://timm/resnet18.a1_in1k", data="val")
    register(run, backend)

    consumer = Consumer(backend.uri, backend.version(0))
    answers = consumer.predict(image_rows(run, "val"), absent=["transformers"])

    assert_answers_as_recorded(answers, run)
    timms = pd.read_csv(shared / "imagenet-200/resnet18.a1_in1k.csv", index_col="path")
    expected = timms.top1[run.records()["id"].to_pylist()]
    assert [each["label"] for each in answers] == [run.classes[n] for n in expected]


@on_mlflow
def test_a_transformers_classifier_is_served_as_evaluated(shared, backend):
    (table := pd.read_csv(shared / "sst2/dev.tsv", sep="\t", quoting=3).head(40)).to_csv("dev.csv")
    run = trackeval.run(PIPELINES / "sst2.yaml", ["track=none"], data="dev.csv")
    register(run, backend)
    rows = [int(name) for name in run.records()["id"].to_pylist()]

    consumer = Consumer(backend.uri, backend.version(0))
    answers = consumer.predict([{"text": text} for text in table.sentence[rows]], absent=["timm"])

    assert_answers_as_recorded(answers, run)
    reference = pd.read_csv(shared / "sst2/reference/distilbert-sst2.csv").top1[rows]
    assert [each["label"] for each in answers] == [("NEGATIVE", "POSITIVE")[n] for n in reference]


@on_mlflow
def test_a_nemo_is_served_as_evaluated(shared, backend):
    run = trackeval.run(shared / "writers/nemo-1.23.0-tp2pp2/pipeline.yaml")
    register(run, backend)
    rows = image_rows(run, shared / "writers/images")
    answers = Consumer(backend.uri, backend.version(0)).predict(rows, absent=["timm"])
    assert_answers_as_recorded(answers, run)


@only("mlflow-server")
def test_the_users_two_files_travel_as_evaluated_and_are_served_over_http(two_files, backend):
    run = two_files.run()
    Path("colour_blocks.py").write_text("activation = None  # Edited after the evaluation.\n")
    assert register(run, backend)["uploaded_code"] == ["colour_blocks.py", "net.py"]
    consumer, rows = Consumer(backend.uri, backend.version(0)), image_rows(run, "val")

    assert_answers_as_recorded(consumer.predict(rows, absent=["net", "colour_blocks"]), run)

    def post(images, form="dataframe_records"):
        body = json.dumps({form: [{"image": image} for image in images]}).encode()
        request = urllib.request.Request(
            f"{url}/invocations", body, {"Content-Type": "application/json"}
        )
        with urllib.request.urlopen(request) as response:
            return json.load(response)["predictions"]

    url = f"http://127.0.0.1:{(port := servers.free_port())}"
    command = [consumer.python, "-m", "mlflow", "models", "serve", "-m", backend.version(0)]
    command += ["--env-manager", "local", "--host", "127.0.0.1", "--port", str(port)]
    with servers.serving(command, consumer.folder, f"{url}/ping", **consumer.environment):
        encoded = [base64.b64encode(Path(row["image"]).read_bytes()).decode() for row in rows]
        assert_answers_as_recorded(post(encoded), run)
        assert_answers_as_recorded(post(encoded, "instances"), run)
        with pytest.raises(urllib.error.HTTPError) as refusal:
            post([rows[0]["image"]])  # A path on the server is not opened.
        assert refusal.value.code == 400
        with pytest.raises(urllib.error.HTTPError) as refusal:
            post([encoded[0], base64.b64encode(b"these bytes are no image").decode()])
        assert refusal.value.code == 400 and "Input 1: " in json.load(refusal.value)["message"]


@on_mlflow
def test_an_encoder_is_served_with_its_pooling_and_prompts(backend):
    model = tiny.save("encoder")
    question = {"question": "w1 w2", "answers": [], "hard_negative_ctxs": [], "negative_ctxs": []}
    question["positive_ctxs"] = [{"title": "", "text": "w3 w4"}]
    other = question | {"question": "w5", "positive_ctxs": [{"title": "", "text": "w6"}]}
    Path("dpr.json").write_text(json.dumps([question, other]))
    recipe = "{pooling: mean, similarity: dot, query_prompt: 'q: ', passage_prompt: 'd: '}"
    settings = ["task=retrieval", "track=none", "data.pool=2", f"data.preprocess={recipe}"]
    register(trackeval.run(None, settings, checkpoint="encoder", data="dpr.json"), backend)

    rows = [{"text": "w1 w2", "kind": kind} for kind in ("query", "passage")]
    answers = Consumer(backend.uri, backend.version(0)).predict(rows)

    for answer, text in zip(answers, ("q: w1 w2", "d: w1 w2"), strict=True):
        states = model(**tiny.tokenizer()(text, return_tensors="pt")).last_hidden_state
        assert answer["embedding"] == pytest.approx(states[0].mean(0).tolist(), abs=1e-4)


@pytest.mark.filterwarnings("ignore")
@on_mlflow
def test_an_onnx_file_is_served(project, backend):
    torch.onnx.export(
        whole_module(), (torch.ones(1, 3, 4, 4),), "model.onnx", dynamo=False, input_names=["x"]
    )
    run = project.run("load.architecture=null", checkpoint="model.onnx")
    register(run, backend)
    answers = Consumer(backend.uri, backend.version(0)).predict(image_rows(run, "val"))
    assert_answers_as_recorded(answers, run)


@each_service
def test_load_gives_one_predictor_from_a_version_and_from_a_run(two_files, backend, monkeypatch):
    run, red = two_files.run(), Path("val/red/0.png").absolute()
    register(run, backend)
    for name in TWO_FILES:
        Path(name).unlink()
    empty_machine(monkeypatch)

    for reference in (backend.version(0), run.path, run):
        with pytest.raises(TrackevalError, match=r"colour_blocks\.py.* net\.py.*allow_code=True"):
            trackeval.load(reference)
        model = trackeval.load(reference, allow_code=True)
        inputs = [red, str(red), red.read_bytes(), Image.open(red), {"image": red}]
        assert model.predict(inputs) == [{"label": "red", "confidence": pytest.approx(SURE)}] * 5


def test_inputs_that_cannot_be_predicted_are_named(project):
    model = trackeval.load(project.run(), allow_code=True)
    assert model.predict([]) == []
    for inputs, message in [
        ("val/red/0.png", "takes a list"),
        (["val/red/0.png", b"no image"], "Input 1"),
        (["absent.png"], "Input 0"),
        ([3], "its image is a int"),
        ([{"text": "red"}], "has no image"),
    ]:
        with wrong_usage(message):
            model.predict(inputs)


def test_an_edited_module_is_read_afresh_and_two_models_keep_their_own(two_files):
    first = two_files.run()
    Path("colour_blocks.py").write_text("import torch\n\nactivation = torch.neg\n")
    models = [trackeval.load(run, allow_code=True) for run in (first, two_files.run())]
    labels = [model.predict(["val/red/0.png"])[0]["label"] for model in models]
    assert labels == ["red", "green"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["pickle", "torchscript", "exported"])
def test_a_whole_module_is_loaded_and_needs_consent_if_it_is_code(project, form):
    path = "model.pt2" if form == "exported" else "model.pt"
    if form == "exported":
        batch = ({0: torch.export.Dim("batch")},)
        program = torch.export.export(
            whole_module(), (torch.ones(2, 3, 4, 4),), dynamic_shapes=batch
        )
        torch.export.save(program, path)
    elif form == "torchscript":
        torch.jit.script(whole_module()).save(path)
    else:
        project.save(whole_module())
    run = project.run("load.allow_pickle=true", "load.architecture=null", checkpoint=path)

    if form != "exported":
        with pytest.raises(TrackevalError, match="allow_code=True"):
            trackeval.load(run)
    model = trackeval.load(run, allow_code=True)
    assert_answers_as_recorded(model.predict(image_rows(run, "val")), run)


def test_pairs_of_texts_are_predicted_as_evaluated():
    tiny.save("model", "BertForSequenceClassification", id2label={0: "no", 1: "yes"})
    random = np.random.default_rng(0)
    rows = [(tiny.sentence(random), tiny.sentence(random), n % 2) for n in range(40)]
    pd.DataFrame(rows, columns=["premise", "hypothesis", "label"]).to_csv("val.csv", index=False)
    settings = ["task=text-classification", "track=none"]
    run = trackeval.run(None, settings, checkpoint="model", data="val.csv")
    pairs = [rows[int(name)][:2] for name in run.records()["id"].to_pylist()]
    assert_answers_as_recorded(trackeval.load(run).predict(pairs), run)


def test_a_model_whose_data_set_made_its_tensors_takes_tensors(project, sqlite_uri):
    import mlflow

    Path("samples.py").write_text(
        "import torch\n\ndef samples():\n"
        "    return [(torch.eye(3)[n].reshape(3, 1, 1), n) for n in range(3)]\n"
    )
    run = project.run("data.source=samples.py:samples", "data.preprocess={}")
    cli_json("register", run.path, "--model", "models:/m", "--registry-uri", sqlite_uri)
    folder = mlflow.artifacts.download_artifacts(
        mlflow.MlflowClient(sqlite_uri).search_logged_models(["1"])[0].artifact_location
    )
    answers = mlflow.pyfunc.load_model(folder).predict(np.eye(3, dtype="float32")[..., None, None])
    assert list(answers.label) == ["red", "green", "blue"]
    assert list(answers.confidence) == pytest.approx([SURE] * 3)


@on_mlflow
def test_code_that_is_kept_back_is_in_neither_the_run_nor_the_version(
    two_files, backend, monkeypatch
):
    run = two_files.run("load.upload_code=false")
    assert register(run, backend)["uploaded_code"] == []
    stored = Path(backend.download(0))
    assert not [path for folder in (stored, run.path) for path in folder.rglob("net.py")]
    assert "cannot be served" in backend.page(0)[0]

    model = trackeval.load(backend.version(0), allow_code=True)  # With the files that are here.
    assert model.predict(["val/red/0.png"])[0]["label"] == "red"
    empty_machine(monkeypatch)
    with pytest.raises(TrackevalError, match="kept back"):
        trackeval.load(backend.version(0), allow_code=True)


@on_mlflow
def test_other_code_makes_another_version_and_stored_code_runs_only_if_allowed(
    two_files, backend, monkeypatch
):
    register(two_files.run(), backend)
    Path("colour_blocks.py").write_text("import torch\n\nactivation = torch.tanh\n")
    changed = two_files.run()
    refused = cli_json("register", changed.path, "--model", backend.version(0), code=1)
    assert "differs in your code" in refused["error"]
    assert register(changed, backend)["reference"] == backend.version(1)

    options = {"checkpoint": backend.version(1), "data": Path("val").absolute()}
    empty_machine(monkeypatch)
    with pytest.raises(TrackevalError, match=r"load\.allow_code=true"):
        trackeval.run(None, ["track=none"], **options)
    again = trackeval.run(None, ["track=none", "load.allow_code=true"], **options)
    assert again.metrics == changed.metrics
    assert not register(again, backend)["created"]


@pytest.mark.parametrize("package", [".", "colour_models."])
def test_a_file_in_a_package_travels_with_its_package(project, package, monkeypatch):
    Path("colour_models").mkdir()
    for name, source in TWO_FILES.items():
        Path("colour_models", name).write_text(source.replace("from c", f"from {package}c"))
    Path("colour_models/size.txt").touch()
    monkeypatch.chdir("val")
    architecture = "load.architecture=../colour_models/net.py:Net"
    run = project.run(architecture, "load.extra_files=[size.txt]")
    shutil.rmtree("../colour_models")

    stored = {path.name for path in (run.path / "user_code/colour_models").iterdir()}
    assert stored == {*TWO_FILES, "size.txt"}
    assert trackeval.load(run, allow_code=True).predict(["red/0.png"])[0]["label"] == "red"
