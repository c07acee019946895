"""Every task on a GPU against the CPU, and images that share a batch.

`TRACKEVAL_TEST_DEVICE` names the device for the tests that are marked `gpu`. `cpu` rehearses them.
"""

import json
import os
from pathlib import Path

import pandas as pd
import pytest
import timm
import torch
import transformers
from PIL import Image

import trackeval
from benchmarks import made
from tests.kit.project import cli, manifest_of, write_policy
from tests.kit.tasks import NETS, TASKS, pipeline_for

DEVICE = os.environ.get("TRACKEVAL_TEST_DEVICE") or ("cuda" if torch.cuda.is_available() else "")
CPU = "evaluate.device=cpu"


def store_in_bf16(pipeline):
    for path in map(Path, ("model.pt", "old", "encoder")):
        if path.is_file():
            weights = torch.load(path).items()
            torch.save({n: t.bfloat16() if t.is_floating_point() else t for n, t in weights}, path)
        elif path.is_dir():
            (kind,) = json.loads((path / "config.json").read_text())["architectures"]
            getattr(transformers, kind).from_pretrained(path).bfloat16().save_pretrained(path)
    return pipeline


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_gpu_is_chosen_and_agrees_with_the_cpu(project):
    run = project.run()
    assert manifest_of(run)["evaluate"]["device"] != "cpu"
    assert run.metrics == pytest.approx(project.run("evaluate.device=cpu").metrics, 1e-4, 1e-5)


@pytest.mark.gpu
@pytest.mark.skipif(not DEVICE, reason="needs a GPU")
@pytest.mark.parametrize("task", TASKS)
def test_a_task_has_the_cpus_results_on_the_device(task):
    pipeline = store_in_bf16(pipeline_for(task))
    expected = trackeval.run(pipeline, [CPU])
    full, half = (
        trackeval.run(pipeline, [f"evaluate.device={DEVICE}", f"evaluate.precision={each}"])
        for each in ("fp32", "bf16" if DEVICE == "cpu" else "auto")
    )
    defined = {name: value for name, value in expected.metrics.items() if value is not None}
    assert {name: full.metrics[name] for name in defined} == pytest.approx(defined, 1e-3, 1e-3)
    assert manifest_of(half)["evaluate"]["precision"] == "bf16"
    # With so few samples, one near tie moves a share by a twentieth.
    headline = next(iter(expected.metrics))
    assert half.metrics[headline] == pytest.approx(expected.metrics[headline], rel=0.1, abs=0.15)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize(
    ("setting", "used", "error"),
    [
        ("optimize=off", "plain", 1e-4),
        ("compile=true", "torch.compile", 1e-4),
        ("precision=bf16", "channels last", 0.1),
        ("gpu_decode=true", "plain", 0.1),
    ],
)
def test_each_way_through_a_gpu_has_timms_losses(setting, used, error):
    """`error` is a share of how much the losses change when the photos are swapped."""
    made.photos(Path("photos"), 150)
    torch.manual_seed(0)
    model = timm.create_model("resnet10t.c3_in1k")
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = torch.stack([prepare(Image.open(x)) for x in sorted(Path("photos").glob("*/*"))])
    torch.optim.swa_utils.update_bn([images], model)
    names = {"label_names": made.CLASSES}
    timm.models._hub.save_for_hf(model.eval(), "model", names, safe_serialization=True)
    with torch.no_grad():
        losses = -model(images).log_softmax(1)
    expected, swapped = losses.diag(), losses.roll(1, 0).diag()

    settings = ["track=none", f"evaluate.{setting}"]
    run = trackeval.run(None, settings, checkpoint="model", data="photos")

    found = torch.tensor(run.records().sort_by("id")["loss"].to_pylist())
    assert run.to_dict()["fast_path"]["used"] == used
    assert (found - expected).norm() < error * (swapped - expected).norm()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_the_evaluated_model_leaves_the_gpu_to_the_load_check(sqlite_uri):
    made.photos(Path("photos"), 8)
    made.resnet(Path("model"), 152, torch.float32, 0)  # 240 MB.
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    run = trackeval.run(None, [f"track.mlflow.uri={sqlite_uri}"], checkpoint="model", data="photos")
    assert torch.cuda.memory_reserved() - before > 240e6

    policy = write_policy({"metric": "parameters", "max": 1e8})
    cli("promote", run.path, "--to", "models:/net@champion", "--policy", policy)
    assert torch.cuda.memory_reserved() - before < 120e6


@pytest.mark.parametrize(
    ("scores", "together"),
    [
        ("images", True),
        ("images - images.mean((0, 2, 3), keepdim=True)", False),
        ("images[:1]", False),
    ],
)
def test_images_of_one_shape_go_together_if_that_changes_nothing(scores, together):
    pipeline = pipeline_for("segmentation")
    for folder in ("images", "masks"):
        for path in Path(folder, "s1").iterdir():
            Image.open(path).crop((0, 0, 20, 24)).save(path)
    forward = f"""
    def forward(self, images):
        print(len(images), file=open("sizes", "a"))
        return super().forward({scores})

class Detector"""
    Path("nets.py").write_text(NETS.replace("\nclass Detector", forward))
    alone = trackeval.run(pipeline, [CPU, "evaluate.batch_size=1"])
    Path("sizes").unlink()
    run = trackeval.run(pipeline, [CPU])

    assert ({"6", "2", "8"} <= set(Path("sizes").read_text().split())) == together
    frames = [each.records().drop_columns("step").to_pandas() for each in (run, alone)]
    pd.testing.assert_frame_equal(*frames)
