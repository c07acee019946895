"""What a GPU, a Mac or Windows would do, as far as a CPU on Linux can be made to show it."""

import sys
from collections import Counter
from pathlib import Path

import pytest
import torch

from tests.kit.predictors import (
    ImageReader,
    SampleCache,
    Transform,
    choose_device,
    gpu_jpeg,
    read_image,
)
from tests.kit.processes import NET, assert_same_run, noise, noise_project
from tests.kit.storage import files
from trackeval import TrackevalError

CPU, STEPS = torch.device("cpu"), Transform(size=224, crop_pct=0.875)


@pytest.fixture
def jpegs(shared):
    return [str(path) for path in sorted((shared / "imagenet-200/images").glob("*/*"))[:3]]


def failing_on(path, message, monkeypatch):
    decode_all = gpu_jpeg.decode_all

    def decode(contents, *others):
        if read_image(path) in contents:
            raise RuntimeError(message)
        return decode_all(contents, *others)

    monkeypatch.setattr(gpu_jpeg, "decode_all", decode)


def test_what_nvjpeg_fails_on_is_counted_for_every_checkpoint(jpegs, monkeypatch):
    pillows, devices = (
        ImageReader(STEPS, None, device).read(jpegs, Counter(), read_image)
        for device in (None, CPU)
    )
    for ours, theirs in zip(devices, pillows, strict=True):
        assert ours.properties == pytest.approx(theirs.properties, abs=0.005)
    failing_on(jpegs[1], "nvjpegDecodeBatched failed: 4", monkeypatch)
    reader = ImageReader(STEPS, SampleCache(1e7), CPU)
    for _ in range(2):
        found = reader.read(jpegs, notes := Counter(), read_image)
        expected = (devices[0], pillows[1], devices[2])
        assert all(a.pixels.equal(b.pixels) for a, b in zip(found, expected, strict=True))
        assert [text.format(count) for text, count in notes.items()] == [
            "nvJPEG failed on 1 image(s), which Pillow decoded instead."
        ]


def test_a_decoder_that_is_out_of_memory_is_an_error(jpegs, monkeypatch):
    failing_on(jpegs[1], "CUDA out of memory. Tried to allocate 2.00 MiB", monkeypatch)
    with pytest.raises(TrackevalError, match="no memory to decode"):
        ImageReader(STEPS, None, CPU).read(jpegs, Counter(), read_image)


def test_torchvision_decodes_where_torchcodec_is_absent(jpegs, monkeypatch):
    monkeypatch.setattr(gpu_jpeg, "_decoder", gpu_jpeg._decoder.__wrapped__)
    assert gpu_jpeg._decoder().__module__.startswith("torchcodec")
    newer = ImageReader(STEPS, None, CPU).read(jpegs, Counter(), read_image)

    monkeypatch.setitem(sys.modules, "torchcodec.decoders", None)
    older = ImageReader(STEPS, None, CPU).read(jpegs, Counter(), read_image)
    assert all(a.pixels.equal(b.pixels) for a, b in zip(newer, older, strict=True))

    monkeypatch.setitem(sys.modules, "torchvision.io", None)
    with pytest.raises(TrackevalError, match="needs TorchCodec"):
        ImageReader(STEPS, None, CPU)


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    ],
)
def test_a_library_that_cannot_allocate_splits_the_batch(message):
    noise_project(samples=20)
    whole = noise()
    short = f"if len(images) > 5: raise RuntimeError({message!r})\n        self.calls += 1"
    Path("net.py").write_text(NET.replace("self.calls += 1", short))
    run = noise()
    assert run.metrics == pytest.approx(whole.metrics)
    assert any("Memory ran out" in warning for warning in run.to_dict()["warnings"])


def test_mps_is_used_only_when_it_is_asked_for(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert [choose_device(name, 0, 1).type for name in ("auto", "mps")] == ["cpu", "mps"]


def test_a_file_is_replaced_once_its_reader_lets_go(monkeypatch):
    """Windows refuses to replace a file that another process has open."""
    noise_project(samples=9)
    plain, replace, refusals = noise(), Path.replace, Counter()

    def refusing(path, target):
        refusals[path] += 1
        if refusals[path] <= 2 or target.name == "held.json":
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", refusing)
    monkeypatch.setattr(files, "_READER_SECONDS", 0.5)
    assert_same_run(noise(), plain)
    with pytest.raises(PermissionError):
        files.write_json(Path("held.json"), {})
    assert not list(Path().glob(".held*"))
