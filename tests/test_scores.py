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


def hallucinating(name, share, *overrides, header="id,hallucination"):
    rows = [(n, int(n < 1000 * share)) for n in range(1000)]
    return imported(name, rows, header, "task=scores", *overrides)


def gated(*checks, code, **policy):
    policy = write_policy(*checks, **policy)
    return cli_json("gate", "new", "--baseline", "old", "--policy", policy, code=code)


RISE = {"metric": "hallucination", "max_regression": 0.01}
LOWER, HIGHER = "data.lower_is_better=[hallucination]", "data.lower_is_better=[]"


@pytest.mark.parametrize("of_baseline", [(), (LOWER,)])
def test_a_score_whose_direction_is_a_guess_does_not_pass(of_baseline):
    hallucinating("old", 0.05, *of_baseline)
    assert [each["name"] for each in hallucinating("new", 0.4).doubts] == ["direction"]
    doubt = gated(RISE, code=4)["doubts"][0]
    assert doubt["name"] == "direction" and "data.lower_is_better" in doubt["text"]


def test_stating_the_direction_gives_the_true_verdict():
    hallucinating("old", 0.05, LOWER), hallucinating("new", 0.4, LOWER)
    assert gated(RISE, code=3)["doubts"] == []


def test_two_stated_directions_that_differ_are_not_comparable():
    hallucinating("old", 0.05, LOWER), hallucinating("new", 0.4, HIGHER)
    assert "not comparable: hallucination is better when" in gated(RISE, code=1)["error"]


@pytest.mark.parametrize("listed", ["[]", "[oddness]"])
def test_a_list_of_lower_scores_does_not_turn_the_unlisted_errors_around(listed):
    header, stated = "id,correct,oddness,wer,error_count", f"data.lower_is_better={listed}"
    for name, every in (("old", 20), ("new", 3)):
        rows = [(n, n % 2, n % 5, int(n % every == 0), int(n % every == 0)) for n in range(1000)]
        imported(name, rows, header, "task=scores", stated)
    gated(RISE | {"metric": "wer"}, code=3)
    (doubt,) = gated(RISE | {"metric": "error_count"}, code=3)["doubts"]
    assert "error_count in the list" in doubt["text"]


def test_a_score_can_be_stated_to_be_better_when_higher_whatever_its_name():
    for name, every in (("old", 20), ("new", 3)):
        rows = [(n, int(n % every == 0)) for n in range(1000)]
        imported(name, rows, "id,error_free", "task=scores", "data.higher_is_better=[error_free]")
    assert gated(RISE | {"metric": "error_free"}, code=0)["doubts"] == []


def test_a_further_column_of_numbers_is_doubted_only_if_it_is_compared():
    for name in ("old", "new"):
        rows = [(n, n % 4 > 0, 50 + n % 7) for n in range(1000)]
        assert imported(name, rows, "id,correct,error_free", "task=scores").doubts == []
    gated(RISE | {"metric": "correct"}, {"metric": "error_free", "max": 60}, code=0)
    (doubt,) = gated({"metric": "error_free", "max_regression": 1}, code=4)["doubts"]
    assert "whether error_free is better" in doubt["text"]


def test_scores_of_other_prompts_do_not_pass_unless_that_is_allowed():
    for name, start in (("old", "Q:"), ("new", "Answer is 1. Q:")):
        rows = [(n, f"{start * (n < 3)} {n}", n % 4 > 0) for n in range(1000)]
        imported(name, rows, "id,prompt,correct", "task=scores")
    check = RISE | {"metric": "correct"}
    (doubt,) = gated(check, code=4)["doubts"]
    assert doubt["name"] == "prompts" and "of 3 sample(s)" in doubt["text"]
    assert gated(check, code=0, allow={"doubts": ["prompts"]})["doubts"] == []


def test_a_harness_run_with_a_limit_is_partial():
    shutil.copytree(HARNESS / "gpt2", "out")
    path, results = next(Path("out").glob("samples_choice_*")), next(Path("out").glob("results_*"))
    assert cli_json("import", path, "task=scores")["status"] == "complete"
    document = json.loads(results.read_text())
    document["n-samples"]["choice"]["original"] = 1172
    results.write_text(json.dumps(document))

    assert cli_json("import", path, "task=scores", "--out", "run")["status"] == "partial"
    floor = {"metric": "acc", "min": 0}
    assert "allow.partial" in cli("gate", "run", "--policy", write_policy(floor), code=3).output
    cli("gate", "run", "--policy", write_policy(floor, allow={"partial": True}))
