"""Time and memory against the number of samples, and each process's weights against the layout.

python -m benchmarks.scale [stream] [folder] [embedded] [layouts]
"""

import argparse
import io
import json
import os
import tarfile
import tempfile
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.timing import ours, race

CODE = """
import torch

def build():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 10))

def stream():
    while True:
        yield from zip(torch.randn(1000, 48), torch.randint(10, (1000,)).tolist())

def measure(step):
    \"\"\"Each process notes its memory that no file backs, and the most that it has ever had.\"\"\"
    import os, pathlib
    lines = dict(line.split(":", 1) for line in open("/proc/self/status"))
    pathlib.Path(f"rank-{os.environ.get('RANK', 0)}").write_text(lines["RssAnon"] + lines["VmHWM"])
"""
SIZES = (100_000, 1_000_000)
EMBEDDED_SIZES = (1_000, 10_000)
LAYOUTS = ((1, 1, 1), (2, 2, 1), (2, 1, 2), (4, 2, 2), (8, 2, 2))


def growth(scratch: Path, settings: dict[int, list[str]], rounds: int) -> None:
    import torch

    exec(CODE, names := {})
    torch.save(names["build"]().state_dict(), scratch / "small.pt")
    run = ours(
        "run", "--checkpoint", scratch / "small.pt", f"load.architecture={scratch}/code.py:build"
    )
    contenders = {
        f"{size:,}": [[*run, "evaluate.batch_size=256", *settings[size]]] for size in SIZES
    }
    small, large = race(contenders, rounds, scratch).values()
    assert (small.json()["samples"], large.json()["samples"]) == SIZES
    assert large.json()["trackers"]["mlflow"]["synced"]
    print(
        f"  {large.time / small.time:.2f}x the time, {large.memory / small.memory:.2f}x the memory"
    )
    peaks = f"{small.largest / 1e6:,.0f} and {large.largest / 1e6:,.0f} MB"
    print(f"  the evaluating process's own peak: {peaks}, {large.largest / small.largest:.2f}x")


def stream(scratch: Path, rounds: int) -> None:
    source = ["task=classification", f"data.source={scratch}/code.py:stream"]
    growth(scratch, {size: [*source, f"data.limit={size}"] for size in SIZES}, rounds)


def folder(scratch: Path, rounds: int) -> None:
    """Class folders of hard links to a hundred 4x4 images."""
    pixels = np.random.default_rng(0).integers(256, size=(100, 4, 4, 3), dtype=np.uint8)
    for number, image in enumerate(pixels):
        Image.fromarray(image).save(scratch / f"{number}.bmp")
    for size in SIZES:
        for label in range(10):
            (scratch / f"{size}/{label}").mkdir(parents=True)
        for row in range(size):
            os.link(f"{scratch}/{row % 100}.bmp", f"{scratch}/{size}/{row % 10}/{row:07d}.bmp")
    plain = "data.preprocess={resize: none, mean: 0, std: 1}"
    growth(scratch, {size: [f"data.source={scratch}/{size}", plain] for size in SIZES}, rounds)


def embedded(scratch: Path, rounds: int) -> None:
    """Photo-sized images inside one Parquet, Arrow or tar file, and ten times as many."""
    import torch

    exec(CODE, names := {})
    torch.save(names["build"]().state_dict(), scratch / "small.pt")
    run = ours("run", "--checkpoint", scratch / "small.pt", "track=none")
    run += [f"load.architecture={scratch}/code.py:build", "data.preprocess={size: 4}"]
    for suffix in ("parquet", "arrow", "tar"):
        paths = [scratch / f"{size}.{suffix}" for size in EMBEDDED_SIZES]
        for path in paths:
            write_shard(path, int(path.stem))
        contenders = {path.name: [[*run, "--data", path]] for path in paths}
        small, large = race(contenders, rounds, scratch).values()
        assert (small.json()["samples"], large.json()["samples"]) == EMBEDDED_SIZES
        sizes = " and ".join(f"{path.stat().st_size / 1e6:,.0f}" for path in paths)
        peaks = f"{small.largest / 1e6:,.0f} and {large.largest / 1e6:,.0f}"
        print(f"  {sizes} MB of images: peaks of {peaks} MB, {large.largest / small.largest:.2f}x")
        for path in paths:
            path.unlink()


def write_shard(path: Path, samples: int) -> None:
    """In groups of 100 rows, as `datasets` writes images. Each file has about 100 kB."""
    noise = np.random.default_rng(0).integers(256, size=(400, 400, 3), dtype=np.uint8)
    Image.fromarray(noise).save(jpeg := io.BytesIO(), "JPEG")
    groups = (
        [{"image": jpeg.getvalue() + b"%d" % n, "label": n % 10} for n in range(start, start + 100)]
        for start in range(0, samples, 100)
    )
    if path.suffix == ".tar":
        with tarfile.open(path, "w") as archive:
            for number, row in enumerate(chain.from_iterable(groups)):
                for field, content in (("jpg", row["image"]), ("cls", b"%d" % row["label"])):
                    member = tarfile.TarInfo(f"{number}.{field}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
        return
    schema = pa.schema({"image": pa.binary(), "label": pa.int64()})
    open_writer = pq.ParquetWriter if path.suffix == ".parquet" else pa.ipc.new_stream
    with open_writer(path, schema) as writer:
        for rows in groups:
            writer.write_table(pa.Table.from_pylist(rows, schema))


def layouts(scratch: Path, _rounds: int, photos: Path) -> None:
    """Google's ViT-B on a few photos."""
    import trackeval

    run = ours(
        "run", "--checkpoint", "hf://google/vit-base-patch16-224", "--data", photos, "track=none"
    )
    run += [
        "data.limit=7",
        "evaluate.batch_size=4",
        f"evaluate.callbacks={scratch}/code.py:measure",
    ]
    alone = None
    for layout in LAYOUTS:
        parallel = json.dumps(dict(zip(("processes", "tensor", "pipeline"), layout, strict=True)))
        timing = race({parallel: [[*run, f"evaluate.parallel={parallel}"]]}, 1, scratch)[parallel]
        model, records = timing.json()["model"], trackeval.open_run(timing.json()["path"]).records()
        alone = alone or records
        held = max(model.get("bytes_held", [model["bytes"]]))
        notes = [path.read_text().split()[::2] for path in timing.folder.glob("rank-*")]
        private, peak = (max(map(int, each)) * 1024 for each in zip(*notes, strict=True))
        apart = np.abs(records["loss"].to_numpy() - alone["loss"].to_numpy()).max()
        print(
            f"    the largest process: {held / 1e6:.0f} MB of weights, "
            f"{private / 1e6:.0f} MB private, {peak / 1e6:.0f} MB at its peak; "
            "the same predictions: "
            f"{records['prediction'].equals(alone['prediction'])}, losses within {apart:.1e}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["stream", "folder"])
    parser.add_argument("--photos", type=lambda path: Path(path).resolve(), help="for `layouts`")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    cases = {"stream": stream, "folder": folder, "embedded": embedded}
    cases["layouts"] = lambda *given: layouts(*given, options.photos)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "code.py").write_text(CODE)
        for name in options.cases:
            print(name, flush=True)
            cases[name](Path(scratch), options.rounds)


if __name__ == "__main__":
    main()
