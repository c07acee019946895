"""Image runs record each image's size, brightness and sharpness, and comparisons search them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

import trackeval
from tests.kit.project import COLOURS, cli_json, paint, weights, whole_module, write_policy

NAMES = ["width", "height", "brightness", "sharpness"]


def properties(run):
    return {row.pop("id"): row for row in run.records().select(["id", *NAMES]).to_pylist()}


def test_a_model_that_fails_on_dark_images_is_found_with_no_column_that_says_so(project):
    random = np.random.default_rng(0)
    for number in range(240):
        name = list(COLOURS)[number % 3]
        light = random.uniform(0.03, 0.1) if number % 5 == 0 else random.uniform(0.7, 1)
        colour = tuple(int(light * (127 + value // 2)) for value in COLOURS[name])
        paint(Path(f"val/{name}/n{number}.png"), colour)
    project.run(out="old")
    project.run(
        checkpoint=project.save(weights(1) | {"head.bias": torch.tensor([0, 0, 0.1])}, "b.pt"),
        out="new",
    )
    policy = write_policy({"metric": "accuracy", "slice": "auto", "max_regression": 0.1})

    (check,) = cli_json("gate", "new", "--baseline", "old", "--policy", policy, code=3)["checks"]

    assert "brightness" in check["value"] and check["candidate"] < 0.4 < 0.95 < check["baseline"]


def test_they_are_the_images_own_however_it_is_prepared_or_cached(project, decoded):
    stripes = np.tile(np.uint8([100, 200]), (90, 100))
    Image.fromarray(stripes).save("val/red/stripes.bmp")  # It is large enough to be cached.
    blurred = Image.fromarray(stripes).filter(ImageFilter.BoxBlur(1))
    blurred.save("val/red/blurred.bmp")

    found = properties(project.run())
    sharpness = pytest.approx(100 / 150, abs=0.005)
    expected = [200, 90, pytest.approx(150 / 255, abs=1e-4), sharpness]
    assert found["red/stripes.bmp"] == dict(zip(NAMES, expected, strict=True))
    assert found["red/blurred.bmp"]["sharpness"] == pytest.approx(33.3 / 150, abs=0.01)
    assert found["green/0.png"]["brightness"] == pytest.approx(0.587, abs=0.003)

    decoded.clear()
    assert properties(project.run("evaluate.batch_size=5")) == found
    assert Path("val/red/stripes.bmp").read_bytes() not in decoded
    assert properties(project.run("data.preprocess={size: 8, mean: 0.5, std: 0.1}")) == found
    other = project.save(weights(3), "other.pt")
    swept = cli_json("sweep", project.pipeline, "model.pt", other, "--out", "sweep")["runs"]
    assert properties(trackeval.open_run(swept[1]["path"])) == found

    data = [(Image.fromarray(stripes), 0)] * 2
    preprocess = ["data.preprocess={size: 8, mean: 0, std: 1}"]
    live = trackeval.evaluate(whole_module(), data, track=None, overrides=preprocess)
    assert properties(live)["0"] == found["red/stripes.bmp"]
