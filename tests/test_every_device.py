"""Every task on a GPU against the CPU; and, without one, that no batch waits for the device.

`TRACKEVAL_TEST_DEVICE` names the device for the tests that are marked `gpu`. `cpu` rehearses them.
"""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image

import trackeval
from tests.kit import transformers as tiny
from tests.kit.devices import rehearse_batches
from tests.kit.processes import corpus_project, noise_project
from tests.kit.project import manifest_of
from tests.kit.tasks import EXAMPLES, NETS

DEVICE = os.environ.get("TRACKEVAL_TEST_DEVICE") or ("cuda" if torch.cuda.is_available() else "")
CPU = "evaluate.device=cpu"
TASKS = ["image-classification", "text-classification", "retrieval", *EXAMPLES]
WRITING = ("text-generation", "speech-recognition")  # Each token decides whether to go on.


def pipeline_for(task):
    if task == "image-classification":
        noise_project(samples=24)
        return "noise.yaml"
    if task == "retrieval":
        corpus_project(30)
        return "corpus.yaml"
    data, architecture = {"source": "a.csv"}, None
    if task == "text-classification":
        tiny.save("old", "BertForSequenceClassification")
        random = np.random.default_rng(0)
        rows = (f"{tiny.sentence(random)},{n % 2}\n" for n in range(24))
        Path("a.csv").write_text("text,label\n" + "".join(rows))
    else:
        example = EXAMPLES[task]()
        data, architecture = example.data, example.architecture
    load = {"checkpoint": "old", "architecture": architecture}
    settings = {"task": task, "load": load, "data": data, "evaluate": {"batch_size": 8}}
    Path("task.yaml").write_text(json.dumps(settings | {"track": "none"}))
    return "task.yaml"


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


@pytest.mark.parametrize("task", [task for task in TASKS if task not in WRITING])
def test_no_batch_waits_for_the_device_and_one_that_is_collected_late_is_the_same(
    task, monkeypatch
):
    pipeline, settings = pipeline_for(task), [CPU, "evaluate.optimize=off"]
    expected = trackeval.run(pipeline, settings)
    rehearsed = rehearse_batches(monkeypatch)
    assert trackeval.run(pipeline, settings).records().equals(expected.records())
    assert len(rehearsed) > 1


def test_a_model_that_reads_a_value_shows_on_fake_tensors(monkeypatch):
    pipeline = pipeline_for("object-detection")
    Path("nets.py").write_text(NETS.replace("x[:1].sigmoid()", "[x[0].sigmoid().item()]"))
    rehearse_batches(monkeypatch)
    with pytest.raises(RuntimeError, match="_local_scalar_dense"):
        trackeval.run(pipeline, [CPU])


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
