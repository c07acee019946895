"""Object detection, against pycocotools and COCO's published example."""

import contextlib
import copy
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import trackeval
from tests.kit.project import cli, cli_json, paint, write_policy
from tests.kit.references import expected, reference_weights, weighted

SIZES = ("small", "medium", "large")
TWELVE = ["map", "map_50", "map_75", *(f"map_{size}" for size in SIZES)]
TWELVE += ["mar_1", "mar_10", "mar_100", *(f"mar_{size}" for size in SIZES)]


def imported(results, source, *overrides, out="run"):
    cli(
        "import",
        results,
        "task=object-detection",
        f"data.source={source}",
        *overrides,
        "--out",
        out,
    )
    return trackeval.open_run(out)


def refusal(results, source, *overrides):
    arguments = (results, "task=object-detection", f"data.source={source}", *overrides)
    return cli_json("import", *arguments, code=1)["error"]


def twelve(run):
    return [-1 if run.metrics[name] is None else run.metrics[name] for name in TWELVE]


def by_pycocotools(truth, results):
    with contextlib.redirect_stdout(io.StringIO()):
        known = COCO()
        known.dataset = copy.deepcopy(truth) | {"info": {}}
        for number, each in enumerate(known.dataset["annotations"], 1):
            each["id"] = number  # It takes a match with the id 0 for none.
        known.createIndex()
        evaluation = COCOeval(known, known.loadRes(copy.deepcopy(results)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return list(evaluation.stats)


def save(name, content):
    Path(name).write_text(json.dumps(content))
    return name


def scene(seed, images=12, decimals=1):
    """With crowds, areas that are not the box's, gapped ids, ties and empty images."""
    random, boxes, results, categories = np.random.default_rng(seed), [], [], [2, 5, 11]
    ids = random.permutation(10 * images)[:images].tolist()
    for image in ids:
        for _ in range(random.integers(5)):
            box = np.array([*random.integers(60, size=2), *random.choice([8, 32, 50, 96, 130], 2)])
            start = {"image_id": image, "category_id": int(random.choice(categories))}
            more = {"area": float(box[2] * box[3] * random.choice([1, 0.5])), "id": len(boxes)}
            boxes.append(
                start | more | {"bbox": box.tolist(), "iscrowd": int(random.random() < 0.15)}
            )
            for _ in range(random.choice([0, 1, 1, 3, 14])):
                moved = np.abs(box + random.integers(-3, 4, 4) * random.choice([0, 1, 4]))
                other = (
                    {"category_id": int(random.choice(categories))} if random.random() < 0.2 else {}
                )
                score = round(random.random(), decimals)
                results.append(start | other | {"bbox": moved.tolist(), "score": score})
    crowded = {"image_id": ids[0], "category_id": 2, "bbox": [300, 300, 40, 40]}
    results += [crowded | {"score": round(random.random(), decimals)} for _ in range(110)]
    truth = {
        "images": [{"id": n, "file_name": f"{n}.png", "width": 400, "height": 400} for n in ids],
        "annotations": boxes,
        "categories": [{"id": n, "name": f"class {n}"} for n in categories],
    }
    return truth, [results[n] for n in random.permutation(len(results))]


@pytest.mark.parametrize("seed", range(8))
def test_awkward_scenes_score_as_in_pycocotools(seed):
    truth, results = scene(seed)
    run = imported(save("results.json", results), save("truth.json", truth))
    assert twelve(run) == pytest.approx(by_pycocotools(truth, results), abs=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_a_weight_counts_as_repeating_the_image(seed):
    truth, results = scene(seed, decimals=12)
    run = imported(save("results.json", results), save("truth.json", truth))
    weights = np.random.default_rng(seed).integers(4, size=12)
    copies = [
        (n, 1000 * k + n)
        for n, w in zip(map(int, run.records()["id"].to_pylist()), weights, strict=True)
        for k in range(w)
    ]

    def repeated(entries, key):
        return [e | {key: new} for old, new in copies for e in entries if e[key] == old]

    drawn = truth | {
        "images": repeated(truth["images"], "id"),
        "annotations": repeated(truth["annotations"], "image_id"),
    }
    ours = np.nan_to_num(weighted(run, weights, *TWELVE), nan=-1)
    assert ours == pytest.approx(by_pycocotools(drawn, repeated(results, "image_id")), abs=1e-9)


def test_cocos_published_example(shared):
    folder = shared / "tasks/cocoapi-fake"
    known = expected(folder)["fakebbox"]
    run = imported(
        folder / "instances_val2014_fakebbox100_results.json", folder / "instances_val2014_100.json"
    )

    assert run.metrics["map"] == pytest.approx(0.504581, abs=1e-6)
    assert twelve(run) == pytest.approx(list(known["stats"].values()), abs=1e-6)
    per_class = {row["class"]: row["ap"] for row in run.to_dict()["per_class"]}
    assert per_class == pytest.approx(
        {n: v for n, v in known["AP_per_class"].items() if v is not None and v >= 0}
    )
    # Where two boxes of one image tie, repeating the image interleaves them and a weight does not.
    drawn = weighted(run, reference_weights(folder, run), *TWELVE)
    assert drawn == pytest.approx(list(known["resampled"].values()), abs=1e-3)


def test_detrs_stored_detections_and_their_resampling(shared):
    folder = shared / "tasks/coco"
    known = expected(folder)["detr-480"]
    run = imported(folder / "reference/detr-480.json", folder / "instances.json")
    assert twelve(run) == pytest.approx(list(known["stats"].values()), abs=1e-6)
    drawn = weighted(run, reference_weights(folder, run), *TWELVE)
    assert drawn == pytest.approx(list(known["resampled"].values()), abs=1e-6)


@pytest.mark.slow
def test_detr_end_to_end(shared):
    """Six images; `benchmarks/published.py` runs all 81."""
    folder = shared / "tasks/coco"
    truth = json.loads((folder / "instances.json").read_text())
    truth["images"] = truth["images"][:6]
    ids = {image["id"] for image in truth["images"]}
    truth["annotations"] = [each for each in truth["annotations"] if each["image_id"] in ids]
    results = json.loads((folder / "reference/detr-480.json").read_text())
    overrides = ["data.preprocess={size: 480, max_size: 800}", f"data.images={folder}/val2017"]
    overrides += ["task=object-detection", "evaluate.batch_size=4", "track=none"]

    run = trackeval.run(
        None, overrides, checkpoint="hf://facebook/detr-resnet-50", data=save("truth.json", truth)
    )

    stored = by_pycocotools(truth, [each for each in results if each["image_id"] in ids])
    assert twelve(run) == pytest.approx(stored, abs=1e-5)


def test_three_spellings_of_voc_are_one_data_set(shared):
    folder = shared / "tasks/voc"
    known, coco = (
        expected(folder)["detections"],
        json.loads((folder / "instances.json").read_text()),
    )
    names = {each["id"]: each["name"] for each in coco["categories"]}
    stems = {each["id"]: Path(each["file_name"]).stem for each in coco["images"]}
    results = json.loads((folder / "reference/detections.json").read_text())
    by_name = [
        e | {"image_id": stems[e["image_id"]], "category_id": names[e["category_id"]]}
        for e in results
    ]
    save("named.json", by_name)

    for name in ("instances.json", "Annotations", "labels"):
        run = imported("named.json", folder / name, out=name)
        assert twelve(run) == pytest.approx(list(known["stats"].values()), abs=1e-6), name
        weights = reference_weights(folder, run, str if "json" in name else lambda n: stems[int(n)])
        assert weighted(run, weights, "map") == pytest.approx([known["resampled"]["AP"]], abs=1e-6)
    assert trackeval.compare("Annotations", "labels").broken == 0

    numbered = folder / "reference/detections.json"  # In another order than YOLO's classes.txt.
    assert "Give their names in data.classes" in refusal(numbered, folder / "labels")
    stated = imported(numbered, folder / "labels", f"data.classes={list(names.values())}")
    assert stated.metrics["map"] == pytest.approx(0.495382, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["checkpoint", "live"])
def test_a_torchvision_detector_scores_as_its_own_outputs_do(kind, eager):
    from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn as build
    from torchvision.transforms.functional import to_tensor

    torch.manual_seed(0)
    arguments = {"num_classes": 3, "weights_backbone": None, "box_detections_per_img": 20}
    model, random = build(**arguments).eval(), np.random.default_rng(0)
    torch.save(model.state_dict(), "model.pt")
    truth, results, items = {"images": [], "annotations": []}, [], []
    truth["categories"] = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
    for number in (1, 2, 3):
        image = Image.fromarray(
            random.integers(256, size=(80, 60 + 20 * number, 3), dtype=np.uint8)
        )
        image.save(f"{number}.png")
        truth["images"].append({"id": number, "file_name": f"{number}.png"})
        with torch.no_grad():
            (found,) = model([to_tensor(image)])
        items.append((to_tensor(image), {name: found[name][::4] for name in ("boxes", "labels")}))
        for place, (x, y, right, bottom) in enumerate(found["boxes"].tolist()):
            entry = {
                "image_id": number,
                "category_id": int(found["labels"][place]),
                "bbox": [x, y, right - x, bottom - y],
            }
            results.append(entry | {"score": float(found["scores"][place])})
            if place % 4 == 0:
                truth["annotations"].append(
                    entry | {"iscrowd": 0, "area": (right - x) * (bottom - y)}
                )

    if kind == "live":
        run = trackeval.evaluate(
            model, items, task="object-detection", classes=["background", "cat", "dog"], track=None
        )
    else:
        overrides = [f"load.architecture=torchvision:{build.__name__}", "track=none"]
        overrides.append("load.args={num_classes: 3, box_detections_per_img: 20}")
        run = trackeval.run(None, overrides, checkpoint="model.pt", data=save("truth.json", truth))
        assert run.to_dict()["fast_path"]["used"] == "lanes, whole samples"
    assert 0 < run.metrics["map"] < 1
    assert twelve(run) == pytest.approx(by_pycocotools(truth, results), abs=1e-6)


def test_a_class_that_collapsed_fails_its_own_check_and_is_drawn():
    truth, _ = scene(0, images=150)
    found = [each | {"score": 0.9} for each in truth["annotations"]]
    imported(save("old.json", found), save("truth.json", truth), out="old")
    imported(save("new.json", [e for e in found if e["category_id"] != 5]), "truth.json", out="new")
    policy = write_policy({"metric": "ap", "per_class": True, "max_regression": 0.2})

    verdict = cli_json("gate", "new", "--baseline", "old", "--policy", policy, code=3)
    assert [each["verdict"] for each in verdict["checks"][0]["values"]] == ["pass", "pass", "fail"]
    cli("report", "new", "--baseline", "old", "--out", "report.html")
    page = Path("report.html").read_text()
    assert all(words in page for words in ("Errors by kind", "Precision and recall", "1 missed"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"category_id": 99}, "results.json: has the category_id 99, which is no class of"),
        ({"image_id": 9999}, "truth.json lacks: 9999"),
        ({"bbox": [1, 1, -5, 5]}, "results.json: detection 1 has a negative"),
        ({"bbox": [1, 1]}, "results.json: a detection is not valid"),
        ({"score": None}, "results.json: detection 1 has a negative or undefined"),
    ],
)
def test_a_bad_detection_is_an_error_that_names_the_file(change, message):
    truth, results = scene(0)
    results[0] |= change
    assert message in refusal(save("results.json", results), save("truth.json", truth))


def test_a_box_outside_its_image_is_a_counted_warning():
    truth, results = scene(0)
    truth["annotations"][0]["bbox"] = [390, 0, 50, 50]
    run = imported(save("results.json", results), save("truth.json", truth))
    name = f"{truth['annotations'][0]['image_id']}.png"
    assert f"1 image(s) have a box that reaches outside them: {name}" in str(
        run.to_dict()["warnings"]
    )


def test_corners_in_place_of_sizes_are_pointed_out():
    truth, results = scene(0)
    corners = [each | {"bbox": [300, 300, 340, 340]} for each in results]
    run = imported(save("results.json", corners), save("truth.json", truth))
    assert "not two corners" in str(run.to_dict()["warnings"])


def perfect(images=6):
    """True boxes, and the results that find them all."""
    boxes = [{"image_id": n, "category_id": 1, "bbox": [n, 2, 30, 30]} for n in range(images)]
    truth = {
        "images": [{"id": n, "width": 50, "height": 50} for n in range(images)],
        "annotations": [box | {"segmentation": [[0, 0, 9, 0, 9, 9]]} for box in boxes],
        "categories": [{"id": 1, "name": "cat"}],
    }
    return truth, [box | {"score": 0.9} for box in boxes]


@pytest.mark.parametrize("more", [{"segmentation": []}, {"keypoints": [0] * 51}])
def test_masks_and_keypoints_that_were_not_scored_are_a_doubt(more):
    truth, results = perfect()
    source, floor = save("truth.json", truth), {"metric": "map", "min": 0.9}
    assert imported(save("boxes.json", results), source, out="boxes").doubts == []

    run = imported(save("more.json", [each | more for each in results]), source)
    verdict = cli_json("gate", "run", "--policy", write_policy(floor), code=4)
    assert run.metrics["map"] == pytest.approx(1) and verdict["doubts"] == run.doubts
    assert run.doubts[0]["text"].startswith("Only the boxes were scored")
    cli("gate", "run", "--policy", write_policy(floor, allow={"doubts": ["unscored-outputs"]}))


def test_a_models_own_masks_that_were_not_scored_are_a_doubt():
    class Finder(torch.nn.Linear):
        def forward(self, images):
            return [target | {"scores": torch.ones(1)} | self.more for _ in images]

    target = {"boxes": torch.tensor([[1.0, 1, 6, 6]]), "labels": torch.tensor([1])}
    items, model = [(torch.rand(3, 8, 8), target) for _ in range(2)], Finder(1, 1)
    for model.more, names in (({}, []), ({"masks": torch.zeros(1, 1, 8, 8)}, ["unscored-outputs"])):
        run = trackeval.evaluate(
            model, items, task="object-detection", classes=["none", "cat"], track=None
        )
        assert [doubt["name"] for doubt in run.doubts] == names


def test_true_boxes_that_mostly_reach_outside_are_a_doubt():
    truth, results = perfect()
    for each in truth["annotations"]:
        each["bbox"] = [25, 25, 45, 45]
    (doubt,) = imported(save("found.json", results), save("truth.json", truth)).doubts
    assert doubt["name"] == "box-format" and "6 image(s)" in doubt["text"]


def test_image_ids_that_were_taken_as_places_and_find_nothing_are_a_doubt():
    Path("voc").mkdir()
    for place, name in enumerate("abc"):
        corners = zip(
            ("xmin", "ymin", "xmax", "ymax"), (40 * place, 0, 40 * place + 30, 30), strict=True
        )
        box = "".join(f"<{key}>{value}</{key}>" for key, value in corners)
        Path(f"voc/{name}.xml").write_text(
            f"<annotation><filename>{name}.jpg</filename><object><name>cat</name>"
            f"<bndbox>{box}</bndbox></object></annotation>"
        )
    for shift, names in ((0, []), (1, ["image-ids"])):
        found = {"category_id": "cat", "score": 0.9}
        results = [
            found | {"image_id": 1 + (n + shift) % 3, "bbox": [40 * n, 0, 30, 30]} for n in range(3)
        ]
        run = imported(save("found.json", results), "voc", out=f"run{shift}")
        assert [doubt["name"] for doubt in run.doubts] == names


def test_no_detections_score_zero():
    assert imported(save("none.json", []), save("truth.json", scene(0)[0])).metrics["map"] == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("3 0.5 0.5 0.2 0.2", "a.txt, line 1: has the class 3, but there are 2"),
        ("0 40 40 20 20", "a.txt, line 1: is in pixels"),
        ("0 0.1 0.1 0.2 0.1 0.9", "a.txt, line 1: expected a class and four numbers"),
    ],
)
def test_a_bad_yolo_line_is_an_error_that_names_it(line, message):
    paint(Path("set/images/val/a.png"), "red", (80, 80))
    Path("set/labels/val").mkdir(parents=True)
    Path("set/data.yaml").write_text("names: {0: cat, 1: dog}")
    Path("set/labels/val/a.txt").write_text(line)
    assert message in refusal(save("none.json", []), "set/images/val")

    Path("set/labels/val/a.txt").write_text("1 0.5 0.5 0.25 0.5")
    save(
        "one.json", [{"image_id": "a", "category_id": "dog", "bbox": [30, 20, 20, 40], "score": 1}]
    )
    assert imported("one.json", "set/images/val").metrics["map"] == pytest.approx(1)
    shutil.move("set/images/val/a.png", "set/images/val/b.png")
    assert "a.txt: has no image" in refusal("one.json", "set/images/val")
