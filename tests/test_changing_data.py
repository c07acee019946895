"""Gating after samples, labels or classes have changed. Every suggested remedy is applied."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score

import trackeval
from tests.kit import transformers as tiny
from tests.kit.backends import cheapest
from tests.kit.project import NET, cli, cli_json, imported, paint, write_policy

FLOOR = {"metric": "accuracy", "min": 0.7}
NO_WORSE = {"metric": "accuracy", "max_regression": 0, "method": "point"}
GATE = ("gate", "new", "--baseline", "old", "--policy", "policy.yaml")
AGAIN = ("--reevaluate", "colours.yaml")
YELLOW = (255, 255, 0)


def scored():
    """The runs that were made for a baseline."""
    return list(Path(".trackeval/runs").glob("*/.baseline"))


def notes(verdict):
    return " ".join(verdict["notes"])


def doubts(verdict):
    return [doubt["name"] for doubt in verdict["doubts"]]


def test_a_baseline_is_scored_once_and_the_verdict_says_what_changed(project):
    project.run(out="old")
    paint(Path("val/green/new.png"), "green")
    paint(Path("val/green/newer.png"), "green")
    paint(Path("val/blue/0.png"), (0, 0, 200))
    Path("val/red/1.png").unlink()
    Path("val/red/odd.png").rename("val/blue/odd.png")
    new = project.run(out="new")
    write_policy(NO_WORSE)

    offered = cli_json(*GATE, code=1)["error"].partition("data: trackeval ")[2]
    for words in (shlex.split(offered), (*GATE, *AGAIN), GATE):
        verdict = cli_json(*words)
        assert verdict["checks"][0]["baseline"] == 1 and len(scored()) == 1
        assert "2 added, 1 removed, 1 relabelled, 1 with other content." in notes(verdict)
    assert cli_json("show", "latest")["id"] == new.id

    next(scored()[0].parent.glob("records/*")).write_bytes(b"damaged")
    cli(*GATE, code=1)
    cli(*GATE, *AGAIN)
    assert len(scored()) == 2


def test_run_scores_the_baseline_with_no_file_and_not_by_the_candidates_recipe(project):
    project.run(out="old")
    paint(Path("val/green/new.png"), "green")
    words = ["run", "--checkpoint", "model.pt", "--data", "val", "load.architecture=net.py:Net"]
    words += ["data.preprocess={resize: none, mean: 0, std: 1}", "track=none"]
    words += ["data.classes=[green, red, blue]", "--baseline", "old", "--policy", "policy.yaml"]
    write_policy(NO_WORSE)

    assert "`run` with --policy, --baseline and --reevaluate" in cli_json(*words, code=1)["error"]
    done = cli(*words, "--reevaluate", "--json", code=3)

    (check,) = json.loads(done.stdout)["gate"]["checks"]
    assert (check["baseline"], check["candidate"]) == (10 / 11, 3 / 11)
    assert "does not apply" not in done.stderr
    cli("run", project.pipeline, "--reevaluate", code=2)


@pytest.fixture
def four(project):
    """Add the class `yellow`. Return a function that evaluates a model which may know it."""
    net = NET.replace("Linear(3, 3)", "Linear(3, outputs)").replace("None)", "None, outputs=3)")
    Path("net.py").write_text(net)

    def evaluate(*overrides, bias=-0.4, name="yellow", out="new"):
        for number in range(2):
            paint(Path(f"val/{name}/{number}.png"), YELLOW)
        weight = torch.cat([torch.eye(3), torch.tensor([[1.0, 1, 0]])])
        state = {"head.weight": weight, "head.bias": torch.tensor([0, 0, 0, bias])}
        own = ("load.args.outputs=4", f"data.classes=[red, green, blue, {name}]")
        return project.run(*own, *overrides, checkpoint=project.save(state, f"{bias}.pt"), out=out)

    return evaluate


def test_a_new_class_is_left_out_of_the_comparison_and_held_to_the_floors(project, four):
    project.run(out="old")
    four()
    each, auto = NO_WORSE | {"slice": "label"}, {"metric": "accuracy", "slice": "auto"}
    its_own = NO_WORSE | {"slice": {"label": "yellow"}}
    write_policy(FLOOR, NO_WORSE, each, auto | {"max_regression": 0.1}, its_own)

    verdict = cli_json(*GATE)
    whole, shared, classes, _, skipped, floor = verdict["checks"]
    assert (whole["candidate"], shared["candidate"], shared["samples"]) == (11 / 12, 0.9, 10)
    assert [value["value"] for value in classes["values"]] == ["blue", "green", "red"]
    assert (skipped["verdict"], floor["slice"], floor["min"]) == ("skipped", its_own["slice"], 0.7)
    assert "2 added." in notes(verdict) and "Classes added: yellow." in notes(verdict)

    four(bias=-5, out="blind")  # It is as good on the rest, and 9 of 12 is above the floor.
    failed = cli_json("gate", "blind", *GATE[2:], code=3)["checks"]
    assert [check["verdict"] == "fail" for check in failed] == [False] * 5 + [True]
    write_policy(FLOOR, NO_WORSE, FLOOR | {"slice": {"label": "yellow"}, "min": 0})
    cli("gate", "blind", *GATE[2:])

    write_policy(NO_WORSE)
    (doubt,) = cli_json(*GATE, code=4)["doubts"]
    assert "{metric: accuracy, min: 0.8}" in doubt["text"]
    write_policy(NO_WORSE, {"metric": "accuracy", "min": 0.8})
    cli(*GATE)


def test_old_samples_that_are_taken_for_the_new_class_are_broken(project, four):
    project.run(out="old")
    four(bias=0.5)
    write_policy(FLOOR | {"min": 0.1}, NO_WORSE)
    assert cli_json(*GATE, code=3)["checks"][1]["candidate"] == 0.3
    for name in ("report.md", "report.html"):
        cli("report", *GATE[1:], "--out", name)
    assert "on 10 samples: **0 fixed, 6 broken**" in Path("report.md").read_text()
    assert "green/2.png" in Path("report.html").read_text()


def test_a_new_class_with_other_changes_takes_reevaluate_and_is_not_stopped(project, four):
    project.run(out="old")
    paint(Path("val/green/new.png"), "green")
    command = four().manifest.command[1:]
    write_policy(FLOOR, NO_WORSE, {"metric": "latency_p50_ms", "max_regression": 1e6})

    offered = cli_json(*GATE, code=1)["error"].partition("data: trackeval ")[2]
    verdict = cli_json(*shlex.split(offered))
    assert (verdict["checks"][1]["baseline"], verdict["checks"][1]["samples"]) == (10 / 11, 11)
    assert "3 added." in notes(verdict)

    write_policy(FLOOR, NO_WORSE)
    done = cli(*command, *GATE[2:], "--reevaluate", "--stop-early")
    assert "not comparable" in done.stderr and len(scored()) == 1


@pytest.mark.parametrize("change", ["moved", "emptied"])
def test_hard_samples_do_not_leave_the_comparison_with_a_new_class(project, four, change):
    project.run(out="old")
    if change == "moved":
        Path("val/yellow").mkdir()
        Path("val/red/odd.png").rename("val/yellow/odd.png")
    four(*(["data.ignore=red"] if change == "emptied" else []))
    again = (*AGAIN, *(["data.ignore=red"] if change == "emptied" else []))
    write_policy(FLOOR | {"min": 0.5}, NO_WORSE)

    cli(*GATE, code=1)
    assert doubts(cli_json(*GATE, *again, code=4)) == ["new-class"]
    write_policy(FLOOR | {"min": 0.5}, NO_WORSE, allow={"doubts": ["new-class"]})
    cli(*GATE)


def test_a_renamed_class_is_no_new_one(project):
    project.run(out="old")
    Path("val/red").rename("val/crimson")
    project.run("data.classes=[crimson, green, blue]", out="new")
    write_policy(FLOOR, NO_WORSE)

    for options in ((), AGAIN):
        error = cli_json(*GATE, *options, code=1)["error"]
        assert "the candidate lacks red" in error and "--reevaluate" not in error
    cli("gate", "new", "--policy", "policy.yaml", "--allow-no-baseline")
    Path("val/crimson").rename("val/red")
    cli("gate", project.run().path, *GATE[2:])


def test_macro_averages_are_over_the_classes_that_both_know():
    labels, said = list("aaaabbbbcc"), list("aaacbbbacc")
    imported("old", [(n, label, label) for n, label in enumerate(labels[:8])])
    imported("new", list(zip(range(10), labels, said, strict=True)))
    f1 = {"metric": "f1_macro"}
    write_policy(
        NO_WORSE | f1, f1 | {"min": 0.5}, NO_WORSE | {"metric": "f1", "per_class": ["b", "c"]}
    )

    shared, whole, listed, floor = cli_json(*GATE, code=3)["checks"]

    expected = f1_score(labels[:8], said[:8], labels=["a", "b"], average="macro")
    assert shared["candidate"] == pytest.approx(expected)
    assert whole["candidate"] == pytest.approx(f1_score(labels, said, average="macro"))
    assert [each["value"] for each in listed["values"]] == ["b"]
    assert floor["candidate"] == pytest.approx(f1_score(labels, said, average=None)[2])


@pytest.mark.slow
@cheapest
def test_promotions_keep_the_results_and_hold_to_holders_of_fewer_classes(team, project, four):
    write_policy(FLOOR)
    gate = ("gate", "new", "--baseline", team.alias, "--policy", team.policy)
    team.promote(project.run())
    Path("val/yellow").mkdir()
    Path("val/red/odd.png").rename("val/yellow/odd.png")
    four()
    write_policy(FLOOR | {"min": 0.5}, NO_WORSE, NO_WORSE | {"against": "best"})

    assert doubts(cli_json(*gate, *AGAIN, code=4)) == ["new-class"]
    assert team.backend.page(0)[1]["samples"] == "10"
    for _ in range(2):  # The attached result does not hide what the data was.
        assert doubts(team.promote("new", code=4)) == ["new-class"]
    assert team.backend.page(0)[1]["samples"] == "9" and len(scored()) == 1
    team.promote("new", "--force", "--reason", "the odd one is yellow")

    four(bias=0.6, out="next")  # It falls from 11 to 5 of 12, and from 9 to 3 of the first's 9.
    wide = NO_WORSE | {"max_regression": 0.6}
    write_policy(wide, wide | {"against": "best"})
    present, best = cli_json("gate", "next", *gate[2:], code=3)["checks"]
    assert (present["verdict"], present["samples"], best["verdict"]) == ("pass", 12, "fail")
    assert (best["best"], best["samples"]) == (team.backend.version(0), 9)


@pytest.mark.slow
@cheapest
def test_a_baseline_with_no_recipe_is_scored_on_the_classes_that_are_stated(team, project, four):
    Path("theirs").mkdir()
    Path("theirs/model.pt").write_bytes(Path("model.pt").read_bytes())
    team.backend.register_by_hand("theirs")
    team.backend.set_alias("champion", 0)
    four()
    gate = ("gate", "new", "--baseline", team.alias, "--policy", write_policy(FLOOR, NO_WORSE))

    assert "data.classes differ" in cli_json(*gate, *AGAIN, code=1)["error"]
    stated = ("data.classes=[red, green, blue]", "data.preprocess={resize: none, mean: 0, std: 1}")
    assert cli_json(*gate, *AGAIN, *stated)["checks"][1]["baseline"] == 0.9


def test_a_multi_label_model_is_compared_on_the_labels_that_both_know():
    random = np.random.default_rng(0)
    truth = random.integers(2, size=(40, 3))
    truth[30:, 2] = 1
    old, new = ((2 * truth - 1 + random.normal(size=truth.shape)).astype("f4") for _ in range(2))

    def run(logits, labels, out):
        size = logits.shape[1]
        data = [
            {"input": x, "label": y[:size], "hash": str(n)}
            for n, (x, y) in enumerate(zip(logits, labels, strict=False))
        ]
        return trackeval.evaluate(Passing(), data, task="multi-label", track=None, out=out)

    run(old[:30, :2], truth, "old")
    run(new, truth, "new")
    f1 = {"metric": "f1_micro"}
    write_policy(f1 | {"min": 0.1}, NO_WORSE | f1 | {"max_regression": 0.5})

    _, shared, floor = cli_json(*GATE)["checks"]
    for side, logits in (("baseline", old), ("candidate", new)):
        expected = f1_score(truth[:30, :2], logits[:30, :2] > 0, average="micro")
        assert shared[side] == pytest.approx(expected)
    assert floor["candidate"] == pytest.approx(f1_score(truth[:, 2], new[:, 2] > 0))
    cli("report", *GATE[1:], "--out", "report.html")

    run(new, 1 - truth, "relabelled")
    assert (
        "as the baseline was scored" in cli_json("gate", "relabelled", *GATE[2:], code=1)["error"]
    )
    run(new[:30], truth * [1, 1, 0], "before")
    assert len(cli_json("gate", "before", *GATE[2:])["checks"]) == 2


class Passing(torch.nn.Module):
    def forward(self, input):
        return input


class Detector(torch.nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.register_buffer("labels", torch.arange(1, classes))

    def forward(self, images):
        boxes = torch.tensor([[0.0, 0, 3, 3]]).repeat(len(self.labels), 1)
        return [{"boxes": boxes, "labels": self.labels, "scores": boxes[:, 2] / 4} for _ in images]


def test_a_detector_with_a_new_class_is_refused_with_a_remedy(project):
    def run(known, annotated, out):
        names = ["cat", "dog"][:annotated]
        coco = {
            "images": [{"id": 1, "file_name": "red/0.png"}],
            "categories": [{"id": n, "name": name} for n, name in enumerate(names, 1)],
            "annotations": [
                {"image_id": 1, "category_id": n + 1, "bbox": [0, 0, 3, 3]}
                for n in range(annotated)
            ],
        }
        Path("coco.json").write_text(json.dumps(coco))
        classes = ["background", "cat", "dog"][: known + 1]
        options = {"task": "object-detection", "track": None, "out": out, "classes": classes}
        trackeval.evaluate(
            Detector(known + 1), "coco.json", overrides=["data.images=val"], **options
        )

    run(1, 1, "old")
    run(2, 2, "new")
    write_policy(NO_WORSE | {"metric": "map"})
    error = cli_json(*GATE, code=1)["error"]
    assert "does not know the class(es) dog" in error and "--reevaluate" not in error
    run(2, 1, "before")
    cli("gate", "before", *GATE[2:])


def test_a_tagger_with_a_new_type_is_refused_with_a_remedy():
    def run(types, last, out):
        tags = ["O", *(f"B-{name}" for name in types)]
        tiny.save(out + "-model", "BertForTokenClassification", id2label=dict(enumerate(tags)))
        Path("data.conll").write_text(f"the O\ncat B-PER\n\nthe O\ndog {last}\n")
        trackeval.run(None, ["track=none"], checkpoint=out + "-model", data="data.conll", out=out)

    run(["PER"], "O", "old")
    run(["PER", "LOC"], "B-LOC", "new")
    write_policy(NO_WORSE | {"metric": "f1"})
    assert "does not know the class(es) LOC" in cli_json(*GATE, code=1)["error"]
    run(["PER", "LOC"], "O", "before")
    assert cli_json("gate", "before", *GATE[2:], code=None)["checks"][0]["samples"] == 2
