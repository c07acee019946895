"""Checkpoints as their writers leave them, and damaged ones."""

import argparse
import enum
import hashlib
import json
import math
import os
import pickle
import sys
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.kit.project import manifest_of, used, weights
from trackeval import TrackevalError

# Nine images at logits (2, 0, 0) for their own class, and one at 2 for another.
LOSS = math.log(math.exp(2) + 2) - 2 * 0.9


def assert_scores_right(run):
    assert run.metrics["accuracy"] == 0.9
    assert run.metrics["loss"] == pytest.approx(LOSS)


def digest(run):
    return run.to_dict()["model"]["digest"]


LAYOUTS = {
    "state_dict": lambda: {"state_dict": weights(), "epoch": 3, "best": torch.tensor([0.9])},
    "model": lambda: {"model": weights(), "optimizer": {"state": {"m": torch.ones(3)}}},
    "own key": lambda: {"my_net": weights(), "rng_state": torch.get_rng_state()},
    "nested": lambda: {"state": {"model_state_dict": weights()}},
    "ddp": lambda: weights(prefix="module."),
    "ddp and compile": lambda: weights(prefix="_orig_mod.module."),
    "wrapped submodule": lambda: {k.replace(".", "._orig_mod."): v for k, v in weights().items()},
    "attribute and loss": lambda: weights(prefix="net.") | {"criterion.weight": torch.ones(3)},
    "strided": lambda: {k: torch.stack([v, v], -1)[..., 0] for k, v in weights().items()},
    "parameters": lambda: {k: torch.nn.Parameter(v) for k, v in weights().items()},
    "extras": lambda: {
        "model": weights(),
        "args": argparse.Namespace(lr=0.1, out=Path("/x"), kinds={1, 2}),
        "numpy": np.random.get_state(),
        "epoch": np.int64(4),
        "criterion": torch.nn.CrossEntropyLoss(),
    },
}


@pytest.mark.parametrize(
    "options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}]
)
def test_every_layout_gives_the_same_score_and_digest(project, options):
    expected = digest(project.run())
    for name, layout in LAYOUTS.items():
        project.save(layout(), **options)
        run = project.run()
        assert_scores_right(run)
        assert digest(run) == expected, name


def test_safetensors_is_recognised_whatever_its_name(project):
    expected = digest(project.run())
    save_file(weights(prefix="module."), "model.pt")
    run = project.run()
    assert_scores_right(run)
    assert digest(run) == expected
    assert (used(run)["format"], used(run)["prefix removed"]) == ("safetensors", "module.")


def test_the_digest_covers_values_and_types_as_stored(project):
    digests = set()
    for content in (weights(), weights(2.5), {k: v.bfloat16() for k, v in weights().items()}):
        project.save(content)
        digests.add(digest(project.run()))
    assert len(digests) == 3


def test_an_absent_frameworks_classes_do_not_stop_the_load(project, monkeypatch):
    module = types.ModuleType("gone")
    module.Kind = enum.Enum("Kind", "a b", module="gone")
    module.Config = type("Config", (dict,), {"__module__": "gone"})
    module.History = type("History", (list,), {"__module__": "gone"})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "gone", module)
        extras = [module.Kind.a, module.Config(x=1), module.History([1, 2])]
        project.save({"model": weights(), "extras": extras})
    assert_scores_right(project.run())


@pytest.mark.parametrize("zipped", [True, False])
def test_no_code_from_a_checkpoint_runs(project, zipped):
    class Calls:
        def __init__(self, *call):
            self.call = call

        def __reduce__(self):
            return self.call

    inner = pickle.dumps(Calls(os.mkdir, ("inner",)))
    calls = [Calls(os.mkdir, ("made",)), Calls(exec, ("open('ran', 'w')",))]
    project.save({"model": weights(), "x": calls}, _use_new_zipfile_serialization=zipped)
    assert_scores_right(project.run())
    project.save({"model": weights(), "x": Calls(torch.storage._load_from_bytes, (inner,))})
    with pytest.raises(TrackevalError):
        project.run()
    assert not any(Path(name).exists() for name in ("made", "ran", "inner"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["module", "in a dict", "torchscript"])
def test_a_whole_module_needs_the_opt_in_and_runs_in_eval_mode(project, form):
    nn = torch.nn
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.9), nn.Linear(3, 3))
    model[3].load_state_dict({k[5:]: v for k, v in weights().items()})
    if form == "torchscript":
        torch.jit.script(model).save("model.pt")
    else:
        project.save(model if form == "module" else {"model": model, "epoch": 1})

    with pytest.raises(TrackevalError, match=r"load\.allow_pickle=true"):
        project.run()
    assert_scores_right(project.run("load.allow_pickle=true", "load.architecture=null"))


@pytest.mark.parametrize(
    "content",
    [
        lambda: {"state_dict": weights(), "state_dict_ema": weights(-1)},
        lambda: {
            "model": weights(),
            "model_ema": weights(-1, "module.") | {"n_averaged": torch.tensor(3)},
        },
        lambda: {"state_dict": weights(-1), "current_model_state": weights()},
        lambda: {"state_dict": weights(prefix="model.") | weights(-1, "model_ema.module.")},
    ],
)
def test_raw_is_the_default_and_ema_is_offered(project, content):
    project.save(content())
    raw, ema = project.run(), project.run("load.weights=ema")

    assert_scores_right(raw)
    assert ema.metrics["accuracy"] == 0.1
    assert (used(raw)["weights"][:3], used(ema)["weights"][:3]) == ("raw", "EMA")
    assert "load.weights=ema" in json.dumps(raw.to_dict()["guesses"])


def test_two_models_in_one_file_must_be_told_apart(project):
    project.save({"student": weights(), "teacher": weights(-1)})
    with pytest.raises(TrackevalError, match="one of: student, teacher"):
        project.run()
    assert_scores_right(project.run("load.weights=student"))


def test_weights_beside_the_model_are_not_dropped_silently(project):
    project.save({"state_dict": weights(prefix="backbone.") | {"adapter.scale": torch.ones(3)}})
    with pytest.raises(TrackevalError, match=r"unexpected: adapter\.scale"):
        project.run()
    assert_scores_right(project.run("load.weights=state_dict.backbone"))


def zero_the_weights(path):
    content = path.read_bytes()
    stored = weights()["head.weight"].numpy().tobytes()
    path.write_bytes(content.replace(stored, bytes(len(stored))))


def write_plain_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.txt", "a")


def cut_safetensors(path):
    save_file(weights(), path)
    path.write_bytes(path.read_bytes()[:-5])


def cut_old_format(path):
    torch.save(weights(), path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes()[:-5])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (Path.unlink, "no such checkpoint"),
        (lambda p: p.write_bytes(b""), "empty"),
        (lambda p: p.write_bytes(p.read_bytes()[:900]), "incomplete or damaged"),
        (cut_safetensors, "incomplete or damaged"),
        (cut_old_format, "incomplete or damaged"),
        (zero_the_weights, "Bad CRC"),
        (lambda p: p.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda p: p.write_text("<html>Please sign in</html>"), "not a checkpoint"),
        (write_plain_zip, "Unpack it"),
        (lambda p: p.write_bytes(pickle.dumps({"a": list(range(20))})), "not one that torch.save"),
        (lambda p: torch.save({"epoch": 3}, p), "no model weights"),
        (lambda p: torch.save({"head.weight": torch.eye(3)}, p), "missing: head.bias"),
        (lambda p: torch.save(weights() | {"x": torch.ones(1)}, p), "unexpected: x"),
        (lambda p: torch.save(weights() | {"head.bias": torch.ones(4)}, p), r"is \[4\], not \[3\]"),
    ],
)
def test_a_bad_checkpoint_is_named_and_leaves_no_run(project, spoil, message):
    spoil(project.root / "model.pt")
    with pytest.raises(TrackevalError, match=message) as caught:
        project.run(out="out")
    assert "model.pt" in str(caught.value)
    assert not Path("out").exists()


def test_a_checkpoint_replaced_during_the_load_is_refused(project):
    with Path("net.py").open("a") as file:
        file.write("\ntorch.save({}, 'model.pt')\n")
    with pytest.raises(TrackevalError, match="changed while it was being loaded"):
        project.run()


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        ("null", "does not say which architecture"),
        ("net.py:Nett", "Did you mean 'Net'"),
        ("absent.py:Net", "no such file"),
        ("resnet18", "timm:resnet18"),
        ("timm:resnet188", "Did you mean 'resnet18'"),
        ("torchvision:resnet18", "do not fit torchvision:resnet18"),
    ],
)
def test_a_wrong_architecture_is_named(project, architecture, message):
    with pytest.raises(TrackevalError, match=message):
        project.run(f"load.architecture={architecture}")


def test_an_error_in_the_users_code_points_at_its_line(project):
    Path("net.py").write_text("def Net():\n    return 1 / 0\n")
    with pytest.raises(TrackevalError, match=r"net\.py, line 2: ZeroDivisionError"):
        project.run()


def test_a_file_that_is_hashed_in_pieces_has_its_sha256(project):
    path = project.save({"model": weights(), "history": torch.rand(18_000_000)}, "large.pt")
    files = manifest_of(project.run(checkpoint=path))["model"]["files"]
    assert list(files.values()) == [hashlib.sha256(path.read_bytes()).hexdigest()]
