"""Outputs are scored as what they are, and a sample's depend on that sample alone."""

import math
from pathlib import Path

import pytest
import torch

import trackeval
from tests.kit.project import weights
from trackeval import TrackevalError

NET = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(3, 3)

    def forward(self, images):
        x = self.head(images.mean((2, 3)))
        return {}
"""
RIGHT, WRONG = math.log(math.exp(2) + 2) - 2, math.log(math.exp(2) + 2)
LOSS = 0.9 * RIGHT + 0.1 * WRONG


def run(project, output, *overrides, **options):
    Path("net.py").write_text(NET.format(output))
    return project.run(*overrides, **options)


@pytest.mark.parametrize(
    ("output", "stated"),
    [
        ("x.softmax(1)", None),
        ("x.exp() / x.exp().sum(1, keepdim=True)", None),
        ("x.log_softmax(1)", None),
        ("x.softmax(1)", "probabilities"),
        ("x.log_softmax(1)", "log_probabilities"),
    ],
)
def test_probabilities_give_the_loss_of_their_logits(project, output, stated):
    scored = run(project, output, f"load.outputs={stated or 'null'}")
    assert scored.metrics["loss"] == pytest.approx(LOSS, abs=1e-6)
    (answer,) = trackeval.load(scored, allow_code=True).predict(["val/red/0.png"])
    assert answer["confidence"] == pytest.approx(math.exp(-RIGHT), abs=1e-6)


def test_logits_that_happen_to_sum_to_one_stay_logits(project):
    project.save(weights(1))
    assert run(project, "x").metrics["loss"] == pytest.approx(math.log(math.e + 2) - 0.9)


@pytest.mark.parametrize("form", ["onnx", "scripted"])
@pytest.mark.filterwarnings("ignore")
def test_a_softmax_is_seen_in_an_export(project, form):
    layers = [torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 3)]
    layers[2].load_state_dict({name[5:]: value for name, value in weights().items()})
    model = torch.nn.Sequential(*layers, torch.nn.Softmax(1)).eval()
    if form == "onnx":
        axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}
        torch.onnx.export(model, (torch.ones(1, 3, 4, 4),), form, dynamo=False, **axes)
    else:
        torch.jit.script(model).save(form)
    scored = project.run("load.architecture=null", "load.allow_pickle=true", checkpoint=form)
    assert scored.metrics["loss"] == pytest.approx(LOSS, abs=1e-6)


@pytest.mark.parametrize(
    "output",
    ["(x[:, 0] - 1)", "(x[:, :1] - 1).sigmoid()", "torch.nn.functional.logsigmoid(x[:, 0] - 1)"],
)
def test_one_output_is_the_second_class(project, output):
    Path("two.csv").write_text("path,label\nval/red/0.png,red\nval/blue/0.png,other\n")
    scored = run(project, output, "data.classes=[other, red]", data="two.csv")
    assert scored.metrics["loss"] == pytest.approx(math.log(1 + math.exp(-1)), abs=1e-6)


@pytest.mark.parametrize(
    ("output", "overrides", "message"),
    [
        ("x.sigmoid()", [], "multi-label"),
        ("x[:, :1].clamp(0, 1)", [], "Set load.outputs"),
        ("x", ["load.outputs=probabilities"], "are not probabilities"),
        ("x", ["load.outputs=log_probabilities"], "are not log_probabilities"),
    ],
)
def test_outputs_that_cannot_be_told_or_are_misnamed_are_refused(
    project, output, overrides, message
):
    with pytest.raises(TrackevalError, match=message):
        run(project, output, *overrides)


@pytest.mark.parametrize(
    "output", ["x - x.mean(0) + x", "x + x.roll(1, 0) - x.roll(2, 0)", "x * len(x)"]
)
def test_a_model_that_sees_its_neighbours_is_scored_one_sample_at_a_time(project, output):
    scored = run(project, output, "evaluate.batch_size=4")
    assert scored.metrics["loss"] == pytest.approx(LOSS, abs=1e-6)
    assert any("one at a time" in warning for warning in scored.to_dict()["warnings"])


def test_a_custom_task_that_pools_its_padding_is_scored_one_sample_at_a_time():
    class Mean:
        metrics = [trackeval.Metric.mean("mean", higher_is_better=True)]

        def score(self, model, batch):
            return {"mean": model(batch).mean(1)}

    def pad(samples):
        return torch.nn.utils.rnn.pad_sequence(samples, batch_first=True)

    samples = [torch.ones(length) for length in range(1, 9)]
    data = torch.utils.data.DataLoader(samples, batch_size=4, collate_fn=pad)
    assert (
        trackeval.evaluate(torch.nn.Identity(), data, task=Mean(), track=None).metrics["mean"] == 1
    )
