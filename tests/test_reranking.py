"""Reranking, against sentence-transformers' scores and pytrec_eval's metrics."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pytrec_eval
import torch

import trackeval
from tests.kit import transformers as tiny
from tests.kit.project import cli, cli_json, write_policy

MEASURES = {"ndcg_at_10": "ndcg_cut_10", "recall_at_10": "recall_10", "map_at_10": "map_cut_10"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    tiny.save(folder := tmp_path_factory.mktemp("m"), "BertForSequenceClassification", num_labels=1)
    return folder


def run(model, data, *overrides, **named):
    return trackeval.run(None, ["track=none", *overrides], checkpoint=model, data=data, **named)


def write_lines(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def some_rows(count=6):
    random = np.random.default_rng(0)

    def texts(number, end):
        return [f"{tiny.sentence(random, 30)} {end}" for _ in range(number)]

    return [
        {"query": tiny.sentence(random), "positive": texts(2, "q"), "negative": texts(12, "d")}
        for _ in range(count)
    ]


def scores_of(found):
    records = found.records().to_pylist()
    return {r["id"]: dict(zip(r["documents"], r["scores"], strict=True)) for r in records}


def library_scores(model, queries, passages):
    from sentence_transformers import CrossEncoder

    encoder = CrossEncoder(str(model), device="cpu")
    return {
        name: {
            document: float(encoder.predict([(queries[name], text)])[0])
            for document, text in each.items()
        }
        for name, each in passages.items()
    }


def assert_agrees(found, expected, qrels):
    for query, scores in scores_of(found).items():
        assert scores == pytest.approx(expected[query], abs=1e-4)
    measures = {"ndcg_cut.10", "recall.10", "map_cut.10"}
    theirs = pytrec_eval.RelevanceEvaluator(qrels, measures).evaluate(expected)
    for ours, name in MEASURES.items():
        mean = sum(each[name] for each in theirs.values()) / len(qrels)
        assert found.metrics[ours] == pytest.approx(mean)


@pytest.fixture
def corpus():
    """Five queries with graded judgments, some on documents that the first stage missed."""
    random = np.random.default_rng(1)
    documents = [
        {"_id": f"d{n}", "title": f"w{n}" * (n % 2), "text": tiny.sentence(random, 30)}
        for n in range(30)
    ]
    queries = {f"q{n}": tiny.sentence(random) for n in range(5)}
    qrels = {q: {f"d{n}": int(n % 3) for n in random.choice(30, 8, replace=False)} for q in queries}
    first = {q: [f"d{n}" for n in random.permutation(30)[:20]] for q in queries}
    Path("beir/qrels").mkdir(parents=True)
    write_lines("beir/corpus.jsonl", documents)
    write_lines("beir/queries.jsonl", [{"_id": q, "text": text} for q, text in queries.items()])
    Path("beir/qrels/test.tsv").write_text(
        "".join(f"{q}\t{d}\t{grade}\n" for q in qrels for d, grade in qrels[q].items())
    )
    Path("bm25.run").write_text(
        "".join(f"{q} Q0 {d} 1 {-n} bm25\n" for q in first for n, d in enumerate(first[q]))
    )
    texts = {each["_id"]: f"{each['title']} {each['text']}".strip() for each in documents}
    return queries, {q: {d: texts[d] for d in first[q]} for q in first}, qrels


@pytest.mark.parametrize("batch_size", [1, 4])
def test_rows_get_the_librarys_scores_and_pytrec_evals_metrics(model, batch_size):
    rows = some_rows()
    found = run(model, write_lines("rows.jsonl", rows), f"evaluate.batch_size={batch_size}")

    passages = {
        str(number): {f"gold-{n}": text for n, text in enumerate(row["positive"], 1)}
        | {f"negative-{n}": text for n, text in enumerate(row["negative"], 1)}
        for number, row in enumerate(rows)
    }
    expected = library_scores(model, {str(n): r["query"] for n, r in enumerate(rows)}, passages)
    assert found.to_dict()["task"] == "reranking"
    assert_agrees(found, expected, {name: {"gold-1": 1, "gold-2": 1} for name in passages})


def test_a_corpus_is_reranked_to_a_depth_and_compared_with_its_first_stage(model, corpus):
    queries, passages, qrels = corpus
    found = run(model, "beir", "data.candidates=bm25.run", "data.depth=15", out="reranked")
    best = {name: dict(list(each.items())[:15]) for name, each in passages.items()}
    assert_agrees(found, library_scores(model, queries, best), qrels)

    judgments = ("--qrels", "beir/qrels/test.tsv")
    first = cli_json("import", "bm25.run", *judgments, "task=reranking", "--out", "first")
    policy = write_policy({"metric": "ndcg_at_10", "max_regression": 0.99})
    verdict = cli_json("gate", "reranked", "--baseline", "first", "--policy", policy, code=None)
    gain = found.metrics["ndcg_at_10"] - first["metrics"]["ndcg_at_10"]
    assert verdict["checks"][0]["difference"] == pytest.approx(gain)
    cli("report", "first", "--baseline", "reranked", "--out", "first.html")

    run(model, "beir", "data.candidates=bm25.run", out="deeper")
    with pytest.raises(trackeval.TrackevalError, match="content of 5 sample"):
        trackeval.compare("reranked", "deeper")


def test_a_query_that_the_first_stage_lacks_scores_zero_and_is_a_doubt(model, corpus):
    lines = Path("bm25.run").read_text().splitlines(keepends=True)
    Path("bm25.run").write_text("".join(lines[20:]))
    found = run(model, "beir", "data.candidates=bm25.run", "evaluate.batch_size=1")
    assert found.records().to_pylist()[0]["ranks"] == []
    assert [each["name"] for each in found.doubts] == ["missing-data"]

    Path("bm25.run").write_text("".join([*lines, "q0 Q0 other 1 5 bm25\n"]))
    with pytest.raises(trackeval.TrackevalError, match=r"lacks 1 of the documents.*other"):
        run(model, "beir", "data.candidates=bm25.run")
    with pytest.raises(trackeval.TrackevalError, match=r"TREC run in data\.candidates"):
        run(model, "beir")


def test_a_model_that_scores_all_alike_ranks_the_positives_last():
    constant = tiny.save("constant", "BertForSequenceClassification", num_labels=1)
    torch.nn.init.zeros_(constant.classifier.weight)
    constant.save_pretrained("constant")
    found = run("constant", write_lines("rows.jsonl", some_rows()))
    assert found.records()["ranks"].to_pylist() == [[13, 14]] * 6
    assert [each["name"] for each in found.doubts] == ["chance"]


def test_the_users_function_is_served_and_a_flipped_sign_is_a_doubt():
    Path("own.py").write_text(
        "def load(path):\n"
        "    sign = int(path.read_text())\n"
        "    return lambda pairs: [{'score': sign * p.endswith('q')} for _, p in pairs]\n"
    )
    data, found = write_lines("rows.jsonl", some_rows(60)), {}
    for sign in ("1", "-1"):
        Path(path := f"sign{sign}").write_text(sign)
        found[sign] = run(path, data, "task=reranking", "load.predictor=own.py:load")
    assert (found["1"].metrics["ndcg_at_10"], found["1"].doubts) == (1, [])
    assert any("below chance" in each["text"] for each in found["-1"].doubts)

    served = trackeval.load(found["1"].path, allow_code=True)
    requests = [("a", "b q"), {"query": "a", "passage": "b"}]
    assert served.predict(requests) == [{"score": 1}, {"score": 0}]
    with pytest.raises(trackeval.TrackevalError, match="no passage"):
        served.predict(["a"])


def test_a_far_worse_reranker_stops_early(model):
    policy = write_policy({"metric": "mrr_at_10", "min": 0.9})
    data = ("--data", write_lines("rows.jsonl", some_rows(100)), "evaluate.batch_size=4")
    early = ("--policy", policy, "--stop-early")
    stopped = cli_json("run", "track=none", "--checkpoint", model, *data, *early, code=3)
    assert stopped["status"] == "stopped" and stopped["samples"] < 30


def test_every_form_of_table_gives_the_same_scores(model):
    rows = some_rows(3)
    expected = scores_of(run(model, write_lines("rows.jsonl", rows)))
    (table := pd.DataFrame(rows)).to_parquet("rows.parquet")
    table.to_csv("lists.csv", index=False)
    pd.read_parquet("rows.parquet").to_csv("arrays.csv", index=False)
    wide = pd.DataFrame(table.pop("negative").tolist()).add_prefix("negative_")
    table.join(wide).to_csv("wide.csv", index=False, sep=";")
    for name in ("rows.parquet", "lists.csv", "arrays.csv", "wide.csv"):
        assert scores_of(run(model, name)) == expected, name


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"positive": []}, "line 2: has no positive passage"),
        ({"negative": None}, "line 2: has no negative passage"),
        ({"positive": "w1", "negative": ["w1"]}, "line 2: has no negative passage"),
        ({"negative": [{"text": "w1"}]}, "line 2: negative is"),
        ({"query": ""}, "line 2: query is empty"),
    ],
)
def test_a_faulty_row_is_named(model, change, message):
    first, second = some_rows(2)
    with pytest.raises(trackeval.TrackevalError, match=message):
        run(model, write_lines("rows.jsonl", [first, second | change]))


def test_a_classifier_of_several_classes_is_refused():
    tiny.save("nli", "BertForSequenceClassification", num_labels=3)
    with pytest.raises(trackeval.TrackevalError, match="3 outputs, but a reranker has one"):
        run("nli", write_lines("rows.jsonl", some_rows(2)))


@pytest.mark.slow
def test_ms_marcos_reranker_on_scifact(shared):
    name, source = "cross-encoder/ms-marco-MiniLM-L6-v2", shared / "scifact-1k"
    first = source / "reference/all-MiniLM-L6-v2.top100.run"
    found = run(f"hf://{name}", source, f"data.candidates={first}", "data.depth=6", "data.limit=4")

    def read(file):
        return {row["_id"]: row for row in map(json.loads, (source / file).open())}

    documents, queries = read("corpus.jsonl"), read("queries.jsonl")
    passages = {
        query: {d: f"{documents[d]['title']} {documents[d]['text']}" for d in scores}
        for query, scores in scores_of(found).items()
    }
    qrels = {query: {} for query in passages}
    for query, document, grade in map(str.split, list((source / "qrels/test.tsv").open())[1:]):
        qrels.get(query, {})[document] = int(grade)
    expected = library_scores(name, {q: queries[q]["text"] for q in passages}, passages)
    assert_agrees(found, expected, qrels)
    assert found.doubts == []
