"""Linear layers on oneDNN give what the model's own library gives, or are left as they are."""

from pathlib import Path

import numpy as np
import pytest
import torch

import trackeval
from tests.kit import transformers as tiny
from tests.kit.predictors import Lanes, linear_layers

pytestmark = pytest.mark.skipif(
    not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN"
)


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """Any layer on any CPU is worth it. This gives the calls of the kernel."""
    made, kernel = [], linear_layers.onednn_linear
    monkeypatch.setattr(linear_layers, "is_mkl_slow", lambda: True)
    monkeypatch.setattr(linear_layers, "LEAST_WEIGHTS", 0)
    monkeypatch.setattr(linear_layers, "onednn_linear", lambda *x: made.append(1) or kernel(*x))
    return made


def scored(kind, *overrides, **config):
    """Return a run's loss on a text, that of transformers, and the run's layers on oneDNN."""
    model, text = tiny.save("model", kind, **config), tiny.sentence(np.random.default_rng(1), 40)
    Path("text.txt").write_text(text)
    keys = ["track=none", "evaluate.device=cpu", *overrides]
    run = trackeval.run(None, keys, checkpoint="model", data="text.txt")
    tokens = tiny.tokenizer()(text, return_tensors="pt", add_special_tokens=False).input_ids
    with torch.no_grad():
        expected = float(model(tokens, labels=tokens).loss)
    return run.metrics["loss"], expected, run.to_dict()["fast_path"]["onednn_layers"]


@pytest.mark.parametrize(("kind", "each"), [("LlamaForCausalLM", 7), ("GPT2LMHeadModel", 4)])
def test_the_loss_is_the_librarys(kind, each, calls):
    found, expected, layers = scored(kind, num_hidden_layers=2)
    assert found == pytest.approx(expected, rel=1e-5)
    assert layers == 2 * each + 1 and len(calls) > layers


@pytest.mark.parametrize("setting", ["evaluate.optimize=off", "evaluate.precision=bf16"])
def test_it_is_only_for_the_fast_path_in_fp32(setting, calls):
    assert scored("LlamaForCausalLM", setting)[2] == 0 and not calls


def test_a_kernel_that_is_wrong_is_not_used(monkeypatch):
    monkeypatch.setattr(linear_layers, "onednn_linear", lambda rows, weight, _: -rows @ weight.T)
    found, expected, layers = scored("LlamaForCausalLM")
    assert found == pytest.approx(expected, rel=1e-5) and layers == 0


def test_the_model_is_as_it_was_afterwards(calls):
    model = torch.nn.Sequential(torch.nn.Linear(3, 3))
    with torch.no_grad():
        with linear_layers.on_onednn(model) as layers:
            model(torch.ones(1, 3))
        during = len(calls)
        model(torch.ones(1, 3))
    assert layers == 1 and len(calls) == during == 2


@pytest.mark.parametrize(
    ("shape", "calls_each"), [((2, 4, 9, 7), 2), ((0, 4, 9, 7), 0), ((4, 9, 7), 0)]
)
def test_convolutions_in_lanes_give_what_the_model_gives(shape, calls_each, monkeypatch):
    made, kernel = [], torch.mkldnn_convolution
    monkeypatch.setattr(torch, "mkldnn_convolution", lambda *x: made.append(1) or kernel(*x))
    model = torch.nn.Sequential(
        torch.nn.Conv2d(4, 8, 1),
        torch.nn.Conv2d(8, 8, 1, stride=2, groups=2, bias=False),
        torch.nn.Conv2d(8, 8, 1, padding=1, padding_mode="reflect"),
        torch.nn.Conv2d(8, 3, 3),
    )
    images = [torch.randn(shape), torch.randn(shape)]
    found = Lanes(model).run(lambda copy, image: copy(image), images)
    with torch.no_grad():
        torch.testing.assert_close(found, [model(image) for image in images])
    assert len(made) == 2 * calls_each
