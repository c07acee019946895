"""Real checkpoints on real images, against their publishers' own code and figures."""

import shutil

import pandas as pd
import pytest
import torch
from PIL import Image

import trackeval
from tests.kit.project import PIPELINES, cli_json, used
from tests.kit.scoring import StoredSuite, leaderboard

pytestmark = pytest.mark.slow


def test_resnet18_gives_timms_prediction_for_every_image(shared):
    folder = shared / "imagenet-200"
    shown = cli_json(
        "run", "--checkpoint", "hf://timm/resnet18.a1_in1k", "--data", folder / "images"
    )

    assert (shown["correct"], shown["samples"], shown["status"]) == (166, 200, "complete")
    assert shown["metrics"]["loss"] == pytest.approx(0.713585, abs=1e-5)
    assert shown["trackers"]["mlflow"]["synced"]
    ours = pd.read_parquet(shown["path"] + "/records").set_index("id")
    timms = pd.read_csv(folder / "resnet18.a1_in1k.csv", index_col="path").loc[ours.index]
    assert list(ours.prediction) == list(timms.top1)
    assert list(ours.label) == list(timms.label)
    assert list(ours.loss) == pytest.approx(list(timms.loss), abs=1e-4)


def test_the_imagenet_example_on_a_table_of_indices(shared, tmp_path):
    table = pd.read_csv(shared / "imagenet-200/resnet18.a1_in1k.csv").head(8)
    table["path"] = [str(shared / "imagenet-200/images" / path) for path in table.path]
    table.to_csv("val.csv", index=False)

    run = trackeval.run(PIPELINES / "imagenet.yaml", ["track=none"], data="val.csv")

    assert run.records()["prediction"].to_pylist() == list(table.top1)
    assert run.metrics["accuracy"] == (table.top1 == table.label).mean()


@pytest.mark.parametrize("name", ["google/vit-base-patch16-224", "microsoft/resnet-50"])
def test_transformers_models_agree_with_transformers(name, shared, tmp_path):
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    for folder in sorted((shared / "imagenet-200/images").iterdir())[::50]:
        shutil.copytree(folder, tmp_path / "val" / folder.name, copy_function=shutil.copyfile)
    records = trackeval.run(None, ["track=none"], checkpoint=f"hf://{name}", data="val").records()

    order = (shared / "imagenet-200/classes.txt").read_text().split()
    ids = records["id"].to_pylist()
    labels = torch.tensor([order.index(sample.split("/")[0]) for sample in ids])
    images = [Image.open(tmp_path / "val" / sample).convert("RGB") for sample in ids]
    inputs = AutoImageProcessor.from_pretrained(name)(images, return_tensors="pt")
    with torch.no_grad():
        logits = AutoModelForImageClassification.from_pretrained(name)(**inputs).logits
    losses = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
    assert records["prediction"].to_pylist() == logits.argmax(1).tolist()
    assert records["label"].to_pylist() == labels.tolist()
    assert records["loss"].to_pylist() == pytest.approx(losses.tolist(), abs=1e-4)


def test_published_fashion_scores_at_any_batch_size_and_their_leaderboard(shared, fashion_images):
    def run(activation, batch_size, *overrides):
        settings = [f"load.args.activation={activation}", f"evaluate.batch_size={batch_size}"]
        done = trackeval.run(
            PIPELINES / "fashion.yaml",
            [*settings, "track=none", *overrides],
            checkpoint=shared / f"fashion-mnist/FashionMNIST_{activation}.tar",
            data=fashion_images,
        )
        assert f"batches of {batch_size}" in used(done)["device"]
        return done

    sizes = {"tanh": 999, "swish": 64, "leakyrelu": 999, "sigmoid": 64}
    runs = {activation: run(activation, size) for activation, size in sizes.items()}

    published = {"leakyrelu": 0.8892, "swish": 0.8873, "tanh": 0.8759, "sigmoid": 0.1}
    assert {name: each.metrics["accuracy"] for name, each in runs.items()} == published
    assert runs["leakyrelu"].metrics["loss"] == pytest.approx(0.369090, abs=2e-6)

    singly = run("leakyrelu", 1, "data.limit=300").records().to_pandas().set_index("id")
    together = runs["leakyrelu"].records().to_pandas().set_index("id").loc[singly.index]
    assert len(singly) == 300 and list(singly.prediction) == list(together.prediction)
    assert list(singly.loss) == pytest.approx(list(together.loss), abs=1e-4)
    assert singly.loss.mean() == pytest.approx(together.loss.mean(), abs=2e-6)

    # Against leakyrelu, swish breaks 259 and fixes 240 images; tanh breaks 414 and fixes 281.
    metric, places = leaderboard([StoredSuite.of([runs[name]]) for name in list(runs)[:3]])
    assert metric == "accuracy"
    assert [(p["value"], p["tied_with_best"]) for p in places] == [
        (0.8892, True),
        (0.8873, True),
        (0.8759, False),
    ]
