"""Per-sample scores from a table or from a harness's log, as records."""

import re
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from trackeval.data.prediction_tables import IDS, PREDICTIONS
from trackeval.data.samples import LABEL_HEADERS
from trackeval.data.tables import DataTable, json_objects, read_table
from trackeval.errors import TrackevalError, UsageError, listing, suggestion
from trackeval.predict.text_files import stream_lines
from trackeval.tasks.scores import directions, harness
from trackeval.tasks.scores.options import ScoresOptions
from trackeval.tasks.scores.scoring import KIND, Score, metric_name
from trackeval.tasks.spec import Imported

_IDS = (*IDS, "doc_id", "question_id", "task_id", "example_id", "uid")
_TEXT_COLUMNS = {
    "label_name": (*LABEL_HEADERS, "reference", "expected"),
    "prediction": (*PREDICTIONS, "output", "response"),
    "text": ("text", "prompt", "question", "input"),
    "hash": ("hash", "doc_hash"),
}
_TRUTH = {"true": "1", "false": "0"}


def read_scores(path: Path, options: ScoresOptions) -> Imported:
    if options.weight_by_size is not None and not (path.is_dir() and _is_harness_log(path)):
        raise UsageError("data.weight_by_size is for a folder of the harness's tasks. Remove it.")
    if _is_harness_log(path):
        read = harness.read_samples(path, options.weight_by_size)
        texts, scores, settings, warnings, partial = read
        scores = {name: scores[name] for name in _known(options.scores, scores) or scores}
    else:
        texts, scores, settings, warnings, partial = _read_table(path, options)
    if not scores:
        raise TrackevalError(f"{path}: has no column of scores. {' '.join(warnings)}".strip())
    guessed = _choose_directions(scores, options)
    columns: dict[str, object] = dict(texts)
    described = []
    for name, score in scores.items():
        columns[f"score.{name}"] = score.values
        if score.sizes is not None:
            columns[f"size.{name}"] = score.sizes
        is_share = score.aggregation == "mean" and np.isin(score.values, (0, 1)).all()
        aggregation = "share" if is_share else score.aggregation
        described.append(
            {"name": name, "aggregation": aggregation, "higher_is_better": score.higher_is_better}
        )
    manifest = {"scores": described, "guessed_directions": guessed}
    alike = sorted(name for name, score in scores.items() if score.is_weighted)
    protocol = {"mean_of_subtasks": alike} if alike else {}
    return Imported(pa.table(columns), KIND, manifest, [*warnings], {}, protocol, partial, settings)


def _is_harness_log(path: Path) -> bool:
    if path.is_dir() or ".json" not in path.name:
        return path.is_dir() and not any(path.glob("*.parquet"))
    lines = (line for line in stream_lines(path) if not line.lstrip().startswith("["))
    return any(harness.is_harness_sample(each) for _, each in islice(json_objects(path, lines), 1))


def _read_table(path: Path, options: ScoresOptions) -> harness.ScoresRead:
    named = options.columns
    ids = [named.id] if named.id else _IDS
    table = read_table(path, [*ids, *options.scores])
    identifier = table.require("id", ids, "Name it in data.columns.id.")
    table.refuse_totals(identifier)
    headers = [table.require("score", [name], "Check data.scores.") for name in options.scores]
    given = {"label_name": named.label, "text": named.input}
    roles = {
        role: header
        for role, usual in _TEXT_COLUMNS.items()
        if (header := table.find([str(given[role])] if given.get(role) else usual))
        and header not in headers
    }
    taken = {identifier, *roles.values(), table.find([options.group or ""])}
    cells = {n: [_TRUTH.get(c.strip().lower(), c) for c in own] for n, own in table.columns.items()}
    numeric = replace(table, columns=cells)
    headers = headers or [n for n in cells if n not in taken and _has_numbers(numeric, n)]
    scores = {metric_name(n): Score(np.array(numeric.finite_numbers(n))) for n in headers}
    if len(scores) < len(headers):
        raise TrackevalError(f"{path}: two of {listing(headers, 9)} are too alike. Rename one.")
    texts = {role: table.filled(header, may_be_empty=True) for role, header in roles.items()}
    others = table.others([identifier, *headers, *roles.values()])
    used = {identifier: "id", **dict.fromkeys(headers, "score")}
    setting = table.columns_setting(used, "data.scores" if options.scores else "the cells")
    return harness.ScoresRead(
        {"id": table.unique(identifier)} | texts | others, scores, [setting], []
    )


def _has_numbers(table: DataTable, header: str) -> bool:
    """Whether a column holds scores: most of its cells are numbers, and it is not pandas' index."""
    cells = [cell for cell in table.columns[header] if cell.strip()]
    numbers = sum(bool(re.fullmatch(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*", c, re.I)) for c in cells)
    return 2 * numbers > len(cells) and not header.startswith(("Unnamed:", "__index"))


def _known(names: list[str], scores: dict[str, Score]) -> list[str]:
    for name in map(metric_name, names):
        if name not in scores:
            raise UsageError(f"No score is called {name!r}. {suggestion(name, scores)}")
    return list(map(metric_name, names))


def _choose_directions(scores: dict[str, Score], options: ScoresOptions) -> list[str]:
    """Give each score its direction, and return the names of those for which it is a guess.

    A list of the lower ones speaks for the others too, unless a name suggests otherwise.
    """
    lower = _known(options.lower_is_better or [], scores)
    higher, guessed = _known(options.higher_is_better, scores), []
    if both := [name for name in lower if name in higher]:
        raise UsageError(
            f"{listing(both)} is in data.lower_is_better and data.higher_is_better. Remove one."
        )
    for name, score in scores.items():
        if name in lower or name in higher:
            score.higher_is_better = name in higher
        elif score.higher_is_better is None:
            score.higher_is_better = directions.by_name(name)
        if score.higher_is_better is None:
            score.higher_is_better = directions.guess(name)
            if options.lower_is_better is None or not score.higher_is_better:
                guessed.append(name)
    return guessed
