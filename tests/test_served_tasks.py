"""A custom task that has a `predict` is served with it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import trackeval
from tests.kit import transformers as tiny
from tests.kit.backends import only
from tests.kit.project import cli_json, write_policy
from trackeval import TrackevalError

TASK = """
import torch
from trackeval import Metric

class Redness:
    metrics = [Metric.mean("red", higher_is_better=True)]

    def predict(self, model, inputs):
        logits = model(inputs)
        names = ["reddish" if each else "other" for each in logits.argmax(1) == 0]
        return {"red": logits[:, 0], "word": names, "logits": logits}

    def score(self, model, batch):
        return {"red": model(batch["image"])[:, 0]}
"""
TEXTS = """
from trackeval import Metric

class Length:
    metrics = [Metric.mean("norm", higher_is_better=True)]

    def predict(self, model, inputs, tokenizer):
        tokens = tokenizer(inputs, padding=True, return_tensors="pt")
        return {"norm": model(**tokens).pooler_output.norm(dim=1)}

    def score(self, model, batch, tokenizer):
        return self.predict(model, batch["text"], tokenizer)
"""
ARRAYS = """
import torch
from trackeval import Metric

rows = [(torch.full((3, 2, 2), float(n)), 2.0 * n) for n in range(5)]

class Double:
    metrics = [Metric.mean("error", higher_is_better=False)]

    def predict(self, model, inputs):
        return {"prediction": model(inputs)[:, 0]}

    def score(self, model, batch):
        found = self.predict(model, batch[0])
        return found | {"error": (found["prediction"] - batch[1]).abs()}
"""


def redness(project, source=TASK, *overrides):
    Path("own.py").write_text(source)
    pipeline = {
        "task": "own.py:Redness",
        "load": {"checkpoint": "model.pt", "architecture": "net.py:Net"},
        "data": {"source": "val", "preprocess": {"resize": "none", "mean": 0, "std": 1}},
    }
    return trackeval.run(pipeline, ["track=none", *overrides])


@only("mlflow-sqlite")
@pytest.mark.slow
def test_it_is_promoted_and_answers_in_mlflow_without_its_files(project, backend):
    import mlflow.pyfunc

    champion = backend.alias("champion")
    policy = write_policy({"metric": "red", "min": 0.1})
    outcome = cli_json("promote", redness(project).path, "--to", champion, "--policy", policy)
    assert outcome["load_check"]["result"] == "reproduced"

    def version_of(source):
        return cli_json("register", redness(project, source).path, "--model", backend.model)

    assert version_of(TASK.replace("=True)]", "=True, bounds=(0, 2))]"))["version"] == "1"
    assert version_of(TASK.replace("reddish", "ruddy"))["version"] == "2"
    Path("own.py").unlink()
    images = [Path(f"val/{colour}/0.png").read_bytes() for colour in ("red", "blue")]
    answers = mlflow.pyfunc.load_model(champion).predict(pd.DataFrame({"image": images}))
    assert answers.to_dict("list") == {
        "red": [2, 0],
        "word": ["reddish", "other"],
        "logits": [[2, 0, 0], [0, 0, 2]],
    }


def test_it_gets_the_checkpoints_tokenizer_and_its_code_runs_only_if_allowed():
    model, texts = tiny.save("model"), ["w1 w2 w3", "w4"]
    expected = [
        model(**tiny.tokenizer()(text, return_tensors="pt")).pooler_output.norm().item()
        for text in texts
    ]
    Path("own.py").write_text(TEXTS)
    pd.DataFrame({"text": texts}).to_csv("val.csv", index=False)
    settings = ["task=own.py:Length", "track=none"]

    run = trackeval.run(None, settings, checkpoint="model", data="val.csv")

    assert run.records()["norm"].to_pylist() == pytest.approx(expected, abs=1e-5)
    with pytest.raises(TrackevalError, match=r"own\.py.*allow_code=True"):
        trackeval.load(run.path)
    answers = trackeval.load(run.path, allow_code=True).predict(texts)
    assert [each["norm"] for each in answers] == pytest.approx(expected, abs=1e-5)


def test_it_gets_the_checkpoints_processor_but_keeps_a_default_of_its_own(project):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.ViTConfig(image_size=8, patch_size=4, intermediate_size=8, **sizes)
    transformers.ViTModel(config).save_pretrained("model")
    transformers.ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained("model")
    Path("own.py").write_text(
        "from PIL import Image\nfrom trackeval import Metric\n"
        "class Green:\n"
        "    metrics = [Metric.mean('green', higher_is_better=True)]\n"
        "    def score(self, model, batch, processor, tokenizer=3):\n"
        "        made = processor([Image.open(x) for x in batch['file']], return_tensors='pt')\n"
        "        return {'green': tokenizer * made['pixel_values'][:, 1, 7, 7]}\n"
    )
    Path("val.csv").write_text("id,file\na,val/green/0.png\nb,val/red/0.png\n")
    settings = ["task=own.py:Green", "track=none"]

    run = trackeval.run(None, settings, checkpoint="model", data="val.csv")

    assert run.records()["green"].to_pylist() == pytest.approx([3, -3])


def test_it_takes_the_arrays_of_a_data_set(project):
    Path("own.py").write_text(ARRAYS)
    settings = ["task=own.py:Double", "load.architecture=net.py:Net", "track=none"]

    run = trackeval.run(None, settings, checkpoint="model.pt", data="own.py:rows")

    given = [np.full((3, 2, 2), 7), torch.ones(3, 4, 4).numpy()]
    assert trackeval.load(run.path, allow_code=True).predict(given) == [
        {"prediction": 14},
        {"prediction": 2},
    ]


@pytest.mark.parametrize(
    ("old", "new", "setting", "told"),
    [
        ('"red": logits[:, 0]', '"red": logits[:, 0] + 1', "name=x", "but `score` gives"),
        ("model, inputs", "model, inputs, labels", "name=x", "missing 1 required"),
        ("", "", "load.upload_code=false", "kept back"),
    ],
)
def test_one_that_cannot_be_served_is_scored_all_the_same(project, old, new, setting, told):
    run = redness(project, TASK.replace(old, new), setting)

    assert run.metrics["red"] == pytest.approx(0.6)
    assert told in run.to_dict()["warnings"][0]
    with pytest.raises(TrackevalError, match="does not say what it predicts"):
        trackeval.load(run.path, allow_code=True)
