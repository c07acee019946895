"""lm-evaluation-harness's groups of tasks, as its `results_<time>.json` describes them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trackeval.errors import TrackevalError, listing
from trackeval.predict.text_files import read_json


@dataclass
class Group:
    """A group, the tasks below it at any depth, and the harness's values by `metric,filter`."""

    name: str
    tasks: set[str]
    values: dict[str, Any]


def groups_in(results: Iterable[Path]) -> list[Group]:
    """Return the groups of some results files, the largest first."""
    groups = []
    for path in results:
        document = read_json(path)
        members = {n: own for n, own in document.get("group_subtasks", {}).items() if own}
        for name in members:
            values = document.get("results", {}).get(name) or {}
            groups.append(Group(name, _tasks_below(name, members), values))
    return sorted(groups, key=lambda group: -len(group.tasks))


def _tasks_below(group: str, members: dict[str, list[str]]) -> set[str]:
    found, pending = {group}, [group]
    while pending:
        new = set(members.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found - members.keys()


def group_of(folder: Path, tasks: Collection[str], groups: list[Group]) -> Group | None:
    """Return the group that has just these tasks, if any. Part of a group is an error."""
    if whole := next((group for group in groups if group.tasks == set(tasks)), None):
        return whole
    for group in groups:
        if group.tasks & set(tasks) and (missing := sorted(group.tasks - set(tasks))):
            raise TrackevalError(
                f"{folder}: lacks the samples of {listing(missing)}, which the harness's results "
                f"list in the group {group.name}. Copy them, or name one task's file."
            )
    return None
