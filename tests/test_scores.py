"""Imported scores: any table, and what lm-evaluation-harness really wrote."""

import json
import shutil
from pathlib import Path

import pytest

from tests.kit.project import cli, cli_json, imported, write_policy

HARNESS = Path(__file__).parent / "fixtures/harness"


def samples(model, task):
    return next((HARNESS / model).glob(f"samples_{task}_*"))


@pytest.mark.parametrize("model", ["distilgpt2", "gpt2"])
@pytest.mark.parametrize(
    ("task", "names", "left_out"),
    [
        ("choice", {"acc": "acc,none", "acc_norm": "acc_norm,none"}, ""),
        (
            "text",
            {n: f"{n},none" for n in ("word_perplexity", "byte_perplexity", "bits_per_byte")},
            "",
        ),
        (
            "generate",
            {
                "exact_match_whole": "exact_match,whole",
                "exact_match_first_word": "exact_match,first-word",
            },
            "bleu",
        ),
    ],
)
def test_the_harnesss_own_results_come_out(model, task, names, left_out):
    results = json.loads(next((HARNESS / model).glob("results_*")).read_text())["results"][task]
    done = cli_json("import", shutil.copy(samples(model, task), "a.jsonl"), "task=scores")
    assert done["metrics"] == pytest.approx(
        {ours: results[theirs] for ours, theirs in names.items()}
    )
    assert left_out in str(done["warnings"]) and done["samples"] == 10


def test_a_score_that_the_harness_does_not_average_is_left_out():
    done = cli_json("import", samples("gpt2", "cloze"), "task=scores")
    assert done["metrics"] == pytest.approx({"perplexity": 36.8940}, abs=1e-4)
    assert "acc is left out" in str(done["warnings"])


def test_two_models_are_gated_in_pairs_and_on_the_same_documents():
    for model in ("distilgpt2", "gpt2"):
        cli("import", samples(model, "generate"), "task=scores", "--out", model)
    policy = write_policy({"metric": "exact_match_first_word", "max_regression": 0.01})
    verdict = cli_json("gate", "distilgpt2", "--baseline", "gpt2", "--policy", policy, code=3)
    assert verdict["checks"][0]["difference"] == pytest.approx(-0.3)

    lines = [json.loads(line) for line in samples("gpt2", "generate").read_text().splitlines()]
    changed = (each | {"doc_hash": "other"} if each["doc_id"] == 3 else each for each in lines)
    Path("a.jsonl").write_text("\n".join(map(json.dumps, changed)))
    cli("import", "a.jsonl", "task=scores", "--out", "changed")
    assert "the content of 1 sample(s) differ" in cli("compare", "gpt2", "changed", code=1).output


def test_a_file_that_was_cut_short_is_refused():
    shutil.copytree(HARNESS / "gpt2", "out")
    path = next(Path("out").glob("samples_choice_*"))
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:7]))
    assert "has 7 samples, but" in cli_json("import", path, "task=scores", code=1)["error"]


def test_a_tables_numbers_are_scores_with_a_direction():
    header = "id,Judge Score,passed,wer,topic"
    for name, worse in (("old", 0), ("new", 1)):
        rows = [(n, n % 5 - worse, n % 2 == 0, n % 3 / 10 + worse, "ab"[n % 2]) for n in range(300)]
        run = imported(name, rows, header, "task=scores", "summarize.slices=[topic]")
    assert run.metrics == pytest.approx({"judge_score": 1, "passed": 0.5, "wer": 1.1})
    assert run.doubts == []
    for metric in ("judge_score", "wer"):
        policy = write_policy({"metric": metric, "max_regression": 0.2})
        cli("gate", "new", "--baseline", "old", "--policy", policy, code=3)
        cli("gate", "old", "--baseline", "new", "--policy", policy)

    Path("a.csv").write_text("id,score\n1,4\n2,n/a\n3,5\n")
    assert (
        "a.csv, line 3: score is 'n/a'"
        in cli_json("import", "a.csv", "task=scores", code=1)["error"]
    )


def test_a_spreadsheets_total_is_no_sample():
    Path("a.csv").write_text("id,score\n1,4\n2,5\nTotal,9\n")
    assert "line 4: is a row of totals" in cli("import", "a.csv", "task=scores", code=1).output
