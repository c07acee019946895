"""Tags, labels, tables and harness groups as other tools write them. No model runs here."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from seqeval.metrics import f1_score as entity_f1
from sklearn.metrics import f1_score

import trackeval
from tests.kit.project import cli, cli_json, used

TAGGING, LABELLING = "task=token-classification", "task=multi-label"
TRUE = ["B-PER I-PER I-PER O B-ORG", "O B-LOC I-LOC O B-PER", "B-ORG I-ORG I-ORG B-PER O"]
SAID = ["B-PER I-PER O O B-ORG", "O B-LOC I-LOC O B-PER", "B-ORG I-ORG I-ORG B-LOC O"]
ENTITY_F1 = entity_f1([each.split() for each in TRUE], [each.split() for each in SAID])


def imported(path, *overrides, out="run"):
    cli("import", path, *overrides, "--out", out)
    return trackeval.open_run(out)


def refusal(path, *overrides, code=1):
    return cli_json("import", path, *overrides, code=code)["error"]


def in_scheme(sentence, letters, form):
    """`letters` are for an entity's first, middle and last word, and for its only one."""
    tags = sentence.split()
    for tag, following in zip(tags, [*tags[1:], "O"], strict=True):
        goes_on = following.startswith("I")
        place = (0 if goes_on else 3) if tag[0] == "B" else (1 if goes_on else 2)
        yield tag if tag == "O" else form.format(letters[place], tag[2:])


def write_tags(true_scheme, said_scheme):
    pairs = (
        zip(in_scheme(true, *true_scheme), in_scheme(said, *said_scheme), strict=True)
        for true, said in zip(TRUE, SAID, strict=True)
    )
    Path("a.txt").write_text("\n".join("".join(f"w {a} {b}\n" for a, b in each) for each in pairs))
    return "a.txt"


IOB2, BARE = ("BIIB", "{}-{}"), ("BIIB", "{1}")


@pytest.mark.parametrize(
    "scheme",
    [
        ("BMES", "{}-{}"),
        ("BMEW", "{}_{}"),
        ("IIEE", "{}-{}"),
        ("bilu", "{}:{}"),
        ("BIIB", "{1}-{0}"),
        ("BMES", "{1}_{0}"),
        BARE,
    ],
)
def test_every_scheme_of_tags_gives_the_same_entities(scheme):
    for name, schemes in (("both", (scheme, scheme)), ("said", (IOB2, scheme))):
        run = imported(write_tags(*schemes), TAGGING, out=name)
        assert run.metrics["f1"] == pytest.approx(ENTITY_F1)
        assert run.doubts == []


def test_a_segmenters_letters_have_no_type():
    Path("a.txt").write_text("a B B\nb M M\nc E E\nd S B\ne S E\n")
    assert imported("a.txt", TAGGING).metrics["f1"] == pytest.approx(2 * 1 / (3 + 2))


def test_bare_tags_are_runs_beside_an_o_and_else_words():
    Path("a.txt").write_text("a N N\nb N V\nc V V\n")
    assert imported("a.txt", TAGGING).metrics["f1"] == pytest.approx(2 / 3)
    assert imported("a.txt", TAGGING, "data.bare_tags=runs", out="runs").metrics["f1"] == 0

    Path("a.txt").write_text("a B-PER B-PER\nb I-PER I-PER\nc DAY DAY\nd DAY O\n")
    error = refusal("a.txt", TAGGING)
    assert "a.txt, line 3: has the tag 'DAY'" in error
    run = imported("a.txt", TAGGING, re.search(r"data\.\w+=\w+", error)[0], out="advised")
    assert run.metrics["f1"] == pytest.approx(2 * 2 / (3 + 2))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "1 Ana B-PER O\n2 Lind I-PER O\n", "line 1: its first column numbers the words"),
        ("a.txt", "Ana NNP B-PER\nsang VBD O\n", "have no type in common"),
        (
            "a.jsonl",
            json.dumps({"tokens": ["Ana"], "tags": [[0, 3, "PER"]], "prediction": ["O"]}),
            "line 1: tags has lists or mappings",
        ),
    ],
)
def test_columns_that_are_no_tags_are_refused(name, content, message):
    Path(name).write_text(content)
    assert message in refusal(name, TAGGING)


NAMES = ["clear", "haze", "water"]
LABELS = np.array([[1, 0, 1], [0, 1, 0], [1, 1, 1], [0, 0, 0], [0, 0, 1]])
CHOSEN = np.array([[1, 0, 0], [0, 1, 1], [1, 1, 1], [0, 1, 0], [0, 0, 0]])
LABEL_F1 = pytest.approx(f1_score(LABELS, CHOSEN, average="micro"))


def write_labels(write, names=NAMES):
    labels, chosen = (
        [write([name for name, flag in zip(names, row, strict=True) if flag]) for row in each]
        for each in (LABELS, CHOSEN)
    )
    pd.DataFrame({"labels": labels, "prediction": chosen}).to_csv("a.csv", index_label="id")
    return "a.csv"


@pytest.mark.parametrize(
    "write",
    [
        tuple,
        set,
        frozenset,
        " ".join,
        "/".join,
        lambda names: repr(np.array(names)),
        lambda names: list(np.array(names)),
        lambda names: f"[{', '.join(names)}]",
        lambda names: {name: name in names for name in NAMES},
    ],
)
def test_every_way_to_write_imported_labels(write):
    run = imported(write_labels(write), LABELLING)
    assert run.metrics["f1_micro"] == LABEL_F1
    assert used(run)["classes"] == "3: 'clear', 'haze', 'water'"


def test_a_name_may_have_spaces_and_commas():
    names = ["clear sky", "haze, thin", "(no water)"]
    assert imported(write_labels("|".join, names), LABELLING).metrics["f1_micro"] == LABEL_F1


def test_labels_that_could_be_read_in_two_ways_need_their_list():
    Path("a.csv").write_text("id,labels,prediction\n0,a b,a c\n1,b c,b c\n")
    assert "List all labels in data.classes" in refusal("a.csv", LABELLING)
    assert imported("a.csv", LABELLING, "data.classes=[a,b,c]").metrics["f1_micro"] == 0.75


def test_an_accents_two_encodings_are_one_label():
    rows = "id,labels,prediction\n0,caf\u00e9,cafe\u0301\n1,cafe\u0301|tea,caf\u00e9|tea\n"
    Path("a.csv").write_text(rows, encoding="utf-8")
    assert imported("a.csv", LABELLING).metrics["f1_micro"] == 1


def test_lists_are_no_classes():
    assert "add task=multi-label" in refusal(write_labels(list))
    write_labels(lambda names: [{"label": name, "score": 0.9} for name in names])
    assert "scores need a threshold" in refusal("a.csv", LABELLING)


def test_a_json_list_is_a_table_with_lines():
    rows = [{"id": n, "label": "a", "prediction": "ab"[n % 2], "site": "x"} for n in range(4)]
    Path("a.json").write_text(json.dumps(rows, indent=1))
    assert imported("a.json").metrics["accuracy"] == 0.5
    Path("a.json").write_text(json.dumps([*rows, rows[1]], indent=1))
    assert "line 26: id '1' is also on line 8" in refusal("a.json")
    Path("a.json").write_text(json.dumps(rows, indent=1)[:-20])
    assert "not a valid JSON list" in refusal("a.json")


ANSWERS = {"a": [1] * 7 + [0], "b": [1, 0], "c": [0] * 4}
MEANS = {task: np.mean(answers) for task, answers in ANSWERS.items()}
POOLED, ALIKE = 8 / 14, np.mean(list(MEANS.values()))


def write_group(folder, values, tasks=ANSWERS):
    """The group `all` has the task c, and the group `some` with a and b."""
    Path(folder).mkdir()
    for task in tasks:
        common = {"doc_hash": task, "filter": "none", "metrics": ["acc", "acc_norm"]}
        lines = (
            json.dumps(common | {"doc_id": n, "acc": value, "acc_norm": value})
            for n, value in enumerate(ANSWERS[task])
        )
        Path(folder, f"samples_{task}_2026-01-05T10-00-00.jsonl").write_text("\n".join(lines))
    results = {name: {"acc,none": value} for name, value in (MEANS | values).items()}
    document = {"results": results, "group_subtasks": {"all": ["some", "c"], "some": ["a", "b"]}}
    Path(folder, "results_2026-01-05T10-00-00.json").write_text(json.dumps(document))
    return folder


def test_a_groups_tasks_are_weighted_as_the_harness_weighted_them():
    for name, value in (("pooled", POOLED), ("alike", ALIKE)):
        folder = write_group(f"{name}-log", {"all": value})
        run = imported(folder, "task=scores", "summarize.slices=[task]", out=name)
        assert run.metrics == pytest.approx({"acc": value, "acc_norm": value})
        assert run.to_dict()["slices"]["task"]["a"]["metrics"]["acc"] == pytest.approx(7 / 8)
    assert used(run)["subtasks"] == "3; each counts alike in acc, acc_norm"
    assert "their protocols are" in cli("compare", "pooled", "alike", code=1).output

    imported("pooled-log", "task=scores", "data.weight_by_size=false", out="stated")
    assert trackeval.open_run("stated").metrics["acc"] == pytest.approx(ALIKE)
    cli("compare", "stated", "alike")


def test_a_groups_value_that_is_no_mean_is_left_out():
    run = imported(write_group("log", {"all": 0.123}), "task=scores")
    assert list(run.metrics) == ["acc_norm"]
    assert "Left out acc" in str(run.to_dict()["warnings"])


def test_a_folder_has_a_whole_group_or_is_refused():
    inner = write_group("inner", {"all": POOLED, "some": (7 / 8 + 1 / 2) / 2}, "ab")
    assert imported(inner, "task=scores").metrics["acc"] == pytest.approx((7 / 8 + 1 / 2) / 2)
    assert "lacks the samples of b," in refusal(write_group("cut", {}, "ac"), "task=scores")


def test_a_table_of_scores_says_what_it_left():
    Path("a.csv").write_text("id,correct,topic\n0,1,x\n1,0,y\n")
    run = imported("a.csv", "task=scores")
    assert used(run)["columns"] == "id id, score correct; not scored: topic"
