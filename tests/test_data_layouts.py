"""Data as `datasets`, `webdataset` and Kaggle store it, against those libraries' own readers."""

import hashlib
import io
import json
from contextlib import closing
from pathlib import Path

import datasets
import numpy as np
import pytest
import torch
import webdataset
from PIL import Image

import trackeval
from tests.kit.project import LINEAR, cli, cli_json, spawn, write_policy
from tests.kit.servers import Listener
from trackeval import TrackevalError

pytestmark = pytest.mark.filterwarnings("ignore")
CLASSES = ["ant", "bee", "cat"]
STORED_ORDER = ["cat", "ant", "bee"]
LABELS = [CLASSES[row % 3] for row in range(12)]
SETTINGS = ["track=none", "load.architecture=net.py:build", "data.preprocess={resize: none}"]


@pytest.fixture(autouse=True)
def model():
    """Each of its weights is for one pixel, so that it sees a rotation."""
    torch.manual_seed(0)
    Path("net.py").write_text(LINEAR.replace("Linear(3", "Linear(48").format(outputs=3))
    layer = torch.nn.Linear(48, 3)
    torch.save({"state_dict": layer.state_dict(prefix="1."), "classes": CLASSES}, "model.pt")
    return layer


def encoded(row):
    pixels = np.random.default_rng(row).integers(0, 256, (4, 4, 3), np.uint8)
    exif = Image.Exif()
    exif[274] = 1 + row % 8
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", exif=exif)
    return file.getvalue()


def data_set(mode=None):
    features = {
        "image": datasets.Image(mode=mode),
        "label": datasets.ClassLabel(names=STORED_ORDER),
    }
    cells = {"image": [{"bytes": encoded(row), "path": None} for row in range(12)], "label": LABELS}
    cells["site"], features["site"] = list("xy" * 6), datasets.Value("string")
    return datasets.Dataset.from_dict(cells, datasets.Features(features))


def evaluate(data, *overrides, **options):
    return trackeval.run(None, [*SETTINGS, *overrides], checkpoint="model.pt", data=data, **options)


def assert_scored_as(run, model, images, labels=LABELS):
    pixels = np.stack([np.asarray(image.convert("RGB")) for image in images])
    logits = model(torch.tensor(pixels).permute(0, 3, 1, 2).flatten(1) / 255)
    targets = torch.tensor([CLASSES.index(name) for name in labels])
    losses = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
    assert run.records()["loss"].to_pylist() == pytest.approx(losses.tolist(), abs=1e-5)


def save_shards(data, folder="hub/data"):
    for number in range(2):
        data.shard(2, number).to_parquet(f"{folder}/test-0000{number}-of-00002.parquet")


@pytest.mark.parametrize("mode", [None, "L"])
@pytest.mark.parametrize("source", ["one.parquet", "saved", "hub", "hub/data/test-*"])
def test_embedded_images_are_those_that_datasets_decodes(model, source, mode):
    data = data_set(mode)
    data.to_parquet("one.parquet")
    data.save_to_disk("saved", num_shards=3)
    save_shards(data)

    run = evaluate(source, "summarize.slices=[site]")
    assert_scored_as(run, model, data["image"])
    assert "data:image/jpeg" in (run.path / "report.html").read_text()


def test_the_same_data_in_another_layout_is_comparable_and_other_pixels_are_not():
    data_set().to_parquet("one.parquet")
    data_set().save_to_disk("saved", num_shards=2)
    data_set("L").to_parquet("grey.parquet")
    one, saved, grey = (evaluate(each).path for each in ("one.parquet", "saved", "grey.parquet"))
    assert cli_json("compare", one, saved)["comparisons"][0]["samples"] == 12
    assert "not comparable" in cli("compare", one, grey, code=1).stderr


def test_several_splits_are_never_joined():
    data = data_set()
    datasets.DatasetDict(train=data, test=data).save_to_disk("saved")
    save_shards(data)
    data.to_parquet("hub/data/train-00000-of-00001.parquet")
    for source in ("saved", "hub"):
        with pytest.raises(TrackevalError, match=r"holds the splits.*Name one.*test"):
            evaluate(source)
    assert evaluate("saved/test").samples == evaluate("hub/data/*test*").samples == 12


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_a_metadata_folder_is_read_as_datasets_reads_it(model, form, tmp_path):
    rows = [{"file_name": f"cat/{row}.png", "label": name} for row, name in enumerate(LABELS)]
    Path("val/cat").mkdir(parents=True)
    for row, each in enumerate(rows):
        Path("val", each["file_name"]).write_bytes(encoded(row))
    table = datasets.Dataset.from_list(rows)
    (table.to_csv if form == "csv" else table.to_json)(f"val/metadata.{form}")

    (theirs,) = datasets.load_dataset("imagefolder", data_dir="val", cache_dir=tmp_path).values()
    assert_scored_as(evaluate("val"), model, theirs["image"], theirs["label"])


def write_tars(pattern="val-%03d.tar"):
    with webdataset.ShardWriter(pattern, maxcount=5, verbose=0) as writer:
        for row, name in enumerate(LABELS):
            sample = {"png": encoded(row), "cls": CLASSES.index(name), "json": {"site": "x"}}
            writer.write({"__key__": f"part/{row:03d}", **sample})
    return sorted(map(str, Path().glob("val-*")))


@pytest.mark.parametrize("source", ["val-{000..002}.tar", "val-*.tar", "val-*.tar.gz"])
def test_webdataset_shards_are_read_as_webdataset_reads_them(model, source):
    shards = write_tars("val-%03d" + source[source.index(".tar") :])
    theirs = list(webdataset.WebDataset(shards, shardshuffle=False).decode("pil"))

    run = evaluate(source, "summarize.slices=[site]")
    assert_scored_as(run, model, [s["png"] for s in theirs], [CLASSES[s["cls"]] for s in theirs])
    assert run.records()["id"].to_pylist() == [sample["__key__"] for sample in theirs]


def test_a_shard_that_is_missing_or_cut_short_is_refused():
    last = Path(write_tars()[-1])
    with pytest.raises(TrackevalError, match=r"val-003\.tar: no such shard"):
        evaluate("val-{000..003}.tar")
    whole = last.read_bytes()
    for length in range(512, len(whole.rstrip(b"\0")), 512):
        last.write_bytes(whole[:length])
        with pytest.raises(TrackevalError, match="damaged tar"):
            evaluate("val-*.tar")


@pytest.mark.slow
def test_a_split_is_fetched_from_the_hub(model, monkeypatch):
    save_shards(data := data_set())
    data.to_parquet("hub/data/train-00000-of-00001.parquet")
    names = sorted(f"data/{path.name}" for path in Path("hub/data").iterdir())
    files, asked, commit = {name: Path("hub", name).read_bytes() for name in names}, [], "c" * 40

    def hub(request):
        asked.append(request.path)
        if "/tree/" in request.path:
            listed = [
                {"type": "file", "path": n, "size": len(c), "oid": hashlib.sha1(c).hexdigest()}
                for n, c in files.items()
            ]
            return request.reply(200, json.dumps(listed).encode())
        if request.path.startswith("/api/datasets/org/insects"):
            info = {
                "id": "org/insects",
                "sha": commit,
                "siblings": [{"rfilename": n} for n in names],
            }
            return request.reply(200, json.dumps(info).encode())
        if (content := files.get(request.path.partition(f"/{commit}/")[2])) is None:
            return request.reply(404)
        return request.reply(
            200, content, [("X-Repo-Commit", commit), ("ETag", hashlib.sha1(content).hexdigest())]
        )

    with closing(Listener(hub)) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(Path("home").absolute()))
        arguments = ["--checkpoint", "model.pt", "--data", "hf://datasets/org/insects/test"]
        _, errors = spawn("run", *SETTINGS, *arguments, "--out", "run").communicate()
    assert Path("run/summary.json").exists(), errors
    assert_scored_as(trackeval.open_run("run"), model, data["image"])
    assert not [path for path in asked if "train" in path]


def write_kaggle(*labels):
    Path("images").mkdir()
    for row in range(len(labels)):
        Path("images", f"{row:03d}.png").write_bytes(encoded(8 * row))
    rows = (f"{row:03d},{label}" for row, label in enumerate(labels))
    Path("val.csv").write_text("\n".join(["image_id,target", *rows]))


@pytest.mark.parametrize(
    ("written", "ignore"),
    [("-100", "-100"), ("-100.0", "-100"), ("", "['']"), ("void", "[void, -1]")],
)
def test_ignored_rows_are_left_out_and_counted(model, written, ignore):
    write_kaggle("ant", written, "cat")
    with pytest.raises(TrackevalError, match=r"data\.ignore|is empty"):
        evaluate("val.csv", "data.images=images")

    run = evaluate("val.csv", "data.images=images", f"data.ignore={ignore}")
    assert_scored_as(run, model, [Image.open(f"images/00{n}.png") for n in (0, 2)], ["ant", "cat"])
    assert "Left out 1 sample(s) whose label is in data.ignore." in run.to_dict()["warnings"]
    cli("gate", run.path, "--policy", write_policy({"metric": "accuracy", "min": 0}))


def test_rows_are_ignored_in_a_data_set_too(model):
    data = [(torch.ones(48) * row, label) for row, label in enumerate([-100, -100, 1, 2, -100])]
    settings = {"data.ignore": -100, "evaluate.batch_size": 2}
    run = trackeval.evaluate(model, data, classes=CLASSES, track=None, overrides=settings)
    assert run.records()["id"].to_pylist() == ["2", "3"]


def test_a_name_that_fits_two_files_is_refused():
    write_kaggle("ant", "bee")
    Path("images/001.jpg").write_bytes(encoded(1))
    with pytest.raises(TrackevalError, match=r"line 3: 001 could be 001\.jpg.*001\.png"):
        evaluate("val.csv", "data.images=images")
