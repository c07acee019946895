"""Which files come from the Hub, with the real client and a stand-in for the server."""

import hashlib
import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.kit.servers import Listener

COMMIT = "c" * 40
DOWNLOAD = """
import sys
from trackeval.loading.sources.hub import download
print(*download(sys.argv[1]))
"""
OWN = ["config.json", "chat_template.jinja", "merges.txt", "1_Pooling/config.json", "LICENSE"]
NEVER = [
    "README.md",
    "optimizer.pt",
    "tf_model.h5",
    "onnx/model.onnx",
    "checkpoint-5/model.safetensors",
]
SHARDS = ["pytorch_model-00001-of-00001.bin", "pytorch_model.bin.index.json"]


def sha(text):
    return hashlib.sha1(text.encode()).hexdigest()


def fetched(reference, names, monkeypatch):
    """Return the pinned reference, and the files that arrived."""

    def hub(request):
        if "/tree/" in request.path:
            listed = [{"type": "file", "path": n, "size": len(n), "oid": sha(n)} for n in names]
            return request.reply(200, json.dumps(listed).encode())
        if request.path.startswith("/api/models/org/name"):
            info = {"id": "org/name", "sha": COMMIT, "siblings": [{"rfilename": n} for n in names]}
            return request.reply(200, json.dumps(info).encode())
        name = request.path.partition(f"/{COMMIT}/")[2]
        headers = [("X-Repo-Commit", COMMIT), ("ETag", sha(name))]
        return request.reply(200, name.encode(), headers)

    with closing(Listener(hub)) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(Path("cache").absolute()))
        command = [sys.executable, "-c", DOWNLOAD, reference]  # The client reads those only once.
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "No files matched" not in done.stderr, done.stderr
    root = Path("cache/models--org--name/snapshots", COMMIT)
    files = {path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()}
    return done.stdout.split()[-1], files


@pytest.mark.parametrize(
    ("weights", "taken"),
    [(["model.safetensors", *SHARDS], ["model.safetensors"]), (SHARDS, SHARDS)],
)
@pytest.mark.parametrize("folder", ["", "small/"])
def test_a_whole_model_comes_with_its_weights_in_one_format(weights, taken, folder, monkeypatch):
    names = [folder + name for name in (*OWN, *NEVER, *weights)] + ["large/a.txt"] * bool(folder)

    pinned, files = fetched(f"hf://org/name/{folder}", names, monkeypatch)

    assert pinned == f"hf://org/name@{COMMIT}/{folder}".rstrip("/")
    assert files == {folder + name for name in (*OWN, *taken)}


def test_one_file_of_a_pull_request_comes_alone(monkeypatch):
    pinned, files = fetched("hf://org/name@refs/pr/3/onnx/model.onnx", OWN + NEVER, monkeypatch)
    assert (pinned, files) == (f"hf://org/name@{COMMIT}/onnx/model.onnx", {"onnx/model.onnx"})
