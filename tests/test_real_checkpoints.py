"""Checkpoints that Megatron, NeMo, Lightning, DeepSpeed, accelerate and ModelScope really wrote.

The reference values are those of each program's own model. `writers/README.md`, in the reference
data, tells how they were made.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import trackeval

pytestmark = pytest.mark.slow

TOLERANCE = 1e-4
CLASSIFIERS = [
    *(f"megatron-23.04-vit-{n}" for n in ("tp1", "tp2", "tp2pp2", "pp4vp2", "distopt", "options")),
    *("megatron-2.5-vit", "megatron-core0.12-vit-tp1"),
    *(f"nemo-1.23.0-{n}" for n in ("tp1", "tp2", "tp2pp2", "options", "legacy", "o2-bf16")),
    *("nemo-2.0.0-tp1", "nemo-2.0.0-tp2pp2"),
    *(f"lightning-{n}" for n in ("fsdp", "modelparallel", "deepspeed2", "deepspeed3")),
    *("accelerate", "accelerate-fsdp", "trainer", "modelscope"),
]
BIENCODERS = ["megatron-23.06-biencoder", "megatron-23.06-biencoder-fp16", "megatron-2.5-biencoder"]
KEEP_LOGITS = """
import json

def keep(step):
    logits = getattr(step.outputs, "logits", step.outputs)
    with open("logits.jsonl", "a") as file:
        for name, row in zip(step.records["id"], logits.tolist()):
            print(json.dumps([name, row]), file=file)
"""


def evaluate(shared, case, *overrides):
    folder = shared / "writers" / case
    run = trackeval.run(folder / "pipeline.yaml", overrides)
    return run, json.loads((folder / "expected.json").read_text())


def test_no_case_is_left_out(shared):
    cases = {path.parent.name for path in shared.glob("writers/*/expected.json")}
    assert cases == {*CLASSIFIERS, *BIENCODERS}


@pytest.mark.parametrize("case", CLASSIFIERS)
def test_a_classifier_gives_its_writers_logits(shared, case):
    Path("keep.py").write_text(KEEP_LOGITS)
    run, expected = evaluate(shared, case, "evaluate.callbacks=keep.py:keep")

    logits = dict(map(json.loads, Path("logits.jsonl").read_text().splitlines()))
    records = {row["id"]: row for row in run.records().to_pylist()}
    assert run.classes == expected["classes"]
    assert len(records) == len(expected["samples"])
    for sample in expected["samples"]:
        wanted, row = np.array(sample["logits"]), records[sample["id"]]
        assert logits[sample["id"]] == pytest.approx(wanted, abs=TOLERANCE)
        assert (row["label"], row["prediction"]) == (sample["label"], wanted.argmax())
        loss = np.logaddexp.reduce(wanted) - wanted[sample["label"]]
        assert row["loss"] == pytest.approx(loss, abs=TOLERANCE)

    images = [shared / "writers/images" / sample["id"] for sample in expected["samples"]]
    answers = trackeval.load(run, allow_code=True).predict(images)
    wanted = softmax([sample["logits"] for sample in expected["samples"]], axis=1)
    assert [each["label"] for each in answers] == [run.classes[n] for n in wanted.argmax(1)]
    assert [each["confidence"] for each in answers] == pytest.approx(wanted.max(1), abs=TOLERANCE)


@pytest.mark.parametrize("case", BIENCODERS)
def test_a_biencoder_gives_megatrons_ranks_and_losses(shared, case):
    run, expected = evaluate(shared, case)

    records, samples = run.records().to_pylist(), expected["samples"]
    assert [(r["id"], r["rank"]) for r in records] == [(s["id"], s["rank"]) for s in samples]
    assert [r["loss"] for r in records] == pytest.approx(
        [s["loss"] for s in samples], abs=TOLERANCE
    )
    megatron = expected["megatron_in_file_order"]
    assert run.metrics["mean_rank"] - 1 == pytest.approx(megatron["rank"])
    assert run.metrics["top1_accuracy"] * 100 == pytest.approx(megatron["top1_acc"])
    assert run.metrics["top5_accuracy"] * 100 == pytest.approx(megatron["top5_acc"])

    questions = json.loads((shared / "writers/texts/dev.json").read_text())
    answers = trackeval.load(run).predict([questions[int(s["id"])]["question"] for s in samples])
    for answer, sample in zip(answers, samples, strict=True):
        assert answer["embedding"] == pytest.approx(sample["query_embedding"], abs=TOLERANCE)


@pytest.mark.parametrize(
    "cases",
    [
        ("megatron-23.04-vit-tp2pp2", "megatron-23.04-vit-distopt", "megatron-core0.12-vit-tp1"),
        ("nemo-1.23.0-tp1", "nemo-1.23.0-tp2", "nemo-1.23.0-tp2pp2"),
    ],
)
def test_the_same_weights_in_other_layouts_have_one_digest(shared, cases):
    digests = {evaluate(shared, case)[0].to_dict()["model"]["digest"] for case in cases}
    assert len(digests) == 1
