"""What happens before the first batch: imports that are spared, and images decoded meanwhile."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import trackeval
from tests.kit.processes import noise, noise_project
from trackeval.utils.startup import deferring, hiding

WAITING = """
import os, pathlib, time

def entries():
    return sorted(map(str, pathlib.Path(os.environ["TRACKEVAL_CACHE"]).glob("samples/*/[!.]*")))

for _ in range(300):
    time.sleep(0.1 * (len(entries()) < 12))
pathlib.Path("early.txt").write_text("\\n".join(entries()))
"""


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_deferred_module_is_imported_on_first_use(monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("slow_one.py").write_text("open('ran', 'w').close()\nVALUE = 3\ndouble = lambda x: 2 * x")
    with deferring("slow_one", "double"):
        import slow_one
        from slow_one import double
    assert not Path("ran").exists() and "slow_one" not in sys.modules
    assert (double(4), slow_one.VALUE) == (8, 3)

    with hiding("slow_one", "slow_two"), pytest.raises(ImportError):
        import slow_two  # noqa: F401
    assert sys.modules.pop("slow_one").VALUE == 3 and "slow_two" not in sys.modules


@pytest.mark.slow
def test_a_timm_model_is_built_without_the_compiler_which_still_works_afterwards():
    code = """
import sys, torch
from trackeval.loading.architectures import build
model = build("timm:resnet10t", {})[0].eval()
print(*(name in sys.modules for name in ("torch._dynamo", "wandb")))
import torchvision, wandb
print(torchvision.ops.roi_align.__globals__["is_compile_supported"]("cpu"), callable(wandb.init))
print(torch.compile(model.fc, backend="eager")(torch.ones(1, 512)).shape[1])
"""
    assert python(code) == ["False", "False", "True", "True", "1000"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it needs fork")
def test_images_are_decoded_while_the_model_loads_and_the_run_takes_them(monkeypatch):
    noise_project(samples=12)
    random = np.random.default_rng(0)
    for path in Path("val").glob("*/*"):
        Image.fromarray(random.integers(256, size=(64, 64, 3), dtype=np.uint8)).save(path)
    Path("val/a/0000-broken.png").write_bytes(bytes(9000))
    code = Path("net.py").read_text()
    Path("net.py").write_text(WAITING + code)
    stated = "data.preprocess={size: 4, crop_pct: 0.9, interpolation: bicubic, mean: 0.5, std: 1}"
    settings = (stated, "data.on_error=skip")

    done = subprocess.run(
        [sys.executable, "-m", "trackeval", "run", "noise.yaml", *settings, "--out", "out"],
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    early = Path("early.txt").read_text().split()
    assert len(early) == 12 == len(list(Path(early[0]).parents[1].glob("*/[!.]*")))
    Path("net.py").write_text(code)
    monkeypatch.setenv("TRACKEVAL_SAMPLE_CACHE_GB", "0")
    assert trackeval.open_run("out").records().equals(noise(*settings).records())


@pytest.mark.slow
def test_the_uploader_reaches_a_store_without_the_numerical_libraries(sqlite_uri):
    code = f"""
import sys
from trackeval.tracking import uploader
with uploader.light_import():
    from trackeval.tracking.mlflow_tracker import MlflowTracker
MlflowTracker({{"uri": {sqlite_uri!r}, "experiment": "pets"}}).contact()
print(*sorted(sys.modules.keys() & {{"fastapi", "numpy", "pandas", "sqlalchemy"}}))
"""
    assert python(code) == ["sqlalchemy"]
