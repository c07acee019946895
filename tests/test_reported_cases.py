"""Models and files from public bug reports. Every model is perfect on its data."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import trackeval
from tests.kit.backends import only
from tests.kit.consumer import Consumer
from tests.kit.project import cli, cli_json, imported, used, write_policy, wrong_usage
from trackeval import TrackevalError

pytestmark = pytest.mark.filterwarnings("ignore")
TEXT = ["task=text-classification"]
IMAGE = ["load.architecture=net.py:build", "data.preprocess={size: 8}"]


@pytest.fixture
def evaluate(shared):
    def run(case, checkpoint, data, *overrides):
        shutil.copytree(
            shared / "reported" / case, ".", dirs_exist_ok=True, copy_function=shutil.copyfile
        )
        return trackeval.run(None, ["track=none", *overrides], checkpoint=checkpoint, data=data)

    return run


@pytest.mark.parametrize(
    ("case", "checkpoint", "data", "overrides"),
    [
        ("quantized", "int8.pt", "val", IMAGE),
        ("lora-adapter", "both", "dev.csv", TEXT),
        ("lora-adapter", "adapter", "dev.csv", [*TEXT, "load.base=base"]),
        ("classlabel-parquet", "three", "three.parquet", TEXT),
        ("classlabel-parquet", "many", "many.parquet", TEXT),
        ("imagefolder-metadata", "best.pt", "flat", IMAGE),
        ("imagefolder-metadata", "best.pt", "relabelled", IMAGE),
        ("timm-class-map", "output/model_best.pth.tar", "val", ["data.classes=class_map.txt"]),
        ("decoder-pad-id", "model", "dev.csv", TEXT),
        ("sigmoid-output", "best.pt", "val", IMAGE),
        ("sigmoid-output", "best.pt", "val", [*IMAGE, "load.outputs=probabilities"]),
        ("tokenizer-one-more", "model", "dev.csv", TEXT),
        ("parquet-images", "best.pt", "test-00000-of-00001.parquet", IMAGE),
        ("parquet-images", "best.pt", "saved", IMAGE),
        ("kaggle-ids", "best.pt", "val.csv", [*IMAGE, "data.images=val_images"]),
        ("kaggle-ids", "best.pt", "val_names.csv", [*IMAGE, "data.images=val_images"]),
    ],
)
def test_a_perfect_model_scores_one(evaluate, case, checkpoint, data, overrides):
    assert evaluate(case, checkpoint, data, *overrides).metrics["accuracy"] == 1


@pytest.mark.parametrize(
    ("case", "checkpoint", "data", "overrides", "message"),
    [
        ("lora-adapter", "adapter", "dev.csv", TEXT, "load.base"),
        ("problem-type", "regression", "binary.csv", TEXT, "problem_type is regression"),
        ("problem-type", "multi", "one_label.csv", TEXT, "multi-label"),
        ("timm-class-map", "output/model_best.pth.tar", "val", [], "data.classes=.*class_map.txt"),
        ("kaggle-ids", "best.pt", "val.csv", IMAGE, "data.images"),
    ],
)
def test_what_cannot_be_told_is_refused(evaluate, case, checkpoint, data, overrides, message):
    with pytest.raises(TrackevalError, match=message):
        evaluate(case, checkpoint, data, *overrides)


def test_a_model_that_sees_its_padding_is_found_out_and_served_alike(evaluate):
    run = evaluate("decoder-pad-id", "model", "dev.csv", *TEXT)
    records = run.records().to_pydict()
    assert any("one at a time" in warning for warning in run.to_dict()["warnings"])
    answers = trackeval.load(run).predict(records["text"])
    assert [each["label"] for each in answers] == records["label_name"]


@pytest.mark.slow
@only("mlflow-sqlite")
def test_a_version_of_an_adapter_stands_alone(evaluate, backend):
    run = evaluate("lora-adapter", "adapter", "dev.csv", *TEXT, "load.base=base")
    base = evaluate("lora-adapter", "base", "dev.csv", *TEXT)
    versions = [cli_json("register", each.path, "--model", backend.model) for each in (run, base)]
    for folder in ("adapter", "base"):
        shutil.rmtree(folder)

    records = run.records().to_pydict()
    answers = Consumer(backend.uri, f"{backend.model}/1").predict(
        [{"text": text} for text in records["text"]]
    )
    assert [each["version"] for each in versions] == ["1", "2"]
    assert [each["label"] for each in answers] == records["label_name"]


@pytest.mark.slow
@pytest.mark.parametrize("case", ["nemo-1.23.0-tp1", "nemo-1.23.0-tp2"])
def test_nemos_training_files_are_the_model_beside_them(shared, case):
    folder = shared / "writers" / case
    file = min((folder / "ckpt").rglob("*.ckpt"))
    archive, *others = (
        trackeval.run(folder / "pipeline.yaml", checkpoint=path)
        for path in (folder / "model.nemo", folder / "ckpt", file)
    )
    images = [shared / "writers/images" / name for name in archive.records()["id"].to_pylist()]
    for run in others:
        assert run.to_dict()["model"]["digest"] == archive.to_dict()["model"]["digest"]
        assert run.records()["loss"] == archive.records()["loss"]
        assert trackeval.load(run).predict(images) == trackeval.load(archive).predict(images)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["megatron-23.06-biencoder", "megatron-2.5-biencoder"])
def test_megatrons_order_gives_the_figures_that_it_printed(shared, case):
    folder = shared / "writers" / case
    printed = json.loads((folder / "expected.json").read_text())["megatron_printed"]
    found = trackeval.run(folder / "pipeline.yaml", ["data.order=megatron"]).metrics
    ours = [found["mean_rank"] - 1, found["top1_accuracy"] * 100, found["top5_accuracy"] * 100]
    assert ours == pytest.approx(list(printed.values()), abs=0.006)


@pytest.mark.slow
def test_models_are_found_among_their_trainers_state(shared):
    pipeline = shared / "writers/accelerate-fsdp/pipeline.yaml"
    whole = trackeval.run(pipeline, checkpoint=pipeline.with_name("step_4"))
    assert whole.metrics == trackeval.run(pipeline).metrics

    pipeline = shared / "writers/modelscope/pipeline.yaml"
    swept = cli(
        "sweep", pipeline, pipeline.with_name("work_dir"), "--out", "sweep", "--json"
    ).stdout
    assert "epoch_1.pth" in swept and "epoch_2.pth" in swept and "trainer_state" not in swept


def test_a_changed_head_suggests_building_the_model(project):
    import timm

    model = timm.create_model("test_resnet")
    model.fc = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(model.num_features, 3))
    project.save(model.state_dict())
    with pytest.raises(TrackevalError, match=r"fc\.1\.weight.*net\.py:build"):
        project.run("load.architecture=timm:test_resnet")


def test_a_key_that_would_do_nothing_is_an_error(project):
    for key in ("data.split=train", "data.qrels=x", "data.images=val"):
        with wrong_usage(key.partition("=")[0]):
            project.run(key)
    Path("policy.yaml").write_text("checks:\n  - metric: accuracy\n    min: 0.5\n    slice:\n")
    assert (
        "slice is empty"
        in cli("gate", project.run().path, "--policy", "policy.yaml", code=2).stderr
    )


def test_the_second_classs_probability_is_a_score_and_no_confidence():
    random = np.random.default_rng(0)
    labels = random.integers(2, size=200)
    scores = 1 / (1 + np.exp(-random.normal(2 * labels - 1)))
    rows = [
        (n, label, int(score > 0.5), score)
        for n, (label, score) in enumerate(zip(labels, scores, strict=True))
    ]

    run = imported("right", rows, "id,label,prediction,score")
    assert run.metrics["roc_auc"] == pytest.approx(roc_auc_score(labels, scores))
    Path("wrong.csv").write_text(Path("right.csv").read_text().replace("score", "confidence"))
    assert "call it `score`" in cli("import", "wrong.csv", code=1).stderr


def test_slips_in_imported_predictions_and_class_lists(project):
    Path("slip.csv").write_text("id,label,prediction\n1,cat,cat.\n2,dog,dog\n")
    assert "no label is 'cat.'" in cli("import", "slip.csv").stderr
    assert imported("floats", [(1, 0, "0.0"), (2, 1, "1.0")]).metrics["accuracy"] == 1

    Path("classes.csv").write_text("index,name\n0.0,red\n1.0,green\n2.0,blue\n")
    assert project.run("data.classes=classes.csv").metrics["accuracy"] == 0.9
    Path("classes.csv").write_text("index\n0\n1\n2\n")
    with pytest.raises(TrackevalError, match="has indices but no names"):
        project.run("data.classes=classes.csv")


def test_escape_codes_in_a_class_name_are_not_obeyed():
    name = "\x1b]0;title\x07\x1b[2Jcat"
    imported("run", [(1, name, "dog"), (2, "dog", "dog")])
    policy = write_policy({"metric": "accuracy", "slice": "label", "min": 0.9})
    shown = cli("show", "run").output + cli("gate", "run", "--policy", policy, code=3).output
    assert "[2Jcat" in shown and "\x1b" not in shown and "\x07" not in shown


def test_the_source_of_the_labels_is_shown(evaluate):
    assert (
        used(evaluate("imagefolder-metadata", "best.pt", "relabelled", *IMAGE))["labels"]
        == "metadata.csv"
    )
