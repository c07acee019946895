"""Segmentation, against scikit-learn and CamVid's published results."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import accuracy_score, f1_score, jaccard_score, recall_score

import trackeval
from tests.kit.project import cli, cli_json
from tests.kit.references import expected, reference_weights, weighted

METRICS = ("miou", "pixel_accuracy", "mean_accuracy", "dice")


def save(folder, arrays, palette=False):
    Path(folder).mkdir(exist_ok=True)
    for number, values in enumerate(arrays):
        image = Image.fromarray(np.asarray(values, np.uint8))
        if palette:
            image.putpalette(np.random.default_rng(0).integers(256, size=768).tolist())
        image.save(f"{folder}/{number}.png")


def imported(folder, masks, *overrides):
    return cli_json("import", folder, "task=segmentation", f"data.masks={masks}", *overrides)


def by_scikit_learn(truths, found, void=255):
    labels, said = (np.concatenate([np.ravel(each) for each in side]) for side in (truths, found))
    labels, said = labels[labels != void], said[labels != void]
    values = (
        jaccard_score(labels, said, average="macro"),
        accuracy_score(labels, said),
        recall_score(labels, said, average="macro", labels=np.unique(labels)),
        f1_score(labels, said, average="macro"),
    )
    return pytest.approx(dict(zip(METRICS, values, strict=True)), abs=1e-9)


def noise(seed, values, *channels):
    random = np.random.default_rng(seed)
    return [random.choice(values, (40, 30 + 9 * n, *channels)).astype(np.uint8) for n in range(4)]


@pytest.mark.parametrize(("model", "published"), [("base", 0.578271), ("distilled", 0.651339)])
def test_camvids_published_results(shared, model, published):
    folder = shared / "tasks/camvid"
    known = expected(folder)[f"espnet-{model}"]
    options = (f"data.classes={folder}/classes.txt", "data.ignore=11", "--out", "run")
    done = imported(folder / f"reference/espnet-{model}", folder / "masks", *options)

    assert done["metrics"]["miou"] == pytest.approx(published, abs=1e-6)
    assert list(done["metrics"].values()) == pytest.approx(list(known["all"].values())[:4])
    assert {row["class"]: row["iou"] for row in done["per_class"]} == pytest.approx(
        known["all"]["iou"]
    )
    run = trackeval.open_run("run")
    weights = reference_weights(folder, run, lambda name: Path(name).stem)
    assert weighted(run, weights, "miou") == pytest.approx([known["resampled_miou"]])


@pytest.mark.parametrize("palette", [False, True])
def test_void_and_absent_classes_are_left_out(palette):
    truths, found = noise(0, [0, 1, 3, 255]), noise(1, [0, 1, 3, 4])
    save("truth", truths, palette)
    save("found", found, palette)
    done = imported("found", "truth", "data.classes=[a, b, c, d, e, f]")
    assert done["metrics"] == by_scikit_learn(truths, found)


@pytest.mark.parametrize("positive", [1, 255])
def test_in_binary_masks_255_is_a_class(positive):
    truths, found = noise(0, [0, 1]), noise(1, [0, 1])
    save("truth", [255 * each for each in truths])
    save("found", [positive * each for each in found])
    assert imported("found", "truth")["metrics"] == by_scikit_learn(truths, found)


def test_shifted_labels_must_be_stated():
    truths, found = noise(0, [0, 1, 2, 3]), noise(1, [0, 1, 2])
    save("truth", truths)
    save("found", found)
    options = ("found", "task=segmentation", "data.masks=truth", "data.classes=[wall, sky, floor]")

    assert "data.reduce_labels" in cli_json("import", *options, "data.ignore=0", code=2)["error"]
    assert "0.png: has the value 3" in cli_json("import", *options, code=1)["error"]
    done = cli_json("import", *options, "data.reduce_labels=true")
    assert done["metrics"] == by_scikit_learn([each - 1 for each in truths], found)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: Image.new("L", (5, 5)).save(path), "1.png: is 5x5 pixels"),
        (lambda path: Image.new("RGB", (39, 40), "red").save(path), "1.png: a mask in colours"),
        (lambda path: Image.new("L", (39, 40)).save(path, "JPEG"), "1.png: a JPEG file"),
        (lambda path: path.write_bytes(path.read_bytes()[:60]), "1.png: cannot be read"),
        (Path.unlink, "1.png: has no mask of its name"),
    ],
)
def test_a_bad_mask_is_an_error_that_names_it(spoil, message):
    save("truth", noise(0, [0, 1, 2]))
    save("found", noise(1, [0, 1, 2]))
    spoil(Path("found/1.png"))
    assert message in cli("import", "found", "task=segmentation", "data.masks=truth", code=1).output


@pytest.mark.slow
def test_a_torchvision_segmenter_equals_scikit_learn():
    from torchvision.models.segmentation import lraspp_mobilenet_v3_large
    from torchvision.transforms.functional import normalize, to_tensor

    torch.manual_seed(0)
    model = lraspp_mobilenet_v3_large(num_classes=3, weights_backbone=None)
    torch.optim.swa_utils.update_bn([torch.randn(4, 3, 64, 64)], model)
    torch.save(model.eval().state_dict(), "model.pt")
    images, truths = noise(0, range(256), 3), noise(1, [0, 1, 2, 255])
    save("images", images)
    save("masks", truths)
    inputs = [normalize(to_tensor(each), [0.5], [0.25]) for each in images]
    with torch.no_grad():
        found = [model(each[None])["out"][0].argmax(0).numpy() for each in inputs]
    assert len(np.unique(found[0])) > 1
    overrides = ["load.architecture=torchvision:lraspp_mobilenet_v3_large", "track=none"]
    overrides += [
        "load.args.num_classes=3",
        "data.masks=masks",
        "data.preprocess={resize: none, mean: 0.5, std: 0.25}",
    ]

    run = trackeval.run(None, overrides, checkpoint="model.pt", data="images")
    live = trackeval.evaluate(
        model, list(zip(inputs, truths, strict=True)), task="segmentation", track=None
    )

    assert run.metrics == by_scikit_learn(truths, found)
    assert live.metrics == run.metrics
    Image.new("L", (5, 5)).save("masks/2.png")
    with pytest.raises(trackeval.TrackevalError, match=r"2\.png: is 5x5 pixels, but its image"):
        trackeval.run(None, overrides, checkpoint="model.pt", data="images")


@pytest.mark.slow
def test_a_transformers_segmenter_equals_its_own_post_processing():
    import transformers

    torch.manual_seed(0)
    config = transformers.SegformerConfig(
        num_labels=3,
        depths=[1] * 4,
        hidden_sizes=[8] * 4,
        num_attention_heads=[1] * 4,
        initializer_range=0.5,
    )
    model = transformers.SegformerForSemanticSegmentation(config).eval()
    processor = transformers.SegformerImageProcessor(
        size={"height": 64, "width": 64}, do_reduce_labels=True
    )
    for each in (model, processor):
        each.save_pretrained("model")
    images, truths, found = noise(0, range(256), 3), noise(1, [0, 1, 2, 3]), []
    save("images", images)
    save("masks", truths)
    for image in images:
        with torch.no_grad():
            output = model(**processor(Image.fromarray(image), return_tensors="pt"))
        found += processor.post_process_semantic_segmentation(output, [image.shape[:2]])

    run = trackeval.run(None, ["data.masks=masks", "track=none"], checkpoint="model", data="images")
    assert run.metrics == by_scikit_learn([each - 1 for each in truths], found)
