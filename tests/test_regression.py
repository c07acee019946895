"""Regression, against scikit-learn, SciPy and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn import metrics

import trackeval
from tests.kit import transformers as tiny
from tests.kit.project import cli_json, imported
from tests.kit.references import expected, weighted

NAMES = ("mae", "rmse", "r2", "pearson", "spearman")
HEADER = "id,label,prediction"


def by_the_libraries(labels, said):
    values = (
        metrics.mean_absolute_error(labels, said),
        metrics.root_mean_squared_error(labels, said),
        metrics.r2_score(labels, said),
        stats.pearsonr(labels, said)[0],
        stats.spearmanr(labels, said)[0],
    )
    return dict(zip(NAMES, values, strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_a_draw_is_ranked_again_with_mid_ranks(seed):
    random = np.random.default_rng(seed)
    labels, weights = random.integers(6, size=60), random.integers(4, size=60)
    said = (labels + random.normal(size=60)).round(1)
    run = imported("run", zip(range(60), labels, said, strict=True), HEADER, "task=regression")

    assert run.metrics == pytest.approx(by_the_libraries(labels, said))
    repeated = by_the_libraries(labels.repeat(weights), said.repeat(weights))
    assert weighted(run, weights, *NAMES) == pytest.approx(list(repeated.values()))


def test_parkinsons_patients_are_groups(shared):
    folder = shared / "tasks/parkinsons"
    known = expected(folder)
    table = pd.read_csv(folder / "recordings.csv").merge(
        pd.read_csv(folder / "reference/predictions.csv")
    )
    for name in ("voice", "voice_age"):
        rows = table[["id", "total_UPDRS", name, "subject"]].itertuples(index=False)
        run = imported(name, rows, f"{HEADER},subject", "task=regression", "data.group=subject")
        assert run.metrics == pytest.approx({key: known[name][key] for key in NAMES})
        low, high = run.intervals["mae"]
        error = known[name]["absolute_error"]["se_clustered"]
        assert (high - low) / 2 == pytest.approx(stats.t.ppf(0.975, 29) * error, rel=0.15)


def test_a_transformers_head_says_what_it_is():
    model = tiny.save(
        "model", "BertForSequenceClassification", num_labels=1, problem_type="regression"
    )
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"text": [tiny.sentence(random) for _ in range(30)], "score": random.normal(size=30)}
    )
    table.to_csv("a.csv", index=False)
    with torch.no_grad():
        said = [
            model(**tiny.tokenizer()(text, return_tensors="pt")).logits.item()
            for text in table.text
        ]

    run = trackeval.run(None, ["track=none"], checkpoint="model", data="a.csv")
    assert run.metrics == pytest.approx(by_the_libraries(table.score, said), abs=1e-4)


def test_a_live_model_with_a_column_of_outputs_is_not_broadcast():
    data = [(torch.tensor([3.0 * n]), float(n)) for n in range(4)]
    run = trackeval.evaluate(torch.nn.Identity(), data, task="regression", track=None)
    assert run.metrics["mae"] == 3


@pytest.mark.parametrize("cell", ["high", "nan", ""])
def test_a_label_that_is_no_number_names_its_line(tmp_path, cell):
    (tmp_path / "a.csv").write_text(f"{HEADER}\n1,2,2\n2,{cell},3\n")
    assert "line 3" in cli_json("import", "a.csv", "task=regression", code=1)["error"]
