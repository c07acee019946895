"""Retrieval, against pytrec_eval, sentence-transformers and direct computation."""

import itertools
import json
import math
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pytrec_eval
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import trackeval
from tests.kit import transformers as tiny
from tests.kit.project import PIPELINES, cli, cli_json, write_policy
from tests.kit.scoring import BestDocuments, columns_of, scoring
from trackeval import TrackevalError

pytestmark = pytest.mark.filterwarnings("ignore")
MEASURES = {
    "ndcg_at_{}": "ndcg_cut",
    "recall_at_{}": "recall",
    "precision_at_{}": "P",
    "map_at_{}": "map_cut",
    "top{}_accuracy": "success",
}
MEAN = "data.preprocess.pooling=mean"


def per_query(run, name):
    records = columns_of(run)
    return dict(zip(records["id"], scoring("retrieval").metric(name).values(records), strict=True))


def evaluate(data, *overrides, checkpoint="model", **options):
    return trackeval.run(
        None,
        ["task=retrieval", "track=none", *overrides],
        checkpoint=checkpoint,
        data=data,
        **options,
    )


def trec_scores(run):
    with (run.path / "run.trec").open() as file:
        return pytrec_eval.parse_run(file)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([1, 3, 10, 50]))
def test_metrics_equal_pytrec_eval_with_ties_and_grades(seed, k):
    random, folder = np.random.default_rng(seed), Path(tempfile.mkdtemp(dir="."))

    def some(most, values):
        chosen = random.choice(30, random.integers(1, most), replace=False)
        return {f"d{n}": values[random.integers(len(values))] for n in chosen}

    qrels = {f"q{n}": some(12, [0, 0, 1, 2, 3]) for n in range(8)}
    scores = {f"q{n}": some(30, [-1.0, 0.0, 0.5, 2.0]) for n in range(9)}
    (folder / "qrels").write_text(
        "".join(f"{q} 0 {d} {g}\n" for q in qrels for d, g in qrels[q].items())
    )
    (folder / "run").write_text(
        "".join(f"{q} Q0 {d} 1 {s} x\n" for q in scores for d, s in scores[q].items())
    )

    cli("import", folder / "run", "--qrels", folder / "qrels", "--out", folder / "out")
    run = trackeval.open_run(folder / "out")

    measures = {f"{measure}.{k}" for measure in MEASURES.values()} | {"recip_rank"}
    expected = pytrec_eval.RelevanceEvaluator(qrels, measures).evaluate(scores)
    for ours, theirs in MEASURES.items():
        assert per_query(run, ours.format(k)) == pytest.approx(
            {q: v[f"{theirs}_{k}"] for q, v in expected.items()}
        )
    reciprocal = {
        q: v["recip_rank"] * (v["recip_rank"] >= 1 / k - 1e-9) for q, v in expected.items()
    }
    assert per_query(run, f"mrr_at_{k}") == pytest.approx(reciprocal)


def test_the_reference_run_on_scifact_and_an_unanswered_query(shared):
    folder = shared / "scifact-1k"
    source = folder / "reference/all-MiniLM-L6-v2.top100.run"
    shown = cli_json("import", source, "--qrels", folder / "qrels/test.tsv")
    expected = pd.read_csv(
        folder / "reference/all-MiniLM-L6-v2.per-query.csv", dtype={"query_id": str}
    )

    ours = per_query(trackeval.open_run(shown["path"]), "ndcg_at_10")
    assert ours == pytest.approx(
        dict(zip(expected.query_id, expected.ndcg_cut_10, strict=True)), abs=1e-6
    )
    Path("cut.run").write_text("".join(line for line in source.open() if not line.startswith("1 ")))
    cut = cli_json("import", "cut.run", "--qrels", folder / "qrels/test.tsv")
    assert (cut["samples"], cut["metrics"]["ndcg_at_10"]) == (
        300,
        pytest.approx(0.796052 - 0.63093 / 300, abs=1e-5),
    )


@given(st.integers(0, 10**6), st.integers(1, 9), st.integers(1, 12))
def test_search_in_chunks_equals_sorting_everything_and_remembers_only_the_best(seed, chunk, depth):
    random = np.random.default_rng(seed)
    queries, vectors = (
        torch.tensor(random.integers(-1, 2, (n, 3)), dtype=torch.float32) for n in (3, 60)
    )
    ids = [f"d{n}" for n in random.permutation(60)]
    best = BestDocuments(queries, depth)
    for start in range(0, 60, chunk):
        best.add(ids[start : start + chunk], vectors[start : start + chunk])
        assert len(best._ids) <= 3 * depth + chunk

    for query, scores in enumerate((queries @ vectors.T).tolist()):
        assert [(s, name) for name, s in best.of(query)] == sorted(
            zip(scores, ids, strict=True), reverse=True
        )[:depth]


@pytest.fixture
def beir():
    """Returns the queries and documents; a query is the start of its relevant document."""
    random = np.random.default_rng(0)
    documents = {f"d{n}": (tiny.sentence(random, 3), tiny.sentence(random, 30)) for n in range(40)}
    queries = {f"q{n}": documents[f"d{n}"][1][:25].rpartition(" ")[0] or "w1" for n in range(12)}
    Path("beir/qrels").mkdir(parents=True)
    Path("beir/corpus.jsonl").write_text(
        "\n".join(json.dumps({"_id": k, "title": a, "text": b}) for k, (a, b) in documents.items())
    )
    Path("beir/queries.jsonl").write_text(
        "\n".join(json.dumps({"_id": k, "text": v}) for k, v in queries.items())
    )
    Path("beir/qrels/test.tsv").write_text(
        "query-id\tcorpus-id\tscore\r\n" + "".join(f"q{n}\td{n}\t1\r\n" for n in range(10))
    )
    return dict(itertools.islice(queries.items(), 10)), documents


def assert_scores(run, beir, expected):
    found = trec_scores(run)
    assert np.array([[found[q][d] for d in beir[1]] for q in beir[0]]) == pytest.approx(
        np.asarray(expected), abs=2e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pooling", "include_prompt", "similarity"),
    [
        ("mean", True, "cosine"),
        ("mean", False, "dot"),
        ("cls", True, "dot"),
        ("max", True, "cosine"),
        ("lasttoken", True, "cosine"),
    ],
)
def test_a_sentence_transformers_model_is_used_as_its_library_uses_it(
    beir, pooling, include_prompt, similarity
):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    tiny.save("bert")
    parts = [
        modules.Transformer("bert", max_seq_length=20),
        modules.Pooling(16, pooling, include_prompt=include_prompt),
        modules.Dense(16, 8),
    ]
    model = SentenceTransformer(
        modules=parts,
        prompts={"query": "q : ", "document": "d : "},
        similarity_fn_name=similarity,
        device="cpu",
    )
    model.save("model", create_model_card=False)
    queries, documents = beir

    expected = model.similarity(
        model.encode_query(list(queries.values())),
        model.encode_document([" ".join(d) for d in documents.values()]),
    )
    assert_scores(evaluate("beir", "evaluate.batch_size=7"), beir, expected)


@pytest.mark.slow
def test_minilm_on_part_of_scifact_equals_the_reference_scores(shared):
    folder = shared / "scifact-1k"
    with (folder / "reference/all-MiniLM-L6-v2.top100.run").open() as file:
        reference = pytrec_eval.parse_run(file)["1"]
    Path("part/qrels").mkdir(parents=True)
    kept = list(reference)[:30]
    Path("part/corpus.jsonl").write_text(
        "".join(x for x in (folder / "corpus.jsonl").open() if json.loads(x)["_id"] in kept)
    )
    Path("part/queries.jsonl").write_text((folder / "queries.jsonl").read_text())
    Path("part/qrels/test.tsv").write_text("1\t31715818\t1\n")

    run = trackeval.run(PIPELINES / "beir.yaml", ["track=none"], data="part")
    assert trec_scores(run)["1"] == pytest.approx(
        {name: reference[name] for name in kept}, abs=1e-5
    )
    assert run.metrics["ndcg_at_10"] == pytest.approx(0.630930, abs=1e-6)


def embed(model, texts, pool):
    with torch.no_grad():
        inputs = [
            tiny.tokenizer()(*text, return_tensors="pt", return_token_type_ids=False)
            for text in texts
        ]
        return torch.cat([pool(model(**each)) for each in inputs]).double()


@pytest.mark.slow
def test_dpr_towers_given_apart_are_one_model_that_can_be_registered(beir, sqlite_uri):
    question, context = (
        tiny.save("q", "DPRQuestionEncoder"),
        tiny.save("c", "DPRContextEncoder", seed=1),
    )
    with pytest.raises(TrackevalError, match=r"load\.passage_checkpoint"):
        evaluate("beir", checkpoint="q")

    run = evaluate(
        "beir",
        "load.passage_checkpoint=c",
        "register.model=models:/dpr",
        checkpoint="q",
        registry_uri=sqlite_uri,
    )

    queries = embed(
        question, [[text] for text in beir[0].values()], lambda output: output.pooler_output
    )
    assert_scores(
        run, beir, queries @ embed(context, beir[1].values(), lambda output: output.pooler_output).T
    )
    assert (
        evaluate("beir", checkpoint="models:/dpr/1", registry_uri=sqlite_uri).metrics == run.metrics
    )


def test_a_plain_encoder_must_be_told_how_to_pool_and_its_run_goes_through_the_gate(beir):
    model = tiny.save("model", "BertForMaskedLM").bert
    with pytest.raises(TrackevalError, match="does not say how it pools"):
        evaluate("beir")
    assert (
        cli_json(
            "run",
            "--checkpoint",
            "model",
            "--data",
            "beir",
            "task=retrieval",
            "track=none",
            MEAN,
            "--dry-run",
        )["samples"]
        == 10
    )
    run = evaluate("beir", MEAN, "data.preprocess.query_prompt=q ", out="ours")

    def unit(output):
        return torch.nn.functional.normalize(output.last_hidden_state.mean(1))

    queries = embed(model, [["q" + text] for text in beir[0].values()], unit)
    assert_scores(
        run, beir, queries @ embed(model, [[" ".join(d)] for d in beir[1].values()], unit).T
    )

    assert (
        cli_json("import", "ours/run.trec", "--qrels", "beir/qrels/test.tsv", "--out", "imported")[
            "metrics"
        ]
        == run.metrics
    )
    Path("best.run").write_text("".join(f"q{n} Q0 d{n} 1 1 x\n" for n in range(10)))
    cli("import", "best.run", "--qrels", "beir/qrels/test.tsv", "--out", "best")
    arguments = (
        "ours",
        "--baseline",
        "best",
        "--policy",
        write_policy({"metric": "ndcg_at_10", "max_regression": 0.01}),
    )
    assert cli_json("gate", *arguments, code=3)["checks"][0]["difference"] == pytest.approx(
        run.metrics["ndcg_at_10"] - 1
    )
    cli("report", *arguments, "--out", "r.md")
    assert any(text in Path("r.md").read_text() for text in beir[0].values())


def test_trec_files_the_corpus_digest_and_a_query_that_finds_itself(beir):
    tiny.save("model")
    Path("trec").mkdir()
    lines = [f"{name}\t{' '.join(parts)}\n" for name, parts in beir[1].items()]
    Path("trec/collection.tsv").write_text("".join(lines))
    Path("trec/queries.tsv").write_text(
        "".join(f"{name}\t{text}\n" for name, text in beir[0].items())
    )
    Path("trec/qrels.dev.txt").write_text("".join(f"q{n} 0 d{n} 1\n" for n in range(10)))
    first = evaluate("trec", MEAN, "data.split=dev")
    assert first.metrics == pytest.approx(evaluate("beir", MEAN).metrics)

    Path("trec/collection.tsv").write_text("".join(lines[::-1]))
    assert (
        evaluate("trec", MEAN, "data.split=dev").to_dict()["data"]["digest"]
        == first.to_dict()["data"]["digest"]
    )
    Path("trec/collection.tsv").write_text("".join([*lines, f"q0\t{beir[0]['q0']}\n"]))
    grown = evaluate("trec", MEAN, "data.split=dev")
    assert "ignore_identical_ids" in grown.to_dict()["warnings"][0]
    with pytest.raises(TrackevalError, match="corpus"):
        trackeval.compare(first, grown)
    assert "q0" in trec_scores(grown)["q0"]
    assert (
        "q0"
        not in trec_scores(
            evaluate("trec", MEAN, "data.split=dev", "data.ignore_identical_ids=true")
        )["q0"]
    )


@pytest.mark.parametrize(
    ("name", "extra", "message"),
    [
        ("corpus.jsonl", '\n{"_id": "d1", "text": "w1"}', "two documents with the id 'd1'"),
        ("corpus.jsonl", '\n{"_id": "x", "te', "line 41"),
        ("qrels/test.tsv", "q99\td1\t1\n", "lacks 1 judged queries"),
        ("qrels/test.tsv", "q1\td1\t2\n", "line 12: judged before"),
        ("qrels/test.tsv", "q1\td2\thigh\n", "line 12"),
    ],
)
def test_a_bad_retrieval_set_is_named(beir, name, extra, message):
    tiny.save("model")
    with Path("beir", name).open("a") as file:
        file.write(extra)
    with pytest.raises(TrackevalError, match=message):
        evaluate("beir", MEAN)


@pytest.mark.parametrize(
    ("name", "judgment"), [("corpus.jsonl", "q1\t\xe9\t1"), ("queries.jsonl", "\xe9\td1\t1")]
)
def test_an_id_with_its_accents_in_another_encoding_is_no_miss(beir, name, judgment):
    tiny.save("model")
    for file, line in ((name, '{"_id": "e\u0301", "text": "w1"}'), ("qrels/test.tsv", judgment)):
        with Path("beir", file).open("a", encoding="utf-8") as opened:
            opened.write(f"\n{line}")
    with pytest.raises(TrackevalError, match=f"{name}.*Unicode encoding"):
        evaluate("beir", MEAN)


def test_nor_is_it_in_a_trec_run_unless_the_judgments_tell_the_two_apart():
    def imported(qrels, run):
        Path("qrels").write_text(f"q 0 d 1\n{qrels}", "utf-8")
        Path("run").write_text(f"q Q0 d 1 1 x\n{run} 1 2 x", "utf-8")
        return ("import", "run", "--qrels", "qrels")

    for files in (("q 0 \xe9 1", "q Q0 e\u0301"), ("\xe9 0 d 1", "e\u0301 Q0 d")):
        assert "Unicode encoding" in cli_json(*imported(*files), code=1)["error"]
    shown = cli_json(*imported("q 0 \xe9 1\nq 0 e\u0301 1", "q Q0 e\u0301"))
    assert shown["metrics"]["recall_at_10"] == pytest.approx(2 / 3)


def test_a_title_above_a_corpus_with_no_header_is_pointed_out(beir):
    tiny.save("model")
    Path("beir/corpus.jsonl").unlink()
    rows = "".join(f"{name}\t{text}\n" for name, (_, text) in beir[1].items())
    for title, warned in (("", False), ("Abstracts\t\n", True)):
        Path("beir/collection.tsv").write_text(title + rows)
        warnings = " ".join(evaluate("beir", MEAN).to_dict()["warnings"])
        assert ("'Abstracts', has no text" in warnings) == warned


@pytest.fixture
def questions():
    random = np.random.default_rng(0)

    def passages(count):
        return [
            {
                "title": tiny.sentence(random, 3),
                "text": tiny.sentence(random, 20),
                "passage_id": "7",
            }
            for _ in range(count)
        ]

    entries = [
        {
            "question": tiny.sentence(random),
            "positive_ctxs": passages(2),
            "negative_ctxs": passages(4),
            "hard_negative_ctxs": passages(n % 4),
        }
        for n in range(7)
    ]
    Path("dev.json").write_text(json.dumps(entries))
    return entries


@pytest.mark.slow
@pytest.mark.parametrize("pool", [1, 3])
def test_candidates_equal_a_direct_computation_at_any_batch_size(questions, pool):
    model = tiny.save("model")
    ranks, losses = [], []
    for start in range(0, 7, pool):
        group = questions[start : start + pool]
        passages = [q["positive_ctxs"][0] for q in group] + [
            p for q in group for p in q["negative_ctxs"][:3] + q["hard_negative_ctxs"][:2]
        ]
        vectors = (
            embed(model, texts, lambda output: output.last_hidden_state[:, 0])
            for texts in (
                [[q["question"]] for q in group],
                [[p["title"], p["text"]] for p in passages],
            )
        )
        scores = next(vectors) @ next(vectors).T / math.sqrt(16)
        ranks += [
            row.argsort(descending=True).tolist().index(n) + 1 for n, row in enumerate(scores)
        ]
        losses += torch.nn.functional.cross_entropy(
            scores, torch.arange(len(group)), reduction="none"
        ).tolist()

    protocol = [f"data.pool={pool}", "data.negatives=3", "data.hard_negatives=2"]
    protocol.append(
        "data.preprocess={pooling: cls, similarity: dot, title: pair, scale_scores: true}"
    )
    for size in (1, 2, 64):
        run = evaluate("dev.json", *protocol, f"evaluate.batch_size={size}")
        assert run.records()["rank"].to_pylist() == ranks
        assert run.records()["loss"].to_pylist() == pytest.approx(losses, abs=1e-4)
        assert run.metrics["mean_rank"] == pytest.approx(np.mean(ranks))
        assert run.metrics["top5_accuracy"] == pytest.approx(np.mean(np.array(ranks) <= 5))
    with pytest.raises(TrackevalError, match="protocols"):
        trackeval.compare(run, evaluate("dev.json", *protocol, "data.pool=2"))


def test_a_model_whose_scores_all_tie_comes_last(questions, beir):
    model = tiny.save("model")
    norm = model.encoder.layer[0].output.LayerNorm
    norm.weight.data.zero_(), norm.bias.data.fill_(0.25)
    model.save_pretrained("model")

    run = evaluate("dev.json", MEAN, "data.pool=7")
    assert (run.metrics["top1_accuracy"], run.metrics["mean_rank"]) == (0, 44)
    assert run.metrics["loss"] == pytest.approx(math.log(44))
    assert "tied" in run.to_dict()["warnings"][0]
    assert "one score" in evaluate("beir", MEAN).to_dict()["warnings"][0]


def test_no_question_is_dropped_silently(questions):
    tiny.save("model")
    questions[2]["positive_ctxs"] = []
    Path("dev.json").write_text(json.dumps(questions))
    with pytest.raises(TrackevalError, match="question 2: has no positive"):
        evaluate("dev.json", MEAN)
    assert len(evaluate("dev.json", MEAN, "data.on_error=skip").to_dict()["skipped"]) == 1


@pytest.mark.slow
def test_the_dpr_example_on_natural_questions(shared, sqlite_uri):
    from mlflow import MlflowClient

    run = trackeval.run(
        PIPELINES / "dpr.yaml",
        [f"track.mlflow.uri={sqlite_uri}"],
        data=shared / "dpr/nq-dev-sample.json",
    )
    assert run.records()["candidates"].to_pylist() == [44, 44, 44, 44, 11]
    history = MlflowClient(sqlite_uri).get_metric_history(
        run.to_dict()["trackers"]["mlflow"]["run_id"], "eval/running_loss"
    )
    assert [point.step for point in history] == [0, 1]
    assert history[-1].value == pytest.approx(run.metrics["loss"])


@pytest.mark.parametrize(
    "text",
    [
        "q1 0 007 1\nq2\t0\td2\t2\n",
        "Judgments\n\nscore;Corpus ID;query-id;note;\n1;007;q1;;\n2.0;d2;q2;sure;\n",
    ],
)
def test_judgments_as_people_save_them(text):
    Path("qrels").write_text(text, "utf-16")
    Path("run").write_text("q1 Q0 007 1 1 x\n")
    cli("import", "run", "--qrels", "qrels", "--out", "out")
    records = trackeval.open_run("out").records().to_pylist()
    judged = {row["id"]: dict(json.loads(row["label_name"])) for row in records}
    assert judged == {"q1": {"007": 1}, "q2": {"d2": 2}}


@pytest.mark.parametrize("first", ["q1 0 d1 n/a", "query-id,corpus-id,score\nq1,d1,n/a"])
def test_a_bad_first_judgment_is_not_taken_for_a_header(first):
    Path("qrels").write_text(first + "\n")
    Path("run").write_text("q1 Q0 d1 1 1 x\n")
    assert "whole-number grade" in cli_json("import", "run", "--qrels", "qrels", code=1)["error"]


def test_queries_and_questions_can_be_sliced(beir, questions):
    tiny.save("model")
    lines = [
        {"_id": name, "text": text, "metadata": {"topic": n % 2}}
        for n, (name, text) in enumerate(beir[0].items())
    ]
    Path("beir/queries.jsonl").write_text("\n".join(map(json.dumps, lines)))
    questions[0]["topic"] = "first"
    Path("dev.json").write_text(json.dumps(questions))

    searched, ranked = (
        evaluate(data, MEAN, "summarize.slices=topic") for data in ("beir", "dev.json")
    )

    qrels = {f"q{n}": {f"d{n}": 1} for n in range(1, 10, 2)}
    odd = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.10"}).evaluate(trec_scores(searched))
    found = searched.to_dict()["slices"]["topic"]["1"]["metrics"]["ndcg_at_10"]
    assert found == pytest.approx(np.mean([each["ndcg_cut_10"] for each in odd.values()]))
    assert {k: v["samples"] for k, v in ranked.to_dict()["slices"]["topic"].items()} == {
        "": 6,
        "first": 1,
    }


@pytest.mark.parametrize("source", ["beir", "dev.json"])
def test_an_encoder_whose_dropout_ignores_eval_mode(beir, questions, source, monkeypatch):
    def warned():
        return any("two passes" in each for each in evaluate(source, MEAN).to_dict()["warnings"])

    tiny.save("model")
    assert not warned()
    monkeypatch.setattr(torch.nn.Dropout, "forward", lambda _, x: torch.nn.functional.dropout(x))
    assert warned()
