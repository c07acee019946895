"""trackeval beside the script that it replaces: median ratios, peak memory and agreement.

python -m benchmarks.speed --data REFERENCE_DATA --validate timm/validate.py [CASE...]

Whole processes are timed, ours with the embedded MLflow store on and made afresh each time.
"""

import argparse
import gzip
import json
import shlex
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import trackeval
from benchmarks.timing import Command, Timing, ours, race
from tests.kit.project import FASHION_CLASSES, PIPELINES

PEERS = Path(__file__).parent / "peers"
FASHION = Path("/usr/share/datasets/fashion-mnist")
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
VIT = "vit_base_patch16_224"


def photos(options: argparse.Namespace, count: int) -> Path:
    """The 200 shared photos, copied as often as needed.

    Each copy has a comment of its own, so that no cache can take it for another.
    """
    source, folder = options.data / "imagenet-200/images", options.scratch / f"photos-{count}"
    for path in () if folder.exists() else source.glob("*/*"):
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        content = path.read_bytes()
        for copy in range(count // 200):
            comment = b"\xff\xfe\x00\x06" + copy.to_bytes(4)
            file = folder / path.parent.name / f"{copy}-{path.name}"
            file.write_bytes(content[:2] + comment + content[2:])
    return folder


def predictions(shown: dict) -> dict[str, int]:
    records = trackeval.open_run(shown["path"]).records()
    return dict(zip(records["id"].to_pylist(), records["prediction"].to_pylist(), strict=True))


def ratios(timings: dict[str, Timing]) -> None:
    own = timings["ours"]
    for name, peer in timings.items():
        if peer is not own:
            speed, memory = peer.time / own.time, own.memory / peer.memory
            print(f"  against {name}: {speed:.2f}x the speed, {memory:.2f}x the memory")


def validate(options: argparse.Namespace, images: Path, *flags: object) -> Command:
    classes = options.data / "imagenet-200/classes.txt"
    common = ["--device", options.device, "--use-train-size", "--class-map", classes]
    return [sys.executable, options.validate, "--data-dir", images, *common, *flags]


def against_timm(
    options: argparse.Namespace, run: list, peers: dict[str, list], count: int
) -> None:
    images = photos(options, count)
    run = ["run", f"evaluate.device={options.device}", *run]
    contenders = {"ours": [ours(*run, "--data", images)]}
    contenders |= {name: [validate(options, images, *flags)] for name, flags in peers.items()}
    ratios(timings := race(contenders, options.rounds, options.scratch))

    shown, theirs = (
        timings["ours"].json(),
        timings["timm tuned"].outputs[0].partition("--result")[2],
    )
    plain = ours(*run, "--data", photos(options, 200), "evaluate.optimize=off", "track=none")
    expected = predictions(
        race({"plain, 200 photos": [plain]}, 1, options.scratch).popitem()[1].json()
    )
    same = sum(
        expected[f"{name.partition('/')[0]}/0-{name.partition('-')[2]}"] == found
        for name, found in predictions(shown).items()
    )
    print(f"  {shown['fast_path']}; the loop took {shown['seconds']:.1f} s")
    print(f"  {same} of {shown['samples']} predictions are the plain model's")
    print(f"  top-1: ours {shown['metrics']['accuracy']:.1%}, timm {json.loads(theirs)['top1']}%")


def resnet(name: str, options: argparse.Namespace) -> None:
    model = ["--model", f"{name}.a1_in1k"]
    peers = {"timm tuned": [*model, *shlex.split(options.tuned)], "timm's defaults": model}
    against_timm(options, ["--checkpoint", f"hf://timm/{name}.a1_in1k"], peers, options.photos)


def vit(options: argparse.Namespace) -> None:
    """Both get Google's weights, under timm's names."""
    import torch
    from transformers import ViTForImageClassification

    source = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    embeddings, weights = source.vit.embeddings, {}
    parts = {"patch_embed.proj": embeddings.patch_embeddings.projection}
    parts |= {"norm": source.vit.layernorm, "head": source.classifier}
    for number, layer in enumerate(source.vit.layers):
        block, attention = f"blocks.{number}", layer.attention
        parts |= {f"{block}.norm1": layer.layernorm_before, f"{block}.norm2": layer.layernorm_after}
        parts |= {f"{block}.attn.proj": attention.o_proj, f"{block}.mlp": layer.mlp}
        for kind in ("weight", "bias"):
            three = (attention.q_proj, attention.k_proj, attention.v_proj)
            weights[f"{block}.attn.qkv.{kind}"] = torch.cat([getattr(p, kind).data for p in three])
    for prefix, part in parts.items():
        weights |= part.state_dict(prefix=f"{prefix}.")
    weights |= {
        "cls_token": embeddings.cls_token.data,
        "pos_embed": embeddings.position_embeddings.data,
    }
    torch.save(weights, file := options.scratch / "vit.pt")

    peers = {"timm tuned": ["--model", VIT, "--checkpoint", file, *shlex.split(options.tuned_vit)]}
    against_timm(options, ["--checkpoint", file, f"load.architecture=timm:{VIT}"], peers, 200)


def scifact(options: argparse.Namespace) -> None:
    folder = options.data / "scifact-1k"
    contenders = {
        "ours": [ours("run", PIPELINES / "beir.yaml", "--data", folder)],
        "sentence-transformers": [[sys.executable, PEERS / "sentence_search.py", MINILM, folder]],
    }
    ratios(timings := race(contenders, options.rounds, options.scratch))
    shown, theirs = (timing.json() for timing in timings.values())
    print(f"  {shown['fast_path']}; the loop took {shown['seconds']:.1f} s")
    print(f"  nDCG@10: ours {shown['metrics']['ndcg_at_10']:.6f}, theirs {theirs['ndcg']:.6f}")
    queries = trackeval.open_run(shown["path"]).records().to_pylist()
    same = sum(query["top"] == theirs["top"][query["id"]] for query in queries)
    print(f"  {same} of {len(queries)} queries have the peer's ten best documents, in its order")


def sst2(options: argparse.Namespace) -> None:
    table = options.data / "sst2/dev.tsv"
    contenders = {
        "ours": [ours("run", PIPELINES / "sst2.yaml", "--data", table)],
        "a padded loop": [[sys.executable, PEERS / "padded_loop.py", DISTILBERT, table]],
    }
    ratios(timings := race(contenders, options.rounds, options.scratch))
    shown, theirs = (timing.json() for timing in timings.values())
    same = sum(theirs[int(row)] == found for row, found in predictions(shown).items())
    print(f"  {shown['fast_path']}; the loop took {shown['seconds']:.1f} s")
    print(f"  {same} of {len(theirs)} predictions are the loop's")


def sweep(options: argparse.Namespace) -> None:
    """Twelve checkpoints: a published one, with more and more noise added."""
    import torch

    images, checkpoints = options.scratch / "fashion", []
    pixels = gzip.decompress((FASHION / "t10k-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((FASHION / "t10k-labels-idx1-ubyte.gz").read_bytes())[8:]
    for row, image in enumerate(np.frombuffer(pixels, np.uint8).reshape(-1, 28, 28)):
        (folder := images / FASHION_CLASSES[labels[row]]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{row:05d}.png")
    best = torch.load(options.data / "fashion-mnist/FashionMNIST_leakyrelu.tar", "cpu")
    torch.manual_seed(0)
    for epoch in range(12):
        noisy = {name: t + 0.004 * (11 - epoch) * torch.randn_like(t) for name, t in best.items()}
        checkpoints.append(options.scratch / f"epoch_{epoch}.pt")
        torch.save(noisy, checkpoints[-1])

    contenders = {
        "ours": [ours("sweep", PIPELINES / "fashion.yaml", *checkpoints, f"data.source={images}")],
        "twelve scripts": [
            [sys.executable, PEERS / "loader_loop.py", images, c] for c in checkpoints
        ],
    }
    ratios(timings := race(contenders, options.rounds, options.scratch))
    runs, theirs = timings["ours"].json()["runs"], timings["twelve scripts"].outputs
    same = sum(  # The script goes through the files in sorted order.
        [found for _, found in sorted(predictions(run).items())] == json.loads(printed)
        for run, printed in zip(runs, theirs, strict=True)
    )
    synced = sum(run["trackers"]["mlflow"]["synced"] for run in runs)
    print(f"  {same} of 12 runs have the script's every prediction; {synced} are synced to MLflow")


def gpu_sweep(options: argparse.Namespace) -> None:
    """Eight ResNet-50 checkpoints. It is not among the default cases."""
    import timm
    import torch

    weights, files = timm.create_model("resnet50.a1_in1k", pretrained=True).state_dict(), []
    for epoch in range(8):
        files.append(options.scratch / f"resnet_{epoch}.pt")
        torch.save(weights | {"fc.bias": weights["fc.bias"] + epoch}, files[-1])
    images, flags = photos(options, options.photos), shlex.split(options.tuned)
    settings = {"load": {"architecture": "timm:resnet50.a1_in1k"}, "data": {"source": str(images)}}
    (pipeline := options.scratch / "resnet.yaml").write_text(json.dumps(settings))
    model = ["--model", "resnet50.a1_in1k", *flags, "--checkpoint"]
    contenders = {
        "ours": [ours("sweep", pipeline, *files, f"evaluate.device={options.device}")],
        "timm tuned": [validate(options, images, *model, file) for file in files],
    }
    ratios(race(contenders, options.rounds, options.scratch))


def tracking(options: argparse.Namespace) -> None:
    run = ours("run", "--checkpoint", "hf://timm/resnet50.a1_in1k", "--data", photos(options, 1000))
    on, off = race(
        {"on": [run], "off": [[*run, "track=none"]]}, options.rounds, options.scratch
    ).values()
    print(f"  tracking adds {on.time / off.time - 1:.1%}")


CASES = {
    "resnet18": partial(resnet, "resnet18"),
    "resnet50": partial(resnet, "resnet50"),
    **{case.__name__: case for case in (vit, scifact, sst2, sweep, tracking, gpu_sweep)},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES)[:-1], help=", ".join(CASES))
    parser.add_argument("--data", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--validate", type=lambda path: Path(path).resolve(), help="timm's script")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--photos", type=int, default=1000, help="a multiple of 200")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tuned", default="-b 8 --channels-last -j 1 --torchscript")
    parser.add_argument("--tuned-vit", default="-b 8 -j 1", help="and those for ViT-B")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.scratch = Path(scratch)
        for name in options.cases:
            print(name, flush=True)
            CASES[name](options)


if __name__ == "__main__":
    main()
