"""What the action installs, and when it takes the environment from the cache."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kit.action_steps import install
from tests.kit.github import ACTION, ROOT

BANNER = "| NVIDIA-SMI 570.86.15   Driver Version: 570.86.15   CUDA Version: {}   |"


def cache_key(code=0, **inputs):
    """Run the action's own step that names the environment. Return the key, or else the log."""
    (step,) = (each for each in ACTION["runs"]["steps"] if each.get("id") == "environment")
    given = {"torch": ACTION["inputs"]["torch"]["default"], "requirements": ""} | inputs
    Path("outputs").write_text("")
    environment = os.environ | {f"INPUT_{name.upper()}": value for name, value in given.items()}
    environment |= {"BASE_PYTHON": sys.executable, "GITHUB_ACTION_PATH": str(ROOT)}
    environment |= {"RUNNER_TEMP": ".", "GITHUB_OUTPUT": "outputs"}
    done = subprocess.run(
        ["bash", "-e", "-c", step["run"]], env=environment, capture_output=True, text=True
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout if code else Path("outputs").read_text().splitlines()[0]


def test_the_cache_follows_the_inputs():
    Path("extra.txt").write_text("torchmetrics==1.9\n")
    others = [cache_key(torch="cu130"), cache_key(torch="cpu", requirements="extra.txt")]
    assert cache_key(torch="cpu") == cache_key(torch="cpu") not in others
    assert "::error" in cache_key(1, torch="gpu")
    assert "::error" in cache_key(1, requirements="absent.txt")


@pytest.mark.parametrize(
    ("line", "encoding"),
    [
        ("-r lists/base.txt", "utf-8-sig"),
        ("-clists/base.txt  # The lock.\r", "utf-16"),
        ("--requirement=lists/base.txt", "utf-8"),
        ("--constraint \\\r\n  'lists/base.txt'", "utf-8"),
    ],
)
def test_an_upgrade_in_an_included_file_gives_a_new_key(line, encoding):
    Path("lists").mkdir()
    Path("extra.txt").write_bytes(f"{line}\n".encode(encoding))
    Path("lists/base.txt").write_text("-r ../extra.txt\n-c pins.txt\n")
    Path("lists/pins.txt").write_text("lightning==2.5.0\n")
    before = cache_key(requirements="extra.txt")
    Path("lists/pins.txt").write_text("lightning==2.6.0\n")
    assert cache_key(requirements="extra.txt") != before


def test_torch_comes_from_its_own_index_with_the_users_pins():
    Path("extra.txt").write_text("torch==2.12.0 # ours\ntorchmetrics==1.9\n-c pins.txt\n")
    Path("pins.txt").write_text("torchvision >= 0.27, < 0.28 ; python_version > '3'\n")
    torch_first, rest = install.pip_commands("cpu", Path("extra.txt"))
    assert torch_first[:2] == ["--index-url", "https://download.pytorch.org/whl/cpu"]
    assert [each.partition(">")[0] for each in torch_first[2:4]] == ["torch", "torchvision"]
    assert torch_first[4:] == ["torch==2.12.0", "torchvision >= 0.27, < 0.28"]
    assert install.pip_commands("pypi", Path("extra.txt")) == [rest]


@pytest.mark.parametrize(
    ("script", "code", "words"),
    [
        (f"echo '{BANNER.format('13.1')}'", 0, "-cu130-"),
        (f"echo '{BANNER.format('12.8')}'", 0, "-cu128-"),
        (f"echo '{BANNER.format('12.2')}'", 0, "-cu126-"),
        (f"echo '{BANNER.format('11.8')}'", 1, "Update the runner's driver"),
        ("echo No devices were found; exit 6", 0, "-cpu-"),
    ],
)
def test_a_runner_with_a_gpu_gets_a_build_that_its_driver_can_run(monkeypatch, script, code, words):
    (program := Path("nvidia-smi")).write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    assert words in cache_key(code)
    assert "-cpu-" in cache_key(torch="cpu")
