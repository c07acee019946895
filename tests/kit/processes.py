"""Real processes for the price of a fork, and a project that is large enough to share out."""

import contextlib
import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import trackeval
from tests.kit import transformers as tiny
from tests.kit.project import journal_steps, manifest_of
from trackeval.cli.app import app
from trackeval.utils.forking import hiding_garbage

NET = """
import os, signal, time
import torch
from torch import nn

class Net(nn.Sequential):
    '''`fault` is a signal that process `rank` sends itself at its pass number `at`, once.'''

    def __init__(self, fault=None, rank=1, at=6, pause=0):
        super().__init__(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(16, 3))
        self.fault, self.rank, self.at, self.pause, self.calls = fault, rank, at, pause, 0

    def forward(self, images):
        self.calls += 1
        time.sleep(self.pause)
        mine = os.environ.get("RANK", "0") == str(self.rank) and self.calls == self.at
        if self.fault and mine and not os.path.exists("struck"):
            open("struck", "w").close()
            if self.fault == "nan":
                return super().forward(images) * torch.nan
            if self.fault == "sleep":
                time.sleep(600)
            os.kill(os.getpid(), getattr(signal, self.fault))
        return super().forward(images)
"""
PIPELINE = """\
load: {checkpoint: model.pt, architecture: "net.py:Net"}
data:
  source: val
  classes: [a, b, c]
  preprocess: {resize: none, mean: 0.5, std: 0.5}
evaluate: {batch_size: 16, device: cpu}
summarize: {metrics: [accuracy, loss]}
track: none
"""


def noise_project(root=Path(), samples=1001):
    """Write `noise.yaml`, and return each image's loss as plain torch computes it."""
    root.mkdir(exist_ok=True)
    (root / "net.py").write_text(NET)
    (root / "noise.yaml").write_text(PIPELINE)
    torch.manual_seed(0)
    exec(NET, names := {})
    model = names["Net"]().eval()
    torch.save(model.state_dict(), root / "model.pt")
    pixels = np.random.default_rng(0).integers(256, size=(samples, 4, 4, 3), dtype=np.uint8)
    ids = [f"{'abc'[n % 3]}/{n:04d}.png" for n in range(samples)]
    for name, image in zip(ids, pixels, strict=True):
        (root / "val" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / "val" / name, compress_level=0)
    logits = model(torch.tensor(pixels).permute(0, 3, 1, 2) / 127.5 - 1).detach()
    losses = torch.nn.functional.cross_entropy(logits, torch.arange(samples) % 3, reduction="none")
    return dict(zip(ids, losses.tolist(), strict=True))


def corpus_project(documents=90):
    """Write `corpus.yaml`, for retrieval with a tiny encoder."""
    tiny.save("encoder")
    random = np.random.default_rng(0)
    Path("set/qrels").mkdir(parents=True)
    for name, count in (("corpus", documents), ("queries", 9)):
        lines = [{"_id": f"{name[0]}{n}", "text": tiny.sentence(random)} for n in range(count)]
        Path(f"set/{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    Path("set/qrels/test.tsv").write_text("".join(f"q{n}\tc{3 * n}\t1\n" for n in range(9)))
    Path("corpus.yaml").write_text(
        "task: retrieval\nload: {checkpoint: encoder}\ntrack: none\nevaluate: {batch_size: 4}\n"
        "data: {source: set, preprocess: {pooling: mean, similarity: cosine}}"
    )


def losses_of(run):
    records = run.records()
    assert len(records) == len(set(records["id"].to_pylist()))
    return dict(zip(records["id"].to_pylist(), records["loss"].to_pylist(), strict=True))


def assert_same_run(run, other):
    """The same records in the same order, and the same steps, each once."""
    frames = [each.records().to_pandas() for each in (run, other)]
    pd.testing.assert_frame_equal(*frames, check_exact=False, atol=1e-5, rtol=0)
    assert manifest_of(run)["data"]["digest"] == manifest_of(other)["data"]["digest"]
    assert manifest_of(run)["model"]["digest"] == manifest_of(other)["model"]["digest"]
    assert run.metrics == pytest.approx(other.metrics, abs=1e-5)
    assert run.to_dict()["warnings"] == other.to_dict()["warnings"]
    ours, theirs = journal_steps(run.path), journal_steps(other.path)
    assert [(s["step"], s["samples"]) for s in ours] == [(s["step"], s["samples"]) for s in theirs]
    for step, expected in zip(ours, theirs, strict=True):
        assert step["metrics"] == pytest.approx(expected["metrics"], abs=1e-5)


@contextlib.contextmanager
def forked(function, *arguments):
    """Run a function in a process group of its own, which ends with the block."""

    def body():
        os.setsid()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        function(*arguments)

    process = multiprocessing.get_context("fork").Process(target=body)
    with hiding_garbage():
        process.start()
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()


def start_workers_by(method, monkeypatch):
    """Forked workers inherit a test's patches; spawned ones start afresh."""
    monkeypatch.setattr("trackeval.distributed.launcher._start_method", lambda *_: method)


def ended(process, seconds=120):
    process.join(seconds)
    assert process.exitcode is not None, "the process hangs"
    return process.exitcode


def command(*arguments):
    """The command line, for `forked`. It leaves stdout.txt and stderr.txt."""
    sys.stdout, sys.stderr = (Path(f"{name}.txt").open("w", 1) for name in ("stdout", "stderr"))  # noqa: SIM115
    os.dup2(sys.stderr.fileno(), 2)  # For workers that are spawned.
    app(list(map(str, arguments)), prog_name="trackeval")


def noise(*overrides, **options):
    return trackeval.run("noise.yaml", overrides, **options)
