"""Decoding and preprocessing, against timm's."""

import io
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import trackeval
from tests.kit.project import cli_json, paint, used, weights
from trackeval import TrackevalError


def encoded(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


class Watching(torch.nn.Linear):
    """Keeps the images that any instance was given."""

    seen = []

    def __init__(self, **_arguments):
        super().__init__(1, 1)

    def forward(self, images):
        Watching.seen.append(images[-1])
        return torch.zeros(len(images), 2)


def model_input(content, checkpoint=None, **preprocess):
    """Evaluate one image file, and return what the model got and the run."""
    Path("image").write_bytes(content)
    Path("table.csv").write_text("path,label\nimage,0\n")
    torch.save({"state_dict": Watching().state_dict(), **(checkpoint or {})}, "watching.pt")
    settings = {"load.architecture": f"{__name__}:Watching", "data.preprocess": preprocess}
    settings |= {"summarize.metrics": ["accuracy"], "track": "none"}
    run = trackeval.run(settings, checkpoint="watching.pt", data="table.csv")
    return Watching.seen[-2], run  # The last is the input example, whose answer is recorded.


def decoded(content, **preprocess):
    """Return an image's pixels, by row, column and channel, and the run's warnings."""
    seen, run = model_input(content, resize="none", mean=0, std=1, **preprocess)
    return (seen * 255).round().permute(1, 2, 0).numpy(), run.to_dict()["warnings"]


@pytest.mark.slow
@given(
    shape=st.tuples(st.integers(20, 90), st.integers(20, 90)),
    size=st.sampled_from([(32, 32), (33, 33), (24, 40)]),
    crop_pct=st.sampled_from([0.875, 0.95, 1.0, 1.15]),
    mode=st.sampled_from(["center", "squash", "border"]),
    interpolation=st.sampled_from(["bilinear", "bicubic", "nearest", "lanczos"]),
)
def test_pixels_are_identical_to_timms(shape, size, crop_pct, mode, interpolation):
    from timm.data import create_transform

    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8))
    shared = {"crop_pct": crop_pct, "interpolation": interpolation}
    shared |= {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    arguments = {"input_size": [3, *size], "crop_mode": mode, **shared}
    ours, _ = model_input(encoded(image), {"arch": "resnet18", "version": 2, "args": arguments})
    timms = create_transform((3, *size), crop_mode=mode, **shared)

    assert torch.equal(ours, timms(image))


@pytest.mark.slow
@given(crop=st.integers(16, 600), extra=st.integers(0, 100))
def test_torchvisions_resize_size_survives_as_a_crop_ratio(project, crop, extra):
    arguments = {"model": "resnet18", "val_crop_size": crop, "val_resize_size": crop + extra}
    project.save({"model": weights(), "args": arguments})
    settings = ["load.architecture=net.py:Net", "data.classes=[red, green, blue]", "data.limit=1"]
    given = ["--checkpoint", "model.pt", "--data", "val", "track=none", *settings]

    preprocess = cli_json("run", *given, "--dry-run")["model"]["recipe"]["preprocess"]

    assert int(crop / preprocess["crop_pct"]) == crop + extra


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_unusual_images_decode_as_in_timm(shared):
    paths = [p for p in (shared / "odd-images").glob("*/*") if p.name != "LICENSE"]
    assert len(paths) > 20
    for path in paths:
        ours, warnings = decoded(path.read_bytes())
        if Image.open(path).mode.startswith("I;16"):
            assert "16-bit" in warnings[0], path
        else:
            assert (ours == np.asarray(Image.open(path).convert("RGB"))).all(), path
    deep, _ = decoded((shared / "odd-images/go/video-001-gray-16bit.tiff").read_bytes())
    assert deep.mean() == pytest.approx(106.7, abs=0.6)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled(kind):
    content = encoded(Image.fromarray(np.array([[1000, 30000, 65535]], np.uint16)), kind)
    assert decoded(content, channels=1)[0].tolist() == [[[4], [117], [255]]]


def test_floating_point_pixels_are_refused():
    with pytest.raises(TrackevalError, match="no known range"):
        decoded(encoded(Image.new("F", (2, 2)), "TIFF"))


def test_exif_rotation_is_a_switch_and_is_counted(project):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encoded(Image.new("RGB", (8, 4), "red"), "JPEG", exif=exif)
    assert decoded(content)[0].shape == (4, 8, 3)
    assert decoded(content, exif=True)[0].shape == (8, 4, 3)

    (project.root / "val/red/turned.jpg").write_bytes(content)
    assert project.run().to_dict()["warnings"][0].startswith("1 image(s) have an EXIF rotation")
    turned = project.run("data.preprocess.exif=true")
    assert turned.to_dict()["warnings"][0].startswith("1 image(s) were rotated")
    assert "EXIF" in used(turned)["preprocessing"]


def test_unresized_images_must_have_the_stated_size(project):
    paint(project.root / "val/red/wide.png", "red", (9, 4))
    assert project.run().samples == 11
    with pytest.raises(TrackevalError, match=r"wide\.png: 4x9 pixels"):
        project.run("data.preprocess.size=4")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.preprocess={}", "does not say how its images were prepared"),
        ("data.preprocess.mean=[0.1, 0.2]", "2 values for 3"),
        ("data.preprocess.mean=127.5", "Divide yours by 255"),
        ("data.preprocess.channels=1", r"shape \[1, 4, 4\].*Check data\.preprocess"),
    ],
)
def test_wrong_preprocessing_is_named(project, override, message):
    with pytest.raises(TrackevalError, match=message):
        project.run(override)


def test_the_values_that_are_guessed_are_named(project):
    run = project.run("data.preprocess={size: 4, mean: 0, std: 1}")
    (guess,) = (each for each in run.to_dict()["guesses"] if each["guessed"])
    assert guess["source"].startswith("crop_pct, interpolation from the defaults")
