"""Rules about the source that the import linter cannot state."""

import ast
import re
from collections import defaultdict
from pathlib import Path

from tests.kit.predictors import TASKS

PACKAGE = Path(__file__).parents[1] / "trackeval"
TREES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text())
    for path in PACKAGE.rglob("*.py")
}
CLASSES = [
    (name, node)
    for name, tree in TREES.items()
    for node in tree.body
    if isinstance(node, ast.ClassDef)
]


def nodes(kind, within=("",)):
    for name, tree in TREES.items():
        if name.startswith(within):
            yield from ((name, node) for node in ast.walk(tree) if isinstance(node, kind))


def test_only_the_loop_and_the_loading_stages_talk_to_other_processes():
    collectives = {"gather", "broadcast", "on_all", "with_heartbeat", "assert_same", "stage"}
    callers = {
        name
        for name, node in nodes(ast.Attribute)
        if node.attr in collectives and "group" in ast.unparse(node.value)
    }
    outside = {name for name in callers if not name.startswith("distributed/")}
    assert outside == {"engine/loop.py", "engine/stages.py"}


def test_what_shows_and_judges_runs_names_no_task_and_none_of_its_columns():
    tasks = {"classification", "image-classification", "retrieval", "candidates", "own"}
    columns = {"prediction", "loss", "rank", "ranks", "per_class", "confusion", "class_titles"}
    packages = ("report/", "tracking/", "gating/", "summary/", "engine/", "cli/render")
    # A leaderboard's `rank` is a run's, and any task may show a `prediction`.
    allowed = {("gating/leaderboard.py", "rank"), ("summary/scoring.py", "prediction")}
    found = {(name, node.value) for name, node in nodes(ast.Constant, packages)}
    assert {(name, text) for name, text in found if text in tasks | columns} == allowed
    pages = "".join(path.read_text() for path in PACKAGE.glob("report/page/*.html"))
    assert not re.findall("confusion|calibration|prediction|per_class", pages)


def test_tests_reach_private_modules_only_through_their_kit():
    """So a module can move without a change to the tests, and the kit says why it is needed."""
    found = [
        f"{path.name}: {line.strip()}"
        for path in Path(__file__).parent.glob("test_*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        and re.search(r"\btrackeval\.", line := ast.unparse(node))
    ]
    assert found == []


def test_no_two_classes_have_one_name():
    homes = defaultdict(list)
    for name, node in CLASSES:
        homes[node.name].append(name)
    assert {n: found for n, found in homes.items() if len(found) > 1 and n[0] != "_"} == {}


def test_a_class_that_another_package_uses_says_what_it_is():
    used = {
        alias.name
        for name, node in nodes(ast.ImportFrom)
        if (node.module or "").startswith("trackeval.")
        and node.module.split(".")[1] != name.partition("/")[0]
        for alias in node.names
    }
    assert [n.name for _, n in CLASSES if n.name in used and not ast.get_docstring(n)] == []


def test_a_predictor_imports_only_what_a_version_carries():
    waiting = [
        task.predictor_path.partition(":")[0].removeprefix("trackeval.").replace(".", "/") + ".py"
        for name, task in TASKS.items()
        if name != "scores"
    ]
    carried = {name for name in TREES if name.startswith("predict/")}
    while waiting:
        carried.add(name := waiting.pop())
        for _, node in nodes(ast.ImportFrom, (name,)):
            if node.level:
                folder = Path(name).parents[node.level - 1]
                file = (folder / f"{node.module.replace('.', '/')}.py").as_posix()
                is_own = file.split("/")[:2] == name.split("/")[:2]
                assert is_own or file.startswith("predict/"), name
                waiting += {file} - carried if is_own else ()
    absolute = {n.module for _, n in nodes(ast.ImportFrom, tuple(carried)) if not n.level}
    absolute |= {alias.name for _, n in nodes(ast.Import, tuple(carried)) for alias in n.names}
    assert not {"trackeval", "pyarrow", "scipy"} & {name.partition(".")[0] for name in absolute}
