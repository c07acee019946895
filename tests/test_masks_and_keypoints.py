"""Instance masks and keypoints, against pycocotools and COCO's published example."""

import contextlib
import copy
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import trackeval
from tests.kit.backends import only
from tests.kit.project import cli, cli_json, paint, write_policy
from trackeval import TrackevalError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
MASKS, KEYPOINTS = "instance-segmentation", "keypoints"
NAMES = {
    MASKS: "map map_50 map_75 map_small map_medium map_large "
    "mar_1 mar_10 mar_100 mar_small mar_medium mar_large",
    KEYPOINTS: "map map_50 map_75 map_medium map_large "
    "mar_20 mar_20_50 mar_20_75 mar_medium mar_large",
}
HEIGHT, WIDTH = 200, 240
SIGMAS = [0.03, 0.05, 0.1]
STATED = {MASKS: [], KEYPOINTS: [f"data.sigmas={SIGMAS}"]}


def save(name, content):
    Path(name).write_text(json.dumps(content))
    return name


def imported(task, results, source, *overrides, out="run"):
    cli("import", results, f"task={task}", f"data.source={source}", *overrides, "--out", out)
    return trackeval.open_run(out)


def refusal(task, truth, results, *overrides):
    arguments = (save("results.json", results), f"data.source={save('truth.json', truth)}")
    return cli_json("import", *arguments, f"task={task}", *overrides, code=1)["error"]


def stats(run, task):
    assert list(run.metrics) == NAMES[task].split()
    return [-1 if value is None else value for value in run.metrics.values()]


def by_pycocotools(task, truth, results, sigmas=SIGMAS):
    with contextlib.redirect_stdout(io.StringIO()):
        known = COCO()
        known.dataset = copy.deepcopy(truth)
        for number, each in enumerate(known.dataset["annotations"], 1):
            each["id"] = number
        known.createIndex()
        kind = "segm" if task == MASKS else "keypoints"
        evaluation = COCOeval(known, known.loadRes(copy.deepcopy(results)), kind)
        evaluation.params.kpt_oks_sigmas = np.array(sigmas)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return list(evaluation.stats)


def run_lengths(mask):
    found = coco_masks.encode(np.asfortranarray(mask, np.uint8))
    return found | {"counts": found["counts"].decode()}


def drawn(polygons):
    return coco_masks.decode(coco_masks.merge(coco_masks.frPyObjects(polygons, HEIGHT, WIDTH)))


def uncompressed(mask):
    ends = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0, append=2))
    return {"size": list(mask.shape), "counts": np.diff(ends, prepend=0).tolist()}


def scene(task, seed, images=10):
    """Triangles, whose corners are their keypoints, with crowds, ties and unlabelled points."""
    random, objects, results = np.random.default_rng(seed), [], []

    def detection(start, corners):
        shape = {"keypoints": np.insert(corners, 2, 0.7, axis=1).ravel().tolist()}
        if task == MASKS:
            shape = {"segmentation": run_lengths(drawn([corners.ravel().tolist()]))}
        return start | shape | {"score": round(random.random(), 1)}

    for image in range(images):
        for _ in range(random.integers(5)):
            side, is_crowd = random.choice([20, 60, 160]), random.random() < 0.15
            corners = random.uniform(0, 30, 2) + side * np.array([[0, 0], [1, 0.1], [0.2, 1]])
            polygons = [corners.ravel().tolist(), *[[1, 1, 9, 1, 5, 6]] * (random.random() < 0.2)]
            visible = random.integers(3, size=3) * (random.random() < 0.8)
            start = {"image_id": image, "category_id": int(random.choice([2, 5]))}
            own = {
                "bbox": [*corners[0], int(side), int(side)],
                "area": float(side**2 * random.choice([0.5, 0.7])),
                "iscrowd": int(is_crowd),
                "segmentation": uncompressed(drawn(polygons)) if is_crowd else polygons,
                "keypoints": np.column_stack([corners, visible]).ravel().tolist(),
                "num_keypoints": int(np.count_nonzero(visible)),
            }
            objects.append(start | own)
            for _ in range(random.choice([0, 1, 1, 3, 24])):
                other = {"category_id": 5} if random.random() < 0.2 else {}
                noise = random.normal(0, side * random.choice([0.01, 0.05, 0.3]), (3, 2))
                results.append(detection(start | other, corners + noise))
    listed = {"width": WIDTH, "height": HEIGHT}
    truth = {
        "images": [{"id": n, "file_name": f"{n}.png"} | listed for n in range(images)],
        "annotations": objects,
        "categories": [{"id": n, "name": f"class {n}", "skeleton": [[1, 2]]} for n in (2, 5)],
    }
    return truth, [results[n] for n in random.permutation(len(results))]


@pytest.mark.parametrize("task", NAMES)
@pytest.mark.parametrize("seed", range(3))
def test_awkward_scenes_score_as_in_pycocotools(task, seed):
    truth, results = scene(task, seed)
    run = imported(task, save("results.json", results), save("truth.json", truth), *STATED[task])
    assert 0 < run.metrics["map"] < 1
    assert stats(run, task) == pytest.approx(by_pycocotools(task, truth, results), abs=1e-9)


@pytest.mark.parametrize(
    ("task", "folder", "results", "truth"),
    [
        (MASKS, "coco-masks", "*_results.json", "instances_val2014_100.json"),
        (KEYPOINTS, "coco-keypoints", "*_preds.json", "example_coco_val.json"),
    ],
)
def test_the_reference_values(shared, task, folder, results, truth):
    folder = shared / "more-tasks" / folder
    run = imported(task, next(folder.glob(results)), folder / truth)
    known = json.loads((folder / "computed.json").read_text())["stats"]
    assert stats(run, task) == pytest.approx(known, abs=1e-9) and not run.doubts


@pytest.mark.parametrize("task", NAMES)
def test_a_results_box_is_not_read_and_no_detections_score_zero(task):
    truth, results = scene(task, 0)
    boxed = [each | {"bbox": [0, 0, 1, 1]} for each in results]
    run = imported(task, save("boxed.json", boxed), save("truth.json", truth), *STATED[task])
    assert stats(run, task) == pytest.approx(by_pycocotools(task, truth, results), abs=1e-9)
    assert "boxes in boxed.json were not read" in run.to_dict()["warnings"][-1]
    none = imported(task, save("none.json", []), "truth.json", *STATED[task], out="none")
    assert none.metrics["map"] == 0


@pytest.mark.parametrize(("task", "width"), [(MASKS, 2), (KEYPOINTS, 2), (KEYPOINTS, 3)])
def test_yolos_text_scores_as_the_same_objects_in_cocos_format(task, width):
    truth, results = scene(task, 1)
    truth["annotations"] = [each for each in truth["annotations"] if not each["iscrowd"]]
    lines, size = dict.fromkeys(range(10), ""), np.array([WIDTH, HEIGHT])
    for each in truth["annotations"]:
        (x, y, side, _), points = each["bbox"], np.reshape(each["keypoints"], (3, 3))
        shares, each["segmentation"] = points[:, :2] / size, each["segmentation"][:1]
        values, each["area"] = shares.ravel(), drawn(each["segmentation"]).sum()
        if task == KEYPOINTS:
            hidden = np.where(points[:, 2:] > 0, shares, -1)
            given = np.column_stack([shares, points[:, 2]]) if width == 3 else hidden
            box = np.array([[x + side / 2, y + side / 2], [side, side]]) / size
            values, each["area"] = np.append(box, given), 0.53 * side**2
        lines[each["image_id"]] += f"{int(each['category_id'] == 5)} {' '.join(map(str, values))}\n"
    Path("set/labels/val").mkdir(parents=True)
    for number, text in lines.items():
        paint(Path(f"set/images/val/{number}.png"), "red", (WIDTH, HEIGHT))
        Path(f"set/labels/val/{number}.txt").write_text(text)
    pose = f"kpt_shape: [3, {width}]\nkpt_oks_sigmas: {SIGMAS}\n" * (task == KEYPOINTS)
    Path("set/data.yaml").write_text(f"val: images/val\nnames: [class 2, class 5]\n{pose}")
    named = [each | {"category_id": f"class {each['category_id']}"} for each in results]
    named = [each | {"file_name": f"{each['image_id']}.png"} for each in named]

    run = imported(task, save("results.json", named), "set/data.yaml")

    assert stats(run, task) == pytest.approx(by_pycocotools(task, truth, results), abs=1e-9)
    Path("set/labels/val/0.txt").write_text("0 0.5 0.5 0.2 0.2")
    arguments = ("import", "results.json", f"task={task}", "data.source=set/data.yaml")
    assert "0.txt: an annotation of 0.png has " in cli_json(*arguments, code=1)["error"]


def test_cocos_own_folder_gives_each_task_its_file():
    Path("coco/annotations").mkdir(parents=True)
    for seed, name in enumerate(("instances", "person_keypoints")):
        save(f"coco/annotations/{name}_val2017.json", scene(MASKS, seed)[0])
        save(f"coco/annotations/{name}_train2017.json", scene(MASKS, 2)[0])
    for seed, task in enumerate(NAMES):
        truth, results = scene(task, seed)
        run = imported(task, save("results.json", results), "coco", *STATED[task], out=task)
        assert stats(run, task) == pytest.approx(by_pycocotools(task, truth, results), abs=1e-9)


SMALL = run_lengths(np.ones((20, 30)))


@pytest.mark.parametrize("side", ["truth.json: an annotation of", "results.json: a detection on"])
@pytest.mark.parametrize(
    ("task", "shape", "message"),
    [
        (MASKS, SMALL, "has a mask of 30x20 pixels, but the image is 240x200"),
        (MASKS, SMALL | {"size": [HEIGHT, WIDTH]}, "has run lengths that do not add up"),
        (MASKS, {"size": [HEIGHT, WIDTH], "counts": "abc"}, "has run lengths that do not add up"),
        (MASKS, [], "has no polygon"),
        (MASKS, None, "has no mask"),
        (MASKS, [1, 1, 9, 1, 5, 5], "has polygons that are not lists of x and y"),
        (MASKS, [[1, 1, 1e12, 1, 5, 5]], "has a polygon with a point that is undefined or far"),
        (KEYPOINTS, [1] * 12, "has 12 numbers as its keypoints, but the 3 keypoints"),
        (KEYPOINTS, [None] * 9, "has a keypoint that is no finite number"),
    ],
)
def test_a_bad_shape_is_an_error_that_names_its_file_and_its_image(side, task, shape, message):
    truth, results = scene(task, 0, images=4)
    entry = (truth["annotations"] if side.startswith("truth") else results)[0]
    entry["segmentation" if task == MASKS else "keypoints"] = shape
    error = refusal(task, truth, results, *STATED[task])
    assert f"{side} {entry['image_id']}.png {message}" in error


def test_keypoints_other_than_cocos_state_their_sigmas_and_those_are_protocol():
    truth, results = scene(KEYPOINTS, 0)
    assert "Set data.sigmas" in refusal(KEYPOINTS, truth, results)
    assert "but data.sigmas has 2" in refusal(KEYPOINTS, truth, results, "data.sigmas=[1, 1]")
    for name, sigmas in (("strict", SIGMAS), ("lax", [1, 1, 1])):
        imported(KEYPOINTS, "results.json", "truth.json", f"data.sigmas={sigmas}", out=name)
    with pytest.raises(TrackevalError, match="sigmas"):
        trackeval.compare("strict", "lax")

    for each in truth["annotations"]:
        each["keypoints"] = [5, 5, 2] * 17
    undivided = [0.26, *np.repeat([0.25, 0.35, 0.79, 0.72, 0.62, 1.07, 0.87, 0.89], 2).tolist()]
    assert "ten times COCO's" in refusal(KEYPOINTS, truth, [], f"data.sigmas={undivided}")
    truth["categories"][0]["keypoints"] = [f"paw {n}" for n in range(17)]
    assert "17 keypoints are not COCO's" in refusal(KEYPOINTS, truth, [])


@pytest.mark.parametrize("task", NAMES)
def test_a_change_of_shapes_alone_is_seen_in_the_answers_and_in_the_labels(task):
    truth, _ = scene(task, 0, images=1)
    corners = np.array([[20, 20], [120, 20], [20, 120]])

    def shapes(points):
        keypoints = np.insert(points, 2, 2, axis=1).ravel().tolist()
        return {"segmentation": [points.ravel().tolist()], "keypoints": keypoints}

    def run(name, true, found):
        start = {"image_id": 0, "category_id": 2, "bbox": [20, 20, 100, 100], "area": 5000}
        source = save(f"{name}-truth.json", truth | {"annotations": [start | shapes(true)]})
        field = "segmentation" if task == MASKS else "keypoints"
        results = save(f"{name}.json", [start | {field: shapes(found)[field], "score": 0.9}])
        return imported(task, results, source, *STATED[task], out=name).metrics["map"]

    assert run("old", corners, corners) == run("near", corners, corners + 0.4) == pytest.approx(1)
    assert run("turned", corners, 140 - corners) == 0
    policy = write_policy({"metric": "agreement", "min": 0.5})
    for name, agreement in (("near", 1), ("turned", 0)):
        verdict = cli_json("gate", name, "--baseline", "old", "--policy", policy, code=None)
        assert verdict["checks"][0]["candidate"] == agreement
    run("relabelled", 140 - corners, corners)
    with pytest.raises(TrackevalError, match="label"):
        trackeval.compare("old", "relabelled")


def as_results(task, image, found):
    """Write a model's output as torchvision's own evaluation does."""
    columns = (found["labels"].tolist(), found["scores"].tolist())
    if task == MASKS:
        shapes = [{"segmentation": run_lengths(mask[0] > 0.5)} for mask in found["masks"].numpy()]
    else:
        shapes = [{"keypoints": each.flatten().tolist()} for each in found["keypoints"]]
    return [
        {"image_id": image, "category_id": label, "score": score} | shape
        for label, score, shape in zip(*columns, shapes, strict=True)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("task", NAMES)
def test_torchvisions_models_score_as_their_own_outputs_do_at_two_batch_sizes(task):
    from torchvision.models import get_model
    from torchvision.transforms.functional import to_tensor

    torch.manual_seed(0)
    name = "maskrcnn_resnet50_fpn" if task == MASKS else "keypointrcnn_resnet50_fpn"
    arguments = {"min_size": 64, "box_detections_per_img": 4, "rpn_post_nms_top_n_test": 20}
    points = {"num_keypoints": 3} if task == KEYPOINTS else {}
    model = get_model(name, num_classes=2, weights_backbone=None, **arguments, **points)
    pixels = np.random.default_rng(0).integers(256, size=(3, 60, 80, 3), dtype=np.uint8)
    # Without batch norm's statistics, an untrained model's scores would all be 0 or 1.
    torch.optim.swa_utils.update_bn([torch.randn(2, 3, 64, 64)], model.backbone)
    torch.save(model.eval().state_dict(), "model.pt")
    truth = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "cat"}]}
    results, items = [], []
    for number, image in enumerate(map(Image.fromarray, pixels)):
        image.save(f"{number}.png")
        truth["images"].append(
            {"id": number, "file_name": f"{number}.png", "width": 80, "height": 60}
        )
        with torch.no_grad():
            (found,) = model([to_tensor(image)])
        results += as_results(task, number, found)
        target = {key: each[1::2] for key, each in found.items()} | {"area": [1500, 500]}
        items.append((image, target))
        for entry, area in zip(as_results(task, number, target), target["area"], strict=True):
            more = {"bbox": [0, 0, 9, 9], "area": area, "iscrowd": 0, "num_keypoints": 3}
            truth["annotations"].append(entry | more)
    expected, source = by_pycocotools(task, truth, results), save("truth.json", truth)
    assert 0 < expected[0] < 1

    overrides = [f"task={task}", f"load.architecture=torchvision:{name}", "track=none"]
    overrides += [f"load.args={json.dumps(arguments)}", "data.classes=[none, cat]", *STATED[task]]
    for size in (1, 3):
        keys = [*overrides, f"evaluate.batch_size={size}"]
        run = trackeval.run(None, keys, checkpoint="model.pt", data=source)
        assert stats(run, task) == pytest.approx(expected, abs=1e-6) and not run.doubts
    more = {"classes": ["none", "cat"], "overrides": STATED[task]}
    live = trackeval.evaluate(model, items, task=task, track=None, **more)
    assert stats(live, task) == pytest.approx(expected, abs=1e-6)


RUNTIME = """
import json, os
import numpy as np
from pycocotools.mask import decode

def load(checkpoint):
    results = json.loads(checkpoint.read_text())

    def answer(image):
        own = [each for each in results if each["image_id"] == image.getpixel((0, 0))[0]]
        return {
            "boxes": [[0, 0, 1, 1]] * len(own),
            "labels": [f"class {each['category_id']}" for each in own],
            "scores": [each["score"] for each in own],
            SHAPES
        }

    return lambda images: list(map(answer, images))
"""
ARRAYS = '"masks": np.array([decode(each["segmentation"]) for each in own])'
POINTS = '"keypoints": [each.get("keypoints", [0] * 9) for each in own]'


def by_a_runtime(task, shapes):
    truth, results = scene(task, 0, images=6)
    for number in range(6):
        Image.new("RGB", (WIDTH, HEIGHT), (number, 0, 0)).save(f"{number}.png")
    Path("runtime.py").write_text(RUNTIME.replace("SHAPES", shapes))
    keys = [f"task={task}", "load.predictor=runtime.py:load", "track=none", *STATED[task]]
    model, data = save("model.json", results), save("truth.json", truth)
    return trackeval.run(None, keys, checkpoint=model, data=data), by_pycocotools(
        task, truth, results
    )


@pytest.mark.parametrize(
    ("task", "shapes"),
    [(MASKS, ARRAYS), (MASKS, '"masks": [x["segmentation"] for x in own]'), (KEYPOINTS, POINTS)],
)
def test_the_users_runtime_is_scored_and_served(task, shapes):
    run, expected = by_a_runtime(task, shapes)
    assert stats(run, task) == pytest.approx(expected, abs=1e-9) and not run.doubts

    best = max(json.loads(Path("model.json").read_text()), key=lambda each: each["score"])
    (answer,) = trackeval.load(run.path, allow_code=True).predict([f"{best['image_id']}.png"])
    if task == MASKS:
        assert (
            coco_masks.decode(answer["masks"][0]) == coco_masks.decode(best["segmentation"])
        ).all()
    else:
        assert answer["keypoints"][0] == np.reshape(best["keypoints"], (3, 3)).tolist()


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (f"{ARRAYS}[..., ::2]", r"\d.png: a detection has a mask of 120x200 pixels, but the image"),
        (f"{ARRAYS} * 8.0 - 4", "has a mask with values from -4 to 4"),
        (f"{ARRAYS}[1:]", r"gave \d+ masks for \d+ boxes"),
        ("", "this task needs `masks`"),
    ],
)
def test_a_runtimes_bad_masks_are_an_error(shapes, message):
    with pytest.raises(TrackevalError, match=message):
        by_a_runtime(MASKS, shapes)


def test_keypoints_that_came_with_the_masks_are_a_doubt():
    run, _ = by_a_runtime(MASKS, f"{ARRAYS}, {POINTS}")
    assert [doubt["name"] for doubt in run.doubts] == ["unscored-outputs"]


def test_a_model_of_ones_own_is_resized_for_and_its_shapes_are_scaled_back():
    class Corner(torch.nn.Linear):
        def forward(self, images):
            masks = torch.zeros(1, 1, *images[0].shape[1:])
            masks[..., :10, :10] = 1
            found = {"boxes": torch.tensor([[0.0, 0, 10, 10]]), "labels": [0], "scores": [0.9]}
            shapes = {"masks": masks, "keypoints": torch.tensor([[[10.0, 10], [5, 0], [0, 5]]])}
            return [found | {self.column: shapes[self.column]} for _ in images]

    target = {"boxes": [[0, 0, 40, 20]], "labels": [0], "masks": np.zeros((1, 40, 80), bool)}
    target["masks"][0, :20, :40], target["keypoints"] = 1, [[[40, 20, 2], [20, 0, 2], [0, 10, 2]]]
    model, items = Corner(1, 1), [(Image.new("RGB", (80, 40)), target)]
    for task, model.column in ((MASKS, "masks"), (KEYPOINTS, "keypoints")):
        keys = ["data.preprocess.size=[20, 20]", *STATED[task]]
        run = trackeval.evaluate(model, items, task=task, classes=["a"], track=None, overrides=keys)
        assert run.metrics["map"] == pytest.approx(1)


@only("mlflow-sqlite")
@pytest.mark.slow
@pytest.mark.parametrize("task", NAMES)
def test_the_load_check_fails_if_only_the_shapes_have_changed(task, backend):
    step = f"-1 if os.path.exists({str(Path('turn').absolute())!r}) else 1"
    shapes = {
        MASKS: f'"masks": [decode(each["segmentation"])[::{step}] for each in own]',
        KEYPOINTS: f'"keypoints": [each["keypoints"][::{step}] for each in own]',
    }
    run, _ = by_a_runtime(task, shapes[task])
    Path("turn").touch()
    policy = write_policy({"metric": "map", "min": 0.01})

    outcome = cli_json(
        "promote", run.path, "--to", backend.alias("a"), "--policy", policy, code=None
    )

    assert outcome["load_check"]["result"] == "failed"
    assert "the best detection's score is 0.0000" in outcome["load_check"]["reason"]


@only("mlflow-sqlite")
@pytest.mark.slow
def test_vitpose_is_scored_on_the_true_boxes_and_served_on_the_requests(backend):
    import mlflow.pyfunc
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_attention_heads": 1, "num_hidden_layers": 1}
    experts = {"num_experts": 2, "part_features": 4, "out_indices": [1]}
    backbone = transformers.VitPoseBackboneConfig(image_size=[64, 48], **sizes, **experts)
    config = transformers.VitPoseConfig(
        backbone_config=backbone, num_labels=3, initializer_range=1.0
    )
    (model := transformers.VitPoseForPoseEstimation(config).eval()).save_pretrained("model")
    processor = transformers.VitPoseImageProcessor(size={"height": 64, "width": 48})
    processor.save_pretrained("model")
    (truth, results), random = scene(KEYPOINTS, 0, images=4), np.random.default_rng(0)
    for number in range(4):
        patches = Image.fromarray(random.integers(256, size=(9, 9, 3), dtype=np.uint8))
        (image := patches.resize((WIDTH, HEIGHT))).save(f"{number}.png")
    keys = [*STATED[KEYPOINTS], *backend.track]

    run = trackeval.run(None, keys, checkpoint="model", data=save("truth.json", truth))

    counted = [x for x in truth["annotations"] if x["num_keypoints"] and not x["iscrowd"]]
    assert sum(map(len, run.records()["scores"].to_pylist())) == len(counted) and not run.doubts
    imported(KEYPOINTS, save("results.json", results), "truth.json", *STATED[KEYPOINTS])
    with pytest.raises(TrackevalError, match="'boxes': 'true'"):
        trackeval.compare("run", run.path)
    champion, policy = backend.alias("champion"), write_policy({"metric": "mar_20", "min": 0})
    outcome = cli_json("promote", run.path, "--to", champion, "--policy", policy, code=None)
    assert outcome["load_check"] == {"result": "reproduced", "reason": "", "samples": 4}

    served, photo = mlflow.pyfunc.load_model(champion), Path("3.png").read_bytes()
    requests = {"image": [photo], "boxes": [[[10.0, 20, 70, 120]]], "labels": [["class 5"]]}
    for columns, box in (
        (requests, [10, 20, 60, 100]),
        ({"image": [photo]}, [0, 0, WIDTH, HEIGHT]),
    ):
        with torch.no_grad():
            inputs = processor(image, boxes=[[box]], return_tensors="pt")
            output = model(**inputs, dataset_index=torch.tensor([0]))
        ((pose,),) = processor.post_process_pose_estimation(output, boxes=[[box]])
        (answer,) = served.predict(pd.DataFrame(columns)).to_dict("records")
        assert np.allclose(np.array(answer["keypoints"])[0, :, :2], pose["keypoints"], atol=0.01)
    with pytest.raises(TrackevalError, match="Input 0: its boxes are not each x1, y1, x2 and y2"):
        trackeval.load(run.path).predict([{"image": photo, "boxes": [[1, 2, 3]]}])


@pytest.mark.parametrize("task", ["instance-segmentation", "keypoints"])
def test_results_that_match_nothing_are_a_doubt(task):
    truth, _ = scene(task, 0, images=20)
    run = imported(task, save("results.json", []), save("truth.json", truth), *STATED[task])
    assert [doubt["name"] for doubt in run.doubts] == ["chance"]
