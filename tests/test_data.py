"""Class folders, tables of paths, and matching labels to outputs."""

import hashlib
import json
import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import trackeval
from tests.kit.project import paint, used, write_linear_model
from tests.kit.storage import StoredRecords, records
from trackeval import TrackevalError


def data_digest(run):
    return run.to_dict()["data"]["digest"]


def run_on(labels, outputs, *, folders=True, given=None, stored=None):
    """Evaluate one image for each label, in class folders or in a table."""
    root = Path(tempfile.mkdtemp(dir="."))
    for label in labels:
        paint(root / "val" / label / "0.png", "red", (1, 1))
    rows = "".join(f"val/{label}/0.png,{label}\n" for label in labels)
    (root / "val.csv").write_text(f"path,label\n{rows}", "utf-8")
    architecture = write_linear_model(root / "model.pt", outputs, classes=stored)
    settings = {"load.architecture": architecture, "track": "none"}
    settings |= {"data.classes": given, "data.preprocess.resize": "none"}
    data = root / ("val" if folders else "val.csv")
    return trackeval.run(settings, checkpoint=root / "model.pt", data=data)


def indices(run):
    return {row["label_name"]: row["label"] for row in run.records().to_pylist()}


def test_an_absent_class_shifts_nothing(project):
    shutil.rmtree("val/red")
    assert project.run().metrics["accuracy"] == 1.0


def test_hidden_and_stray_files_are_left_out_and_counted(project):
    for name in (".ipynb_checkpoints/a.png", "__MACOSX/red/a.png", "red/.old/a.png", "red/._0.png"):
        paint(project.root / "val" / name, "green")
    Path("val/red/notes.txt").touch()

    run = project.run()

    assert (run.samples, run.metrics["accuracy"]) == (10, 0.9)
    assert [warning[:10] for warning in run.to_dict()["warnings"]] == ["Left out 4", "Left out 1"]


def test_nested_linked_and_upper_case_images_count(project):
    paint(project.root / "elsewhere/deep/é 1.JPG", "red")
    Path("val/red/more").symlink_to(project.root / "elsewhere")
    assert "red/more/deep/é 1.JPG" in project.run().records()["id"].to_pylist()


def test_sorted_folders_are_a_marked_guess(project):
    run = project.run("data.classes=null")
    assert run.classes == ["blue", "green", "red"]
    assert [g["guessed"] for g in run.to_dict()["guesses"] if g["name"] == "classes"] == [True]


@pytest.mark.parametrize(
    ("labels", "outputs", "options", "message"),
    [
        (["b", "c"], 3, {}, "2 class folders.*3 outputs"),
        ([str(n) for n in range(12)], 12, {}, "ambiguous"),
        (["Zebra", "ant"], 2, {}, "ambiguous"),
        (["cat", "cow"], 2, {"stored": ["cat", "dog"]}, "match no single class.*cow"),
        (["0", "1"], 3, {"stored": ["a", "b", "c"]}, "match no single class"),
        (["0", "-100"], 2, {"folders": False}, "-100"),
        (["0", "-1"], 2, {"folders": False, "stored": ["a", "b"]}, "-1"),
        (["1", "2"], 2, {"folders": False, "stored": ["a", "b"]}, "match no single class"),
        (["0"], 2, {"folders": False, "stored": ["1", "2"]}, "match no single class"),
        (["a"], 3, {"given": ["a", "b"]}, "3 outputs.*2 classes"),
        (["a"], 2, {"given": ["a", "a"]}, "twice"),
        (["tench", "crane"], 1000, {}, "crane"),
    ],
)
def test_labels_that_cannot_be_matched_safely_name_the_key(labels, outputs, options, message):
    with pytest.raises(TrackevalError, match=message) as caught:
        run_on(labels, outputs, **options)
    assert "data.classes" in str(caught.value)


def test_labels_match_by_name_before_index():
    assert indices(run_on(["10", "2"], 3, stored=["1", "10", "2"])) == {"2": 2, "10": 1}
    stored = ["T-shirt/top", "Café"]
    labels = ["t-shirt_top", "cafe\u0301"]
    in_a_table = run_on(labels, 2, folders=False, stored=stored)
    assert indices(in_a_table) == {"t-shirt_top": 0, "cafe\u0301": 1}
    assert indices(run_on(labels, 2, stored=stored)) == {"t-shirt_top": 0, "caf\u00e9": 1}
    assert indices(run_on(["1"], 2, folders=False, stored=["no", "yes"])) == {"1": 1}


def test_imagenet_is_known_by_id_and_by_name(shared):
    run = run_on(["n01443537"], 1000)
    assert run.classes == (shared / "imagenet-200/classes.txt").read_text().split()
    assert indices(run) == {"n01443537": 1}
    assert indices(run_on(["goldfish"], 1000)) == {"goldfish": 1}


@pytest.mark.parametrize(
    "content",
    [
        b"red\ngreen\nblue",
        b"\xef\xbb\xbfred \r\ngreen\r\nblue\r\n\r\n",
        "red\ngreen\nblue\n".encode("utf-16"),
        b'["red", "green", "blue"]',
        b'{"blue": 2, "red": 0, "green": 1}',
        b'{"2": "blue", "0": "red", "1": "green"}',
        b"Our classes\nClass name;Index\nblue;2\nred;0\ngreen;1\n",
    ],
)
def test_class_list_files(project, content):
    Path("classes.txt").write_bytes(content)
    assert project.run("data.classes=classes.txt").metrics["accuracy"] == 0.9


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n", "names no class"),
        ('["red",\n"green",\n"blue",]', "not valid JSON"),
        ("index,name\n1,red\n2,green\n3,blue\n", "each index from 0"),
    ],
)
def test_a_bad_class_list_is_named(content, message):
    Path("classes.txt").write_text(content)
    with pytest.raises(TrackevalError, match=message):
        run_on(["0"], 3, given="classes.txt")


def test_a_table_with_a_column_to_slice_on(project):
    rows = [
        "Path,Label,site",
        "val\\red\\0.png,red,NA",
        "val/red/odd.png,red,NA",
        "val/blue/0.png,blue,007",
    ]
    Path("val.csv").write_text("\n".join(rows))

    run = project.run("summarize.slices=[site, label]", data="val.csv")

    assert run.records()["id"].to_pylist() == ["0", "1", "2"]
    assert run.records()["data.site"].to_pylist() == ["NA", "NA", "007"]
    by_site = {k: v["metrics"]["accuracy"] for k, v in run.to_dict()["slices"]["site"].items()}
    assert by_site == {"007": 1.0, "NA": 0.5}
    with pytest.raises(TrackevalError, match="Did you mean 'site'"):
        project.run("summarize.slices=[sight]", data="val.csv")


def test_the_data_digest_covers_content_and_labels_but_not_place_or_order(project):
    first = data_digest(project.run())
    shutil.copytree("val", "moved")
    assert data_digest(project.run("data.preprocess.mean=0.5", data="moved")) == first

    ids = sorted((p.relative_to("val").as_posix() for p in Path("val").glob("*/*")), reverse=True)
    rows = [{"id": name, "image": f"val/{name}", "label": name.split("/")[0]} for name in ids]
    Path("val.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert data_digest(project.run(data="val.jsonl")) == first

    rows[0]["label"] = "blue"
    Path("val.jsonl").write_text("\n".join(map(json.dumps, rows)))
    paint(project.root / "moved/red/0.png", (254, 0, 0))
    assert len({first, *(data_digest(project.run(data=d)) for d in ("val.jsonl", "moved"))}) == 3


def test_a_limit_makes_the_run_partial(project):
    run = project.run("data.limit=3")
    assert (run.status, run.samples) == ("partial", 3)
    assert project.run("data.limit=10").status == "complete"


def test_a_limited_sample_keeps_the_classes_shares_whatever_the_row_order(project):
    def sample(lines):
        Path("val.csv").write_text("id,path,label\n" + "".join(lines))
        run = project.run("data.limit=100", "data.classes=[a, b, c]", data="val.csv")
        return {row["id"]: row["label_name"] for row in run.records().to_pylist()}

    labels = ["a"] * 700 + ["b"] * 200 + ["c"] * 100
    lines = [f"s{n},val/red/0.png,{label}\n" for n, label in enumerate(labels)]
    chosen = sample(lines)
    assert Counter(chosen.values()) == {"a": 70, "b": 20, "c": 10}
    assert sample(lines[::-1]) == chosen


@pytest.mark.parametrize("content", [b"", b"not an image", "half"])
def test_a_broken_image_fails_the_run_or_is_skipped_and_listed(project, content):
    whole = Path("val/red/0.png").read_bytes()
    Path("val/blue/0.png").write_bytes(whole[:45] if content == "half" else content)

    with pytest.raises(TrackevalError, match=r"blue/0\.png.*data\.on_error=skip"):
        project.run()
    run = project.run("data.on_error=skip", "evaluate.batch_size=1")
    assert (run.samples, run.metrics["accuracy"]) == (9, 8 / 9)
    assert [entry["id"] for entry in run.to_dict()["skipped"]] == ["blue/0.png"]
    assert "Skipped 1" in run.to_dict()["warnings"][0]
    assert used(run)["classes"].startswith("3")


def test_folders_that_hold_no_classes_are_named(project):
    Path("empty/a").mkdir(parents=True)
    shutil.copytree("val", "splits/train")
    paint(Path("splits/test/unlabelled.png"), "red")
    for source, message in [
        ("absent", "no such folder"),
        ("empty", "no images"),
        ("val/red", "no images in class folders"),
        ("splits", "holds the splits"),
    ]:
        with pytest.raises(TrackevalError, match=message):
            project.run("data.classes=null", data=source)


@pytest.mark.parametrize("names", [("train", "val", "test"), ("Training", "Testing", "notes")])
def test_of_a_root_with_splits_one_is_scored(project, names):
    paint(Path(f"root/{names[0]}/red/0.png"), "red")
    shutil.copytree("val", f"root/{names[1]}")
    paint(Path(f"root/{names[2]}/unlabelled.png"), "red")
    run = project.run(data="root")
    assert (run.samples, run.metrics["accuracy"]) == (10, 0.9)
    assert used(run)["split"] == f"{names[1]}, leaving out {', '.join(sorted(names[::2]))}"
    assert trackeval.compare(run, project.run()).broken == 0


def test_an_image_listed_twice_is_pointed_out(project):
    Path("val.csv").write_text("path,label\nval/red/0.png,red\nval/red/0.png,blue\n")
    assert "more than once: val/red/0.png" in project.run(data="val.csv").to_dict()["warnings"][0]


def test_any_file_name_is_listed_and_read(project):
    names = ["a b.png", "é.png", "new\nline.png", os.fsdecode(b"latin-\xe9.png")]
    for name in names:
        paint(Path("val/green", name), "green")
    records = project.run().records().to_pylist()
    found = {row["id"]: row["prediction"] for row in records if row["label_name"] == "green"}
    wanted = ["0.png", "1.png", "2.png", *names[:3], "latin-\\xe9.png"]
    assert found == {f"green/{name}": 1 for name in wanted}


def test_the_digest_of_stored_records_is_the_same_in_any_number_of_passes(monkeypatch):
    ids = [str(n) for n in np.random.default_rng(0).permutation(500)]
    table = pa.table({"id": ids, "label_name": [n[-1] for n in ids], "hash": [n * 2 for n in ids]})
    text = '[["id", "label_name", "hash"], null]'
    text += "".join(f"{len(n)}:{n}1:{n[-1]}{2 * len(n)}:{n}{n}" for n in sorted(ids))
    monkeypatch.setattr(records, "_PART_ROWS", 70)
    writer = records.RecordWriter(Path(), {}, print)
    for batch in table.to_batches(35):
        writer.append(pa.Table.from_batches([batch]))
    writer.flush()

    for each in (records.Records(table), StoredRecords(Path(), writer.parts)):
        assert records.data_digest(each) == f"v1:{hashlib.sha256(text.encode()).hexdigest()}"
        assert [row["id"] for row in each.select([499, 3, 71, 3])] == [
            ids[n] for n in (499, 3, 71, 3)
        ]
