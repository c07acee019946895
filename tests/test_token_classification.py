"""Entities, against seqeval, conlleval's example and CoNLL-2003's published result."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from seqeval import metrics, scheme

import trackeval
from tests.kit import transformers as tiny
from tests.kit.project import cli, cli_json
from tests.kit.references import expected, reference_weights, weighted

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
TASK = "task=token-classification"


def write_conll(name, *columns):
    sentences = (
        "".join(" ".join(cells) + "\n" for cells in zip(*each, strict=True))
        for each in zip(*columns, strict=True)
    )
    Path(name).write_text("\n".join(sentences))
    return name


def by_seqeval(truth, said, **options):
    return {
        n: getattr(metrics, f"{n}_score")(truth, said, **options)
        for n in ("f1", "precision", "recall")
    }


def rates(run):
    return pytest.approx({name: run.metrics[name] for name in ("f1", "precision", "recall")})


def imported(path, *overrides, out="run"):
    cli("import", path, TASK, *overrides, "--out", out)
    return trackeval.open_run(out)


def evaluate(data, *overrides, checkpoint="model"):
    return trackeval.run(None, ["track=none", *overrides], checkpoint=checkpoint, data=data)


@pytest.fixture
def model():
    return tiny.save("model", "BertForTokenClassification", id2label=dict(enumerate(TAGS)))


def sentences(longest=12):
    random = np.random.default_rng(0)
    words = [tiny.sentence(random, longest).split() for _ in range(40)]
    return words, [random.choice(TAGS, len(each)).tolist() for each in words]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("kind", [scheme.IOB2, scheme.IOBES])
def test_damaged_tags_are_decoded_as_by_seqeval(kind, strict):
    random, ends = np.random.default_rng(0), kind is scheme.IOBES
    pieces = [
        ["O"],
        *(
            [f"{p}-{t}" for p in ps]
            for t in "XY"
            for ps in (("S", "BE", "BIE") if ends else ("B", "BI"))
        ),
    ]
    tags = sorted({tag for piece in pieces for tag in piece})
    truth = [
        [tag for n in random.integers(len(pieces), size=5) for tag in pieces[n]] for _ in range(200)
    ]
    said = [
        [str(random.choice(tags)) if random.random() < 0.3 else t for t in each] for each in truth
    ]
    run = imported(write_conll("a.txt", truth, truth, said), f"data.strict={strict}")
    assert by_seqeval(
        truth, said, **({"mode": "strict", "scheme": kind} if strict else {})
    ) == rates(run)


def test_conllevals_example(shared):
    path = shared / "tasks/conlleval/output.txt"
    run = imported(path)
    assert list(run.metrics.values()) == pytest.approx([0.7435, 0.6883, 0.8083, 0.8408], abs=5e-5)
    per_type = {row["class"]: row["f1"] for row in run.to_dict()["per_class"]}
    assert (per_type["NP"], per_type["ADJP"]) == pytest.approx((0.7116, 0), abs=5e-5)
    assert imported(path, "data.strict=true", out="strict").metrics["f1"] == pytest.approx(
        0.704595, abs=1e-6
    )


def test_conll_2003s_stored_predictions(shared):
    folder = shared / "tasks/conll2003"
    known, table = expected(folder), pd.read_json(folder / "sentences.jsonl", lines=True)
    table["prediction"] = pd.read_json(folder / "reference/bert-base-NER.jsonl", lines=True).tags
    table.to_csv("a.csv", index=False)  # With lists as Python writes them.
    run = imported("a.csv")

    assert run.metrics["f1"] == pytest.approx(0.912879, abs=1e-6)
    assert run.metrics["token_accuracy"] == pytest.approx(known["token_accuracy"])
    assert weighted(run, reference_weights(folder, run), "f1") == pytest.approx(
        [known["resampled_f1"]]
    )
    low, high = run.intervals["f1"]
    assert (high - low) / 3.92 == pytest.approx(
        known["bootstrap_se_2000_draws"]["by_document"], rel=0.15
    )


@pytest.mark.slow
def test_the_first_sentences_of_conll_2003_in_iob1(shared):
    """`benchmarks/published.py` runs all of them."""
    blocks = (shared / "tasks/conll2003/eng.testb").read_text().split("\n\n")
    last = [n for n, block in enumerate(blocks) if "-DOCSTART-" not in block][199]
    Path("eng.testb").write_text("\n\n".join(blocks[: last + 1]))
    run = evaluate("eng.testb", checkpoint="hf://dslim/bert-base-NER")
    assert run.metrics["f1"] == pytest.approx(0.943627, abs=1e-6)
    assert run.to_dict()["data"]["group"] == "document"


def test_a_word_takes_its_first_pieces_tag(model):
    words, truth = sentences()
    words = [[f"{word}:q" if n % 3 else word for n, word in enumerate(each)] for each in words]
    said = []
    for each in words:
        batch = tiny.tokenizer()(each, is_split_into_words=True, return_tensors="pt")
        best = model(**batch).logits[0].argmax(1)
        said.append([TAGS[best[batch.word_ids().index(n)]] for n in range(len(each))])

    assert by_seqeval(truth, said) == rates(evaluate(write_conll("a.conll", words, truth)))
    model.tokenizer = tiny.tokenizer()
    live = trackeval.evaluate(
        model, list(zip(words, truth, strict=True)), task=TASK[5:], track=None
    )
    assert by_seqeval(truth, said) == rates(live)


@pytest.mark.parametrize("length", [3, 4, 9])
def test_a_long_sentence_loses_no_word(model, length):
    """Without positions and attention, a word's tag is the same in any window."""
    with torch.no_grad():
        model.bert.embeddings.position_embeddings.weight.zero_()
        model.bert.encoder.layer[0].attention.output.dense.weight.zero_()
    model.save_pretrained("model")
    words, truth = sentences(60)
    words[0][0], words[1][0] = "\u200b", "w1:w2:w3:w4:w5:w6"
    whole = evaluate(write_conll("a.conll", words, truth)).records().sort_by("id")
    cut = evaluate("a.conll", f"data.preprocess.max_length={length}")
    assert cut.records().sort_by("id")["tags"].equals(whole["tags"])
    assert "overlapping windows" in str(cut.to_dict()["warnings"])


def test_numbered_tags_are_the_datas_own(model):
    import datasets

    words, truth = sentences()
    order = TAGS[::-1]
    numbered = {"tokens": words, "ner_tags": [[order.index(tag) for tag in each] for each in truth]}
    features = {
        "tokens": datasets.List(datasets.Value("string")),
        "ner_tags": datasets.List(datasets.ClassLabel(names=order)),
    }
    datasets.Dataset.from_dict(numbered, datasets.Features(features)).to_parquet("a.parquet")
    pd.DataFrame(numbered).to_json("a.jsonl", orient="records", lines=True)
    named = evaluate(write_conll("a.conll", words, truth)).metrics

    assert evaluate("a.parquet").metrics == named
    assert evaluate("a.jsonl", f"data.classes={order}").metrics == named
    with pytest.raises(trackeval.TrackevalError, match=r"line 1: has the tag \d, a number with no"):
        evaluate("a.jsonl")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.txt",
            "w1 O\n\nw2 O\nw3 B-DATE\n",
            "a.txt, line 4: has the tag 'B-DATE', which the model",
        ),
        ("a.txt", "w1 O\nw2\n", "a.txt, line 2: has 1 column(s), and not 2"),
        (
            "a.jsonl",
            json.dumps({"tokens": ["a", "b"], "tags": ["O"]}),
            "line 1: has 2 tokens and 1 tags",
        ),
    ],
)
def test_a_bad_sentence_names_its_line(model, name, content, message):
    Path(name).write_text(content)
    assert (
        message
        in cli_json("run", "track=none", "--checkpoint", "model", "--data", name, code=1)["error"]
    )
