"""A version carries the little code that it needs, as it is, and works wherever it is taken."""

import ast
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
import pytest
import torch
import torch.distributed.checkpoint as dcp

import trackeval
from tests.kit.backends import only
from tests.kit.consumer import Consumer
from tests.kit.predictors import all_tasks
from tests.kit.project import NET, cli_json, weights
from tests.kit.registries import package_for

pytestmark = pytest.mark.filterwarnings("ignore")
PACKAGE = Path(trackeval.__file__).parent
PREDICTORS = {getattr(task, "predictor_path", None) for task in all_tasks()} - {None}
WITH_A_HOOK = (
    NET.replace("hold_after=None", "hold_after=None, order=(0, 1, 2)")
    .replace("self.calls, self", "self.order, self.calls, self")
    .replace("= 0, hold_after", "= () + order, 0, hold_after")
    .replace("return self.head(", "return self.sign * self.head(")
    + "\n    load_from_checkpoint = None\n"
    + "\n    def on_load_checkpoint(self, checkpoint):\n        self.sign = checkpoint['sign']\n"
)


def registered(run, backend):
    """Register the run, and return the folder of its version."""
    version = cli_json("register", run.path, "--model", backend.model)["version"]
    return Path(backend.download(int(version) - 1))


def label_of_red(model):
    return model.predict(pd.DataFrame({"image": [Path("val/red/0.png").read_bytes()]})).label[0]


@pytest.mark.parametrize("predictor", sorted(PREDICTORS))
def test_carried_code_is_small_and_imports_only_itself_and_only_when_it_is_loaded(predictor):
    _, files = package_for(predictor)
    assert sum(source.count(b"\n") for source in files.values()) <= 8000
    for name, source in files.items():
        tree = ast.parse(source)
        for node in (each for each in ast.walk(tree) if isinstance(each, ast.ImportFrom)):
            assert not (node.module or "").startswith("trackeval"), name
            if node.level:  # The folder that a version was loaded from may be gone later.
                assert node in tree.body, name
                target = (
                    Path(name).parents[node.level - 1].joinpath(*(node.module or "").split("."))
                )
                assert {f"{target}.py", f"{target}/__init__.py"} & files.keys(), (name, target)


@only("mlflow-sqlite")
def test_a_version_holds_predict_and_its_own_predictor_unchanged(project, backend):
    (package,) = (registered(project.run(), backend) / "code").iterdir()
    carried = {path.relative_to(package): path.read_text() for path in package.rglob("*.py")}

    copies = {name: text for name, text in carried.items() if text and name.parent.name}
    ours = [*PACKAGE.glob("predict/**/*.py"), PACKAGE / "tasks/classification/predictor.py"]
    assert copies == {path.relative_to(PACKAGE): path.read_text() for path in ours}


@only("mlflow-sqlite")
def test_versions_with_files_of_the_same_names_answer_side_by_side(project, backend):
    folders = [registered(project.run(), backend)]
    Path("net.py").write_text(NET.replace("return self.head(", "return -self.head("))
    folders.append(registered(project.run(), backend))
    models = [mlflow.pyfunc.load_model(str(folder)) for folder in folders]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(label_of_red, models * 4)) == ["red", "green"] * 4
    assert sys.modules["trackeval"] is trackeval


@only("mlflow-sqlite")
def test_shards_are_served_from_a_merged_copy_and_stay_the_same_model(
    project, backend, monkeypatch
):
    monkeypatch.setattr("trackeval.loading.conversion._PART_BYTES", 1)
    Path("net.py").write_text(WITH_A_HOOK)
    dcp.save({"state_dict": weights(-2)}, checkpoint_id="shards", no_dist=True)
    saved = {"pytorch-lightning_version": "2", "hyper_parameters": {"order": (2, 1, 0)}}
    torch.save(saved | {"sign": -1, "callbacks": {"best": Path("an object")}}, "shards/meta.pt")
    run = project.run(checkpoint="shards")
    assert run.metrics["accuracy"] == 0.9

    folder = registered(run, backend)

    assert len(list(folder.glob("converted_weights/*"))) == 2
    assert label_of_red(mlflow.pyfunc.load_model(str(folder))) == "red"
    for reference in (run, backend.version(0)):
        model = trackeval.load(reference, allow_code=True)
        assert model.predict(["val/red/0.png"])[0]["label"] == "red"
    again = project.run(checkpoint=backend.version(0))
    registered(again, backend)
    assert again.metrics == run.metrics and backend.count_versions() == 1


@pytest.mark.slow
@only("mlflow-server")
def test_a_version_loads_where_only_its_requirements_were_installed(project, backend):
    registered(project.run(), backend)
    consumer = Consumer(backend.uri, backend.version(0), install=True)
    absent = ["timm", "transformers", "wandb", "typer", "net"]
    (answer,) = consumer.predict([{"image": str(Path("val/red/0.png").absolute())}], absent)
    assert answer["label"] == "red"
