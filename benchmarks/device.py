"""trackeval on a device beside careful scripts, with models and data that are made here.

python -m benchmarks.device [CASE...] [--device cuda] [--rounds 3]

Ours has the embedded MLflow store on, and cold caches except for the next checkpoint. Models are
in bf16 on a GPU and in fp32 on a CPU. It ends with the table for docs/performance.md.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import timm
import torch

from benchmarks import made
from benchmarks.speed import COLD, NEXT, PEERS, machine
from benchmarks.timing import Command, Timing, ours, race
from trackeval.engine.optimize.fast_path import FastPath
from trackeval.predict.runtime import Runtime

_SCRIPT = "a script"
_PEAK = (
    "import resource, subprocess, sys; subprocess.check_output(sys.argv[1:]); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class Bench:
    """The cases, each of which adds rows to the table."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch, self.rows = options, scratch, []
        on_gpu = options.device != "cpu"
        self.precision, self.dtype = ("bf16", torch.bfloat16) if on_gpu else ("fp32", torch.float32)

    def feeding(self) -> None:
        """The loop alone, with a model that costs nothing."""
        run = self._run(*made.free_model(self.scratch / "free"), "--data", self._photos())
        peer = self._peer("loading", "none", self._photos())
        timings = self._race({COLD: [run], NEXT: [run], _SCRIPT: [peer]})
        theirs = self.options.photos / _loop(timings[_SCRIPT])
        for name, words, target in ((COLD, "cold", 1), (NEXT, "cached", 4)):
            rate = self.options.photos / _loop(timings[name])
            work = f"no model, {self.options.photos:,} photos, {words}; the loop"
            self._row(
                work, f"{rate:,.0f} /s", f"a DataLoader, {theirs:,.0f} /s", rate / theirs, target
            )

    def resnet50(self) -> None:
        first, second = self._resnets(50)
        peer, name = self._peer("classification", second, self._photos()), "timm's loader"
        if script := self.options.validate:
            peer = [sys.executable, script, "--data-dir", self._photos(), "--use-train-size"]
            peer += ["--model", "resnet50.a1_in1k", "--checkpoint", second / "model.safetensors"]
            peer += ["--device", self.options.device, *self.options.tuned.split()]
            peer, name = [*peer, "--model-dtype", str(self.dtype)[6:]], "timm tuned"
        runs = [self._run("--checkpoint", x, "--data", self._photos()) for x in (first, second)]
        timings = self._race({COLD: runs[:1], NEXT: runs[1:], _SCRIPT: [peer]})
        work = f"ResNet-50, {self.options.photos:,} photos"
        self._whole(work, timings, COLD, name, 1.2)
        self._whole(NEXT, timings, NEXT, name, 2.5)
        if not script:
            _print_results(timings, NEXT, "loss")

    def backend(self) -> None:
        """The next checkpoint's loop, beside its backend alone on one batch, over and over."""
        first, second = self._resnets(18)
        runs = [self._run("--checkpoint", x, "--data", self._photos()) for x in (first, second)]
        device, count = torch.device(self.options.device), self.options.photos
        model = timm.create_model("resnet18").to(device, self.dtype).eval()
        batch = torch.randn(32 if device.type == "cpu" else 128, 3, 224, 224, device=device)
        runtime = Runtime(device, self.precision, is_narrow=True)
        forward = partial(runtime.call, FastPath(device, self.precision, count).call, model, batch)
        forward()
        cold = race({COLD: runs[:1]}, 1, self.scratch)[COLD].folder
        loops, alone = [], []
        for _ in range(self.options.rounds):
            loops.append(count / _loop(race({NEXT: runs[1:]}, 1, cold, warm=[NEXT])[NEXT]))
            started, calls = time.perf_counter(), max(1, min(count, 1000) // len(batch))
            float(sum(forward().sum() for _ in range(calls)))
            alone.append(calls * len(batch) / (time.perf_counter() - started))
        work = f"ResNet-18, {count:,} photos, {NEXT}; the loop"
        own, theirs = median(loops), median(alone)
        self._row(work, f"{own:,.0f} /s", f"its backend, {theirs:,.0f} /s", own / theirs, 0.9)

    def perplexity(self) -> None:
        billions, tokens = self.options.billions, 512 * self.options.windows + 512
        model = made.language_model(
            self.scratch / "llama", self.dtype, billions, self.options.device
        )
        text = made.text(self.scratch / "long.txt", tokens)
        run = self._run("--checkpoint", model, "--data", text)
        work = f"a Llama of {billions:g} billion parameters, {tokens:,} tokens"
        self._beside_script(work, run, self._peer("perplexity", model, text), "perplexity")

    def detection(self) -> None:
        model, scenes = made.detector(self.scratch / "detr", self.dtype), self._scenes()
        run = self._run("--checkpoint", model, "--data", scenes / "boxes.json")
        work = f"DETR, {self.options.scenes:,} images"
        self._beside_script(work, run, self._peer("detection", model, scenes), "map")

    def segmentation(self) -> None:
        model, scenes = made.segmenter(self.scratch / "segformer", self.dtype), self._scenes()
        run = self._run("--checkpoint", model, "--data", scenes / "images")
        run.append(f"data.masks={scenes}/masks")
        work = f"SegFormer-B0, {self.options.scenes:,} images"
        self._beside_script(work, run, self._peer("segmentation", model, scenes), "miou")

    def memory(self) -> None:
        """The peak for a model in bf16, less that for a tiny one, which is the libraries'."""
        text = made.text(self.scratch / "short.txt", 64)
        tiny, large = (
            made.language_model(self.scratch / name, torch.bfloat16, billions, self.options.device)
            for name, billions in (("tiny", 0), ("large", self.options.billions))
        )
        size = _bytes(large) - _bytes(tiny)
        for count, target in ((1, 1.3), (2, 0.75)):
            settings = [f"evaluate.parallel={{processes: {count}, tensor: {count}}}", "track=none"]
            settings += ["evaluate.precision=bf16", "evaluate.device=cpu", "--data", text]
            least, most = (
                self._peak(ours("run", "--checkpoint", x, *settings)) for x in (tiny, large)
            )
            work = f"{_bytes(large) / 1e6:,.0f} MB of bf16, in {count} process(es) on the CPU"
            peaks = f"{most / 1e6:,.0f} MB", f"a tiny model, {least / 1e6:,.0f} MB"
            self._row(work, *peaks, (most - least) / size, f"at most {target}")

    def _peak(self, command: Command) -> int:
        done = subprocess.check_output([sys.executable, "-c", _PEAK, *command], cwd=self.scratch)
        return 1024 * int(done)

    def _run(self, *arguments: object) -> Command:
        """The scripts have one device, so we take no more."""
        settings = f"evaluate.device={self.options.device}", "evaluate.parallel.processes=1"
        return ours("run", *settings, *arguments)

    def _peer(self, case: str, model: object, data: Path) -> Command:
        script = PEERS / "batched.py"
        return [sys.executable, script, case, self.options.device, self.precision, model, data]

    def _race(self, contenders: dict[str, list[Command]]) -> dict[str, Timing]:
        return race(contenders, self.options.rounds, self.scratch, warm=[NEXT])

    def _photos(self) -> Path:
        if not (folder := self.scratch / "photos").exists():
            made.photos(folder, self.options.photos, self.options.real_photos)
        return folder

    def _scenes(self) -> Path:
        folder = self.scratch / "scenes"
        return folder if folder.exists() else made.scenes(folder, self.options.scenes)

    def _resnets(self, depth: int) -> list[Path]:
        return [made.resnet(self.scratch / f"{depth}-{n}", depth, self.dtype, n) for n in range(2)]

    def _beside_script(self, work: str, run: Command, peer: Command, metric: str) -> None:
        timings = self._race({COLD: [run], _SCRIPT: [peer]})
        self._whole(work, timings, COLD, _SCRIPT, 1)
        _print_results(timings, COLD, metric)

    def _whole(
        self, work: str, timings: dict[str, Timing], own: str, peer: str, target: float
    ) -> None:
        mine, theirs = timings[own].time, timings[_SCRIPT].time
        self._row(work, f"{mine:.1f} s", f"{peer}, {theirs:.1f} s", theirs / mine, target)

    def _row(self, work: str, own: str, peer: str, ratio: float, target: object) -> None:
        self.rows.append(f"| {work} | {own} | {peer} | {ratio:.2f} | {target} |")
        print(f"  {self.rows[-1]}", flush=True)


def _printed(output: str) -> dict:
    """The JSON at the end. pycocotools prints its own lines first."""
    return json.loads(output[output.index("{") :])


def _loop(timing: Timing) -> float:
    return median(_printed(output)["seconds"] for output in timing.last_outputs)


def _print_results(timings: dict[str, Timing], own: str, metric: str) -> None:
    found, theirs = timings[own].json()["metrics"][metric], _printed(timings[_SCRIPT].outputs[-1])
    print(f"  {metric}: ours {found:.6g}, the script's {theirs['result']:.6g}")
    loops = _loop(timings[own]), _loop(timings[_SCRIPT])
    print("  the loop: ours {:.1f} s, the script's {:.1f} s".format(*loops))


def _bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.glob("*.safetensors"))


def main() -> None:
    cases = ["feeding", "resnet50", "perplexity", "detection", "segmentation"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", default=cases, help=", ".join([*cases, "memory", "backend"])
    )
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--photos", type=int, default=10_000)
    parser.add_argument("--real-photos", type=Path, help="a folder of JPEG files to copy instead")
    parser.add_argument("--scenes", type=int, default=500, help="to detect in, and to segment")
    parser.add_argument("--billions", type=float, default=1, help="the language model's parameters")
    parser.add_argument("--windows", type=int, default=200, help="of 1,024 tokens")
    parser.add_argument("--validate", type=lambda path: Path(path).resolve(), help="timm's script")
    parser.add_argument(
        "--tuned", default="-b 256 --channels-last -j 12 --pin-mem", help="its flags"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        for name in options.cases:
            print(name, flush=True)
            getattr(bench, name)()
    print(
        "\n| Work | Ours | Beside | Ratio | Target |\n|---|---|---|---|---|", *bench.rows, sep="\n"
    )
    print(f"\n{machine(options.device)}")


if __name__ == "__main__":
    main()
