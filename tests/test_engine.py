"""The loop and the run folder that it leaves."""

import json
import signal
from pathlib import Path

import pandas as pd
import pytest
import torch

import trackeval
from tests.kit.project import journal_steps, manifest_of, start, weights
from tests.kit.servers import wait_until
from trackeval import TrackevalError


def change_forward(old, new):
    Path("net.py").write_text(Path("net.py").read_text().replace(old, new))


def test_batch_means_are_never_averaged(project):
    run = project.run("evaluate.batch_size=9")
    steps = [(s["step"], s["samples"], s["metrics"]) for s in journal_steps(run.path)]

    assert [(n, size, m["accuracy"], m["running_accuracy"]) for n, size, m in steps] == [
        (0, 9, 1.0, 1.0),
        (1, 1, 0.0, 0.9),
    ]
    assert steps[-1][2]["running_loss"] == pytest.approx(run.metrics["loss"])


def test_records_open_in_pandas(project):
    row = pd.read_parquet(project.run().path / "records").set_index("id").loc["red/odd.png"]
    assert (row.label_name, row.label, row.prediction, row["rank"]) == ("red", 0, 2, 2)
    assert row.confidence == pytest.approx(torch.tensor([0.0, 0, 2]).softmax(0)[2].item())


def test_out_of_memory_splits_a_batch_inside_its_step(project):
    whole = project.run("evaluate.batch_size=8")
    change_forward("self.calls += 1", "len(images) > 3 and torch.empty(1 << 60, dtype=torch.uint8)")

    split = project.run("evaluate.batch_size=8")

    assert split.records().equals(whole.records())
    assert [step["samples"] for step in journal_steps(split.path)] == [8, 2]
    assert "Memory ran out" in split.to_dict()["warnings"][0]


def test_non_finite_outputs_fail_the_run_and_name_the_sample(project):
    project.save(weights(1) | {"head.weight": torch.diag(torch.tensor([1, 3e38, 1]))})
    with pytest.raises(TrackevalError, match=r"not finite.*green/0\.png in fp32"):
        project.run("data.preprocess.std=0.1", "evaluate.batch_size=2", out="out")

    run = trackeval.open_run("out")
    assert (run.status, run.metrics, run.samples) == ("failed", {}, 2)
    assert "green/0.png" in run.to_dict()["error"]


@pytest.mark.parametrize(
    ("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)]
)
def test_half_precision_is_used_and_the_loss_is_not_kept_in_it(project, precision, dtype):
    project.save(weights(2.001))
    run = project.run(f"evaluate.precision={precision}", "evaluate.device=cpu")
    logit = torch.tensor(2.001).to(dtype).double()
    assert run.metrics["loss"] == pytest.approx(
        ((logit.exp() + 2).log() - 0.9 * logit).item(), abs=1e-9
    )


@pytest.mark.parametrize(
    "output", ["{'logits': y}", "(y.sum(), y)", "(y, images)", "y[:, :, None, None]", "y.squeeze()"]
)
def test_each_form_of_logits(project, output):
    change_forward(
        "return self.head(images.mean((2, 3)))",
        f"y = self.head(images.mean((2, 3))); return {output}",
    )
    assert project.run("evaluate.batch_size=3").metrics["accuracy"] == 0.9


def test_a_single_logit_is_the_second_class(project):
    change_forward("(2, 3)))", "(2, 3)))[:, 2] - 1")
    Path("val/green").rename("green")
    run = project.run("data.classes=[red, blue]")
    assert (run.metrics["accuracy"], run.metrics["roc_auc"]) == (6 / 7, 10.5 / 12)


def test_an_absent_device_is_named(project):
    with pytest.raises(TrackevalError, match="cuda:99"):
        project.run("evaluate.device=cuda:99")


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_is_readable_and_interrupted(project, stop):
    process = start(
        "run", project.pipeline, "--out", "out", "load.args.hold_after=3", "evaluate.batch_size=2"
    )
    try:
        wait_until(lambda: len(journal_steps("out")) == 2)
        assert trackeval.open_run("out").status == "running"
    finally:
        process.send_signal(stop)
        _, errors = process.communicate()

    run = trackeval.open_run("out")
    assert (run.status, run.samples, run.metrics) == ("interrupted", 4, {})
    assert "Traceback" not in errors
    if stop != signal.SIGKILL:
        assert (process.returncode, len(run.records())) == (130, 4)


def test_a_run_is_never_overwritten(project):
    first = project.run(out="out")
    with pytest.raises(TrackevalError, match="never overwritten"):
        project.run(out="out")
    assert trackeval.open_run("out").id == first.id


def test_a_newer_format_and_damaged_records_are_refused(project):
    run = project.run()
    assert trackeval.open_run(run.id).metrics == run.metrics
    part = next((run.path / "records").iterdir())
    part.write_bytes(part.read_bytes().replace(b"odd", b"add"))
    with pytest.raises(TrackevalError, match="damaged"):
        run.records()
    (run.path / "run.json").write_text(json.dumps(manifest_of(run) | {"format": 3}))
    with pytest.raises(TrackevalError, match="format 3"):
        trackeval.open_run(run.path)


def test_a_collapsed_model_is_pointed_out(project):
    project.save(weights(0))
    assert "Every prediction is 'red'" in project.run().to_dict()["warnings"][0]


@pytest.mark.parametrize("trainer", ["highest", "high"])
def test_exact_kernels_cover_rnns_keep_the_switches_readable_and_are_undone(trainer):
    from tests.kit.predictors import _exact_switches, exact_kernels

    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul

    def switches():
        precisions = [each.fp32_precision for each in (cudnn.conv, cudnn.rnn, matmul)]
        return cudnn.allow_tf32, matmul.allow_tf32, precisions

    with _exact_switches():  # It undoes this test's own change.
        cudnn.allow_tf32 = True
        torch.set_float32_matmul_precision(trainer)
        before = switches()
        with exact_kernels():
            assert switches() == (False, False, ["ieee"] * 3)
            with cudnn.flags(enabled=False):
                pass
        assert switches() == before
