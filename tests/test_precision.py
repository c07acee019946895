"""Models in their own precision: loading, serving, and baselines that were scored in another."""

import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
import transformers

import trackeval
from tests.kit import generation
from tests.kit import transformers as tiny
from tests.kit.backends import only
from tests.kit.predictors import choose_precision
from tests.kit.processes import losses_of
from tests.kit.project import cli_json, manifest_of, paint, weights
from tests.kit.tasks import pipeline_for

BF16 = "evaluate.precision=bf16"
# It has a tie, a norm that gets the input itself, and statistics. `view` keeps a parameter's view.
NET = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, view=False):
        super().__init__()
        self.first, self.norm = nn.LayerNorm(4), nn.BatchNorm1d(3)
        self.a, self.b = nn.Linear(3, 3), nn.Linear(3, 3)
        self.b.weight = self.a.weight
        self.row = self.a.bias[:1] if view else None

    def forward(self, images):
        assert self.a.weight is self.b.weight
        types = {str(t.dtype) for t in self.state_dict().values() if t.is_floating_point()}
        open("types", "w").write(" ".join(sorted(types)))
        return self.b(self.a(self.norm(images.mean((2, 3)) + self.first(images).mean((2, 3)))))
"""


def precision_of(run):
    return manifest_of(run)["evaluate"]["precision"]


def language_model(dtype):
    tiny.save("model", "LlamaForCausalLM", num_key_value_heads=1).to(dtype).save_pretrained("model")
    text = tiny.sentence(np.random.default_rng(1), 200)
    Path("a.csv").write_text(f"text\n{text}\n")
    return tiny.tokenizer()(text, add_special_tokens=False, return_tensors="pt")["input_ids"]


def perplexity_run(*overrides):
    settings = ["load.checkpoint=model", "data.source=a.csv", "data.preprocess.bos=false"]
    return trackeval.run(None, [*settings, "track=none", "evaluate.device=cpu", *overrides])


@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_a_half_precision_model_has_the_loss_that_transformers_gives_it(name, dtype):
    tokens = language_model(dtype)
    half, full = (
        transformers.AutoModelForCausalLM.from_pretrained("model", dtype=each)(
            tokens, labels=tokens
        )
        for each in (dtype, torch.float32)
    )
    assert not math.isclose(half.loss.item(), full.loss.item(), rel_tol=5e-6)

    run = perplexity_run(f"evaluate.precision={name}")
    assert run.metrics["loss"] == pytest.approx(half.loss.item(), rel=1e-6)
    assert perplexity_run().metrics["loss"] == pytest.approx(full.loss.item(), rel=1e-6)


def test_auto_keeps_the_stored_type_on_a_gpu_and_where_fp32_would_not_fit(monkeypatch):
    mostly_fp16 = {"a": torch.zeros(9).half(), "b": torch.zeros(3), "n": torch.zeros(99).long()}
    assert choose_precision("auto", torch.device("cuda"), 1, mostly_fp16) == "fp16"
    assert choose_precision("auto", torch.device("cuda"), 1, {"b": torch.zeros(3)}) == "fp32"

    language_model(torch.bfloat16)
    assert precision_of(perplexity_run()) == "fp32"
    size = Path("model/model.safetensors").stat().st_size
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=2 * size))
    assert precision_of(perplexity_run()) == "bf16"


@pytest.mark.parametrize("view", [False, True])
def test_the_users_model_keeps_its_stored_type_and_its_ties(project, view):
    Path("net.py").write_text(NET)
    exec(NET, names := {})
    torch.manual_seed(0)
    model = names["Net"]().bfloat16().eval()
    project.save(model.state_dict())
    red = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1).expand(1, 3, 4, 4)
    expected = -model(red.bfloat16()).float().log_softmax(1)[0, 0].item()

    run = project.run(BF16, f"load.args.view={view}")
    assert Path("types").read_text() == "torch.bfloat16"
    (row,) = (each for each in run.records().to_pylist() if each["id"] == "red/0.png")
    assert row["loss"] == pytest.approx(expected, rel=1e-6)

    project.run("evaluate.precision=fp16", "evaluate.device=cpu")
    assert Path("types").read_text() == "torch.float32"


def test_a_parameter_that_the_model_also_keeps_in_a_list_gets_its_weights(project):
    Path("net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.listed = [torch.nn.Parameter(torch.zeros(3))]\n"
        "        self.scale = self.listed[0]\n"
        "    def forward(self, images):\n"
        "        return images.mean((2, 3)) * self.listed[0]\n"
    )
    project.save({"scale": torch.full((3,), 2.0).bfloat16()})
    (row,) = (each for each in project.run(BF16).records().to_pylist() if each["id"] == "red/0.png")
    assert row["loss"] == pytest.approx(math.log(1 + 2 * math.exp(-2)), rel=1e-6)


def test_layers_that_transformers_keeps_in_fp32_do_not_overflow_in_fp16():
    sizes = {"d_ff": 8, "num_decoder_layers": 2, "decoder_start_token_id": 2}
    model = generation.save(kind="T5ForConditionalGeneration", **sizes)
    for name, weight in model.named_parameters():
        weight.data *= 3e4 if ".wo." in name else 100 if ".wi." in name else 1
        weight.data.clamp_(-6e4, 6e4)
    model.half().save_pretrained("model")
    own, texts = type(model).from_pretrained("model", dtype=torch.float16), generation.prompts()
    run = generation.evaluate(texts, "evaluate.precision=fp16")
    assert generation.column(run) == [generation.own_answer(own, text) for text in texts]


@pytest.mark.slow
def test_a_pipeline_of_half_precision_weights_has_the_losses_of_one_process():
    pipeline = pipeline_for("text-classification")
    model = tiny.save("old", "BertForSequenceClassification", num_hidden_layers=2)
    model.bfloat16().save_pretrained("old")
    whole, stages = (
        trackeval.run(pipeline, [BF16, "evaluate.device=cpu", f"evaluate.parallel.pipeline={n}"])
        for n in (1, 2)
    )
    assert losses_of(stages) == pytest.approx(losses_of(whole), abs=0.03)


def test_a_live_model_is_recorded_in_the_type_that_it_has():
    samples = [(torch.ones(3), 0)] * 4
    run = trackeval.evaluate(torch.nn.Linear(3, 2).bfloat16(), samples, track="none")
    assert precision_of(run) == "bf16"


@only("mlflow-sqlite")
def test_a_version_is_served_in_the_precision_that_it_was_evaluated_in(team):
    team.project.save({name: each.bfloat16() for name, each in weights(1.37).items()})
    paint(Path("odd.png"), (201, 77, 13))
    paint(Path("val/red/odd.png"), (201, 77, 13))
    scored = []
    for number, precision in enumerate(["bf16", "fp32"], 1):
        run = team.project.run(f"evaluate.precision={precision}")
        version = cli_json("register", run.path, "--model", team.backend.model)
        assert version["version"] == str(number)
        (answer,) = trackeval.load(version["reference"], allow_code=True).predict(["odd.png"])
        (row,) = (each for each in run.records().to_pylist() if each["id"] == "red/odd.png")
        assert answer["confidence"] == pytest.approx(math.exp(-row["loss"]), rel=1e-6)
        scored.append(row["loss"])
    assert scored[0] != pytest.approx(scored[1], rel=1e-4)


def gated(candidate, baseline, *options, code, **check):
    Path("policy.yaml").write_text(str({"checks": [{"metric": "loss", **check}]}))
    command = ("gate", candidate.path, "--baseline", baseline.path, "--policy", "policy.yaml")
    verdict = cli_json(*command, *options, code=code)
    return [doubt["name"] for doubt in verdict["doubts"]]


@pytest.fixture
def many(project):
    for number in range(150):
        paint(Path(f"val/red/more-{number}.png"), (255, number // 3, number % 50))
    return project


def test_a_baseline_that_half_precision_has_harmed_lets_no_worse_model_through(many):
    shifted = weights(4.0)
    shifted["head.bias"] = shifted["head.bias"] + 4096  # In bf16, every class gets the same score.
    many.save(shifted, "old.pt")
    baseline, candidate = many.run(BF16, "load.checkpoint=old.pt"), many.run()
    assert candidate.metrics["loss"] < baseline.metrics["loss"]

    assert "precision" in gated(candidate, baseline, max_regression=0.01, code=4)
    for _ in range(2):
        gated(candidate, baseline, "--reevaluate", many.pipeline, max_regression=0.01, code=3)
    assert len(list(Path(".trackeval/runs").iterdir())) == 3


def test_a_baseline_in_fp32_is_doubted_only_where_rounding_could_decide(many):
    many.save(weights(2.001), "old.pt")
    baseline, candidate = many.run("load.checkpoint=old.pt"), many.run(BF16)
    assert gated(candidate, baseline, max_regression=0.5, code=0) == []
    policy = {"checks": [{"metric": "loss", "max_regression": 0.5}]}
    worst = trackeval.gate(candidate, policy, baseline=baseline).to_dict()["checks"][0]["interval"][
        1
    ]
    narrow = worst + 0.005 * baseline.metrics["loss"]
    assert gated(candidate, baseline, max_regression=narrow, code=4) == ["precision"]
    # Here the precision is the change that is judged.
    assert gated(many.run(), candidate, max_regression=0.5, code=0) == []


@only("mlflow-sqlite")
def test_a_version_in_bf16_passes_the_load_check(team):
    team.project.save({name: each.bfloat16() for name, each in weights().items()})
    promoted = team.promote(team.project.run(BF16), "--allow-no-baseline")
    assert promoted["load_check"]["result"] == "reproduced"
