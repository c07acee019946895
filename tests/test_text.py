from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import trackeval
from tests.kit import transformers as tiny
from tests.kit.project import PIPELINES, cli, cli_json, write_policy
from trackeval import TrackevalError

NAMES = ["entailment", "neutral", "contradiction"]


def evaluate(data, *overrides, **options):
    settings = ["task=text-classification", "track=none", *overrides]
    return trackeval.run(None, settings, checkpoint="model", data=data, **options)


@pytest.fixture
def model():
    labels = dict(enumerate(NAMES))
    return tiny.save(
        "model", "BertForSequenceClassification", id2label=labels, max_position_embeddings=20
    )


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    rows = [
        (tiny.sentence(random), tiny.sentence(random), NAMES[n % 3], "xy"[n % 2]) for n in range(40)
    ]
    return pd.DataFrame(rows, columns=["premise", "hypothesis", "label", "genre"])


def losses_one_by_one(model, frame, *columns):
    losses = []
    for _, row in frame.iterrows():
        inputs = tiny.tokenizer()(
            *row[list(columns)], truncation=True, max_length=20, return_tensors="pt"
        )
        with torch.no_grad():
            losses.append(
                model(**inputs, labels=torch.tensor([NAMES.index(row.label)])).loss.item()
            )
    return pytest.approx(losses, abs=1e-4)


def losses(run):
    records = run.records().to_pandas()
    return list(records.set_index(records.id.astype(int)).sort_index().loss)


@pytest.mark.slow
def test_distilbert_gives_its_published_score_on_sst2(shared):
    shown = cli_json(
        "run", PIPELINES / "sst2.yaml", "--data", shared / "sst2/dev.tsv", "track=none"
    )

    assert (shown["correct"], shown["samples"], shown["classes"]) == (
        794,
        872,
        ["NEGATIVE", "POSITIVE"],
    )
    assert shown["metrics"]["loss"] == pytest.approx(0.3902, abs=1e-4)
    ours = pd.read_parquet(shown["path"] + "/records")
    reference = pd.read_csv(shared / "sst2/reference/distilbert-sst2.csv").loc[ours.id.astype(int)]
    assert list(ours.prediction) == list(reference.top1)
    assert ours.text.str.len().groupby(ours.step).mean().is_monotonic_decreasing


def test_pairs_in_every_format_equal_transformers_and_count_what_is_cut(model, frame):
    frame.to_csv("a.csv", index=False)
    frame.to_csv("a.tsv", index=False, sep="\t")
    frame.to_json("a.jsonl", orient="records", lines=True)
    frame.to_parquet("a.parquet")
    runs = [
        evaluate(name, f"evaluate.batch_size={size}")
        for name, size in (("a.csv", 1), ("a.tsv", 7), ("a.jsonl", 32), ("a.parquet", 99))
    ]

    too_long = sum(
        len(f"{a} {b}".split()) + 3 > 20
        for a, b in zip(frame.premise, frame.hypothesis, strict=True)
    )
    for run in runs:
        assert losses(run) == losses_one_by_one(model, frame, "premise", "hypothesis")
        assert run.to_dict()["warnings"][0] == f"{too_long} text(s) were cut to 20 tokens."
    assert len({run.to_dict()["data"]["digest"] for run in runs}) == 1


def test_named_columns_and_labels_by_index(model, frame):
    frame.assign(label=frame.label.map(NAMES.index)).rename(columns={"label": "gold"}).to_csv(
        "a.csv", index=False
    )
    run = evaluate(
        "a.csv", "data.columns={input: hypothesis, label: gold}", "summarize.slices=genre"
    )
    assert losses(run) == losses_one_by_one(model, frame, "hypothesis")
    assert list(run.to_dict()["slices"]["genre"]) == ["x", "y"]


def test_a_hugging_face_dataset_with_its_own_label_order(model, frame):
    frame.to_parquet("a.parquet")
    Path("data.py").write_text(
        "import datasets, pandas\n"
        "plain = datasets.Dataset.from_pandas(pandas.read_parquet('a.parquet'))\n"
        "dataset = plain.class_encode_column('label')\n"
    )
    assert losses(evaluate("data.py:dataset")) == losses_one_by_one(
        model, frame, "premise", "hypothesis"
    )


def test_a_missing_or_foreign_tokenizer_is_refused(model, frame):
    frame.to_csv("a.csv", index=False)
    tiny.tokenizer(tiny.WORDS[:30]).save_pretrained("model")
    with pytest.raises(TrackevalError, match="do not belong together"):
        evaluate("a.csv")
    tiny.tokenizer([*tiny.WORDS[:6], *(f"v{n}" for n in range(62))]).save_pretrained("model")
    assert "does not know" in " ".join(evaluate("a.csv").to_dict()["warnings"])
    for path in [*Path("model").glob("tokenizer*"), *Path("model").glob("vocab*")]:
        path.unlink()
    with pytest.raises(TrackevalError, match="no tokenizer files"):
        evaluate("a.csv")


@pytest.mark.slow
def test_text_is_streamed_registered_gated_and_reported(model, frame, sqlite_uri):
    frame.to_csv("a.csv", index=False)
    run = evaluate(
        "a.csv", f"track.mlflow.uri={sqlite_uri}", "register.model=models:/nli", out="old"
    )
    assert run.to_dict()["trackers"]["mlflow"]["synced"]
    again = trackeval.run(
        None,
        ["task=text-classification", "track=none"],
        checkpoint="models:/nli/1",
        data="a.csv",
        registry_uri=sqlite_uri,
    )
    assert again.metrics == run.metrics

    tiny.save(
        "model", "BertForSequenceClassification", seed=1, id2label=dict(enumerate(NAMES[::-1]))
    )
    new = evaluate("a.csv", out="new")
    options = ("--baseline", "models:/nli/1", "--registry-uri", sqlite_uri, "--policy")
    cli(
        "report",
        "new",
        *options,
        write_policy({"metric": "accuracy", "max_regression": 0.9}),
        "--out",
        "r.html",
    )
    both = run.records().to_pandas().merge(new.records().to_pandas(), on="id")
    broken = both[(both.label_x == both.prediction_x) & (both.label_y != both.prediction_y)]
    assert len(broken) and all(text in Path("r.html").read_text() for text in broken.text_x)
