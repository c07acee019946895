"""What a GPU demands, on a simulated one: every tensor in its place, no waits, no second copy."""

import json
import sys
from pathlib import Path

import pandas as pd
import peft
import pytest
import safetensors.torch
import torch
import torchvision
import transformers

import trackeval
from benchmarks import conformance
from tests.kit import devices
from tests.kit import transformers as tiny
from tests.kit.backends import only
from tests.kit.processes import noise_project
from tests.kit.project import cli_json, manifest_of
from tests.kit.tasks import NETS, TASKS, pipeline_for
from trackeval import TrackevalError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads its memory from /proc")
CPU = "evaluate.device=cpu"
LAYERS = """
import torch
from torch import nn

class Net(nn.Sequential):
    def __init__(self):
        super().__init__(*(nn.Linear(512, 512) for _ in range(64)), nn.BatchNorm1d(512))
        self[1].weight = self[0].weight
"""


@pytest.fixture(scope="module")
def on_gpu():
    with devices.simulated_gpu() as call:
        yield call


def waits_in(on_gpu, pipeline, *settings):
    """Check that a run on the device has the CPU's records, and return who waited for it."""
    expected = trackeval.run(pipeline, [*settings, CPU])
    path, waits = on_gpu(devices.run, pipeline, settings)
    run = trackeval.open_run(path)
    assert manifest_of(run)["evaluate"]["device"] == "simulated"
    frames = (each.records().to_pandas().set_index("id").sort_index() for each in (run, expected))
    pd.testing.assert_frame_equal(*(x.drop(columns="step") for x in frames), rtol=1e-4, atol=1e-5)
    return waits


@pytest.mark.parametrize("task", TASKS)
def test_a_task_has_the_cpus_records_and_only_a_library_waits(on_gpu, task):
    assert waits_in(on_gpu, pipeline_for(task)) <= {"transformers"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("task", "family"),
    [
        ("object-detection", "yolos"),
        ("instance-segmentation", "detr"),
        ("instance-segmentation", "mask2former"),
    ],
)
def test_transformers_boxes_and_masks_wait_only_in_its_own_code(on_gpu, task, family):
    torch.manual_seed(0)
    next(conformance.TASKS[task][1](family))  # Saves a tiny model, and data for it.
    settings = [f"task={task}", "load.checkpoint=model", "data.source=val.json", "track=none"]
    path, waits = on_gpu(devices.run, None, settings)
    assert waits <= {"transformers"}
    # Rounding can flip a pixel of a mask, so only the scores are compared.
    runs = trackeval.open_run(path), trackeval.run(None, [*settings, CPU])
    found, expected = (sorted(run.records()["scores"][0].as_py()) for run in runs)
    assert expected and found == pytest.approx(expected, abs=1e-3)


def test_a_torchvision_detector_waits_only_in_its_own_code(on_gpu):
    pipeline, name = pipeline_for("object-detection"), "fasterrcnn_mobilenet_v3_large_320_fpn"
    model = torchvision.models.get_model(name, weights_backbone=None, num_classes=2)
    torch.save(model.state_dict(), "old")
    settings = [f"load.architecture=torchvision:{name}", "data.preprocess.size=64", "data.limit=2"]
    assert waits_in(on_gpu, pipeline, *settings) == {"torchvision"}


def test_a_model_that_reads_a_value_is_seen_to_wait(on_gpu):
    pipeline = pipeline_for("object-detection")
    Path("nets.py").write_text(NETS.replace("x[:1].sigmoid()", "[x[0].sigmoid().item()]"))
    assert any(name.startswith("Detector.forward") for name in waits_in(on_gpu, pipeline))


def test_a_tensor_that_is_left_on_the_host_is_refused(on_gpu):
    pipeline = pipeline_for("object-detection")
    Path("nets.py").write_text(NETS.replace(", device=images[0].device", ""))
    with pytest.raises(TrackevalError, match="on the same device"):
        on_gpu(devices.run, pipeline)


@pytest.mark.parametrize(
    ("setting", "ours"),
    [
        ("evaluate.generate={do_sample: true, top_p: 0.9}", set()),
        ("evaluate.generate={num_beams: 2}", set()),
        ("evaluate.generate={eos_token_id: [10, 20, 30, 40, 50, 60]}", set()),
        ("data.stop=[w1]", {"Ending.__call__"}),
    ],
)
def test_generation_reads_tokens_only_to_find_a_stop_string(on_gpu, setting, ours):
    pipeline = pipeline_for("text-generation")
    assert waits_in(on_gpu, pipeline, setting, "data.max_new_tokens=8") == {"transformers", *ours}


def test_a_corpus_of_several_chunks_is_searched_without_waiting(on_gpu):
    pipeline = pipeline_for("retrieval")
    lines = (json.dumps({"_id": f"more{n}", "text": "q " * (1 + n % 40)}) for n in range(2100))
    with Path("set/corpus.jsonl").open("a") as corpus:
        corpus.write("\n" + "\n".join(lines))
    assert on_gpu(devices.run, pipeline, ["evaluate.batch_size=256"])[1] == {"transformers"}


def test_an_exported_program_is_moved_with_the_tensors_that_it_makes(on_gpu):
    class Net(torch.nn.Linear):
        def forward(self, images):
            return super().forward(images.mean((2, 3))) + torch.arange(3, device=images.device)

    noise_project(samples=8)
    torch.export.save(torch.export.export(Net(3, 3).eval(), (torch.ones(2, 3, 4, 4),)), "net.pt2")
    assert not waits_in(on_gpu, "noise.yaml", "load.checkpoint=net.pt2", "load.architecture=null")


@pytest.mark.filterwarnings("ignore")
def test_a_quantized_model_stays_on_the_cpu(on_gpu):
    noise_project(samples=8)
    with Path("net.py").open("a") as file:
        file.write("\ndef build():\n    return torch.ao.quantization.quantize_dynamic(Net())\n")
    exec(Path("net.py").read_text(), names := {})
    torch.save(names["build"]().state_dict(), "model.pt")
    path, _ = on_gpu(devices.run, "noise.yaml", ["load.architecture=net.py:build"])
    assert manifest_of(trackeval.open_run(path))["evaluate"]["device"] == "cpu"


@only("mlflow-sqlite")
def test_a_version_is_served_on_the_device(on_gpu, team):
    version = cli_json("register", team.project.run().path, "--model", team.backend.model)
    (answer,), has_worked = on_gpu(devices.serve, version["reference"], ["val/red/0.png"])
    assert (answer["label"], has_worked) == ("red", True)


@pytest.mark.parametrize("task", ["image-classification", "text-classification"])
def test_weights_that_do_not_fit_the_device_get_a_remedy(on_gpu, task):
    with pytest.raises(TrackevalError, match="do not fit the memory of simulated"):
        on_gpu(devices.run_with_room, 100, pipeline_for(task))


def layers(kind):
    Path("net.py").write_text(LAYERS)
    exec(LAYERS, names := {})
    model = names["Net"]().to(torch.bfloat16 if kind == "bf16.pt" else torch.float32)
    if kind == "model.safetensors":
        safetensors.torch.save_model(model, kind)
    elif kind == "lightning.ckpt":
        torch.save({"state_dict": model.state_dict(), "pytorch-lightning_version": "2"}, kind)
    else:
        torch.save({"model": model.state_dict(), "optimizer": {"state": torch.ones(1 << 23)}}, kind)
    return model, None, {"architecture": "net.py:Net"}


def llama(kind):
    sizes = {"hidden_size": 512, "intermediate_size": 512, "num_hidden_layers": 8}
    config = transformers.LlamaConfig(**sizes, vocab_size=len(tiny.WORDS), num_attention_heads=8)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(kind, max_shard_size="10MB" if kind == "shards" else "1GB")
    if kind == "adapter":
        lora = peft.LoraConfig(r=128, target_modules="all-linear", init_lora_weights=False)
        (adapted := peft.get_peft_model(model, lora)).save_pretrained(kind)
        model = adapted.get_base_model()
    return model, "AutoModelForCausalLM", {}


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        *((llama, kind) for kind in ("folder", "shards", "adapter")),
        *((layers, kind) for kind in ("model.safetensors", "fp32.pt", "bf16.pt", "lightning.ckpt")),
    ],
)
def test_the_host_holds_only_a_few_tensors_on_their_way_to_the_device(on_gpu, make, kind):
    model, head, settings = make(kind)
    size = sum(each.nbytes for each in model.parameters())
    on_gpu(devices.load, kind, head, settings, True)  # For the imports.
    (peak, digest, sums), (peak_on_cpu, digest_on_cpu, _) = (
        on_gpu(devices.load, kind, head, settings, on_device) for on_device in (True, False)
    )
    assert peak < 0.2 * size < 0.8 * size < peak_on_cpu
    assert digest == digest_on_cpu
    assert sums == {n: (p.dtype, p.double().sum().item()) for n, p in model.named_parameters()}
