"""Known ways in which an evaluation goes silently wrong, each on its smallest input.

Those that belong to one subject are tested with it.
"""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import trackeval
from tests.kit import transformers as tiny
from tests.kit.backends import only
from tests.kit.predictors import Runtime
from tests.kit.project import cli_json, imported, journal_steps, manifest_of, weights
from trackeval import Metric, TrackevalError

pytestmark = pytest.mark.filterwarnings("ignore")


def change_net(old, new):
    text = Path("net.py").read_text()
    assert old in text
    Path("net.py").write_text(text.replace(old, new))


def evaluate_text(task, data, *overrides):
    settings = [f"task={task}", "track=none", *overrides]
    return trackeval.run(None, settings, checkpoint="model", data=data)


def test_an_empty_class_folder_shifts_nothing(project):
    shutil.rmtree("val/red")
    Path("val/a").mkdir()
    Path("val/green").rename("val/b")
    Path("val/blue").rename("val/c")
    assert project.run("data.classes=null").metrics["accuracy"] == 1.0


def test_numbered_folders_follow_the_class_list_and_not_their_sorting(project):
    for colour, number in (("red", "2"), ("green", "10"), ("blue", "11")):
        Path("val", colour).rename(f"val/{number}")
    with pytest.raises(TrackevalError, match="ambiguous"):
        project.run("data.classes=null")
    run = project.run("data.classes=[2, 10, 11]")
    assert (run.metrics["accuracy"], run.classes) == (0.9, ["2", "10", "11"])


def test_placeholder_names_are_no_names_and_rotated_indices_draw_a_warning():
    model = tiny.save("model", "BertForSequenceClassification", num_labels=3)
    texts = [tiny.sentence(np.random.default_rng(seed)) for seed in range(90)]
    with torch.no_grad():
        inputs = tiny.tokenizer()(texts, padding=True, return_tensors="pt")
        model.classifier.bias -= model(**inputs).logits.mean(0)
        predicted = model(**inputs).logits.argmax(1).tolist()
    model.save_pretrained("model")
    rows = [f"{text},{(index + 1) % 3}\n" for text, index in zip(texts, predicted, strict=True)]
    Path("a.csv").write_text("text,label\n" + "".join(rows))

    run = evaluate_text("text-classification", "a.csv")

    assert (run.classes, run.metrics["accuracy"]) == (["0", "1", "2"], 0)
    assert "about 1.00, not 0.00" in " ".join(run.to_dict()["warnings"])


def test_batch_norm_uses_its_stored_statistics_at_any_batch_size(project):
    change_net("Linear(3, 3)\n", "Linear(3, 3)\n        self.norm = torch.nn.BatchNorm1d(3)\n")
    change_net("images.mean((2, 3))", "self.norm(images.mean((2, 3)))")
    project.save(weights() | torch.nn.BatchNorm1d(3).state_dict(prefix="norm."))
    for size in (1, 3, 10):  # Batches of three hold one class each.
        run = project.run(f"evaluate.batch_size={size}")
        assert run.metrics["loss"] == pytest.approx(math.log(math.exp(2) + 2) - 1.8, abs=1e-4)


def test_a_tokenizer_that_pads_on_the_left_changes_no_score():
    model = tiny.save("model", "BertForSequenceClassification")
    tokenizer = tiny.tokenizer()
    tokenizer.padding_side = "left"
    tokenizer.save_pretrained("model")
    settings = json.loads((path := Path("model/tokenizer_config.json")).read_text())
    path.write_text(json.dumps(settings | {"padding_side": "left"}))
    texts = ["w1 w2 w3 w4 w5", "w6"]
    Path("a.csv").write_text("text,label\n" + "".join(f"{text},0\n" for text in texts))

    alone = [model(**tokenizer(t, return_tensors="pt"), labels=torch.tensor([0])) for t in texts]
    records = evaluate_text("text-classification", "a.csv").records().sort_by("id")
    assert records["loss"].to_pylist() == pytest.approx([a.loss.item() for a in alone], abs=1e-5)


def test_a_bf16_checkpoint_runs_in_fp32_unless_told_otherwise():
    model = tiny.save("model", "BertForSequenceClassification").bfloat16()
    model.save_pretrained("model")
    Path("a.csv").write_text("text,label\nw1 w2 w3,0\n")
    inputs = {**tiny.tokenizer()("w1 w2 w3", return_tensors="pt"), "labels": torch.tensor([0])}
    half, full = model(**inputs).loss.item(), model.float()(**inputs).loss.item()

    assert abs(half - full) > 1e-4
    assert evaluate_text("text-classification", "a.csv").metrics["loss"] == pytest.approx(full)


def test_a_tokenizer_without_a_length_is_cut_at_the_models():
    tiny.save("model", "BertForSequenceClassification", max_position_embeddings=8)
    assert tiny.tokenizer().model_max_length > 1e20
    Path("a.csv").write_text(f"text,label\n{'w1 ' * 50},0\n{'w1 ' * 6},0\n")
    first, second = evaluate_text("text-classification", "a.csv").records()["loss"].to_pylist()
    assert first == pytest.approx(second)


def test_outputs_that_overflow_in_fp16_give_no_result(project):
    project.save(weights(1e5))
    assert project.run().metrics["accuracy"] == 0.9
    with pytest.raises(TrackevalError, match=r"not finite.*blue/0\.png in fp16"):
        project.run("evaluate.precision=fp16", "evaluate.device=cpu")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sums_are_not_kept_in_half_precision(dtype):
    class Ones:
        metrics = (Metric.mean("value", higher_is_better=True),)

        def score(self, model, batch):
            return {"value": batch["x"].to(dtype)}

    samples = [{"x": 1.0}] * 3001
    run = trackeval.evaluate(torch.nn.Identity(), samples, task=Ones(), track="none")
    assert run.metrics["value"] == journal_steps(run.path)[-1]["metrics"]["running_value"] == 1


def test_each_average_has_its_own_name_and_absent_classes_do_not_count(project):
    run = imported("run", [(n, int(n == 0), 0) for n in range(10)])
    assert (run.metrics["accuracy"], run.metrics["balanced_accuracy"]) == (0.9, 0.5)
    shutil.rmtree("val/red")
    assert project.run().metrics["f1_macro"] == 1


def test_a_gate_on_top5_of_three_classes_is_an_error(project):
    with pytest.raises(TrackevalError, match="always 1"):
        trackeval.gate(project.run(), {"checks": [{"metric": "top5_accuracy", "min": 0.5}]})


def test_equal_scores_do_not_favour_the_document_that_came_first():
    Path("run").write_text("".join(f"q Q0 d{n:02} {n + 1} 1.0 x\n" for n in range(20)))
    Path("qrels").write_text("q 0 d00 1\n")
    shown = cli_json("import", "run", "--qrels", "qrels", "summarize.metrics=mrr_at_20")
    assert shown["metrics"]["mrr_at_20"] == 0.05


def test_similarity_in_half_precision_invents_no_ties():
    model = tiny.save("model")
    model.encoder.layer[0].output.LayerNorm.bias.data.fill_(3)  # All vectors are now alike.
    model.save_pretrained("model")
    Path("set").mkdir()
    Path("set/corpus.tsv").write_text("".join(f"d{n}\tw{n % 60} w{n // 60}\n" for n in range(300)))
    Path("set/queries.tsv").write_text("q\tw1\n")
    Path("set/qrels.txt").write_text("q 0 d1 1\n")

    half = ("evaluate.precision=bf16", "evaluate.device=cpu", "data.preprocess.pooling=mean")
    lines = (evaluate_text("retrieval", "set", *half).path / "run.trec").read_text().splitlines()

    scores = torch.tensor([float(line.split()[4]) for line in lines])
    assert len(scores.unique()) > 290 and len(scores.bfloat16().unique()) < 50


def test_cudnn_does_not_pick_kernels_by_timing_and_the_device_is_recorded(project, monkeypatch):
    monkeypatch.setattr(cudnn := torch.backends.cudnn, "benchmark", True)
    assert Runtime(torch.device("cuda")).call(lambda: cudnn.benchmark) is False
    assert cudnn.benchmark
    recorded = manifest_of(project.run("evaluate.device=cpu"))["evaluate"]
    assert (recorded["precision"], recorded["device"]) == ("fp32", "cpu")


@only("mlflow-sqlite")
def test_non_finite_metrics_pass_no_gate_and_long_values_reach_the_tracker(project, backend):
    Path("own.py").write_text(
        "from trackeval import Metric\n"
        "def constant(name):\n"
        "    compute = lambda records, weights: float(name)\n"
        "    return Metric(name, ['loss'], compute=compute, higher_is_better=True)\n"
        "inf, nan = constant('inf'), constant('nan')\n"
    )
    long = "x" * 7000
    settings = ["summarize.metrics=[accuracy, own.py:inf, own.py:nan]", f"track.tags.a={long}"]
    change_net("hold_after=None", "hold_after=None, note=None")
    run = project.run(*settings, f"load.args.note={long}", *backend.track)

    remote = run.to_dict()["trackers"]["mlflow"]
    assert remote["synced"] and run.metrics == {"accuracy": 0.9, "inf": None, "nan": None}
    assert not {"inf", "nan"} & set(backend.finals(remote["run_id"]))
    for name in ("inf", "nan"):
        assert trackeval.gate(run, {"checks": [{"metric": name, "min": 0.9}]}).verdict == "fail"


def test_a_threshold_with_an_exponent_is_a_number():
    run = imported("run", [(1, "a", "a", 0.002)], "id,label,prediction,loss")
    for limit, verdict in (("1e-3", "fail"), ("3e-3", "pass")):
        Path("policy.yaml").write_text(f"checks: [{{metric: loss, max: {limit}}}]")
        assert trackeval.gate(run, "policy.yaml").verdict == verdict
