"""Ordinary models and exports, each with a value that was obtained without trackeval."""

import json
import shutil
from pathlib import Path

import pytest

from tests.kit.project import invoke

pytestmark = pytest.mark.filterwarnings("ignore")

# The labelling tools' exports.
EXPORTS = """
cvat-colour-masks
labelstudio-windows
numbered-images-import
voc-root
yolo-data-yaml
yolo-exif
yolo-exif-import
yolo-exif-set
yolo-polygons
yolo-root
"""

# Models, as their own libraries run them.
MODELS = """
adapter-added-tokens
cross-encoder-sigmoid
detr-one-class
detr-padded
mask2former
one-parameter-two-tensors
padded-embeddings
segformer-reduce-labels
segmenter-centre-crop
ssdlite-default-builder
tagger-no-prefix-space
weight-norm
"""

# Tables and texts.
TEXTS = """
chat-messages
chat-prompt-completion
harness-missing-subtask
harness-unweighted-group
labels-as-tuples
labels-with-spaces
long-prompt
tags-bmes
tags-io
tags-suffix
"""


@pytest.mark.parametrize("name", [*EXPORTS.split(), *MODELS.split(), *TEXTS.split()])
def test_a_case_gives_its_right_value(shared, name, monkeypatch):
    monkeypatch.delenv("TRACKEVAL_DEBUG")
    shutil.copytree(shared / "cases" / name, ".", dirs_exist_ok=True, copy_function=shutil.copyfile)
    case = json.loads(Path("case.json").read_text())
    arguments = [*case["args"], "--out", "out", "--json"]
    result = invoke(*arguments)
    if "expected" not in case or (result.exit_code and "or_refuse" in case):
        assert result.exit_code
        assert case["or_refuse"] in result.output
        return
    assert result.exit_code == 0, result.output
    run = json.loads(result.stdout)
    found = {metric: run["metrics"][metric] for metric in case["expected"]}
    assert found == pytest.approx(case["expected"], abs=case["tolerance"])
    assert not run["doubts"]
