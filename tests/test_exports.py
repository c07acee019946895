"""Data sets as the labelling tools export them. Each is laid out after the tool's docs or source.

Unless a test says otherwise, the predictions are the boxes or masks that were drawn.
"""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import jaccard_score

from tests.kit.project import cli_json

WIDTH, HEIGHT = 40, 20
BOX = [4, 2, 16, 10]
LINE = "1 0.3 0.35 0.4 0.5"
NAMES = "names: [cone, drum]\n"
FINDER = """
import torch

class Boxes(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

    def forward(self, images):
        ys, xs = torch.nonzero(images[0][0] > 0.5, as_tuple=True)
        box = torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])[None].float()
        return [{"boxes": box, "labels": torch.tensor([1]), "scores": torch.ones(1)}]

class Masks(Boxes):
    def forward(self, images):
        return torch.stack([1 - images[:, 0], images[:, 0]], 1)
"""


def upright():
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    pixels[2:12, 4:20, 0] = 255
    return Image.fromarray(pixels)


def photo(orientation):
    """Stored so that it is `upright()` once its EXIF data is applied."""
    image = upright().rotate({3: 180, 6: 90}[orientation], expand=True)
    image.getexif()[274] = orientation
    return image


def write(files):
    """None stands for an image."""
    for name, content in files.items():
        (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
        content = upright() if content is None else content
        if isinstance(content, np.ndarray):
            Image.fromarray(content).save(path)
        elif isinstance(content, Image.Image):
            content.save(path, exif=content.getexif())
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))


def settings(run):
    return {each["name"]: each["value"] for each in run["guesses"]}


def advised(text):
    return re.findall(r"data\.[\w.]+=\w+", text)


def import_boxes(source, *overrides, ids=("a",), code=0):
    found = [{"image_id": n, "category_id": "drum", "bbox": BOX, "score": 1} for n in ids]
    write({"found.json": found})
    words = ("found.json", "task=object-detection", f"data.source={source}", *overrides)
    return cli_json("import", *words, code=code)


def run_finder(source, *overrides, model="Boxes", classes="[cone, drum]", code=0):
    import torch

    write({"net.py": FINDER})
    torch.save(torch.nn.Linear(1, 1).state_dict(), "model.pt")
    task = "object-detection" if model == "Boxes" else "segmentation"
    words = [f"task={task}", f"load.architecture=net.py:{model}", f"data.classes={classes}"]
    words += ["--checkpoint", "model.pt", "--data", source, "track=none"]
    return cli_json("run", *words, *overrides, code=code)


def voc(name="a.jpg", size=(WIDTH, HEIGHT)):
    return (
        f"<annotation><filename>{name}</filename><size><width>{size[0]}</width><height>{size[1]}"
        "</height></size><object><name>drum</name><difficult>1</difficult><bndbox><xmin>4</xmin>"
        "<ymin>2</ymin><xmax>20</xmax><ymax>12</ymax></bndbox></object></annotation>"
    )


def coco(file="a.png", size=(WIDTH, HEIGHT), **more):
    return {
        "images": [{"id": 0, "file_name": file, "width": size[0], "height": size[1]}],
        "annotations": [{"image_id": 0, "category_id": 1, "bbox": BOX}],
        "categories": [{"id": 0, "name": "cone"}, {"id": 1, "name": "drum"}],
    } | more


def cvat(shape='<box label="drum" xtl="4" ytl="2" xbr="20" ybr="12"/>'):
    images = (
        f'<image name="{name}.png" subset="{subset}" width="40" height="20">{shape}</image>'
        for name, subset in (("t", "Train"), ("a", "Validation"))
    )
    return f"<annotations>{''.join(images)}</annotations>"


def label_studio(image="/data/upload/1/a.png", **value):
    value = {"x": 10, "y": 10, "width": 40, "height": 50, "rectanglelabels": ["drum"]} | value
    result = {"original_width": WIDTH, "original_height": HEIGHT, "value": value}
    return [
        {"data": {"image": image}, "annotations": [{"result": [result]}]},
        {"data": {"image": "t.png"}, "annotations": [{"result": [], "was_cancelled": True}]},
    ]


def yolo(images="images/{}", labels="labels/{}", val="val"):
    """Each split has one image: `t` to train on, and `a` to score."""
    files = {}
    for split, stem in (("train", "t"), (val, "a")):
        files[f"set/{images.format(split)}/{stem}.png"] = None
        files[f"set/{labels.format(split)}/{stem}.txt"] = LINE
    return files


def config(val, more=""):
    return {"set/data.yaml": f"train: images/train\nval: {val}\n{NAMES}{more}"}


ROBOFLOW = yolo("{}/images", "{}/labels", "valid")
VOC = {f"set/JPEGImages/{n}.png": None for n in "at"}
VOC |= {"set/Annotations/a.XML": voc(), "set/Annotations/t.xml": voc("t.jpg")}
VOC |= {f"set/ImageSets/Main/{n}.txt": text for n, text in (("train", "t"), ("val", "a\r\n"))}
VOC |= {"set/ImageSets/Main/drum_val.txt": "a  1", "set/ImageSets/Main/test.txt": ""}
EXPORTS = {
    "ultralytics": (yolo() | config("images/val", "path: /elsewhere/set"), "set/data.yaml"),
    "ultralytics-moved": (yolo() | config(r"'C:\old\set\images\val'"), "set"),
    "ultralytics-folders": (yolo() | config("[images/val]"), "set"),
    "ultralytics-no-yaml": (yolo() | {"set/classes.txt": "cone\ndrum"}, "set/images"),
    "ultralytics-list": (yolo() | config("val.txt") | {"set/val.txt": "./images/val/a.png"}, "set"),
    "roboflow-yolo": (
        ROBOFLOW | config("../valid/images") | {"set/README.dataset.txt": "x"},
        "set",
    ),
    "roboflow-darknet": (
        yolo("{}", "{}", "valid") | {"set/valid/_darknet.labels": "cone\ndrum"},
        "set",
    ),
    "roboflow-voc": (
        {"set/train/t.xml": voc(), "set/valid/a.xml": voc(), "set/valid/a.jpg": None},
        "set",
    ),
    "roboflow-coco": (
        {"set/train/_annotations.coco.json": coco("t.png"), "set/valid/a.png": None}
        | {"set/valid/_annotations.coco.json": coco(), "set/README.roboflow.txt": "x"},
        "set",
    ),
    "cvat-yolo": (
        yolo("obj_{}_data", "obj_{}_data", "valid")
        | {"set/obj.names": "cone\ndrum", "set/train.txt": "data/obj_train_data/t.png"}
        | {"set/valid.txt": "data/obj_valid_data/a.png"},
        "set",
    ),
    "cvat-coco": (
        {"set/annotations/instances_Train.json": coco("t.png"), "set/images/Validation/a.png": None}
        | {"set/annotations/instances_Validation.json": coco()},
        "set",
    ),
    "cvat-xml": ({"set/annotations.xml": cvat(), "set/images/Validation/a.png": None}, "set"),
    "voc": (VOC, "set"),
    "voc-annotations": (VOC, "set/Annotations"),
    "voc-images": (VOC, "set/JPEGImages"),
    "voc-list": (VOC, "set/ImageSets/Main/val.txt"),
    "voc-devkit": ({f"kit/{name}": content for name, content in VOC.items()}, "kit"),
    "label-studio": ({"set/tasks.json": label_studio(), "set/images/a.png": None}, "set"),
    "label-studio-local": (
        {"set/tasks.json": label_studio("/data/local-files/?d=x%5Ca.png"), "set/a.png": None},
        "set/tasks.json",
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_its_validation_images_and_no_others(name):
    files, source = EXPORTS[name]
    write(files)
    run = import_boxes(source)
    assert (run["samples"], run["metrics"]["map"], run["doubts"]) == (1, pytest.approx(1), [])
    assert "images in" in settings(run)["annotations"]


def test_a_run_says_what_it_left_and_other_splits_can_be_asked_for():
    write(yolo() | config("images/val", "download: exit 1\nstride: 2"))
    said = settings(import_boxes("set"))
    assert said["split"] == "val, leaving out train"
    assert said["annotations"].endswith("left unread: stride in data.yaml")
    assert import_boxes("set", "data.split=train", ids="t")["metrics"]["map"] == pytest.approx(1)
    assert import_boxes("set", "data.split=all")["samples"] == 2
    assert (
        "train, val, but test is wanted" in import_boxes("set", "data.split=test", code=1)["error"]
    )
    assert "Remove data.split" in import_boxes("set/images/val", "data.split=val", code=2)["error"]
    write(VOC)
    assert "left unread: difficult" in settings(import_boxes("set/Annotations"))["annotations"]


def test_splits_that_lie_deeper_are_not_joined_unasked():
    write({"set/north/train/t.xml": voc(), "set/south/val/a.xml": voc()})
    advice = advised(import_boxes("set", code=1)["error"])
    assert import_boxes("set", *advice, ids="at")["metrics"]["map"] == pytest.approx(1)


def test_another_splits_images_of_the_same_names_are_not_taken():
    write({"set/val.json": coco(), "set/train/a.png": photo(3), "set/valid/a.png": None})
    assert run_finder("set/val.json")["metrics"]["map"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("line", "more"),
    [
        (f"{LINE}\n{LINE}", ""),
        (f"{LINE} 7", ""),
        ("1 0.1 0.1 0.5 0.2 0.3 0.6", ""),
        ("1 0.1 0.1 0.5 0.2 0.3 0.6 2", ""),
        (f"{LINE} 0.9 0.9 2 0 0 0", ""),
        (f"{LINE} 0.9 0.9 0.8 0.8", "kpt_shape: [2, 2]"),
    ],
)
def test_each_kind_of_yolo_line_gives_its_box(line, more):
    files = yolo() | config("images/val", more)
    write(
        {name.replace("a.txt", "a.TXT"): line if "a.txt" in name else files[name] for name in files}
    )
    assert import_boxes("set")["metrics"]["map"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xml", cvat('<box label="drum" xtl="7" ytl="-1" xbr="17" ybr="15" rotation="90"/>')),
        ("a.xml", cvat('<polygon label="drum" points="4,2;20,5;9,12"/>')),
        ("a.xml", cvat('<ellipse label="drum" cx="12" cy="7" rx="5" ry="8" rotation="90"/>')),
        (
            "a.xml",
            cvat('<mask label="drum" rle="0, 160" left="4" top="2" width="16" height="10"/>'),
        ),
        ("a.json", label_studio(x=50, y=10, width=25, height=80, rotation=90)),
        ("a.json", label_studio(points=[[10, 10], [50, 20], [30, 60]])),
    ],
)
def test_any_shape_counts_as_the_box_around_it(name, content):
    write({name: content})
    assert import_boxes(name)["metrics"]["map"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (yolo() | config("images/test"), "its `val` is images/test, which does not exist"),
        (yolo() | config("images/val", "nc: 3"), "has 2 names, but `nc` is 3"),
        (yolo() | {"set/data.yaml": "val: images/val\nnames: {0: a, 2: b}"}, "each number from 0"),
        (yolo(labels="texts/{}") | config("images/val"), "has a text file of its name"),
        (VOC | {"set/ImageSets/Main/val.txt": "a\nb"}, "lists b, for which there is no XML file"),
        ({"set/a.xml": voc().replace("object>", "Object>")}, "has a box outside"),
    ],
)
def test_an_export_that_does_not_add_up_is_refused(files, message):
    write(files)
    assert message in import_boxes("set", code=1)["error"]


def test_a_class_is_one_however_its_accents_are_encoded():
    names = {"a": "caf\u00e9", "b": "cafe\u0301"}
    write({f"set/{stem}.xml": voc().replace("drum", name) for stem, name in names.items()})
    assert [row["boxes"] for row in import_boxes("set", ids=())["per_class"]] == [2]


def test_numbered_images_are_paired_by_whichever_way_finds_their_boxes():
    """The image `n.png` has the id 7 - n, and its box at its own place."""
    truth = coco(images=[{"id": 7 - n, "file_name": f"{n}.png"} for n in range(1, 7)])
    boxes = {n: {"category_id": 1, "bbox": [20 * n, 0, 9, 9], "score": 1} for n in range(1, 7)}
    truth["annotations"] = [box | {"image_id": 7 - n} for n, box in boxes.items()]

    def imported(found):
        write({"truth.json": truth, "found.json": found})
        return cli_json("import", "found.json", "task=object-detection", "data.source=truth.json")

    by_name = [box | {"image_id": n} for n, box in boxes.items()]
    from_one = [box | {"category_id": 2} for box in by_name]  # As Ultralytics counts classes.
    for run in map(imported, (truth["annotations"], by_name, from_one)):
        assert (run["metrics"]["map"], run["doubts"]) == (pytest.approx(1), [])
    assert [each["name"] for each in imported(by_name[:1])["doubts"]] == ["image-ids"]
    assert not imported([by_name[0] | {"file_name": "1.png"}])["doubts"]


@pytest.mark.parametrize(
    ("orientation", "truth"),
    [
        (6, coco()),
        (6, coco(size=(HEIGHT, WIDTH), info={"contributor": "Label Studio"})),
        (3, label_studio()),
    ],
)
def test_rotated_photos_are_turned_if_they_were_annotated_upright(orientation, truth):
    write({"truth.json": truth, "a.png": photo(orientation)})
    run = run_finder("truth.json")
    assert (run["metrics"]["map"], run["doubts"]) == (pytest.approx(1), [])
    assert run["model"]["recipe"]["preprocess"]["exif"] is True


def test_a_rotation_that_nothing_settles_is_a_doubt_whose_advice_works():
    write({"truth.json": coco(), "a.png": photo(3)})
    (doubt,) = run_finder("truth.json")["doubts"]
    run = run_finder("truth.json", *advised(doubt["text"]))
    assert (doubt["name"], run["metrics"]["map"], run["doubts"]) == (
        "rotation",
        pytest.approx(1),
        [],
    )


def test_a_photo_that_was_annotated_as_stored_stays_so():
    truth = coco(size=(HEIGHT, WIDTH))
    truth["annotations"][0]["bbox"] = [2, 20, 10, 16]
    write({"truth.json": truth, "a.png": photo(6)})
    assert run_finder("truth.json")["metrics"]["map"] == pytest.approx(1)
    error = run_finder("truth.json", "data.preprocess.exif=true", code=1)["error"]
    assert run_finder("truth.json", *advised(error))["metrics"]["map"] == pytest.approx(1)


MASK = np.asarray(upright())[..., 0] // 255
PAINTED = np.array([(0, 0, 0), (250, 50, 83)], np.uint8)[MASK]
LABELMAP = "# label:color_rgb:parts:actions\nroof:250,50,83::\nbackground:0,0,0::\n"
MASK_EXPORTS = {
    "cvat": {"set/JPEGImages/a.png": photo(3), "set/SegmentationClass/a.png": PAINTED}
    | {"set/labelmap.txt": LABELMAP},
    "voc": {f"set/JPEGImages/{n}.png": None for n in "atx"}
    | {"set/SegmentationClass/a.png": MASK, "set/SegmentationClass/t.png": 1 - MASK}
    | {"set/ImageSets/Segmentation/train.txt": "t", "set/ImageSets/Segmentation/val.txt": "a"},
    "roboflow": {"set/train/t.png": None, "set/valid/a.png": None, "set/valid/a_mask.png": 1 - MASK}
    | {"set/valid/_classes.csv": "Pixel Value, Class\n0, roof\n1, background\n"},
    "folders": {"set/images/train/a.png": None, "set/masks/train/a.png": 1 - MASK}
    | {"set/images/val/a.png": photo(6), "set/masks/val/a.png": MASK},
    "indices-made-from-colours": {"set/images/a.png": None, "set/masks/a.png": MASK}
    | {"set/labelmap.txt": LABELMAP},
}


@pytest.mark.parametrize("name", MASK_EXPORTS)
def test_an_export_of_masks_is_read_from_its_root(name):
    write(MASK_EXPORTS[name] | {"found/a.png": MASK})
    run = run_finder("set", model="Masks", classes="[background, roof]")
    assert (run["samples"], run["metrics"]["miou"], run["doubts"]) == (1, 1, [])
    assert import_masks("set", "data.classes=[background, roof]")["metrics"]["miou"] == 1


def import_masks(masks, *overrides, code=0):
    words = ("found", "task=segmentation", f"data.masks={masks}", *overrides)
    return cli_json("import", *words, code=code)


def test_masks_follow_the_split_of_their_images():
    write({"images/test/a.png": None, "masks/test/a.png": MASK, "masks/val/a.png": 1 - MASK})
    assert run_finder("images/test", "data.masks=masks", model="Masks")["metrics"]["miou"] == 1


@pytest.mark.parametrize("found", [MASK, PAINTED])
def test_a_colour_that_is_no_class_can_be_left_out_as_advised(found):
    truth = PAINTED.copy()
    truth[0] = (9, 9, 200)
    write({"set/masks/a.png": truth, "found/a.png": found})
    assert "labelmap.txt" in import_masks("set/masks", code=1)["error"]
    write({"set/label_colors.txt": "0 0 0 background\n250 50 83 roof"})
    assert "has the colour 9,9,200" in import_masks("set/masks", code=1)["error"]
    write({"set/label_colors.txt": "9 9 200 edge\n0 0 0 background\n250 50 83 roof"})
    classes = "data.classes=[background, roof]"
    advice = advised(import_masks("set/masks", classes, code=1)["error"])
    assert import_masks("set/masks", classes, *advice)["metrics"]["miou"] == 1


def stripes(seed, values):
    return np.repeat(np.random.default_rng(seed).permutation(values), 4).astype(np.uint8)[None]


def write_shifted(images):
    """Return the mIoU of predictions from 0 for masks in which 0 is void."""
    truths = [stripes(n, [0, 1, 2, 3]) for n in range(images)]
    found = [np.maximum(each, 1) - 1 for each in truths]
    for each in found:
        each[0, 0] = 1
    write({f"masks/{n}.png": each for n, each in enumerate(truths)})
    write({f"found/{n}.png": each for n, each in enumerate(found)})
    truth, said = np.concatenate(truths), np.concatenate(found)
    return jaccard_score(truth[truth > 0] - 1, said[truth > 0], average="macro")


def test_the_advice_for_masks_whose_0_is_void_gives_the_right_number():
    right, classes = write_shifted(6), "data.classes=[wall, sky, floor]"
    texts = [import_masks("masks", classes, code=1)["error"]]
    (doubt,) = import_masks("masks", classes, "data.ignore=3")["doubts"]
    texts += [each["text"] for each in (doubt, *import_masks("masks")["doubts"])]
    assert doubt["name"] == "class-order"
    assert {tuple(advised(text)) for text in texts} == {("data.reduce_labels=true",)}
    for given in ([classes], []):
        run = import_masks("masks", "data.reduce_labels=true", *given)
        assert (run["metrics"]["miou"], run["doubts"]) == (pytest.approx(right), [])


def test_the_advice_for_a_last_value_that_is_void_gives_the_right_number():
    write({"masks/a.png": stripes(0, [0, 1, 2]), "found/a.png": stripes(0, [0, 1, 1])})
    advice = advised(import_masks("masks", "data.classes=[a, b]", code=1)["error"])
    assert import_masks("masks", "data.classes=[a, b]", *advice)["metrics"]["miou"] == 1


@pytest.mark.parametrize(
    ("images", "predict", "doubts"),
    [
        (30, lambda n: stripes(n, [0, 2, 1, 3]), ["class-order"]),
        (12, lambda n: stripes(n, [0, 2, 1, 3]), []),
        (30, lambda n: stripes(100 + n, [0, 1, 2, 3]), []),
        (30, lambda n: stripes(n, [0, 0, 0, 0]), []),
    ],
)
def test_swapped_classes_are_a_doubt_and_a_weak_model_is_none(images, predict, doubts):
    write({f"masks/{n}.png": stripes(n, [0, 1, 2, 3]) for n in range(images)})
    write({f"found/{n}.png": predict(n) for n in range(images)})
    run = import_masks("masks", "data.classes=[a, b, c, d]")
    assert [each["name"] for each in run["doubts"]] == doubts


def test_a_void_of_65535_is_named_at_once():
    truth = stripes(0, [0, 1, 2]).astype(np.uint16)
    write({"masks/a.png": np.where(truth == 2, 65535, truth), "found/a.png": stripes(0, [0, 1, 1])})
    advice = advised(import_masks("masks", code=1)["error"])
    assert (advice, import_masks("masks", *advice)["metrics"]["miou"]) == (["data.ignore=65535"], 1)
    write({"masks/a.png": MASK.astype(np.uint16) * 65535, "found/a.png": MASK})
    assert import_masks("masks")["metrics"]["miou"] == 1


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_huge_mask_is_refused_by_its_header():
    write({"masks/a.png": Image.new("1", (10_000, 10_000)), "found/a.png": MASK})
    assert "more than the limit of 67,108,864 pixels" in import_masks("masks", code=1)["error"]
