"""Each task's loop, and detection's import and gate, beside the usual script.

python -m benchmarks.tasks REFERENCE_DATA [CASE...] [--rounds 3]

Whole processes are timed, with no tracker on either side.
"""

import argparse
import itertools
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.published import prepare
from benchmarks.task_error_rates import ellipse
from benchmarks.timing import Timing, ours, race

PEERS = Path(__file__).parent / "peers"


def with_mask(entry: dict[str, Any]) -> dict[str, Any]:
    """Put a true box's ellipse beside it as a polygon, and a detection's in its place as runs."""
    from hotcoco.mask import fr_poly

    polygons = ellipse(np.array(entry["bbox"]))
    if "score" not in entry:
        return entry | {"segmentation": polygons}
    counts = fr_poly(polygons[0], 640, 640)["counts"].decode()
    rest = {name: value for name, value in entry.items() if name != "bbox"}
    return rest | {"segmentation": {"size": [640, 640], "counts": counts}}


def write_scene(folder: Path, images: int, shaped: Callable[[Any], Any] = dict) -> None:
    """As COCO's validation set: 80 classes, 7 boxes and 100 detections in an image."""
    random, count = np.random.default_rng(0), round(7.3 * images)
    shares = 1 / np.arange(1, 81)
    owners, classes = (
        random.integers(images, size=count),
        random.choice(80, count, p=shares / shares.sum()),
    )
    boxes = np.column_stack(
        [random.uniform(0, 300, (count, 2)), random.lognormal(4, 0.8, (count, 2)).clip(2, 300)]
    )
    entries = zip(owners.tolist(), classes.tolist(), boxes.round(2).tolist(), strict=True)
    truth = {
        "info": {},
        "images": [
            {"id": n, "file_name": f"{n}.jpg", "width": 640, "height": 640} for n in range(images)
        ],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(80)],
        "annotations": [
            {
                "id": n + 1,
                "image_id": i,
                "category_id": c,
                "bbox": b,
                "area": b[2] * b[3],
                "iscrowd": 0,
            }
            for n, (i, c, b) in enumerate(entries)
        ],
    }
    truth["annotations"] = list(map(shaped, truth["annotations"]))
    (folder / "truth.json").write_text(json.dumps(truth))
    for name in ("old", "new"):
        near = np.append(np.arange(count), random.integers(count, size=100 * images - count))
        spread = np.where(np.arange(len(near)) < count, 0.07, 0.6)
        noise = random.normal(size=(len(near), 4)) * spread[:, None] * np.tile(boxes[near, 2:], 2)
        other = (spread > 0.1) & (random.random(len(near)) < 0.5)
        said = np.where(other, random.integers(80, size=len(near)), classes[near])
        scores = random.random(len(near)) ** (10 * spread)
        columns = (owners[near], said, np.abs(boxes[near] + noise).round(2), scores.round(5))
        keys = ("image_id", "category_id", "bbox", "score")
        rows = zip(*(each.tolist() for each in columns), strict=True)
        (folder / f"{name}.json").write_text(
            json.dumps([shaped(dict(zip(keys, row, strict=True))) for row in rows])
        )
    (folder / "policy.yaml").write_text("checks: [{metric: map, max_regression: 0.05}]")


def coco(scratch: Path, rounds: int, images: int, with_peer: bool) -> None:
    write_scene(folder := Path(tempfile.mkdtemp(dir=scratch)), images)
    keys = ("task=object-detection", f"data.source={folder}/truth.json")
    baseline = [ours("import", folder / "old.json", *keys, "--out", folder / "old")]
    race({"importing the baseline": baseline}, 1, scratch)
    contenders = {
        "trackeval": [
            ours("import", folder / "new.json", *keys, "--out", "new"),
            ours("gate", "new", "--baseline", folder / "old", "--policy", folder / "policy.yaml"),
        ]
    }
    if with_peer:
        contenders["script"] = [
            [sys.executable, PEERS / "coco.py", folder / "truth.json", folder / "new.json"]
        ]
    timings = race(contenders, rounds, scratch)
    print(f"  at most {timings['trackeval'].largest / 1e6:,.0f} MB")
    if with_peer:
        report(timings, timings["trackeval"].json()["checks"][0]["candidate"])


def coco_masks(_: Path, scratch: Path, rounds: int) -> None:
    write_scene(scratch, 5000, with_mask)
    truth, results = scratch / "truth.json", scratch / "new.json"
    contenders = {
        "trackeval": [
            ours("import", results, "task=instance-segmentation", f"data.source={truth}")
        ],
        "script": [[sys.executable, PEERS / "coco.py", truth, results, "segm"]],
    }
    timings = race(contenders, rounds, scratch)
    report(timings, timings["trackeval"].json()["metrics"]["map"])


def model(
    scratch: Path,
    rounds: int,
    name: str,
    checkpoint: str | Path,
    data: Path,
    metric: str,
    *keys: str,
) -> None:
    """A checkpoint that is no path is on the Hub."""
    reference = checkpoint if isinstance(checkpoint, Path) else f"hf://{checkpoint}"
    contenders = {
        "trackeval": [ours("run", "track=none", "--checkpoint", reference, "--data", data, *keys)],
        "script": [[sys.executable, PEERS / f"{name}.py", checkpoint, data]],
    }
    timings = race(contenders, rounds, scratch)
    report(timings, timings["trackeval"].json()["metrics"][metric])


def perplexity(tasks: Path, scratch: Path, rounds: int) -> None:
    (text := scratch / "a.txt").write_text((tasks / "wikitext2/wiki.test.raw").read_text()[:50_000])
    model(scratch, rounds, "perplexity", "distilbert/distilgpt2", text, "perplexity")


def entities(tasks: Path, scratch: Path, rounds: int) -> None:
    sentences = tasks / "conll2003/sentences.jsonl"
    model(scratch, rounds, "entities", "dslim/bert-base-NER", sentences, "f1")


def detection(tasks: Path, scratch: Path, rounds: int) -> None:
    truth, size = (
        tasks / "coco/instances-first24.json",
        "data.preprocess={size: 480, max_size: 800}",
    )
    keys = (size, f"data.images={tasks}/coco/val2017")
    model(scratch, rounds, "detection", "facebook/detr-resnet-50", truth, "map", *keys)


def masks(tasks: Path, scratch: Path, rounds: int) -> None:
    """An untrained Mask R-CNN on 24 photos of COCO's, which costs what a trained one does."""
    import torch
    from torchvision.models.detection import maskrcnn_resnet50_fpn

    torch.manual_seed(0)
    untrained = maskrcnn_resnet50_fpn(weights_backbone=None, num_classes=91)
    torch.optim.swa_utils.update_bn([torch.randn(2, 3, 128, 128)], untrained.backbone)
    torch.save(untrained.state_dict(), weights := scratch / "maskrcnn.pt")
    truth = tasks / "coco/instances-first24.json"
    keys = (
        "task=instance-segmentation",
        "load.architecture=torchvision:maskrcnn_resnet50_fpn",
        "load.args={min_size: 320, rpn_post_nms_top_n_test: 100, box_score_thresh: 0, "
        "box_detections_per_img: 20}",
        f"data.images={tasks}/coco/val2017",
    )
    model(scratch, rounds, "masks", weights, truth, "map", *keys)


def keypoints(tasks: Path, scratch: Path, rounds: int) -> None:
    """An untrained model of ViTPose-S's size on 81 photos' people, with keypoints made up."""
    import torch
    import transformers

    torch.manual_seed(0)
    small = transformers.VitPoseBackboneConfig(hidden_size=384, out_indices=[12])
    config = transformers.VitPoseConfig(backbone_config=small, num_labels=17)
    transformers.VitPoseForPoseEstimation(config).save_pretrained(folder := scratch / "vitpose")
    transformers.VitPoseImageProcessor().save_pretrained(folder)
    truth, random = (
        json.loads((tasks / "coco/instances.json").read_text()),
        np.random.default_rng(0),
    )
    truth["annotations"] = [each for each in truth["annotations"] if each["category_id"] == 1]
    for each in truth["annotations"]:
        points = each["bbox"][:2] + random.random((17, 2)) * each["bbox"][2:]
        each |= {"keypoints": np.insert(points, 2, 2, axis=1).ravel().tolist(), "num_keypoints": 17}
    (scratch / "val2017").symlink_to(tasks / "coco/val2017")
    (source := scratch / "person_keypoints_val2017.json").write_text(json.dumps(truth))
    model(scratch, rounds, "keypoints", folder, source, "map", f"data.sigmas={[0.5] * 17}")


def segmentation(tasks: Path, scratch: Path, rounds: int) -> None:
    """An untrained model, which costs the same, on ten copies of CamVid's 20 frames."""
    import torch
    from torchvision.models.segmentation import lraspp_mobilenet_v3_large
    from torchvision.transforms.functional import to_tensor

    source, folder, weights = tasks / "camvid", scratch / "camvid", scratch / "lraspp.pt"
    for kind in ("images", "masks"):
        (folder / kind).mkdir(parents=True)
    for image, copy in itertools.product((source / "images").iterdir(), range(10)):
        # What follows an image's end changes its hash, so no cache takes one copy for another.
        (folder / f"images/{copy}-{image.name}").write_bytes(image.read_bytes() + bytes([copy]))
        shutil.copyfile(
            source / f"masks/{image.stem}.png", folder / f"masks/{copy}-{image.stem}.png"
        )
    torch.manual_seed(0)
    untrained = lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=11)
    frames = [to_tensor(Image.open(path)) for path in sorted((source / "images").iterdir())[::5]]
    # Without batch norm's statistics, every pixel would get the same class.
    torch.optim.swa_utils.update_bn([(torch.stack(frames) - 0.5) / 0.25], untrained)
    torch.save(untrained.state_dict(), weights)
    keys = (
        "task=segmentation",
        "load.architecture=torchvision:lraspp_mobilenet_v3_large",
        f"data.classes={source}/classes.txt",
        f"data.masks={folder}/masks",
        "data.ignore=11",
        "data.preprocess={resize: none, mean: 0.5, std: 0.25}",
    )
    model(scratch, rounds, "segmentation", weights, folder / "images", "miou", *keys)


def similarity(tasks: Path, scratch: Path, rounds: int) -> None:
    encoder, pairs = "sentence-transformers/all-MiniLM-L6-v2", tasks / "stsb/test.csv"
    model(scratch, rounds, "similarity", encoder, pairs, "spearman")


def multi_label(tasks: Path, scratch: Path, rounds: int) -> None:
    prepare(tasks, scratch, with_heads=True)
    model(scratch, rounds, "multi_label", scratch / "head-a", scratch / "emotions.csv", "f1_micro")


def whisper(tasks: Path, scratch: Path, rounds: int, name: str = "openai/whisper-tiny") -> None:
    clips, keys = tasks.parent / "more-tasks/librispeech-clips", ("data.normalize=english",)
    model(scratch, rounds, "speech", name, clips, "wer", "data.language=en", *keys)


def wav2vec2(tasks: Path, scratch: Path, rounds: int) -> None:
    whisper(tasks, scratch, rounds, "facebook/wav2vec2-base-960h")


def reranking(tasks: Path, scratch: Path, rounds: int) -> None:
    """SciFact's first 30 queries, each with its relevant abstracts and ten others."""
    folder = tasks.parent / "scifact-1k"
    queries, documents = (
        {row["_id"]: row["text"] for row in map(json.loads, (folder / name).open())}
        for name in ("queries.jsonl", "corpus.jsonl")
    )
    relevant: dict[str, list[str]] = {}
    for query, document, _ in map(str.split, list((folder / "qrels/test.tsv").open())[1:]):
        relevant.setdefault(query, []).append(documents[document])
    first = [line.split() for line in (folder / "reference/all-MiniLM-L6-v2.top100.run").open()]
    with (rows := scratch / "rows.jsonl").open("w") as file:
        for query, positives in list(relevant.items())[:30]:
            found = (documents[cells[2]] for cells in first if cells[0] == query)
            others = [text for text in found if text not in positives][:10]
            row = {"query": queries[query], "positive": positives, "negative": others}
            print(json.dumps(row), file=file)
    model(scratch, rounds, "reranking", "cross-encoder/ms-marco-MiniLM-L6-v2", rows, "ndcg_at_10")


def report(timings: dict[str, Timing], value: float) -> None:
    own, peer = timings["trackeval"], timings["script"]
    print(f"  time {own.time / peer.time:.2f} of the script's")
    print(f"  memory {own.largest / peer.largest:.2f} of the script's {peer.largest / 1e6:,.0f} MB")
    print(f"  result {value:.6f}, the script's {float(peer.outputs[-1].split()[-1]):.6f}")


CASES = {
    "coco": lambda _, scratch, rounds: coco(scratch, rounds, 5000, with_peer=True),
    "coco-large": lambda _, scratch, rounds: coco(scratch, rounds, 50_000, with_peer=False),
    "coco-masks": coco_masks,
    "masks": masks,
    "keypoints": keypoints,
    **{
        case.__name__: case
        for case in (perplexity, entities, detection, segmentation, similarity, multi_label)
    },
    **{case.__name__: case for case in (whisper, wav2vec2, reranking)},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for case in options.cases:
        print(case, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            CASES[case](options.data.absolute() / "tasks", Path(scratch), options.rounds)


if __name__ == "__main__":
    main()
