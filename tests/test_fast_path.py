"""The fast path gives the plain model's results, or steps aside; and ONNX files as checkpoints."""

import itertools
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import trackeval
from tests.kit import transformers as tiny
from tests.kit.predictors import ImageReader, JobRuntime, Transform, read_image
from tests.kit.predictors import fast_path as path
from tests.kit.processes import assert_same_run, corpus_project, losses_of, noise, noise_project
from tests.kit.project import cli_json, manifest_of, write_policy
from trackeval import TrackevalError

pytestmark = pytest.mark.filterwarnings("ignore")
OFF = "evaluate.optimize=off"
FORWARD = "        return super().forward(images)\n"


def end_forward_with(code):
    Path("net.py").write_text(
        Path("net.py").read_text().removesuffix(FORWARD) + f"        {code}\n"
    )


def fast_path(run):
    return run.to_dict()["fast_path"]


def test_little_work_is_not_worth_it():
    noise_project(samples=40)
    unused = {"used": "plain", "checked": 0, "difference": 0, "refused": [], "onednn_layers": 0}
    assert fast_path(noise()) == unused


def test_convolutions_go_to_onnx_runtime_unless_it_is_switched_off(eager):
    expected = noise_project(samples=37)
    run, plain = noise(), noise(OFF)

    assert (fast_path(run)["used"], fast_path(plain)["used"]) == ("ONNX Runtime", "plain")
    assert fast_path(run)["checked"] == 4
    assert losses_of(run) == pytest.approx(expected, abs=1e-5)
    assert_same_run(run, plain)
    assert fast_path(noise("evaluate.precision=bf16"))["used"] == "plain"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "used", "reason"),
    [
        # A trace would keep the branch that the first samples took.
        (
            "return super().forward(images) * (2 if len(images) and images.sum() > 1e9 else 1)",
            "lanes",
            "reads",
        ),
        (
            "return super().forward(images) + torch.special.i0(images).sum((2, 3)) * 0",
            "lanes",
            "ONNX",
        ),
        (
            "return super().forward(images - images.mean(0) * max(0, len(images) - 3))",
            "plain",
            "differs from the plain",
        ),
        ("return {'logits': super().forward(images), 'n': images.sum()}", "plain", "one row"),
    ],
)
def test_it_falls_back_and_says_why(eager, code, used, reason):
    noise_project(samples=37)
    end_forward_with(code)
    run = noise()

    assert fast_path(run)["used"] == used and reason in " ".join(fast_path(run)["refused"])
    assert_same_run(run, noise(OFF))


def test_a_model_that_keeps_state_during_a_pass_is_safe_in_lanes(eager):
    expected = noise_project(samples=100)
    end_forward_with(
        "self.x = images; time.sleep(0.01 * bool(images.sum())); return super().forward(self.x)"
    )
    run = noise()
    assert fast_path(run)["used"] == "lanes"
    assert losses_of(run) == pytest.approx(expected, abs=1e-5)


def test_a_failure_later_on_hands_back_to_the_plain_model(eager, monkeypatch):
    expected, calls, run_in_lanes = (
        noise_project(samples=64),
        itertools.count(),
        path.MicroBatches.__call__,
    )
    monkeypatch.setattr(
        path.MicroBatches, "__call__", lambda *a: run_in_lanes(*a) if next(calls) < 2 else 1 / 0
    )
    run = noise()
    assert fast_path(run)["used"] == "ONNX Runtime, then plain"
    assert losses_of(run) == pytest.approx(expected, abs=1e-5)


def test_transformers_run_in_lanes(eager):
    corpus_project()
    run = trackeval.run("corpus.yaml")
    assert fast_path(run)["used"] == "lanes"
    assert_same_run(run, trackeval.run("corpus.yaml", [OFF]))


def test_a_live_model_is_run_as_it_is(eager):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 4), torch.nn.Flatten())
    run = trackeval.evaluate(model, [(torch.randn(3, 4, 4), 0)] * 8, track=None)
    assert fast_path(run)["used"] == "plain"


@pytest.mark.slow
def test_compile_is_checked_like_the_rest(monkeypatch):
    expected, compile = noise_project(samples=37), torch.compile
    monkeypatch.setattr(torch, "compile", lambda model: compile(model, backend="eager"))
    end_forward_with("return super().forward(images)")
    run = noise("evaluate.compile=true")
    assert fast_path(run)["used"] == "torch.compile"
    assert losses_of(run) == pytest.approx(expected, abs=1e-5)

    monkeypatch.setattr(torch, "compile", lambda model: lambda images: model(images) * 1.01)
    run = noise("evaluate.compile=true")
    assert losses_of(run) == pytest.approx(expected, abs=1e-5)
    assert any("evaluate.compile had no effect" in each for each in run.to_dict()["warnings"])


def test_results_that_are_awaited_a_step_late_stay_with_their_batch(monkeypatch):
    noise_project(samples=50)
    plain = noise()
    monkeypatch.setattr(JobRuntime, "lag", 1)
    assert_same_run(noise(), plain)


def test_outputs_that_change_between_two_passes_are_pointed_out():
    noise_project(samples=9)
    assert not any("two passes" in each for each in noise().to_dict()["warnings"])
    end_forward_with("return super().forward(nn.functional.dropout(images))")
    doubts = {doubt["name"]: doubt["text"] for doubt in noise().doubts}
    assert "two passes" in doubts["unrepeatable"]


def test_the_devices_decoder_is_close_to_pillow_and_leaves_odd_files_to_it(shared):
    photos = sorted((shared / "imagenet-200/images").glob("*/*"))[:6]
    Path("cut.jpg").write_bytes(photos[0].read_bytes()[:3000])
    paths, steps = [*map(str, photos), "cut.jpg"], Transform(size=224, crop_pct=0.875)

    ours, pillows = (
        ImageReader(steps, None, d).read(paths, Counter(), read_image)
        for d in (torch.device("cpu"), None)
    )

    differences = [
        (a.pixels.float() - b.pixels).abs().mean() for a, b in zip(ours[:6], pillows, strict=False)
    ]
    assert 0 < max(differences) < 1
    assert [each.hash for each in ours[:6]] == [each.hash for each in pillows[:6]]
    assert "damaged" in str(ours[6])
    noise_project(samples=3)
    with pytest.raises(TrackevalError, match="gpu_decode needs"):
        noise("evaluate.gpu_decode=true")


@pytest.mark.slow
@pytest.mark.parametrize("fixed", [False, True])
def test_an_onnx_export_is_gated_against_its_source(fixed, sqlite_uri):
    import onnx

    expected = noise_project(samples=37)
    exec(Path("net.py").read_text(), names := {})
    (model := names["Net"]().eval()).load_state_dict(torch.load("model.pt"))
    axes = None if fixed else {"x": {0: "n"}}
    torch.onnx.export(
        model,
        (torch.ones(5, 3, 4, 4),),
        "model.onnx",
        dynamo=False,
        input_names=["x"],
        dynamic_axes=axes,
    )
    if fixed:
        onnx.save(
            onnx.load("model.onnx"),
            "model.onnx",
            save_as_external_data=True,
            location="w.data",
            size_threshold=0,
        )

    run = noise(checkpoint="model.onnx", out="export")

    assert losses_of(run) == pytest.approx(expected, abs=1e-5)
    assert manifest_of(run)["model"]["parameters"] == 4 * 27 + 4 + 16 * 3 + 3
    check = {"metric": "loss", "max_regression": 1e-5, "method": "point"}
    policy = write_policy(check, allow={"doubts": ["chance"]})  # The weights are random.
    assert trackeval.gate(run, policy, baseline=noise())
    cli_json("register", "export", "--model", "models:/m", "--registry-uri", sqlite_uri)
    assert_same_run(noise(checkpoint="models:/m/1", registry_uri=sqlite_uri), run)
    if fixed:
        Path("w.data").unlink()
    else:
        Path("model.onnx").write_bytes(Path("model.onnx").read_bytes()[:-200])
    with pytest.raises(TrackevalError, match="beside it" if fixed else "still being written"):
        noise(checkpoint="model.onnx")


def test_an_onnx_text_classifier_uses_the_tokenizer_and_names_beside_it():
    model = tiny.save("model", "BertForSequenceClassification", id2label={0: "no", 1: "yes"})
    random, names = np.random.default_rng(0), ["input_ids", "attention_mask"]
    rows = "".join(f"{tiny.sentence(random)},{['no', 'yes'][n % 2]}\n" for n in range(9))
    Path("texts.csv").write_text(f"text,label\n{rows}")
    shutil.copytree("model", "export", ignore=shutil.ignore_patterns("*.safetensors"))
    tokens = tiny.tokenizer()(["w1 w2 w3", "w4"], padding=True, return_tensors="pt")
    torch.onnx.export(
        model,
        kwargs={name: tokens[name] for name in names},
        f="export/model.onnx",
        dynamo=False,
        input_names=names,
        dynamic_axes={name: {0: "n", 1: "tokens"} for name in names},
    )

    source, export = (
        trackeval.run(
            None, ["task=text-classification", "track=none"], checkpoint=c, data="texts.csv"
        )
        for c in ("model", "export/model.onnx")
    )
    assert losses_of(export) == pytest.approx(losses_of(source), abs=1e-5)


@pytest.mark.parametrize("family", ["Bert", "Roberta", "XLMRoberta", "DistilBert", "ViT", "timm"])
def test_the_last_feed_forward_layer_is_only_run_for_the_first_token(eager, family):
    import timm
    import transformers

    torch.manual_seed(0)
    inputs, sizes = torch.randn(9, 3, 4, 4), tiny.SIZES | {"num_hidden_layers": 2}
    if family == "timm":
        model = timm.models.VisionTransformer(4, 2, embed_dim=16, depth=2, num_heads=2)
    elif family == "ViT":
        config = transformers.ViTConfig(image_size=4, patch_size=2, **sizes)
        model = transformers.ViTForImageClassification(config)
    else:
        kind = getattr(transformers, f"{family}ForSequenceClassification")
        model, inputs = kind(kind.config_class(vocab_size=9, **sizes)), torch.randint(2, 9, (9, 5))
    fast = path.FastPath(torch.device("cpu"), "fp32", 9)

    with torch.no_grad():
        found, expected = fast.call(model.eval(), inputs), model(inputs)

    assert fast.use.used == "lanes, first token"
    torch.testing.assert_close(*(getattr(each, "logits", each) for each in (found, expected)))
