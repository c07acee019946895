"""Detection's import and gate, perplexity and entities, each beside the usual script.

python -m benchmarks.tasks REFERENCE_DATA [coco coco-large perplexity entities] [--rounds 3]

Whole processes are timed, with no tracker on either side.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import Timing, ours, race

PEERS = Path(__file__).parent / "peers"


def write_scene(folder: Path, images: int) -> None:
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
            json.dumps([dict(zip(keys, row, strict=True)) for row in rows])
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


def model(scratch: Path, rounds: int, name: str, checkpoint: str, data: Path, metric: str) -> None:
    contenders = {
        "trackeval": [
            ours("run", "track=none", "--checkpoint", f"hf://{checkpoint}", "--data", data)
        ],
        "script": [[sys.executable, PEERS / f"{name}.py", checkpoint, data]],
    }
    timings = race(contenders, rounds, scratch)
    report(timings, timings["trackeval"].json()["metrics"][metric])


def report(timings: dict[str, Timing], value: float) -> None:
    own, peer = timings["trackeval"], timings["script"]
    print(f"  time {own.time / peer.time:.2f} of the script's")
    print(f"  memory {own.largest / peer.largest:.2f} of the script's {peer.largest / 1e6:,.0f} MB")
    print(f"  result {value:.6f}, the script's {float(peer.outputs[-1].split()[-1]):.6f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "cases", nargs="*", default=["coco", "coco-large", "perplexity", "entities"]
    )
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    tasks, rounds = options.data.absolute() / "tasks", options.rounds
    for case in options.cases:
        print(case, flush=True)
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            if case.startswith("coco"):
                coco(scratch, rounds, 5000 if case == "coco" else 50_000, case == "coco")
            elif case == "perplexity":
                (text := scratch / "a.txt").write_text(
                    (tasks / "wikitext2/wiki.test.raw").read_text()[:50_000]
                )
                model(scratch, rounds, case, "distilbert/distilgpt2", text, "perplexity")
            else:
                model(
                    scratch,
                    rounds,
                    case,
                    "dslim/bert-base-NER",
                    tasks / "conll2003/sentences.jsonl",
                    "f1",
                )


if __name__ == "__main__":
    main()
