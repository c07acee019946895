"""Change any one thing that alters an output or a score, and the identity differs."""

import json
import os
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import trackeval
from tests.kit import transformers as tiny
from tests.kit.backends import only
from tests.kit.project import cli, cli_json, paint, write_policy
from trackeval import Metric

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.slow]

NET = """
import torch

class Net(torch.nn.Module):
    def __init__(self, power=1):
        super().__init__()
        self.head, self.power, self.offset = torch.nn.Linear(3, 3), power, 0.0
        self.register_buffer("scale", torch.ones(3))

    def forward(self, images):
        return self.head(images.mean((2, 3)) * self.scale + self.offset).{activation}() * self.power

    def get_extra_state(self):
        return {{"offset": self.offset}}

    def set_extra_state(self, state):
        self.offset = state["offset"]

def quantized(power=1):
    return torch.ao.quantization.quantize_dynamic(Net(power), {{torch.nn.Linear}})
"""
WHOLE = ["load.allow_pickle=true"]


def save_network(form, weight=0.0, buffer=0.0, offset=0.0, power=0.0, activation=0.0, mean=0.0):
    """Return the settings to evaluate `model` with."""
    import runpy

    import torch.distributed.checkpoint as dcp

    Path("net.py").write_text(NET.format(activation="sinh" if activation else "asinh"))
    torch.manual_seed(0)
    model = runpy.run_path("net.py", run_name="net")["Net"](1 + power).eval()
    model.head.weight.data[0] += weight
    model.scale[1] += buffer
    model.offset, example = offset, (torch.ones(2, 3, 4, 4),)
    common = ["data.classes=[red, green, blue]", f"data.preprocess={{resize: none, mean: {mean}}}"]
    named = [*common, f"load.args.power={1 + power}", "load.architecture=net.py:Net"]
    match form:
        case "torch":
            torch.save(model.state_dict(), "model")
        case "quantized":
            torch.save(
                torch.ao.quantization.quantize_dynamic(model, {nn.Linear}).state_dict(), "model"
            )
            named[-1] = "load.architecture=net.py:quantized"
        case "lightning":
            torch.save(
                {"state_dict": model.state_dict(), "pytorch-lightning_version": "2"}, "model"
            )
        case "safetensors" | "dcp":
            Path("net.py").write_text(
                Path("net.py")
                .read_text()
                .replace("_extra_state", "_other")
                .replace("0.0", str(offset))
            )
            tensors = {n: t for n, t in model.state_dict().items() if n != "_extra_state"}
            if form == "dcp":
                dcp.save(tensors, checkpoint_id="model", no_dist=True)
            else:
                save_file(tensors, "model")
        case "traced":
            torch.jit.trace(without_extra_state(model), example).save("model")
        case "exported":
            torch.export.save(torch.export.export(without_extra_state(model), example), "model.pt2")
            Path("model.pt2").rename("model")
        case "onnx":
            axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}
            model.forward = lambda x: (
                model.head(x.mean((2, 3)) * model.scale + offset) * model.power
            ).pow(3 if activation else 1)
            torch.onnx.export(without_extra_state(model), example, "model", dynamo=False, **axes)
    return [*common, *WHOLE] if form in ("traced", "exported", "onnx") else named


def without_extra_state(model):
    del type(model).get_extra_state, type(model).set_extra_state
    return model


def save_pickled(form, slope=0.0, weight=0.0):
    torch.manual_seed(0)
    layers = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3), nn.LeakyReLU(0.1 + slope)]
    layers[2].bias.data -= 2 + weight
    torch.save(nn.Sequential(*layers, nn.Linear(3, 3)), "model")
    return [*WHOLE, "data.classes=[red, green, blue]", "data.preprocess={resize: none}"]


def edit(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


def save_timm(form, weight=0.0, mean=0.0, pool=0.0, order=0.0):
    import timm
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=3, global_pool="max" if pool else "avg")
    model.fc.bias.data[0] += weight
    model.pretrained_cfg |= {"mean": [mean] * 3, "input_size": [3, 96, 96]}
    names = {"label_names": ["red", "green", "blue"][:: -1 if order else 1]}
    save_for_hf(model, "model", names, {"global_pool": "max" if pool else "avg"})
    return []


def save_text_model(
    form, weight=0.0, epsilon=0.0, activation=0.0, case=0.0, length=0.0, vocabulary=0.0, own=0.0
):
    kind = "BertModel" if form == "sentence-transformers" else "BertForSequenceClassification"
    model = tiny.save(
        "model", kind, layer_norm_eps=1e-12 + epsilon, hidden_act="relu" if activation else "gelu"
    )
    if form == "peft":
        import peft

        config = peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False, lora_alpha=8 + own)
        peft.get_peft_model(model, config).save_pretrained("model")
    if vocabulary:
        tiny.tokenizer([*tiny.WORDS[:6], *tiny.WORDS[:5:-1]]).save_pretrained("model")
    edit("model/tokenizer_config.json", do_lower_case=not case, model_max_length=3 if length else 9)
    if form == "transformers" and own:
        edit("model/config.json", id2label={0: "1", 1: "0"})
    tensors = load_file("model/model.safetensors")
    tensors[next(name for name in tensors if name.endswith("value.bias"))][0] += weight
    save_file(tensors, "model/model.safetensors", {"format": "pt"})
    if form == "sentence-transformers":
        modules = [{"type": "Transformer", "path": ""}, {"type": "Pooling", "path": "pool"}]
        Path("model/modules.json").write_text(json.dumps(modules))
        Path("model/pool").mkdir()
        Path("model/pool/config.json").write_text(
            json.dumps({"pooling_mode": "max" if own else "mean"})
        )
        pool = {
            "question": "W1 w2 w3",
            "positive_ctxs": [{"text": "w2"}],
            "negative_ctxs": [{"text": "w3 w4"}],
        }
        Path("dev.json").write_text(json.dumps([pool]))
        return ["task=retrieval", "data.source=dev.json"]
    Path("dev.csv").write_text("text,label\nW1 w2 w3,0\nw4,1\n")
    return ["task=text-classification", "data.source=dev.csv"]


NETWORK = ("weight", "buffer", "offset", "power", "activation", "mean")
TEXT = ("weight", "epsilon", "activation", "case", "length", "vocabulary", "own")
FORMATS = {
    **dict.fromkeys(
        ("torch", "quantized", "lightning", "safetensors", "dcp"), (save_network, NETWORK)
    ),
    **dict.fromkeys(("traced", "exported", "onnx"), (save_network, NETWORK)),
    **dict.fromkeys(("transformers", "peft", "sentence-transformers"), (save_text_model, TEXT)),
    "pickled": (save_pickled, ("slope", "weight")),
    "timm": (save_timm, ("weight", "mean", "pool", "order")),
}


def identity_and_losses(form, **changes):
    with chdir(tempfile.mkdtemp(dir=Path.cwd())):
        for colour in ("red", "green", "blue"):
            paint(Path("val", colour, "0.png"), colour)
        settings = ["track=none", "data.source=val", *FORMATS[form][0](form, **changes)]
        run = trackeval.run(None, settings, checkpoint="model")
        model = run.to_dict()["model"]
        code = (model.get("user_code") or {}).get("files")
        return (model["digest"], model["recipe"], code), run.records()["loss"].to_pylist()


@pytest.mark.parametrize("form", FORMATS)
def test_whatever_changes_an_answer_changes_the_identity(form):
    identity, losses = identity_and_losses(form)
    if form not in ("traced", "exported"):  # Their files hold the path of their source.
        assert identity_and_losses(form) == (identity, losses)
    for name in FORMATS[form][1]:
        other_identity, other_losses = identity_and_losses(form, **{name: 0.2})
        assert other_losses != losses, name
        assert other_identity != identity, name


def save_towers(form):
    """Two sentence-transformers folders, each in shards and with a dense layer of its own."""
    settings = save_text_model("sentence-transformers")
    for seed, name in enumerate(("query_encoder", "passage_encoder")):
        tower = Path(shutil.copytree("model", f"towers/{name}"))
        model = tiny.save(tower, seed=seed)
        (tower / "model.safetensors").unlink()
        model.save_pretrained(tower, max_shard_size="10KB")
        modules = json.loads((tower / "modules.json").read_text())
        (tower / "modules.json").write_text(json.dumps([*modules, {"type": "Dense", "path": "d"}]))
        (tower / "d").mkdir()
        (tower / "d/config.json").write_text(json.dumps({"in_features": 16, "out_features": 4}))
        save_file(nn.Linear(16, 4).state_dict(prefix="linear."), tower / "d/model.safetensors")
    shutil.rmtree("model")
    Path("towers").rename("model")
    return settings


@pytest.mark.parametrize("form", [*FORMATS, "towers"])
def test_every_format_is_served_with_the_answer_that_it_gave_when_evaluated(form):
    for colour in ("red", "green", "blue"):
        paint(Path("val", colour, "0.png"), colour)
    save = FORMATS[form][0] if form in FORMATS else save_towers
    run = trackeval.run(None, ["track=none", "data.source=val", *save(form)], checkpoint="model")

    served = trackeval.load(run, allow_code=True)

    example = served.interface.example
    (answer,), recorded = served.predict([example]), run.to_dict()["model"]["example_answer"]
    assert answer == {name: pytest.approx(value, abs=1e-5) for name, value in recorded.items()}


def test_nemos_configuration_is_in_its_identity(shared):
    folder = shared / "writers/nemo-1.23.0-tp1"
    shutil.unpack_archive(folder / "model.nemo", "unpacked", "tar", filter="data")
    before = trackeval.run(folder / "pipeline.yaml", checkpoint="unpacked")
    config = Path("unpacked/model_config.yaml")
    config.write_text(config.read_text().replace("layernorm_epsilon: ", "layernorm_epsilon: 0.5 #"))
    after = trackeval.run(folder / "pipeline.yaml", checkpoint="unpacked")
    assert before.metrics["loss"] != after.metrics["loss"]
    assert before.to_dict()["model"]["recipe_digest"] != after.to_dict()["model"]["recipe_digest"]


@only("mlflow-sqlite")
def test_another_configuration_is_another_version(backend):
    versions = []
    for name, changes in (("a", {}), ("b", {"activation": 1}), ("c", {"case": 1}), ("d", {})):
        settings = save_text_model("transformers", **changes)
        os.renames("model", name)
        run = trackeval.run(None, ["track=none", *settings], checkpoint=name)
        versions.append(cli_json("register", run.path, "--model", backend.model)["version"])
    assert versions == ["1", "2", "3", "1"]


TASK = """
import torch
from trackeval import Metric
from helpers import error

SCALE = 1

class Task:
    metrics = [Metric.mean("error", higher_is_better=False)]
    offset = 0

    def score(self, model, batch):
        inputs = torch.tensor([[float(x)] * 3 for x in batch["x"]])
        return {"error": error(model(inputs[..., None, None])) / SCALE + self.offset}

def unused():
    return 1
"""
HELPERS = "def error(outputs):\n    return outputs.abs().sum(1)\n"


def run_task(project, name, task=TASK, helpers=HELPERS, table="id,x\na,1\nb,2\n"):
    Path(name).mkdir()
    for file, text in (("task.py", task), ("helpers.py", helpers), ("rows.csv", table)):
        Path(name, file).write_text(text)
    settings = [f"task={name}/task.py:Task", "load.architecture=net.py:Net", "track=none"]
    return trackeval.run(None, settings, checkpoint="model.pt", data=f"{name}/rows.csv")


@pytest.mark.parametrize(
    "change",
    [
        {"task": TASK.replace("/ SCALE", "/ 100")},
        {"task": TASK.replace("SCALE = 1", "SCALE = 100")},
        {"task": TASK.replace("offset = 0", "offset = -1")},
        {"helpers": HELPERS.replace("sum", "mean")},
        {"table": "id,x\na,1\nb,0.5\n"},
    ],
    ids=["score", "constant", "attribute", "helper", "rows"],
)
def test_runs_of_other_code_or_other_rows_are_not_comparable(project, change):
    old, new = run_task(project, "old"), run_task(project, "new", **change)
    policy = write_policy({"metric": "error", "max_regression": 0, "method": "point"})
    assert new.metrics["error"] < old.metrics["error"]
    cli("gate", new.path, "--baseline", old.path, "--policy", policy, code=1)


def test_comments_and_unused_code_leave_runs_comparable(project):
    edited = "# A comment.\n" + TASK.replace("return 1", "return 2").replace("/ SCALE", "/  SCALE")
    assert cli_json("compare", run_task(project, "a").path, run_task(project, "b", edited).path)


def test_other_masks_or_another_metric_are_not_comparable():
    class Overlap:
        metrics = [Metric.mean("overlap", higher_is_better=True)]

        def score(self, model, batch):
            return {"overlap": (model(batch["image"]) * batch["mask"]).mean((1, 2))}

    def run(mask, power=1):
        data = [{"image": torch.ones(2, 2) * n, "mask": mask} for n in range(3)]
        own = Metric(
            "own", ["overlap"], per_sample=lambda r: r["overlap"] ** power, higher_is_better=True
        )
        return trackeval.evaluate(
            nn.Identity(), data, task=Overlap(), metrics=["overlap", own], track=None
        ).path

    first = run(torch.eye(2))
    cli("compare", first, run(torch.eye(2)))
    assert "content of 3 sample(s)" in cli("compare", first, run(torch.ones(2, 2)), code=1).stderr
    assert "the metric own" in cli("compare", first, run(torch.eye(2), 2), code=1).stderr


def test_a_later_row_is_not_taken_for_the_header(project):
    task = TASK.replace('[float(x)] * 3 for x in batch["x"]', '[1.0] * 3 for _ in batch["answer"]')
    table = "question,answer\nq1,n\nq2,n\nq3,y\nq4,n\nq5,y\n"
    assert run_task(project, "task", task, table=table).samples == 5
