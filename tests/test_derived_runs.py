"""`import` and `summarize`."""

from pathlib import Path

import pandas as pd
import pytest
from sklearn import metrics as sk

import trackeval
from tests.kit.backends import each_adapter
from tests.kit.project import cli, cli_json, imported, journal_steps


def test_imported_predictions_equal_scikit_learn():
    labels, predictions = ["no", "yes", "yes", "no", "yes"], ["no", "no", "yes", "yes", "yes"]
    confidence = [0.9, 0.6, 0.8, 0.7, 0.55]
    rows = zip(
        ["007", "7", "NA", "a b", "é"], labels, predictions, confidence, "xxyyy", strict=True
    )

    run = imported("run", rows, "ID,Label,Prediction,confidence,site", "summarize.slices=site")

    yes = [c if p == "yes" else 1 - c for p, c in zip(predictions, confidence, strict=True)]
    assert run.metrics["f1_macro"] == pytest.approx(
        sk.f1_score(labels, predictions, average="macro")
    )
    assert run.metrics["roc_auc"] == pytest.approx(sk.roc_auc_score(labels, yes))
    assert "loss" not in run.metrics
    assert run.to_dict()["slices"]["site"]["x"]["metrics"]["accuracy"] == 0.5
    frame = pd.read_parquet("run/records")
    assert list(frame.id) == ["007", "7", "NA", "a b", "é"] and frame.loss.isna().all()


def test_semicolons_with_decimal_commas():
    Path("p.csv").write_text("id;label;prediction;loss\n1;a;a;0,25\n2;b;a;1,75\n")
    assert cli_json("import", "p.csv")["metrics"]["loss"] == 1.0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\n1,a\n", "no prediction column"),
        ("id,label,prediction\n1,a,a\n1,b,b\n", "line 3: id '1' is also on line 2"),
        ("id,label,prediction\n1,a,a\n2,b,\n", "line 3: prediction is empty"),
        ("id,label,prediction\n1,cat,0\n2,dog,1\n", "no prediction (0, 1) is spelled like"),
        ("id,label,prediction\n1,a,a\n2,b,B\n", "'B' but the label 'b'"),
        ("id,label,prediction,loss\n1,a,a,nan\n", "line 2: loss is 'nan'"),
        ("id,label,prediction,confidence\n1,a,a,93\n", "from 0 to 1"),
        ("id;label;prediction;loss\n1;a;a;1,234\n", "decimal point"),
    ],
)
def test_bad_predictions_are_named_and_leave_no_run(text, message):
    Path("p.csv").write_text(text)
    assert message in cli("import", "p.csv", "--out", "out", code=1).stderr
    assert not Path("out").exists()


@pytest.mark.slow
@each_adapter
def test_an_import_can_be_synced_and_attached_but_makes_no_version(project, backend):
    run = imported("run", [(1, "a", "a"), (2, "b", "a")])
    remote = cli_json("sync", "run", *backend.track)["trackers"][backend.tracker]
    assert backend.finals(remote["run_id"])["accuracy"] == 0.5

    cli("register", "run", "--model", backend.model, code=2)
    Path("theirs").mkdir()
    project.save({}, "theirs/model.pt")
    backend.register_by_hand("theirs")
    cli("register", "run", "--model", backend.version(0))
    assert "unverified" in backend.page(0)[1]["status"]
    assert trackeval.open_run(backend.version(0)).id == run.id


@pytest.mark.slow
@each_adapter
def test_an_import_is_promoted_unverified_with_the_weights_that_are_named(team, backend):
    runs = [imported(f"run{n}", [(k, k % 2, k % 2) for k in range(100)]) for n in range(2)]
    for number in range(2):
        Path(f"{number}.bin").write_bytes(bytes([number]))
    first = team.promote(runs[0], "--checkpoint", "0.bin")
    assert first["promoted"] and "unverified" in first["notes"][-1]
    assert "unverified" in backend.page(0)[1]["status"]
    assert team.promote(runs[0], "--checkpoint", "0.bin")["already_holder"]
    assert team.promote(runs[1], "--checkpoint", "1.bin")["baseline"]["id"] == runs[0].id
    assert (team.holder, backend.count_versions()) == (1, 2)


def test_summarize_needs_neither_the_model_nor_the_data(project):
    first = project.run("evaluate.batch_size=4")
    Path("model.pt").unlink()
    Path("val").rename("gone")

    again = cli_json(
        "summarize", first.path, "summarize.metrics=[top2_accuracy]", "summarize.slices=[label]"
    )

    assert again["metrics"] == {"top2_accuracy": 1.0}
    assert list(again["slices"]["label"]) == ["blue", "green", "red"]
    assert again["id"] != first.id and again["data"] == first.to_dict()["data"]
    assert len(journal_steps(again["path"])) == 3
    assert trackeval.open_run(first.path).to_dict() == first.to_dict()
    cli("summarize", first.path, "data.limit=3", code=2)


def test_an_accent_is_one_class_however_it_is_encoded_and_case_is_pointed_out():
    rows = "1,caf\u00e9,cafe\u0301\n2,cafe\u0301,caf\u00e9\n3,a,a\n4,A,a\n"
    Path("p.csv").write_text("id,label,prediction\n" + rows)
    result = cli("import", "p.csv")
    assert "3 of 4 correct" in result.stdout and "count as two classes" in result.stderr


@pytest.mark.parametrize(
    ("content", "task"),
    [
        ("id,reference,prediction\n1,a b,a c\n", "text-generation or task=speech-recognition"),
        ("audio,text,prediction\na.wav,a b,a c\n", "speech-recognition"),
        ("id,label,prediction\n1,2,1.7\n2,3,3.25\n", "regression"),
        ('{"id": 1, "labels": ["a", "b"], "prediction": ["a"]}', "multi-label"),
        ('{"tokens": ["Oslo"], "labels": ["B-X"], "prediction": ["O"]}', "token-classification"),
        ('[{"image_id": 1, "category_id": 1, "bbox": [0, 0, 1, 1]}]', "object-detection"),
        ("id,score\n1,0.5\n", "scores"),
    ],
)
def test_a_forgotten_task_is_suggested(content, task):
    Path("predictions").write_text(content)
    assert f"add task={task}." in " ".join(cli("import", "predictions", code=1).stderr.split())
