"""Similarity, against sentence-transformers, SciPy and the published STS-B result."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import trackeval
from tests.kit import transformers as tiny
from tests.kit.references import expected, reference_weights, weighted

pytestmark = pytest.mark.slow


@pytest.fixture
def encoder():
    from sentence_transformers import SentenceTransformer

    tiny.save("plain")
    prompts = {"query": "q : ", "document": "d : ", "any": "w9 "}
    model = SentenceTransformer("plain", device="cpu", prompts=prompts, default_prompt_name="any")
    model.save("model", create_model_card=False)
    return model


def test_sts_b(shared):
    folder, checkpoint = shared / "tasks/stsb", "hf://sentence-transformers/all-MiniLM-L6-v2"
    run = trackeval.run(None, ["track=none"], checkpoint=checkpoint, data=folder / "test.csv")
    assert run.metrics == pytest.approx({"spearman": 0.820325, "pearson": 0.827406}, abs=1e-5)
    drawn = weighted(run, reference_weights(folder, run), "spearman", "pearson")
    assert drawn == pytest.approx(list(expected(folder)["resampled"].values()), abs=1e-5)


def test_both_texts_get_the_default_prompt_in_a_folder_and_live(encoder):
    random = np.random.default_rng(0)
    rows = [
        (tiny.sentence(random), tiny.sentence(random), int(random.integers(5))) for _ in range(40)
    ]
    (table := pd.DataFrame(rows, columns=["sentence1", "sentence2", "score"])).to_csv(
        "a.csv", index=False
    )
    cosines = encoder.similarity_pairwise(
        *(encoder.encode(list(table[n])) for n in list(table)[:2])
    )
    theirs = {
        "spearman": stats.spearmanr(table.score, cosines)[0],
        "pearson": stats.pearsonr(table.score, cosines)[0],
    }

    saved = trackeval.run(None, ["track=none"], checkpoint="model", data="a.csv")
    live = trackeval.evaluate(encoder.train(), rows, task="similarity", track=None)
    assert saved.metrics == pytest.approx(theirs, abs=1e-5) == live.metrics
    assert encoder.training


def test_live_encoders_retrieve_as_their_folders_do(encoder):
    random, towers = np.random.default_rng(0), torch.nn.Module()
    Path("beir/qrels").mkdir(parents=True)
    for name, count in (("corpus", 40), ("queries", 15)):
        lines = (
            json.dumps({"_id": f"{name}{n}", "text": tiny.sentence(random)}) for n in range(count)
        )
        Path(f"beir/{name}.jsonl").write_text("\n".join(lines))
    judged = "".join(f"queries{n}\tcorpus{n}\t1\n" for n in range(15))
    Path("beir/qrels/test.tsv").write_text(f"query-id\tcorpus-id\tscore\n{judged}")
    towers.query_model, towers.context_model = (
        tiny.save("two/query_encoder"),
        tiny.save("two/passage_encoder", seed=1),
    )
    towers.tokenizer = tiny.tokenizer()

    for model, folder, overrides in (
        (encoder, "model", []),
        (towers, "two", ["data.preprocess.pooling=cls"]),
    ):
        saved = trackeval.run(
            None, ["task=retrieval", "track=none", *overrides], checkpoint=folder, data="beir"
        )
        live = trackeval.evaluate(model, "beir", task="retrieval", track=None, overrides=overrides)
        assert live.records()["top"].equals(saved.records()["top"])
        assert live.metrics == pytest.approx(saved.metrics)
