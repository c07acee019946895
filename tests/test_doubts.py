"""What the product doubts does not pass, and what it has no cause to doubt does."""

import json
import re
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch
from PIL import Image

import trackeval
from benchmarks import doubts as simulated
from tests.kit import transformers as tiny
from tests.kit.config import DoubtName
from tests.kit.project import (
    COLOURS,
    cli,
    cli_json,
    imported,
    paint,
    write_policy,
    wrong_usage,
)

MARGIN = {"metric": "accuracy", "max_regression": 0.2}
FLOOR = {"metric": "accuracy", "min": 0.0}
SHUFFLED = "data.classes=[green, blue, red]"


def names(doubts):
    return [doubt["name"] for doubt in doubts]


def gate(*checks, code, baseline="old", **policy):
    policy = write_policy(*checks, **policy)
    return cli_json("gate", "new", "--baseline", baseline, "--policy", policy, code=code)


@pytest.fixture
def larger(project):
    """The small project with enough images to show a mistake in the set-up."""
    for colour in COLOURS:
        for number in range(3, 20):
            paint(project.root / "val" / colour / f"{number}.png", colour)
    return project


def test_a_baseline_with_its_classes_in_the_wrong_order_lets_nothing_through(larger):
    old, new = larger.run(SHUFFLED, out="old"), larger.run(out="new")
    assert (names(old.doubts), new.doubts) == (["class-order"], [])
    assert cli_json("show", "old")["doubts"] == old.doubts

    found = gate(MARGIN, code=4)
    assert found["checks"][0]["verdict"] == "pass" and found["verdict"] == "inconclusive"
    assert found["doubts"][0]["text"].startswith("In the baseline old: The accuracy would be")
    assert names(trackeval.compare(old, new).doubts) == ["class-order"]

    assert gate(MARGIN, FLOOR | {"min": 1}, code=3)["doubts"] == found["doubts"]
    assert gate(FLOOR, code=0)["doubts"] == []  # No check looks at the baseline.
    allowed = gate(MARGIN, code=0, allow={"doubts": ["class-order"]})
    assert "allows the doubt class-order" in allowed["notes"][-1]
    with wrong_usage("allow.doubts"):
        trackeval.gate(new, {"checks": [FLOOR], "allow": {"doubts": ["order"]}})


def test_a_doubt_comes_first_wherever_a_verdict_or_a_run_is_shown(larger):
    larger.run(SHUFFLED, out="old"), larger.run(out="new")
    arguments = ("new", "--baseline", "old", "--policy", write_policy(FLOOR | {"min": 1}, MARGIN))
    lines = cli("gate", *arguments, code=3).stdout.splitlines()
    assert "Doubt (class-order)" in next(line for line in lines if line.startswith("FAIL"))
    for page in ("report.md", "report.html"):
        cli("report", *arguments, "--out", page)
        text = Path(page).read_text().replace("\\", "")
        assert text.index("Doubt (class-order)") < text.index("but must be")
    assert "Doubt (class-order)" in Path("old/report.html").read_text()
    assert cli("show", "old").stdout.count("in another order") == 1


def test_init_stops_at_a_wrong_order_and_prints_the_right_one(larger):
    model = ("load.architecture=net.py:Net", "data.preprocess={resize: none, mean: 0, std: 1}")
    error = cli_json("init", "model.pt", "val", *model, code=1)["error"]
    assert not Path("policy.yaml").exists() and not Path("pipeline.yaml").exists()

    order = re.search(r"\[.*\]$", error)[0]
    assert order == "[red, green, blue]"
    cli("init", "model.pt", "val", *model, f"data.classes={order}")
    run = trackeval.run("pipeline.yaml", ["track=none"])
    assert (run.metrics["accuracy"], run.doubts) == (60 / 61, [])


def test_the_order_that_is_offered_also_works_for_labels_that_are_numbers(larger):
    numbers = {"red": 2, "green": 0, "blue": 1}
    rows = (f"{path},{numbers[path.parent.name]}\n" for path in Path("val").glob("*/*"))
    Path("val.csv").write_text("path,label\n" + "".join(rows))
    (doubt,) = larger.run("data.source=val.csv").doubts
    order = re.search(r"\[.*\]$", doubt["text"])[0]
    assert larger.run("data.source=val.csv", f"data.classes={order}").metrics["accuracy"] == 60 / 61


def test_a_baseline_that_the_first_release_warned_of_is_doubted(larger):
    (doubt,) = larger.run(SHUFFLED, out="old").doubts
    larger.run(out="new")
    for path in (Path("old/run.json"), Path("old/summary.json")):
        stored = json.loads(path.read_text()) | {"format": 1}
        path.write_text(json.dumps({key: stored[key] for key in stored if key != "doubts"}))
    assert trackeval.open_run("old").doubts == [doubt]
    assert names(gate(MARGIN, code=4)["doubts"]) == ["class-order"]


def test_a_model_that_always_gives_the_commonest_class_does_not_pass_a_floor():
    imported("new", [(n, "ab"[n < 10], "a") for n in range(200)])
    found = gate(FLOOR | {"min": 0.9}, code=4, baseline="new")
    assert names(found["doubts"]) == ["chance"]
    assert cli_json("summarize", "new")["doubts"] == found["doubts"]


def test_two_spellings_of_a_class_are_a_doubt_unless_both_are_predicted():
    labels = ["cat", "Cat", "dog", "dog"] * 10
    assert imported("both", [(n, name, name) for n, name in enumerate(labels)]).doubts == []
    one = imported("one", [(n, name, name.lower()) for n, name in enumerate(labels)])
    assert names(one.doubts) == ["class-names"]


def test_each_set_of_a_suite_has_its_own_doubts(larger):
    rows = (f"{path},{path.parent.name}\n" for path in Path("val").glob("*/*"))
    swapped = re.sub(",(red|blue)", lambda m: ",red" if m[1] == "blue" else ",blue", "".join(rows))
    Path("swapped.csv").write_text("path,label\n" + swapped)
    suite = larger.run("sets.clean=val", "sets.odd=swapped.csv", out="new")
    assert [(doubt["set"], doubt["name"]) for doubt in suite.doubts] == [("odd", "class-order")]
    verdict = trackeval.gate(suite, {"checks": [FLOOR]})
    assert verdict.verdict == "inconclusive" and verdict.doubts[0]["text"].startswith("odd: ")


def test_a_baseline_on_a_guess_that_the_candidate_contradicts(project):
    project.run("data.classes=null", out="old")
    assert project.run(out="new").doubts == []
    (doubt,) = gate(MARGIN, code=4)["doubts"]
    assert doubt["name"] == "baseline-guess" and "blue, green, red" in doubt["text"]
    project.run("data.classes=[blue, green, red]", out="stated")
    gate(MARGIN, code=0, baseline="stated")


def test_texts_that_the_tokenizer_does_not_know_are_a_doubt_if_there_are_many():
    tiny.save("model", "BertForSequenceClassification")
    for unknown, expected in ((1, []), (10, ["tokenizer"])):
        texts = ["aa bb cc dd ee"] * unknown + [f"w{n} w2 w3" for n in range(20 - unknown)]
        Path("val.csv").write_text("text,label\n" + "".join(f"{text},0\n" for text in texts))
        overrides = ["task=text-classification", "track=none"]
        run = trackeval.run(None, overrides, checkpoint="model", data="val.csv")
        assert names(run.doubts) == expected
        assert f"{unknown} text(s) are mostly" in str(run.to_dict()["warnings"])


def test_a_trec_run_that_was_cut_short_is_no_baseline():
    Path("qrels").write_text("".join(f"q{n} 0 d{n} 1\n" for n in range(200)))
    for name, queries in (("old", 100), ("new", 200)):
        Path("run").write_text("".join(f"q{n} Q0 d{n} 1 1.0 x\n" for n in range(queries)))
        cli("import", "run", "--qrels", "qrels", "--out", name)
    found = gate({"metric": "ndcg_at_10", "max_regression": 0.05}, code=4)
    assert names(found["doubts"]) == ["missing-data"]


def test_a_threshold_that_is_checked_where_it_was_fitted_or_cannot_be_reached(project):
    project.save({"head.weight": torch.eye(3)[:2], "head.bias": torch.zeros(2)})
    Path("net.py").write_text(Path("net.py").read_text().replace("Linear(3, 3)", "Linear(3, 2)"))
    paint(Path("val/red/odd.png"), (0, 255, 0))
    two = ("data.classes=[red, green]", "data.ignore=blue")
    assert project.run(*two, "evaluate.threshold={fpr: 0.3}", out="new").doubts == []
    gate({"metric": "recall", "min": 0.9}, code=0, baseline="new")
    found = gate({"metric": "fpr", "max": 0.3}, code=4, baseline="new")
    assert names(found["doubts"]) == ["threshold"]
    (doubt,) = project.run(*two, "evaluate.threshold={precision: 0.9}").doubts
    assert doubt["name"] == "threshold" and "the best, 0.7500" in doubt["text"]


def test_a_mask_value_that_may_be_void_is_a_doubt_until_it_is_stated():
    for folder, last in (("true", 2), ("found", 1)):
        Path(folder).mkdir()
        Image.fromarray(np.array([[0, 1, last]], np.uint8)).save(f"{folder}/a.png")
    command = ("import", "found", "task=segmentation", "data.masks=true")
    assert names(cli_json(*command)["doubts"]) == ["void"]
    stated = cli_json(*command, "data.ignore=2")
    assert (stated["doubts"], stated["metrics"]["miou"]) == ([], 1)


def test_strict_decoding_of_a_model_that_tags_in_iob1_is_a_doubt():
    Path("tags.txt").write_text("Ada B-PER I-PER\nran O O\n\n" * 5)
    command = ("import", "tags.txt", "task=token-classification")
    assert names(cli_json(*command, "data.strict=true")["doubts"]) == ["tag-scheme"]
    lenient = cli_json(*command, "data.strict=false")
    assert (lenient["doubts"], lenient["metrics"]["f1"]) == ([], 1)


def test_a_corpus_that_holds_its_queries_or_lacks_its_documents_is_a_doubt():
    def doubts(corpus, *overrides):
        Path("set/corpus.tsv").write_text(corpus)
        overrides = ["task=retrieval", "data.preprocess.pooling=mean", "track=none", *overrides]
        return names(trackeval.run(None, overrides, checkpoint="model", data="set").doubts)

    tiny.save("model")
    Path("set").mkdir()
    queries, documents = ("".join(f"{k}{n}\tw{n} {k}\n" for n in range(4)) for k in "qd")
    Path("set/queries.tsv").write_text(queries)
    Path("set/qrels.txt").write_text("".join(f"q{n} 0 d{n} 1\n" for n in range(4)))
    assert doubts(documents) == []
    assert doubts(documents.partition("\n")[2]) == ["missing-data"]
    assert doubts(documents + queries) == ["self-matches"]
    assert doubts(documents + queries, "data.ignore_identical_ids=false") == []


def many_classes(seed, vanishing=None):
    """100 classes of 10 samples, each of which both models get 9 times in 10."""
    random = np.random.default_rng(seed)
    label, old = np.arange(1000) // 10, np.arange(1000) % 10 > 0
    new = np.where(old, random.random(1000) > 0.05, random.random(1000) < 0.45)
    for name, right in (("old", old), ("new", new & (label != vanishing))):
        wrong = (label + random.integers(1, 100, 1000)) % 100
        rows = zip(range(1000), label, np.where(right, label, wrong), strict=True)
        imported(name, rows)


@pytest.mark.parametrize(
    "each", [{"metric": "accuracy", "slice": "label"}, {"metric": "recall", "per_class": True}]
)
def test_a_small_class_that_vanishes_blocks(each, monkeypatch):
    for seed, (vanishing, code) in enumerate([(None, 0), (7, 3), (None, 0), (42, 3)]):
        Path(str(seed)).mkdir()
        monkeypatch.chdir(str(seed))
        many_classes(seed, vanishing)
        check = gate(MARGIN, each | {"max_regression": 0.2}, code=code)["checks"][1]
        if vanishing:
            assert (check["value"], check["reason"]) == (str(vanishing), "it fell from 0.9000 to 0")


def test_a_small_class_that_vanishes_blocks_under_the_policy_that_init_writes():
    policy = simulated.inits_policy(1000, 100, 0.9)
    assert simulated.vanishing_class_passes(policy, trials=10) == 0


def test_an_undeclared_group_rarely_gives_a_false_pass():
    assert simulated.Videos(correlation=0.3).passes(simulated.MARGIN, 100) <= 0.1


@pytest.mark.parametrize("pattern", ["clip{}/{}.jpg", "frames/clip{}_{}.jpg"])
def test_frames_whose_video_is_only_in_the_id_do_not_pass_as_independent(pattern):
    # Of 40 videos, one is mended and one is broken, which is little evidence of being equal.
    for name, wrong in (("old", 0), ("new", 1)):
        frames = ((video, n) for video in range(40) for n in range(100))
        imported(name, [(pattern.format(v, n), n % 2, (n + (v == wrong)) % 2) for v, n in frames])
    check = {"metric": "accuracy", "max_regression": 0.01}
    gate(check, code=0, group="none")
    assert gate(check, code=4)["group"] == "id_prefix"


def test_the_policy_of_one_run_allows_for_a_group_that_nobody_declared():
    random, margins = np.random.default_rng(0), []
    right = random.random((50, 40)) < random.choice([0.5, 1.0], (50, 1))
    for name, lots in (("mixed", np.arange(2000) % 50), ("alike", np.arange(2000) // 40)):
        rows = [(n, n % 2, (n + 1 - right.flat[n]) % 2, f"l{lots[n]}") for n in range(2000)]
        imported(name, rows, "id,label,prediction,lot")
        margins.append(cli_json("policy", name, "--out", f"{name}.yaml")["catches"][0]["margin"])
    assert margins[1] > 1.3 * margins[0]


def test_the_windows_of_a_few_articles_rarely_give_a_false_pass():
    articles = simulated.Articles()
    assert articles.passes(0.03, 60, group="none") > 0.15
    assert articles.passes(0.03, 60) <= 0.1


def test_a_texts_windows_count_in_blocks_unless_the_policy_says_otherwise():
    articles = (f"w{first} w{first + 1} " * 20 for first in range(0, 48, 2))
    Path("text.txt").write_text("".join(articles))
    overrides = ["task=language-modeling", "data.preprocess={max_length: 8, bos: false}"]
    for seed, name in enumerate(("old", "new")):
        tiny.save(f"{name}-model", "LlamaForCausalLM", seed, num_key_value_heads=2)
        options = {"checkpoint": f"{name}-model", "data": "text.txt", "out": name}
        run = trackeval.run(None, [*overrides, "track=none"], **options)
    check = {"metric": "perplexity", "max_relative_regression": 0.03}
    blocks, alone = (gate(check, code=None, group=g)["checks"][0] for g in (None, "none"))
    assert blocks["groups"] <= run.samples / 4 and "groups" not in alone
    assert np.ptp(blocks["interval"]) > np.ptp(alone["interval"])


@pytest.mark.parametrize("scenario", simulated.ORDINARY, ids=lambda each: each.name)
def test_correct_runs_have_no_doubts(scenario):
    assert scenario.doubted(trials=5)[0] == 0


def test_the_manual_describes_every_doubt():
    page = (Path(__file__).parents[1] / "docs/doubts.md").read_text()
    assert set(re.findall(r"(?m)^\| `([a-z-]+)` \|", page)) == set(get_args(DoubtName))
