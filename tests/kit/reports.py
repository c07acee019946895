"""Runs `old` and `new` of each task that differ in a known way, and a long history to draw.

Forty promotions would take minutes, so the trend's private renderer is given their history.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import trackeval
from tests.kit.project import cli, imported, paint
from trackeval.report.trend import render_trend

MODELS = ("old", "new")
SAMPLES = range(12)
BROKEN, FIXED = (0, 1, 2), (11,)
LONG = "Afterwards " + "it went on and on " * 30 + "to the very end."


@dataclass
class Known:
    """What the report of `new` against `old` must show."""

    change: str | None = None
    """The commonest change, which each of the three broken samples has once."""
    weakest: str | None = None
    """The class that fell most."""
    marks: dict = field(default_factory=dict)
    """The texts that a selector finds in an opened sample."""
    counts: dict = field(default_factory=dict)
    """How many elements a selector finds there."""


def is_wrong(model, n):
    return n in (BROKEN if model == "new" else FIXED)


def _tables(header, row, *overrides):
    for model in MODELS:
        rows = [(n, *row(n, is_wrong(model, n)), f"s{n // 6}") for n in SAMPLES]
        imported(model, rows, f"id,{header},site", *overrides)


def _photos():
    Path("photos").mkdir()
    for n in SAMPLES:
        image = Image.new("RGB", (320, 200), (40, 70 + 8 * n, 110))
        ImageDraw.Draw(image).ellipse((20, 40, 140, 160), "tan")
        ImageDraw.Draw(image).rectangle((240, 0, 319, 60), "grey")
        image.save(f"photos/{n}.jpg")


def classification():
    for n in SAMPLES:
        paint(Path(f"photos/{n}.png"), "red")

    def row(n, wrong):
        return ("cat", "dog" if wrong else "cat") if n < 6 else ("dog", "cat" if wrong else "dog")

    _tables("label,prediction", row, "data.images=photos")
    return Known("cat became dog", "cat", {".answer span": ["dog"]}, {"img": 1})


def multi_label():
    _tables("labels,prediction", lambda n, w: ("a,b", "a" if w else "a,b"), "task=multi-label")
    return Known("b was lost", "b", {"mark.wrong": ["b missed"]})


def regression():
    _tables("label,prediction", lambda n, w: (10 + n, 10 + n + 5 * w), "task=regression")
    return Known("within 10% became over 10% too high")


def scores():
    def row(n, wrong):
        return LONG, "It is 4", "It is 5" if wrong else "It is 4", int(not wrong)

    _tables("question,label,prediction,accuracy", row, "task=scores", "data.scores=[accuracy]")
    return Known("“4” became “5”", None, {"del": ["4"], "ins": ["5"], "dd:first-of-type": [LONG]})


def text_generation():
    def row(n, wrong):
        return f"Go on, {n}.", LONG, LONG.replace("very", "bitter") if wrong else LONG

    _tables("prompt,reference,prediction", row, "task=text-generation")
    return Known("“very” became “bitter”", None, {"del": ["very"], "ins": ["bitter"]})


def token_classification():
    for model in MODELS:
        start = "".join(f"{word} O O\n" for word in LONG.split())
        ends = [f"Acme{n} B-ORG B-{'LOC' if is_wrong(model, n) else 'ORG'}\n" for n in SAMPLES]
        Path(f"{model}.txt").write_text("\n".join(f"{start}Rome B-LOC B-LOC\n{e}" for e in ends))
        cli("import", f"{model}.txt", "task=token-classification", "--out", model)
    return Known("ORG became LOC", "ORG", {"mark.wrong": ["Acme0 LOC"]})


def retrieval():
    Path("qrels.txt").write_text("".join(f"q{n} 0 good 1\n" for n in SAMPLES))
    for model in MODELS:
        ranked = {n: ["good", "bad"][:: -1 if is_wrong(model, n) else 1] for n in SAMPLES}
        lines = [
            f"q{n} Q0 {d} {k + 1} {9 - k} x\n" for n in SAMPLES for k, d in enumerate(ranked[n])
        ]
        Path(f"{model}.trec").write_text("".join(lines))
        cli("import", f"{model}.trec", "--qrels", "qrels.txt", "--out", model)
    return Known("rank 1 became rank 2 to 10")


def _coco(task, objects, spoil, *overrides, **category):
    """The last image has no object, and in `new` a detection that is too faint to count."""
    _photos()
    images = [{"id": n, "file_name": f"{n}.jpg", "width": 320, "height": 200} for n in SAMPLES]
    images.append(images[0] | {"id": 12, "file_name": "empty.jpg"})
    boxes = [each | {"image_id": n} for n in SAMPLES for each in objects]
    names = ("ball", "a sign with a rather long name")
    categories = [{"id": n, "name": name} | category for n, name in enumerate(names, 1)]
    truth = {"images": images, "annotations": boxes, "categories": categories}
    Path("truth.json").write_text(json.dumps(truth))
    for model in MODELS:
        found = [spoil(each) if is_wrong(model, each["image_id"]) else each for each in boxes]
        found = [{"score": 0.9} | each for each in found]
        found += [found[0] | {"image_id": 12, "score": 0.1}] * (model == "new")
        Path(f"{model}.json").write_text(json.dumps(found))
        data = ("data.source=truth.json", "data.images=photos", *overrides)
        cli("import", f"{model}.json", f"task={task}", *data, "--out", model)


BALL = {"category_id": 1, "bbox": [20, 40, 120, 120]}
SIGN = {"category_id": 2, "bbox": [240, 0, 80, 60]}


def detection():
    _coco(
        "object-detection",
        [BALL, SIGN],
        lambda each: each | {"category_id": 2, "score": 0.8 if each["category_id"] == 1 else 0.9},
    )
    wrong = "a sign with a rather long name 0.80, wrong class"
    marks = {"[data-caption=After] .name:is(.wrong, .missed)": ["ball, missed", wrong]}
    counts = {".pane": 4, "image[href^='data:image/jpeg']": 1, ".name.only-after": 1}
    return Known("ball became a sign with a rather long name", "ball", marks, counts)


def instance_segmentation():
    def square(left, top, side):
        return [[left, top, left + side, top, left + side, top + side, left, top + side]]

    def spoil(each):
        return each | {"segmentation": square(20, 40, 60)} if each["category_id"] == 1 else each

    objects = [
        BALL | {"segmentation": square(20, 40, 120)},
        SIGN | {"segmentation": square(240, 0, 60)},
    ]
    _coco("instance-segmentation", objects, spoil)
    counts = {"[data-caption=Labelled] .mask": 2, "[data-caption=Difference] .mask": 2}
    return Known("ball became poorly placed ball", "ball", counts=counts)


def keypoints():
    def spoil(each):
        return each | {"keypoints": [30, 100, 2, 80, 130, 2, 130, 50, 2]}

    posed = BALL | {"keypoints": [30, 100, 2, 80, 50, 2, 130, 100, 2], "num_keypoints": 3}
    shape = {"keypoints": ["left", "top", "right"], "skeleton": [[1, 2], [2, 3]]}
    _coco("keypoints", [posed], spoil, "data.sigmas=[0.05,0.05,0.05]", **shape)
    counts = {"[data-caption=Labelled] path[d='M30.0 100.0L80.0 50.0M80.0 50.0L130.0 100.0']": 1}
    return Known(
        "ball became poorly placed ball",
        "ball",
        counts=counts | {"[data-caption=Difference] .points": 2},
    )


def segmentation():
    _photos()
    truth = np.zeros((200, 320), np.uint8)
    truth[:, 160:], truth[:100, 240:] = 1, 2
    for name in ("truth", *MODELS):
        Path(f"{name}-masks").mkdir()
        for n in SAMPLES:
            is_spoilt = name != "truth" and is_wrong(name, n)
            Image.fromarray(truth.clip(0, 1 if is_spoilt else 2)).save(f"{name}-masks/{n}.png")
    data = ("data.masks=truth-masks", "data.source=photos", "data.classes=[road,wall,sign]")
    for model in MODELS:
        cli("import", f"{model}-masks", "task=segmentation", *data, "--out", model)
    marks = {"[data-caption=Before] .key span": ["road", "wall", "sign"]}
    marks["[data-caption=Difference] .key span"] = ["12.8% broken"]  # 34 rows of 67, 27 of 107.
    return Known("sign became wall", "sign", marks, {"image[href^='data:image/jpeg']": 1})


OWN_TASK = """
import torch
from trackeval import Metric

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.slips = torch.nn.Parameter(torch.zeros(12))

class Task:
    metrics = [Metric.mean("error", higher_is_better=False)]

    def score(self, model, batch):
        slips = model.slips[[int(n) for n in batch["id"]]]
        return {"prediction": PREDICTION, "error": 0.5 + slips}
"""


def custom(prediction="10.5 + slips", change="error rose by 10% to 50%"):
    """A wrong sample's error is 0.6, and a right one's 0.5."""
    import torch

    Path("own.py").write_text(OWN_TASK.replace("PREDICTION", prediction))
    Path("val.csv").write_text("id,text,label\n" + "".join(f"{n},Text {n},10\n" for n in SAMPLES))
    pipeline = {"task": "own.py:Task", "load": {"architecture": "own.py:Net"}, "track": "none"}
    for model in MODELS:
        slips = torch.tensor([0.1 * is_wrong(model, n) for n in SAMPLES])
        torch.save({"slips": slips}, f"{model}.pt")
        trackeval.run(pipeline, checkpoint=f"{model}.pt", data="val.csv", out=model)
    return Known(change, marks={"dd:first-of-type": ["Text 0"]})


def grades():
    _tables("quality", lambda n, wrong: (2 if wrong else 5,), "task=scores")
    return Known("quality fell from 5 to 2", marks={"dt": ["Before", "After"]})


def _evaluated(task, **known):
    """Where an import cannot show the samples, two tiny models with random weights."""
    from tests.kit.tasks import EXAMPLES

    pipeline = {"task": task, "data": EXAMPLES[task]().data, "track": "none"}
    for model in MODELS:
        Path(model).rename(f"{model}-model")
        trackeval.run(pipeline, checkpoint=f"{model}-model", out=model)
    return Known(**known)


TASKS = {
    "classification": classification,
    "multi-label": multi_label,
    "regression": regression,
    "scores": scores,
    "token-classification": token_classification,
    "retrieval": retrieval,
    "object-detection": detection,
    "instance-segmentation": instance_segmentation,
    "keypoints": keypoints,
    "segmentation": segmentation,
    "language-modeling": lambda: _evaluated("language-modeling"),
    "text-generation": text_generation,
    "multiple-choice": lambda: _evaluated(
        "multiple-choice", marks={"dt": ["Question", "Choices", "Expected", "Before", "After"]}
    ),
    "reranking": lambda: _evaluated("reranking", marks={"dt:first-child": ["Query"]}),
    "speech-recognition": lambda: _evaluated("speech-recognition", counts={"audio": 1}),
    "similarity": lambda: _evaluated("similarity"),
    "grades": grades,
    "custom": custom,
    "custom-classes": lambda: custom("['dog' if x else 'cat' for x in slips]", "cat became dog"),
}


def write_long_trend(path):
    """Of 40 versions each seventh was promoted, so that the 35th is the champion."""
    versions = []
    for n in range(1, 41):
        value, is_promoted = 0.7 + n / 200 - 0.03 * (n % 7 > 0), n % 7 == 0
        metrics = {"accuracy": value, "loss": 1 - value, "f1_macro": value - 0.02}
        result = {"key": "k", "samples": 5000, "status": "complete", "metrics": metrics}
        result["data"] = {"source": "/data/a/long/path/to/the/validation/images", "digest": "v1:0"}
        result["intervals"] = {name: [x - 0.01, x + 0.01] for name, x in metrics.items()}
        action, verdict = ("promote", "pass") if is_promoted else ("refuse", "fail")
        decision = {"action": action, "alias": "champion", "time": "2026-01-05T10:00:00+00:00"}
        decision |= {"by": "ci", "verdict": verdict, "reasons": [LONG[:150]]}
        version = {"version": str(n), "aliases": ["champion"] * (n == 35), "verdict": verdict}
        versions.append(version | {"results": [result], "decisions": [decision]})
    Path(path).write_text(render_trend({"model": "models:/mine", "versions": versions}))
