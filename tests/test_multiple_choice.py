"""Multiple choice, against each choice's likelihood alone and against PIQA's reference values."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import trackeval
from tests.kit import transformers as tiny
from tests.kit.project import cli, cli_json, write_policy

RUN = ("run", "task=multiple-choice", "track=none", "--checkpoint", "model", "--data", "quiz.jsonl")
HEADS = {"num_key_value_heads": 2}
MODELS = {
    "LlamaForCausalLM": HEADS,
    "GPT2LMHeadModel": {},
    # Some questions fit into its window, and it caps its logits.
    "Gemma2ForCausalLM": HEADS | {"head_dim": 8, "sliding_window": 12, "num_hidden_layers": 2},
    "MistralForCausalLM": HEADS | {"sliding_window": 12},
    # These cannot take a tree: one counts distances along the row, and one has a convolution.
    "BloomForCausalLM": {},
    "Lfm2ForCausalLM": HEADS | {"layer_types": ["conv", "full_attention"], "num_hidden_layers": 2},
}
ROWS = [
    {"question": "w1 w2", "choices": ["w3", "w4 w5", "w6"], "answer": 1},
    {"question": "w7", "choices": ["w8", "w9"], "answer": 0},
    {"question": "w2 w2", "choices": ["w1", "w2", "w3 w3"], "answer": 2},
]


def write(rows, name="quiz.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def evaluate(data, *overrides, checkpoint="model", **options):
    keys = ["task=multiple-choice", "track=none", *overrides]
    return trackeval.run(None, keys, checkpoint=checkpoint, data=data, **options)


def by_id(run, column):
    found = run.records().to_pydict()
    return [value for _, value in sorted(zip(map(int, found["id"]), found[column], strict=True))]


def quiz(count=40):
    """Choices of few words, so that many start alike, repeat, or are the start of another."""
    random = np.random.default_rng(0)

    def choice():
        return " ".join(f"w{n}" for n in random.integers(3, size=random.integers(1, 6)))

    return [
        {
            "question": tiny.sentence(random, 18),
            "choices": [choice() for _ in range(random.integers(2, 6))],
            "answer": int(random.integers(2)),
        }
        for _ in range(count)
    ]


def alone(model, question, choice):
    """The choice's log-likelihood, by transformers' own loss."""
    asked, own = ([tiny.WORDS.index(word) for word in text.split()] for text in (question, choice))
    with torch.no_grad():
        output = model(
            torch.tensor([asked + own]), labels=torch.tensor([[-100] * len(asked) + own])
        )
    return -len(own) * output.loss.item()


@pytest.fixture
def model():
    return tiny.save("model", "LlamaForCausalLM", **HEADS)


@pytest.mark.parametrize("kind", MODELS)
def test_each_choice_has_the_likelihood_that_it_has_alone(kind):
    model, rows = tiny.save("model", kind, **MODELS[kind]), quiz()
    expected = [[alone(model, f"[CLS] {r['question']}", c) for c in r["choices"]] for r in rows]

    run = evaluate(write(rows))

    assert np.hstack(by_id(run, "scores")) == pytest.approx(np.hstack(expected), abs=1e-4)
    right, right_norm = [], []
    for row, scores in zip(rows, expected, strict=True):
        right.append(np.argmax(scores) == row["answer"])
        right_norm.append(
            np.argmax(np.divide(scores, [*map(len, row["choices"])])) == row["answer"]
        )
    assert run.metrics == {"accuracy": np.mean(right), "accuracy_norm": np.mean(right_norm)}


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_question_and_a_shared_start_are_read_once(model, precision):
    model.tokenizer, shapes = tiny.tokenizer(), []
    model.get_input_embeddings().register_forward_hook(lambda _, x, __: shapes.append(x[0].shape))
    question = " ".join(["w1"] * 40)
    row = (question, ["w2 w3 w4", "w2 w5 w6", "w7 w8", "w9"], 0)

    keys = [f"evaluate.precision={precision}"]
    trackeval.evaluate(model, [row], task="multiple-choice", track="none", overrides=keys)

    # The first token, the question, and w2, w3, w5 and w7.
    assert [shape for shape in shapes if shape[1] > 40] == [(1, 45)]


def test_the_first_token_and_the_chat_template_are_as_the_pipeline_says(model):
    write(ROWS[:1])
    assert "has no chat template" in cli(*RUN, "data.preprocess.chat=true", code=2).stderr
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = "[CLS] q {{ messages[0].content }} {{ 'd ' * add_generation_prompt }}"
    tokenizer.save_pretrained("model")

    for key, prompt in (("bos=false", "w1 w2"), ("chat=true", "[CLS] q w1 w2 d")):
        run = evaluate("quiz.jsonl", f"data.preprocess.{key}")
        expected = pytest.approx([alone(model, prompt, each) for each in ROWS[0]["choices"]])
        assert by_id(run, "scores") == [expected]
        assert trackeval.load(run.path).predict(ROWS[:1])[0]["scores"] == expected


def changed(**columns):
    return [row | {name: make(row) for name, make in columns.items()} for row in ROWS]


def test_the_usual_layouts_give_the_same_records(model):
    whole = evaluate(write(ROWS))
    table = pd.DataFrame(ROWS)
    table.to_csv("lists.csv", index=False)
    table.to_parquet("quiz.parquet")
    spread = pd.DataFrame([dict(zip("ABC", each, strict=False)) for each in table.pop("choices")])
    table.assign(answer=list("BAC")).join(spread).to_csv("columns.csv", index=False, sep=";")
    arc = changed(
        choices=lambda row: {"text": row["choices"], "label": list("123")[: len(row["choices"])]},
        answer=lambda row: str(row["answer"] + 1),
    )
    sources = [
        *(["lists.csv"], ["quiz.parquet"], ["columns.csv"], [write(arc, "arc.jsonl")]),
        [write(changed(answer=lambda row: row["choices"][row["answer"]]), "texts.jsonl")],
        [write(changed(answer=lambda row: row["answer"] + 1), "ones.jsonl"), "data.answers=from-1"],
    ]
    for source in sources:
        run = evaluate(*source)
        for column in ("label", "choices", "scores"):
            assert by_id(run, column) == by_id(whole, column), source


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([ROWS[0], ROWS[1] | {"answer": None}], "line 2: answer is empty"),
        ([ROWS[0], ROWS[1] | {"answer": 5}], "line 2: answer is '5', which is none of its 2"),
        ([ROWS[0], ROWS[1] | {"question": " "}], "line 2: question is empty"),
        ([ROWS[0], ROWS[1] | {"choices": ["w1"]}], "line 2: the choices are"),
        ([ROWS[0], ROWS[1] | {"choices": ["w1", ""]}], "line 2: the choices are"),
        ([ROWS[0], ROWS[1] | {"choices": "w1, w2"}], "line 2: the choices are"),
        ([ROWS[0], ROWS[1] | {"question": "w1 " * 300}], "line 2 has 301 tokens"),
        (changed(answer=lambda row: row["answer"] + 1), "set data.answers=from-1"),
        ([ROWS[0] | {"choices": ["1", "2", "3"]}], "data.answers=from-0 or data.answers=text"),
        (changed(passage=lambda row: "w1"), "has passage beside question"),
    ],
)
def test_a_row_that_cannot_be_scored_as_it_is_meant_is_refused(model, rows, message):
    write(rows)
    assert message in " ".join(cli(*RUN, code=1).stderr.split())


def test_a_served_model_chooses_and_refuses_a_request_without_choices(model):
    served = trackeval.load(evaluate(write(ROWS)).path)
    choices = ROWS[0]["choices"]
    scores = [alone(model, "[CLS] w1 w2", each) for each in choices]

    (answer,) = served.predict([ROWS[0]])

    assert answer == {
        "choice": choices[np.argmax(scores)],
        "choice_norm": choices[np.argmax(np.divide(scores, [2, 5, 2]))],
        "scores": pytest.approx(scores),
    }
    for request in (
        "w1",
        {"question": "w1", "choices": "w2"},
        {"question": "w1", "choices": [1, 2]},
    ):
        with pytest.raises(trackeval.TrackevalError, match=r"Input 1.*choices"):
            served.predict([ROWS[0], request])


def test_a_sweep_finds_the_best_and_a_worse_model_is_stopped_early():
    best = tiny.save("steps/checkpoint-2", "LlamaForCausalLM", **HEADS)
    tiny.save("steps/checkpoint-1", "LlamaForCausalLM", seed=1, **HEADS)
    questions = [[a, b] for a in range(6, 26) for b in range(6, 26)]
    answers = best(torch.tensor(questions)).logits[:, -1, 6:10].argmax(1).tolist()
    rows = [
        {"question": f"w{a - 6} w{b - 6}", "choices": ["w0", "w1", "w2", "w3"], "answer": answer}
        for (a, b), answer in zip(questions, answers, strict=True)
    ]
    pipeline = {"task": "multiple-choice", "track": "none"}
    pipeline["data"] = {"source": write(rows), "preprocess": {"bos": False}}
    Path("p.yaml").write_text(json.dumps(pipeline | {"load": {"checkpoint": "steps/checkpoint-2"}}))

    board = cli_json("sweep", "p.yaml", "steps")["leaderboard"]
    gate = ("--policy", write_policy({"metric": "accuracy", "max_regression": 0.05}))
    gate += ("--baseline", trackeval.run("p.yaml").path, "--stop-early", "--out", "new")
    cli("run", "p.yaml", "--checkpoint", "steps/checkpoint-1", *gate, code=3)

    assert [(each["step"], each["value"] == 1) for each in board] == [(2, True), (1, False)]
    assert len(trackeval.open_run("new").records()) < len(rows)


def test_the_users_own_function_scores_the_choices_and_guessing_is_doubted():
    Path("model").write_text("weights")
    Path("own.py").write_text(
        "def load(checkpoint):\n"
        "    return lambda rows: [{'scores': [-len(c) for c in r['choices']]} for r in rows]\n"
    )
    rows = [{"question": f"q{n}", "choices": ["bb", "a"], "answer": n % 2} for n in range(100)]

    run = evaluate(write(rows), "load.predictor=own.py:load")

    assert by_id(run, "prediction") == [1] * 100
    assert [doubt["name"] for doubt in run.doubts] == ["chance"]


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [1, 8])
def test_gpt2_has_the_reference_likelihoods_on_piqa(shared, batch_size):
    folder = shared / "more-tasks/piqa"
    keys = ("data.limit=16", f"evaluate.batch_size={batch_size}")
    run = evaluate(folder / "questions.jsonl", *keys, checkpoint="hf://openai-community/gpt2")

    records = run.records().to_pydict()
    expected = pd.read_csv(folder / "gpt2.csv", index_col="id").loc[[*map(int, records["id"])]]
    assert np.array(records["scores"]) == pytest.approx(expected.to_numpy(), abs=2e-3)


@pytest.mark.slow
def test_a_chat_model_has_the_reference_answers(shared):
    folder = shared / "more-tasks/prompts"
    expected = json.loads((folder / "expected.json").read_text())["multiple_choice"]
    for size in (1, 10):
        keys, checkpoint = [f"evaluate.batch_size={size}"], f"hf://{expected['model']}"
        run = evaluate(folder / "mc.jsonl", *keys, checkpoint=checkpoint)

        scores = {row["id"]: row["scores"] for row in run.records().to_pylist()}
        for row in expected["rows"]:
            assert scores[row["id"]] == pytest.approx(row["loglikelihoods"], abs=1e-3)
        assert run.metrics == {"accuracy": 0.8, "accuracy_norm": 0.7}
