"""The metrics of generated texts, against published values, sacrebleu and rouge-score."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

import trackeval
from tests.kit.generation import column, write
from tests.kit.project import cli, cli_json, used, write_policy

TASK = "task=text-generation"


def imported(path, *overrides, out=None):
    out = out or f"run{len(list(Path().glob('run*')))}"
    cli("import", path, TASK, *overrides, "--out", out)
    return trackeval.open_run(out)


def scored(pairs, *overrides, **columns):
    rows = [
        {"id": n, "references": [wanted] if isinstance(wanted, str) else wanted, "prediction": got}
        | {name: cells[n] for name, cells in columns.items()}
        for n, (wanted, got) in enumerate(pairs)
    ]
    return imported(write(rows), *overrides)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "second", "bleu", "chrf"),
    [
        ("de", False, 36.583707, 64.129975),
        ("de", True, 48.862120, 68.663827),
        ("zh", False, 44.799237, 41.085281),
    ],
)
def test_wmt22_has_its_published_scores(shared, language, second, bleu, chrf):
    folder = shared / "more-tasks" / "wmt22"
    files = [f"data.source={folder}/ref.A.{language}"]
    files += [f"data.references=[{folder}/ref.B.de]"] * second
    run = imported(folder / f"hyp.Online-W.{language}", *files, "summarize.metrics=[bleu,chrf]")
    assert run.metrics == pytest.approx({"bleu": bleu, "chrf": chrf}, abs=1e-6)
    tokens = "zh" if language == "zh" else "13a"
    assert f"nrefs:{1 + second}|case:mixed|eff:no|tok:{tokens}|" in used(run)["sacrebleu"]


def sentences(count, seed):
    random, words = np.random.default_rng(seed), "Die Bücher, the cat's 3.5 naïve sat on (a) mat."
    return [" ".join(random.choice(words.split(), random.integers(1, 20))) for _ in range(count)]


def test_a_slice_has_the_libraries_scores_of_its_own_lines():
    said, first, second = (sentences(40, seed) for seed in range(3))
    both = [
        [one, other][: 1 + n % 2] for n, (one, other) in enumerate(zip(first, second, strict=True))
    ]
    run = scored(list(zip(both, said, strict=True)), "summarize.slices=[part]", part="ab" * 20)

    streams = [first, [text if n % 2 else None for n, text in enumerate(second)]]
    rouge = RougeScorer(["rougeL"])
    best = [
        rouge.score_multi(own, text)["rougeL"].fmeasure
        for own, text in zip(both, said, strict=True)
    ]
    assert next(iter(run.metrics)) == "chrf"  # The references are sentences.
    assert run.metrics["bleu"] == pytest.approx(sacrebleu.corpus_bleu(said, streams).score)
    assert run.metrics["chrf"] == pytest.approx(sacrebleu.corpus_chrf(said, streams).score)
    assert column(run, "rouge_l") == pytest.approx(best)
    part = run.to_dict()["slices"]["part"]["a"]["metrics"]
    assert part["bleu"] == pytest.approx(sacrebleu.corpus_bleu(said[::2], [first[::2]]).score)


@pytest.mark.parametrize(
    "text",
    ["Кошка сидит на ковре дома", "猫坐在垫子上", "猫がマットに座っている", "बिल्ली चटाई पर बैठी है"],
)
def test_equal_texts_have_full_marks_in_any_script(text):
    found = scored([(text, text)]).metrics
    expected = {"exact_match": 1, "token_f1": 1, "chrf": 100, "bleu": 100, "rouge_l": 1}
    assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    ("wanted", "got", "settings", "expected"),
    [
        ("Paris", " Paris\n", [], 1),
        ("Paris", "paris.", [], 0),
        ("Paris", "paris.", ["data.normalize=basic"], 1),
        ("-5", "5", ["data.normalize=basic"], 0),
        ("?", "", ["data.normalize=basic"], 0),
        ("So 2 + 2. #### 4", "It is 3 + 1. #### 4 then", [r"data.extract='#### (\d+)'"], 1),
        ("4", "#### 4", [r"data.extract='#### (\d+)'"], 1),
        ("4", "4", [r"data.extract='#### (\d+)'"], 0),
        ("4", "<think>3?</think>\n4", [], 1),
        ("4", "<think>It may be 4, or", [r"data.extract='\d'"], 0),
        ("4", "4\nQ: 5", ['data.stop=["\\nQ:"]'], 1),
    ],
)
def test_what_counts_as_an_exact_match(wanted, got, settings, expected):
    assert scored([(wanted, got)], *settings).metrics["exact_match"] == expected


def test_token_f1_counts_shared_words():
    assert scored([("the red red fox", "Red fox, runs")]).metrics["token_f1"] == pytest.approx(
        4 / 7
    )


def test_json_is_compared_by_its_value():
    wanted = '{"a": 1, "b": [true]}'
    said = ['{"b":[true],"a":1.0}', '{"a": true, "b": [1]}', '{"a": NaN}', '{"a": 1', "[" * 5000]
    run = scored([(wanted, text) for text in said], "summarize.metrics=[json_valid,json_match]")
    assert column(run, "json_valid") == [1, 1, 0, 0, 0]
    assert run.metrics == {"json_valid": 0.4, "json_match": 0.2}


def test_a_function_of_prediction_and_row_is_a_metric():
    Path("own.py").write_text("def cites(prediction, row):\n    return row['city'] in prediction\n")
    pairs = [("x", "In Oslo."), ("x", "In Rome."), ("x", "Bern")]
    run = scored(pairs, "summarize.metrics=[own.py:cites]", city=["Oslo", "Oslo", "Bern"])
    assert run.metrics == {"cites": pytest.approx(2 / 3)}


def test_more_answers_cut_off_is_a_concern_and_a_failed_request_is_refused():
    pairs = [(f"w{n}", f"w{n}") for n in range(40)]
    old, new = (scored(pairs, finish_reason=["length"] * n + ["stop"] * 40) for n in (0, 8))
    assert "rose from 0.0% to 20.0%" in str(cli_json("compare", old.path, new.path))
    write([{"id": 0, "reference": "a", "prediction": "", "finish_reason": "error"}])
    assert "line 1: its finish_reason is 'error'" in cli("import", "val.jsonl", TASK, code=1).stderr


def test_empty_answers_are_doubted_and_other_protocols_are_not_compared():
    pairs = [(f"w{n}", "The answer") for n in range(40)]
    plain, extracted = scored(pairs), scored(pairs, "data.extract=x")
    assert [[each["name"] for each in run.doubts] for run in (plain, extracted)] == [["chance"]] * 2
    with pytest.raises(trackeval.TrackevalError, match="protocols"):
        trackeval.compare(plain.path, extracted.path)


@pytest.mark.parametrize("language", ["zh-CN", "Chinese", "zho_Hans"])
def test_each_way_to_name_a_language_chooses_its_tokenizer(language):
    wanted, got = "今天的天气非常好", "今天的天气很好"
    expected = sacrebleu.corpus_bleu([got], [[wanted]], tokenize="zh").score
    run = scored([(wanted, got)], f"data.language={language}")
    assert run.metrics["bleu"] == pytest.approx(expected) and expected > 0


def test_a_file_of_lines_must_have_one_for_each_reference():
    Path("ref.de").write_text("eins\nzwei\ndrei\n")
    Path("hyp.de").write_text("eins\n\ndrei\n\n")
    assert column(imported("hyp.de", "data.source=ref.de"), "exact_match") == [1, 0, 1]
    write([{"source": "one", "target": text} for text in ("eins", "zwei", "vier")])
    assert column(imported("hyp.de", "data.source=val.jsonl"), "exact_match") == [1, 0, 0]
    Path("hyp.de").write_text("eins\ndrei\n")
    refused = cli("import", "hyp.de", TASK, "data.source=ref.de", code=1)
    assert "has 2 lines" in " ".join(refused.stderr.split())


def test_a_short_answer_breaks_if_it_loses_right_words_though_it_never_matched():
    cases = [  # The reference, the old answer and the new one.
        ("It is Oslo.", "Sure! It is Oslo.", "zzz"),
        ("Rome", "Rome", "rome"),
        ("42", "41", "7"),
        ("Lima", "no idea", "It is Lima"),
    ]
    old, new = (scored([(case[0], case[side]) for case in cases]) for side in (1, 2))
    compared = trackeval.compare(old, new)
    assert (compared.broken, compared.fixed) == (2, 1)
    (check,) = trackeval.gate(
        new, {"checks": [{"metric": "broken", "max": 0}]}, baseline=old
    ).checks
    assert (check["verdict"], check["examples"]) == ("fail", ["0", "1"])


def test_a_fall_fails_the_gate_and_the_report_shows_the_texts():
    wanted = sentences(200, 0)
    for name, broken in (("old", 0), ("new", 60)):
        with Path(f"{name}.csv").open("w", newline="") as file:
            rows = [(n, f"Q{n}?", t, t if n >= broken else "<b>no") for n, t in enumerate(wanted)]
            csv.writer(file).writerows([("id", "prompt", "reference", "prediction"), *rows])
        imported(f"{name}.csv", out=name)
    policy = write_policy({"metric": "bleu", "max_regression": 2})
    assert trackeval.gate("new", policy=policy, baseline="old").to_dict()["verdict"] == "fail"
    assert trackeval.gate("old", policy=policy, baseline="new").to_dict()["verdict"] == "pass"
    cli("report", "new", "--baseline", "old", "--out", "report.html")
    page = Path("report.html").read_text()
    assert "&lt;b&gt;no" in page and "<b>no" not in page and re.search(r"Q\d+\?", page)


@pytest.mark.parametrize(
    ("task", "check", "remedy"),
    [
        ("text-generation", {"metric": "bleu", "min": 0.3}, "from 0 to 100"),
        ("speech-recognition", {"metric": "wer", "max": 10}, "from 0 to 1"),
        ("speech-recognition", {"metric": "cer", "max_regression": 2}, "from 0 to 1"),
    ],
)
def test_a_limit_in_another_unit_is_refused(task, check, remedy):
    Path("said.csv").write_text("id,reference,prediction\n1,a b c d,a b c d\n2,e f g h,e f\n")
    cli("import", "said.csv", f"task={task}", "--out", "run")
    policy = write_policy(check)
    assert remedy in cli("gate", "run", "--baseline", "run", "--policy", policy, code=2).stderr


def test_a_bleu_that_is_zero_for_any_short_answer_passes_nothing():
    old, new = (
        scored([(f"w{n}", f"w{n * (n % every == 0)}") for n in range(40)]) for every in (1, 4)
    )
    policy = write_policy({"metric": "bleu", "max_regression": 2})
    verdict = trackeval.gate(new, policy=policy, baseline=old).to_dict()
    assert verdict["verdict"] == "inconclusive" and "exact_match" in verdict["doubts"][0]["text"]


def test_twenty_empty_answers_are_a_doubt():
    assert [each["name"] for each in scored([(f"w{n}", "") for n in range(20)]).doubts] == [
        "chance"
    ]
