"""trackeval beside the script that it replaces: median ratios, peak memory and agreement.

python -m benchmarks.speed --data REFERENCE_DATA --validate timm/validate.py [CASE...]

Whole processes are timed, ours with the embedded MLflow store on. The store and the caches are made
afresh each time, except for the next checkpoint. It ends with the table for docs/performance.md.
"""

import argparse
import compileall
import gzip
import itertools
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

import trackeval
from benchmarks.timing import Command, Timing, ours, race
from tests.kit.project import FASHION_CLASSES, PIPELINES

PEERS = Path(__file__).parent / "peers"
FASHION = Path("/usr/share/datasets/fashion-mnist")
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
COLD, NEXT = "ours", "the next checkpoint"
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


def add_rows(options: argparse.Namespace, work: str, timings: dict[str, Timing]) -> None:
    """One for each of our commands and each peer."""
    own = [name for name in timings if name in (COLD, NEXT)]
    for name, peer in itertools.product(own, (name for name in timings if name not in own)):
        mine, theirs = timings[name], timings[peer]
        cells = [
            work if name == COLD else f"{work}, {NEXT}",
            f"{mine.time:.1f} s",
            f"{peer}, {theirs.time:.1f} s",
            f"{theirs.time / mine.time:.2f}",
            f"{mine.memory / theirs.memory:.2f}",
        ]
        options.rows.append(f"| {' | '.join(cells)} |")


def validate(options: argparse.Namespace, images: Path, *flags: object) -> Command:
    classes = options.data / "imagenet-200/classes.txt"
    common = ["--device", options.device, "--use-train-size", "--class-map", classes]
    return [sys.executable, options.validate, "--data-dir", images, *common, *flags]


def against_timm(
    options: argparse.Namespace,
    work: str,
    checkpoints: dict[str, list],
    peers: dict[str, list],
    count: int,
) -> None:
    """The peers get the last of the checkpoints."""
    images, run = photos(options, count), ["run", f"evaluate.device={options.device}"]
    contenders = {name: [ours(*run, *each, "--data", images)] for name, each in checkpoints.items()}
    contenders |= {name: [validate(options, images, *flags)] for name, flags in peers.items()}
    timings = race(contenders, options.rounds, options.scratch, warm=[NEXT])
    add_rows(options, f"{work}, {count:,} photos", timings)

    for name, each in checkpoints.items():
        shown, plain = timings[name].json(), ("evaluate.optimize=off", "track=none")
        command = ours(*run, *each, "--data", photos(options, 200), *plain)
        expected = predictions(race({"plain": [command]}, 1, options.scratch)["plain"].json())
        same = sum(
            expected[f"{image.partition('/')[0]}/0-{image.partition('-')[2]}"] == found
            for image, found in predictions(shown).items()
        )
        print(f"  {name}: {shown['fast_path']}; the loop took {shown['seconds']:.1f} s")
        print(f"  {same} of {shown['samples']} predictions are the plain model's")
    theirs = json.loads(timings["timm tuned"].outputs[0].partition("--result")[2])
    print(f"  top-1: ours {shown['metrics']['accuracy']:.1%}, timm {theirs['top1']}%")
    if NEXT in timings:
        print(f"  the tracker's process: {median(timings[NEXT].children_cpu):.2f} CPU seconds")


def resnet(depth: int, options: argparse.Namespace) -> None:
    """The next checkpoint is the published one with a little noise on every weight."""
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file, save_file

    name, folder = f"resnet{depth}.a1_in1k", Path(tempfile.mkdtemp(dir=options.scratch))
    shutil.copyfile(hf_hub_download(f"timm/{name}", "config.json"), folder / "config.json")
    weights = load_file(hf_hub_download(f"timm/{name}", "model.safetensors"))
    torch.manual_seed(0)
    for tensor in filter(torch.is_floating_point, weights.values()):
        tensor *= 1 + 0.02 * torch.randn_like(tensor)
    save_file(weights, folder / "model.safetensors")

    model = ["--model", name, "--checkpoint", folder / "model.safetensors"]
    peers = {"timm tuned": [*model, *shlex.split(options.tuned)], "timm's defaults": model}
    checkpoints = {COLD: ["--checkpoint", f"hf://timm/{name}"], NEXT: ["--checkpoint", folder]}
    against_timm(options, f"ResNet-{depth}", checkpoints, peers, options.photos)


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
    checkpoints = {COLD: ["--checkpoint", file, f"load.architecture=timm:{VIT}"]}
    against_timm(options, "ViT-B/16", checkpoints, peers, 200)


def scifact(options: argparse.Namespace) -> None:
    folder = options.data / "scifact-1k"
    contenders = {
        COLD: [ours("run", PIPELINES / "beir.yaml", "--data", folder)],
        "sentence-transformers": [[sys.executable, PEERS / "sentence_search.py", MINILM, folder]],
    }
    timings = race(contenders, options.rounds, options.scratch)
    add_rows(options, "MiniLM, 1,000 SciFact documents", timings)
    shown, theirs = (timing.json() for timing in timings.values())
    print(f"  {shown['fast_path']}; the loop took {shown['seconds']:.1f} s")
    print(f"  nDCG@10: ours {shown['metrics']['ndcg_at_10']:.6f}, theirs {theirs['ndcg']:.6f}")
    queries = trackeval.open_run(shown["path"]).records().to_pylist()
    same = sum(query["top"] == theirs["top"][query["id"]] for query in queries)
    print(f"  {same} of {len(queries)} queries have the peer's ten best documents, in its order")


def sst2(options: argparse.Namespace) -> None:
    table = options.data / "sst2/dev.tsv"
    contenders = {
        COLD: [ours("run", PIPELINES / "sst2.yaml", "--data", table)],
        "a padded loop": [[sys.executable, PEERS / "padded_loop.py", DISTILBERT, table]],
    }
    timings = race(contenders, options.rounds, options.scratch)
    add_rows(options, "DistilBERT, SST-2", timings)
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
        COLD: [ours("sweep", PIPELINES / "fashion.yaml", *checkpoints, f"data.source={images}")],
        "twelve scripts": [
            [sys.executable, PEERS / "loader_loop.py", images, c] for c in checkpoints
        ],
    }
    timings = race(contenders, options.rounds, options.scratch)
    add_rows(options, "a sweep of 12 perceptrons, Fashion-MNIST", timings)
    runs, theirs = timings[COLD].json()["runs"], timings["twelve scripts"].outputs
    same = sum(  # The script goes through the files in sorted order.
        [found for _, found in sorted(predictions(run).items())] == json.loads(printed)
        for run, printed in zip(runs, theirs, strict=True)
    )
    synced = sum(run["trackers"]["mlflow"]["synced"] for run in runs)
    print(f"  {same} of 12 runs have the script's every prediction; {synced} are synced to MLflow")


def release(options: argparse.Namespace) -> None:
    """ResNet-18 beside another revision of trackeval. It is not among the default cases."""
    (folder := options.scratch / "release").mkdir()
    archive = subprocess.check_output(["git", "archive", options.release, "trackeval"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    compileall.compile_dir(folder, quiet=1)
    images = photos(options, options.photos)
    run = ours("run", "--checkpoint", "hf://timm/resnet18.a1_in1k", "--data", images)
    contenders = {COLD: [run], options.release: [["env", f"PYTHONPATH={folder}", *run]]}
    timings = race(contenders, options.rounds, options.scratch)
    add_rows(options, f"ResNet-18, {options.photos:,} photos", timings)
    for name, timing in timings.items():
        loops = [json.loads(output)["seconds"] for output in timing.last_outputs]
        every = ", ".join(f"{seconds:.1f}" for seconds in loops)
        print(f"  {name}: the loop took {median(loops):.1f} s ({every})")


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
        COLD: [ours("sweep", pipeline, *files, f"evaluate.device={options.device}")],
        "timm tuned": [validate(options, images, *model, file) for file in files],
    }
    add_rows(options, "a sweep of 8 ResNet-50", race(contenders, options.rounds, options.scratch))


CASES = {
    "resnet18": partial(resnet, 18),
    "resnet50": partial(resnet, 50),
    **{case.__name__: case for case in (vit, scifact, sst2, sweep, gpu_sweep, release)},
}


def machine(device: str) -> str:
    import torch

    from trackeval.engine.latency import hardware
    from trackeval.recipes.job_model import JobRuntime

    versions = [f"{name} {version(name)}" for name in ("torch", "onnxruntime", "timm")]
    found = hardware(JobRuntime(torch.device(device)))
    processor = f"{found['cores']} cores of {found['cpu']}"
    return f"On {found['device']}, with {processor}; {', '.join(versions)}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES)[:-2], help=", ".join(CASES))
    parser.add_argument("--data", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--validate", type=lambda path: Path(path).resolve(), help="timm's script")
    parser.add_argument("--release", default="HEAD", help="the git revision for `release`")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--photos", type=int, default=1000, help="a multiple of 200")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tuned", default="-b 8 --channels-last -j 1 --torchscript")
    parser.add_argument("--tuned-vit", default="-b 8 -j 1", help="and those for ViT-B")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.scratch, options.rows = Path(scratch), []
        for name in options.cases:
            print(name, flush=True)
            CASES[name](options)
    print(
        "\n| Work | Ours | Peer | Speed | Memory |\n|---|---|---|---|---|", *options.rows, sep="\n"
    )
    print(f"\n{machine(options.device)}")


if __name__ == "__main__":
    main()
