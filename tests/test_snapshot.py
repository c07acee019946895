"""Stored code is imported in private, so that models with the same module names do not meet."""

import hashlib
import importlib
import pickle
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

import pytest

from tests.kit.loading import Snapshot
from trackeval import TrackevalError

LATE_IMPORTS = [
    "import blocks; return blocks.NAME",
    "from parts.heads import NAME; return NAME",
    "import parts.heads; return parts.heads.NAME",
    "from parts import heads; return heads.NAME",
    "import plain.folder as found; return found.NAME",
    "import importlib.util; return importlib.import_module('blo' + 'cks').NAME",
    "from importlib import import_module; return import_module('.heads', 'parts').NAME",
    "return __import__('blocks').NAME",
]


def snapshot_of(folder, net, entry="net.py"):
    files = {
        entry: net,
        "blocks.py": f"NAME = {folder!r}\nclass Block:\n    name = NAME\n",
        "parts/__init__.py": "from . import base",
        "parts/base.py": "import parts\nfrom blocks import NAME",
        "parts/heads.py": "from .base import NAME",
        "plain/folder.py": "from blocks import NAME",
        "json/words.txt": "",
    }
    for name, source in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(source)
    hashes = {name: hashlib.sha256(source.encode()).hexdigest() for name, source in files.items()}
    return Snapshot(Path(folder), hashes)


@pytest.fixture(autouse=True)
def _the_programs_own_blocks(monkeypatch):
    monkeypatch.setitem(sys.modules, "blocks", own := ModuleType("blocks"))
    yield
    assert sys.modules["blocks"] is own and "parts" not in sys.modules


@pytest.mark.parametrize("late", LATE_IMPORTS)
def test_each_snapshot_imports_its_own_modules_even_once_its_folder_is_gone(late):
    snapshots = [snapshot_of(name, f"def name():\n    {late}") for name in "ab"]
    functions = [each.load("net.py:name") for each in snapshots]
    shutil.rmtree("a")
    assert [function() for function in functions] == ["a", "b"]
    assert not list(Path("b").rglob("__pycache__"))


def test_libraries_find_the_modules_by_name_while_a_model_is_built():
    pickled = b"cblocks\nBlock\n."
    net = (
        f"import pickle, pydoc\nblock = pickle.loads({pickled})\nhead = pydoc.locate('parts.heads')"
    )
    for name in "ab":
        with (snapshot := snapshot_of(name, net)).building():
            heads, module = importlib.import_module("parts.heads"), snapshot.module("net")
            assert pickle.loads(pickled) is module.block is snapshot.load("blocks:Block")
        assert module.head is heads and (module.block.name, heads.NAME) == (name, name)
        assert pickle.loads(pickle.dumps(module.block)) is module.block


def test_a_model_answers_while_another_is_being_built():
    answer = snapshot_of("a", f"def name():\n    {LATE_IMPORTS[0]}").load("net.py:name")
    with snapshot_of("b", "").building(), ThreadPoolExecutor(1) as pool:
        assert importlib.import_module("blocks").NAME == "b"
        assert pool.submit(answer).result(10) == "a"


def test_threads_that_build_at_once_each_get_their_own_code():
    start = threading.Barrier(4)

    def build(snapshot):
        start.wait(10)
        with snapshot.building():
            return snapshot.load("net.py:block").name

    net = "import pydoc, time\ntime.sleep(0.02)\nblock = pydoc.locate('blocks.Block')"
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(build, [snapshot_of(name, net) for name in "abcd"])) == list("abcd")


@pytest.mark.parametrize("entry", ["my-net.v2.py", "types.py", "parts/net.py"])
def test_a_file_of_any_name_finds_its_place_and_the_standard_library(entry):
    net = (
        "from __future__ import annotations\nimport dataclasses, inspect, json, types\n"
        "@dataclasses.dataclass\nclass Net:\n    width: int = 3\n"
        "facts = __file__, json.dumps(1), types.NoneType, inspect.getsource(Net).count('width')"
    )
    with (snapshot := snapshot_of("a", net, entry)).building():
        facts = snapshot.load(f"{entry}:facts")
    assert facts == (str(Path("a", entry).absolute()), "1", type(None), 1)


def test_a_file_that_also_defines_a_metric_loads_without_trackeval(monkeypatch):
    net = (
        "import trackeval\nfrom trackeval import Metric\nerror = Metric.mean('error', x=1)\n"
        "class Own(trackeval.Task):\n    def call(self, step: trackeval.Step | None): ...\n"
        "width = 3"
    )
    monkeypatch.setitem(sys.modules, "trackeval", None)  # How Python marks a module as absent.
    assert snapshot_of("a", net).load("net.py:width") == 3


def test_errors_name_the_file():
    snapshot = snapshot_of("a", "import blocks\nblocks.missing")
    with pytest.raises(TrackevalError, match=r"a/net\.py, line 2: AttributeError"):
        snapshot.load("net.py:build")
    with pytest.raises(TrackevalError, match="Did you mean 'Block'"):
        snapshot.load("blocks.py:Bloc")
    with pytest.raises(TrackevalError, match=r"blocks\.py: is missing, or is not the file"):
        Snapshot(Path("a"), {"blocks.py": "0" * 64})
