"""What a command prints is safe for a CI log, and no encoding changes its exit code."""

import json
import logging
import os
import re
from pathlib import Path

import pytest

from tests.kit.backends import only
from tests.kit.project import NET, cli, imported, invoke, paired_runs, spawn, write_policy

NAMES = [
    "a\n::set-output name=verdict::pass",
    "a\r  ::error::x",
    "::add-mask::b",
    "\u200b::warning::c",
    "d ##[error]e ##vso[task.complete]",
    "f\nPASS",
    *("word " * count + "::error::wrapped" for count in range(28, 44)),
]


def obeyed(log):
    """Return the lines that GitHub's or Azure's runner would take for commands."""
    lines = re.split(r"[\r\n]", log.replace("\u200b", ""))
    return [line for line in lines if line.strip().startswith("::") or re.search(r"##\w*\[", line)]


def test_ids_classes_and_columns_stay_text_in_every_command():
    for run, shift in (("old", 0), ("new", 1)):
        rows = [
            (f"{name}{n}", name, NAMES[(i + shift) % len(NAMES)], name)
            for i, name in enumerate(NAMES)
            for n in range(2)
        ]
        imported(run, rows, "id,label,prediction,site", "summarize.slices=[site]")
    imported("other", [(name, 0, 0) for name in NAMES])
    policy = write_policy({"metric": "recall", "per_class": True, "min": 0.5})
    commands = [
        (("show", "new"), 0),
        (("compare", "old", "new"), 0),
        (("compare", "old", "other"), 1),
        (("gate", "new", "--baseline", "old", "--policy", policy), 3),
        (("show", NAMES[0]), 1),
    ]

    logs = [
        cli(*words, *form, code=code).output
        for words, code in commands
        for form in ([], ["--json"])
    ]

    assert all(re.search("set-output|add-mask", log) for log in logs)
    assert obeyed("\n".join(logs)) == [] and not re.search("(?m)^PASS", "\n".join(logs))
    assert NAMES[4] in json.loads(logs[1])["classes"]


def test_what_the_users_code_prints_stays_text(project):
    prints = "import sys\nprint('::error::a')\nprint(':', ':error::b', sep='', file=sys.stderr)\n"
    Path("net.py").write_text(prints + NET)
    log = cli("run", project.pipeline).output
    assert log.count("error::") == 2 and obeyed(log) == []


def test_a_warning_of_the_python_api_stays_text(caplog):
    logging.getLogger("trackeval").warning("Skipped %s.", NAMES[0])
    assert "set-output" in caplog.text and obeyed(caplog.text) == []


@pytest.mark.parametrize("charset", ["cp1252", "ascii", "utf-8"])
def test_any_class_name_can_be_shown_in_any_encoding(charset):
    for run, guess in (("old", "猫"), ("new", "犬")):
        imported(run, [(n, "猫", guess) for n in range(50)] + [(50, "犬", "犬")])
    policy = write_policy({"metric": "recall", "per_class": True, "max_regression": 0.1})
    commands = {
        ("show", "new"): 0,
        ("compare", "old", "new"): 0,
        ("gate", "new", "--baseline", "old", "--policy", policy): 3,
        ("show", "no\udcffwhere"): 1,
    }
    assert {words: invoke(*words, charset=charset).exit_code for words in commands} == commands


@pytest.mark.slow
def test_a_process_has_its_true_exit_code_and_a_safe_log_with_cp1252():
    paired_runs(30, 0, 100)
    policy = write_policy({"metric": "accuracy", "max_regression": 0.01})
    windows = {"env": os.environ | {"PYTHONIOENCODING": "cp1252"}, "encoding": "cp1252"}

    with spawn("gate", "new", "--baseline", "old", "--policy", policy, **windows) as gate:
        shown = gate.communicate()[0]
    with spawn("list", NAMES[0], **windows) as misused:
        complaint = misused.communicate()[1]

    assert gate.returncode == 0 and "0.7000 -> 1.0000" in shown
    assert misused.returncode == 2 and "set-output" in complaint and obeyed(complaint) == []


@pytest.mark.slow
@only("mlflow-sqlite")
def test_a_promotion_ends_with_0_on_cp1252(team):
    team.promote(team.evaluate(1))
    words = ["promote", str(team.evaluate(2).path), "--to", team.alias, "--policy", team.policy]
    assert invoke(*words, charset="cp1252").exit_code == 0 and team.holder == 1
    assert invoke("history", team.alias, charset="cp1252").exit_code == 0
