"""The user's files are imported once, and what a run keeps of them is what it ran."""

import importlib
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

import trackeval
from tests.kit.backends import only
from tests.kit.loading import load_object
from tests.kit.project import cli, manifest_of, weights

NET = """
import pathlib, sys, torch
{top}

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(3, 3)
        {build}

    def forward(self, images):
        if meeting := sys.modules.get("meeting"):
            meeting.wait(20)
        {forward}
        return self.head(images.mean((2, 3))) * sign
"""
WAYS = {
    "at the top": {"top": "from blocks import sign"},
    "while building": {"build": "global sign; sign = __import__('blo' + 'cks').sign"},
    "while predicting": {"forward": "from blocks import sign"},
    "an extra file": {"top": "exec(pathlib.Path(__file__).with_name('sign.txt').read_text())"},
}
EXTRA = "load.extra_files=[sign.txt]"


def write_net(way, build=""):
    parts = {"top": "", "build": build, "forward": ""} | WAYS[way]
    Path("net.py").write_text(NET.format_map(parts))


def run_with_sign(project, way, sign):
    """The model is right 9 times in 10 with `+`, and once with `-`."""
    name = "sign.txt" if way == "an extra file" else "blocks.py"
    Path(name).write_text(f"sign = {sign}1")
    run = project.run(*[EXTRA] * (name == "sign.txt"))
    assert (run.path / "user_code" / name).read_text() == f"sign = {sign}1"
    return run


@pytest.mark.parametrize("way", WAYS)
def test_an_edit_of_the_same_size_counts_in_the_next_run(project, way):
    write_net(way)
    accuracies = [run_with_sign(project, way, sign).metrics["accuracy"] for sign in "++-"]
    assert accuracies[:2] == [0.9, 0.9] and accuracies[2] <= 0.1


def test_a_file_that_is_edited_while_the_model_loads_is_kept_as_it_ran(project):
    Path("blocks.py").write_text("sign = +1")
    write_net("at the top", build="pathlib.Path('blocks.py').write_text('sign = -1')")
    run = project.run()
    assert (run.metrics["accuracy"], Path("blocks.py").read_text()) == (0.9, "sign = -1")
    assert (run.path / "user_code/blocks.py").read_text() == "sign = +1"


def test_unchanged_files_run_once_and_the_programs_own_modules_are_shared(project, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("registry_of_mine.py").write_text("seen = []")
    Path("blocks.py").write_text("import registry_of_mine as r\nr.seen.append('blocks')\nsign = 1")
    registry = importlib.import_module("registry_of_mine")
    write_net("at the top")

    project.run()
    project.run()
    Path("net.py").write_text(Path("net.py").read_text() + "# Edited.")
    project.run()
    assert registry.seen == ["blocks"]

    Path("blocks.py").write_text(Path("blocks.py").read_text() + " # Edited.")
    project.run()
    assert registry.seen == ["blocks"] * 2 and sys.modules.pop("registry_of_mine") is registry


def test_two_folders_each_have_their_own_helper(project, capsys):
    for name in "ab":
        Path(name).mkdir()
        Path(name, "helper.py").write_text(f"name = {name!r}")
        Path(name, "data.py").write_text("from helper import name\nsay = lambda _: print(name)")
    project.run("evaluate.callbacks=[a/data.py:say, b/data.py:say, a/data.py:say]")
    assert capsys.readouterr().out.split() == list("aba")


def test_a_new_process_finds_the_class_that_a_pickle_names():
    Path("my data").mkdir()
    Path("my data/helper.py").write_text("size = 7")
    Path("my data/data-v2.py").write_text("import helper\nclass Samples:\n    size = helper.size")
    pickled = pickle.dumps(load_object("my data/data-v2.py:Samples")())
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).size)"
    assert subprocess.check_output([sys.executable, "-c", script], input=pickled).strip() == b"7"


def test_extra_files_count_with_a_librarys_architecture(project):
    from torchvision.models import squeezenet1_1

    project.save(squeezenet1_1(num_classes=3).state_dict())
    Path("sign.txt").write_text("1")
    settings = ("load.architecture=torchvision:squeezenet1_1", "data.preprocess={size: 32}")
    assert list(manifest_of(project.run(*settings, EXTRA))["model"]["user_code"]["files"]) == [
        "sign.txt"
    ]


def test_stored_code_knows_its_own_class_among_a_checkpoints_hyperparameters(project):
    Path("blocks.py").write_text("sign = 1\nclass Block: ...")
    write_net("at the top")
    source = Path("net.py").read_text().replace("import sign", "import Block, sign")
    lightning = "load_from_checkpoint = None\n    def __init__(self, block=Block)"
    Path("net.py").write_text(source.replace("def __init__(self)", lightning))
    saved = {"block": load_object("blocks:Block")}
    state = {"pytorch-lightning_version": "2.5.0", "hyper_parameters": saved}
    project.save({"state_dict": weights(), **state})

    served = trackeval.load(project.run(), allow_code=True)

    assert served.predict(["val/red/0.png"])[0]["label"] == "red"


def assert_overlap(predict_with, monkeypatch):
    """Each forward pass waits for three others, so it ends only if all four run at once."""
    meeting = threading.Barrier(4)
    monkeypatch.setitem(sys.modules, "meeting", SimpleNamespace(wait=meeting.wait))
    with ThreadPoolExecutor(4) as pool:
        labels = list(pool.map(predict_with, [0, 1, 0, 1]))
    assert labels[0] == labels[2] == "red" and labels[1] == labels[3] != "red"


@pytest.mark.parametrize("way", ["at the top", "while predicting"])
def test_served_models_with_the_same_module_names_predict_at_once(project, way, monkeypatch):
    write_net(way)
    runs = [run_with_sign(project, way, sign) for sign in "+-"]
    models = [trackeval.load(run, allow_code=True) for run in runs]
    assert_overlap(lambda n: models[n].predict(["val/red/0.png"])[0]["label"], monkeypatch)


@pytest.mark.slow
@only("mlflow-sqlite")
def test_so_do_versions_that_mlflow_loads(project, backend, monkeypatch):
    import mlflow.pyfunc
    import pandas as pd

    write_net("while predicting")
    for sign in "+-":
        run = run_with_sign(project, "while predicting", sign)
        cli("register", run.path, "--model", backend.model)
    models = [mlflow.pyfunc.load_model(backend.download(n)) for n in range(2)]
    request = pd.DataFrame({"image": [Path("val/red/0.png").read_bytes()]})
    assert_overlap(lambda n: models[n].predict(request)["label"][0], monkeypatch)
