"""A task for each set: one model's loss, answers and quiz make one verdict and one version."""

import json
from pathlib import Path

import pytest

import trackeval
from tests.kit.backends import only
from tests.kit.generation import chat, own_answer, prompts, save, write
from tests.kit.processes import assert_same_run
from tests.kit.project import cli, cli_json, write_policy, wrong_usage

PIPELINE = """
load: {checkpoint: model}
data: {max_new_tokens: 6, turns: last}
sets:
  loss: chats.jsonl
  quiz: {task: multiple-choice, source: quiz.jsonl}
  answers: {task: text-generation, source: answers.jsonl}
  json: {task: text-generation, source: chats.jsonl, metrics: [json_valid]}
evaluate:
  generate: {repetition_penalty: 1.8}
summarize:
  metrics: [loss, exact_match, accuracy_norm, acuracy]
track: none
"""
CHECKS = [
    {"metric": "loss", "set": "loss", "max_regression": 50},
    {"metric": "accuracy", "set": "quiz", "min": 0},
    {"metric": "exact_match", "set": "answers", "max_regression": 0.5},
    {"metric": "json_valid", "set": "json", "min": 0},
]


@pytest.fixture
def model():
    """The references are its own answers, with the pipeline's penalty."""
    model, texts = save(), prompts()
    save("other", seed=1)
    own = [own_answer(model, text, 6, repetition_penalty=1.8) for text in texts]
    rows = [{"prompt": t, "completion": a} for t, a in zip(texts, own, strict=True) if a]
    write(rows, "answers.jsonl")
    write([{"messages": chat(text, "w1 w2")} for text in texts], "chats.jsonl")
    write([{"question": t, "choices": ["w1", "w2 w3"], "answer": 1} for t in texts], "quiz.jsonl")
    Path("suite.yaml").write_text(PIPELINE)
    return model


def test_each_set_is_the_run_that_its_own_command_gives(model, caplog):
    suite = trackeval.run("suite.yaml")

    assert {name: (run.task, list(run.metrics)) for name, run in suite.sets.items()} == {
        "loss": ("language-modeling", ["loss"]),
        "quiz": ("multiple-choice", ["accuracy_norm"]),
        "answers": ("text-generation", ["exact_match"]),
        "json": ("text-generation", ["json_valid"]),
    }
    assert "No set's task has acuracy." in caplog.text
    assert suite.metrics["answers/exact_match"] == 1
    for name, run in suite.sets.items():
        cli(*json.loads((run.path / "run.json").read_text())["command"][1:], "--out", name)
        assert_same_run(run, trackeval.open_run(name))


@pytest.mark.usefixtures("no_gpu")
def test_a_sweep_in_two_processes_shows_each_sets_own_metric(model):
    keys = ("evaluate.parallel.processes=2", "sets.json=null")
    done = cli("sweep", "suite.yaml", "model", *keys, "--json")

    (place,) = json.loads(done.stdout)["leaderboard"]
    assert list(place["sets"]) == ["loss", "quiz/accuracy_norm", "answers/exact_match"]
    assert place["sets"]["answers/exact_match"] == 1


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sets.quiz.task=multiple-choise", "sets.quiz.task: Unknown task"),
        ("sets.quiz.task=text-classification", "a suite has one model"),
        ("sets.quiz.turns=last", "data.turns would have no effect"),
        ("data.strict=true", "data.strict would have no effect"),
        ("sets.quiz.metrics=[exact_match]", "Unknown metric 'exact_match'"),
    ],
)
def test_a_key_that_no_set_can_follow_is_wrong_usage(model, override, message):
    with wrong_usage(message):
        trackeval.run("suite.yaml", [override])


@pytest.mark.slow
@only("mlflow-sqlite")
def test_the_version_generates_and_is_a_baseline_with_its_own_decoding(model, backend):
    alias, policy = backend.alias("champion"), write_policy(*CHECKS)
    promote = ("--to", alias, "--policy", policy)
    first = trackeval.run("suite.yaml")

    assert cli_json("promote", first.path, *promote)["load_check"]["result"] == "reproduced"
    assert backend.count_versions() == 1
    assert cli_json("show", alias)["metrics"] == first.metrics
    asked = json.loads(Path("answers.jsonl").read_text().splitlines()[0])
    for reference in (alias, first.path):
        (answer,) = trackeval.load(reference).predict([{"prompt": asked["prompt"]}])
        assert answer["text"].strip() == asked["completion"]

    # The champion lacks these data, and is scored on them with its penalty, not the pipeline's.
    keys = ["data.limit=10", "evaluate.generate.repetition_penalty=1.01"]
    worse = trackeval.run("suite.yaml", keys, checkpoint="other")
    promote = ("--to", alias, "--policy", write_policy(*CHECKS, allow={"partial": True}))
    verdict = cli_json("promote", worse.path, *promote, "--reevaluate", "suite.yaml", *keys, code=3)
    checks = {check["set"]: check for check in verdict["checks"]}
    assert checks["answers"]["baseline"] == 1 > checks["answers"]["candidate"]
    assert [name for name, check in checks.items() if check["verdict"] != "pass"] == ["answers"]

    # It passes the policy, but would answer production's prompts with a loss.
    only_loss = trackeval.run("suite.yaml", checkpoint="other").sets["loss"]
    promote = ("--to", alias, "--policy", write_policy({"metric": "loss", "max_regression": 50}))
    (doubt,) = cli_json("promote", only_loss.path, *promote, code=4)["doubts"]
    assert "version 1 for text-generation" in doubt["text"]
