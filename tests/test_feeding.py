"""Images that other processes decode are the same, and nothing is lost if those fail."""

import os
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

import trackeval
from tests.kit.processes import noise, noise_project
from tests.kit.project import cli

SETTINGS = ("data.preprocess={size: 4, exif: true}", "data.on_error=skip", "evaluate.batch_size=3")


@pytest.fixture
def in_threads(monkeypatch, decoded):
    """A run on twelve large files, of which one is rotated and one is damaged."""
    monkeypatch.setenv("TRACKEVAL_SAMPLE_CACHE_GB", "0")
    noise_project(samples=12)
    random, exif = np.random.default_rng(0), Image.Exif()
    exif[0x0112] = 6
    for number, path in enumerate(files := sorted(Path("val").glob("*/*"))):
        image = Image.fromarray(random.integers(256, size=(60, 90, 3), dtype=np.uint8))
        image.save(path, compress_level=0, **({"exif": exif} if number == 4 else {}))
    files[8].write_bytes(files[8].read_bytes()[:9000])
    run = noise(*SETTINGS)
    decoded.clear()
    for name in ("FEWEST_CORES", "FEWEST_IMAGES"):
        monkeypatch.setattr(f"trackeval.data.decoder_processes.{name}", 0)
    return run


def decoders():
    children = psutil.Process().children()
    return [
        x for x in children if x.status() != "zombie" and "decoder_processes" in str(x.cmdline())
    ]


def assert_identical(run, other):
    assert run.records().equals(other.records())
    for name in ("warnings", "skipped"):
        assert run.to_dict()[name] == other.to_dict()[name]


def test_processes_give_the_records_of_threads_and_end_with_the_run(in_threads, decoded):
    assert_identical(noise(*SETTINGS), in_threads)
    assert len(set(decoded)) <= 4, "only the three that the model is tried on, and the damaged one"
    deadline = time.monotonic() + 20
    while decoders() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not decoders()


def test_processes_fill_the_cache_within_its_limit_and_read_from_it(in_threads, monkeypatch):
    monkeypatch.setenv("TRACKEVAL_SAMPLE_CACHE", "kept")
    monkeypatch.setenv("TRACKEVAL_SAMPLE_CACHE_GB", "0.000001")
    noise(*SETTINGS)
    assert 0 < sum(each.stat().st_size for each in Path("kept").glob("*/*")) <= 1000

    monkeypatch.setenv("TRACKEVAL_SAMPLE_CACHE", "roomy")
    monkeypatch.setenv("TRACKEVAL_SAMPLE_CACHE_GB", "1")
    assert_identical(noise(*SETTINGS), in_threads)
    written = list(Path("roomy").glob("*/*"))
    assert len(written) == 11
    for each in written:
        os.utime(each, (0, 0))
    # With no room to write, only a read can mark an entry as used.
    monkeypatch.setenv("TRACKEVAL_SAMPLE_CACHE_GB", "0.000000001")
    assert_identical(noise(*SETTINGS), in_threads)
    assert all(each.stat().st_mtime > 0 for each in written)


def test_a_sweep_sends_its_files_contents_to_the_processes(in_threads, decoded):
    cli("sweep", "noise.yaml", "model.pt", *SETTINGS, "--out", "out")
    assert_identical(trackeval.open_run("out/model"), in_threads)
    assert len(set(decoded)) <= 4


@pytest.mark.parametrize("program", ["/bin/false", "/no/such/python"])
def test_threads_take_over_from_processes_that_fail(in_threads, decoded, monkeypatch, program):
    monkeypatch.setattr(sys, "executable", program)
    assert_identical(noise(*SETTINGS), in_threads)
    assert len(set(decoded)) == 12
