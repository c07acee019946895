"""A project small enough to score by hand: a model that names an image's strongest colour."""

import contextlib
import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from typer.testing import CliRunner

import trackeval
from tests.kit import warm
from trackeval.cli.app import app

PROGRAM = typer.main.get_command(app)
PIPELINES = Path(__file__).parents[2] / "pipelines"
FASHION_CLASSES = (
    *("t-shirt", "trouser", "pullover", "dress", "coat"),
    *("sandal", "shirt", "sneaker", "bag", "ankle-boot"),
)
COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}

NET = """
import os, time
import torch

class Net(torch.nn.Module):
    def __init__(self, hold_after=None):
        super().__init__()
        self.head = torch.nn.Linear(3, 3)
        self.calls, self.hold_after = 0, hold_after

    def forward(self, images):
        self.calls += 1
        while self.hold_after and self.calls > self.hold_after + 1 and not os.path.exists("go"):
            time.sleep(0.05)
        return self.head(images.mean((2, 3)))
"""
LINEAR = """
from torch import nn

def build(**arguments):
    return nn.Sequential(nn.Flatten(), nn.Linear(3, {outputs}))
"""
PIPELINE = """\
load:
  checkpoint: model.pt
  architecture: net.py:Net
data:
  source: val
  classes: [red, green, blue]
  preprocess: {resize: none, mean: 0, std: 1}
track: none
"""


def weights(scale=2.0, prefix=""):
    import torch

    return {f"{prefix}head.weight": torch.eye(3) * scale, f"{prefix}head.bias": torch.zeros(3)}


def whole_module():
    """The small project's model, made of torch's own classes."""
    from torch import nn

    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3))
    model[2].load_state_dict({name[5:]: value for name, value in weights().items()})
    return model.eval()


def paint(path, colour, size=(4, 4)):
    """A PNG file holds its name, so that files of one colour are no duplicates."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (name := PngInfo()).add_text("name", ascii(path.name))
    Image.new("RGB", size, COLOURS.get(colour, colour)).save(path, pnginfo=name)


def write_linear_model(path, outputs, classes=None):
    """Save a model for images of one pixel, and return its `load.architecture`."""
    import torch

    code = Path(path).with_name("linear.py")
    code.write_text(LINEAR.format(outputs=outputs))
    state = torch.nn.Linear(3, outputs).state_dict(prefix="1.")
    torch.save({"state_dict": state, "classes": classes}, path)
    return f"{code}:build"


class Project:
    """Ten images, of which the model gets nine: `red/odd.png` is blue."""

    def __init__(self, root):
        self.root, self.pipeline = root, root / "colours.yaml"
        (root / "net.py").write_text(NET)
        self.pipeline.write_text(PIPELINE)
        self.save(weights())
        for colour in COLOURS:
            for number in range(3):
                paint(root / "val" / colour / f"{number}.png", colour)
        paint(root / "val/red/odd.png", "blue")

    def save(self, content, name="model.pt", **options):
        import torch

        torch.save(content, self.root / name, **options)
        return self.root / name

    def run(self, *overrides, **options):
        return trackeval.run(self.pipeline, overrides, **options)


def manifest_of(run):
    return json.loads((run.path / "run.json").read_text())


def used(run):
    return {guess["name"]: guess["value"] for guess in run.to_dict()["guesses"]}


@contextlib.contextmanager
def wrong_usage(message):
    """Expect the error that makes a command exit with 2."""
    with pytest.raises(trackeval.TrackevalError, match=message) as caught:
        yield
    assert caught.value.exit_code == 2


def invoke(*arguments, charset="utf-8"):
    """Run a command in this process, and return its `exit_code`, `stdout`, `stderr` and `output`.

    `CliRunner.invoke` would build all the commands anew, which takes longer than most gates.
    """
    with CliRunner(charset=charset).isolation() as streams:
        try:
            PROGRAM.main(list(map(str, arguments)), prog_name="trackeval")
        except SystemExit as stop:
            code = stop.code or 0
        sys.stdout.flush()
        sys.stderr.flush()
        out, err, both = (
            each.getvalue().decode(charset, "replace").replace("\r\n", "\n") for each in streams
        )
    return SimpleNamespace(exit_code=code, stdout=out, stderr=err, output=both)


def cli(*arguments, code=0):
    """Run a command in this process, and check its exit code. With no `code`, any verdict does."""
    result = invoke(*arguments)
    assert result.exit_code in ((0, 3, 4) if code is None else (code,)), result.output
    return result


def cli_json(*arguments, code=0):
    return json.loads(cli(*arguments, "--json", code=code).stdout)


def start(*arguments):
    """Start a command as a process of its own, which need not import the libraries."""
    return warm.start([sys.executable, "-m", "trackeval", *arguments])


def spawn(*arguments, **options):
    """Start a command in a new Python, as a user does."""
    command = [sys.executable, "-m", "trackeval", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **(pipes | options))


def journal_steps(folder):
    path = Path(folder, "journal.jsonl")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [event for event in map(json.loads, lines) if event["event"] == "step"]


def empty_machine(monkeypatch):
    """Continue in an empty working folder, with nothing cached."""
    folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
    monkeypatch.setenv("TRACKEVAL_CACHE", str(folder / ".cache"))
    monkeypatch.chdir(folder)


def imported(name, rows, header="id,label,prediction", *overrides):
    """A run made from a table of predictions."""
    with Path(f"{name}.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    cli("import", f"{name}.csv", "--out", name, *overrides)
    return trackeval.open_run(name)


def paired_runs(fixed, broken, samples):
    """Runs `old` and `new` on two classes that differ on exactly so many samples."""
    right = {"old": range(fixed, samples), "new": {*range(fixed), *range(fixed + broken, samples)}}
    return [
        imported(name, [(n, n % 2, n % 2 if n in rows else 1 - n % 2) for n in range(samples)])
        for name, rows in right.items()
    ]


def write_policy(*checks, **others):
    Path("policy.yaml").write_text(json.dumps({"checks": checks, **others}))
    return "policy.yaml"


def modules_imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "trackeval", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
