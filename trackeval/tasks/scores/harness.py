"""lm-evaluation-harness's `samples_<task>_<time>.jsonl`, as `--log_samples` writes them."""

import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trackeval.data.tables import json_objects
from trackeval.errors import TrackevalError, listing
from trackeval.predict.text_files import MAX_TEXT_BYTES, read_json, stream_lines
from trackeval.tasks.scores.scoring import Aggregation, Score, metric_name, metric_of

_FILE = re.compile(r"samples_(.+)_(\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl")
_RATIOS: dict[str, Aggregation] = {
    "perplexity": "perplexity",
    "word_perplexity": "perplexity",
    "byte_perplexity": "perplexity",
    "bits_per_byte": "bits",
}
_KEYS = {"doc_id", "doc_hash", "metrics", "filter"}
_SHOWN_CHARACTERS = 2000
_Key = tuple[str, str]
"""A metric and a filter."""


def is_harness_sample(entry: Any) -> bool:
    return set(entry) >= {"doc_id", "doc_hash", "filtered_resps"}


class HarnessLog(NamedTuple):
    """The samples of one run of the harness."""

    texts: dict[str, list[str]]
    scores: dict[str, Score]
    warnings: list[str]
    partial: bool
    """Whether the harness was told to score only some of a task's documents."""


def read_samples(path: Path) -> HarnessLog:
    """Read one task's file, or a folder of tasks, which are joined."""
    rows, logged, directions, warnings, partial = [], [], dict[str, bool](), [], False
    for task, file in _files(path).items():
        own_rows, own_logged = _read_file(file)
        stated, wrong, size = _check_results(file, own_logged)
        partial |= len(own_rows) < size
        directions |= stated
        warnings += [f"{key[0]} is left out: the harness does not take its mean." for key in wrong]
        logged += [{k: v for k, v in each.items() if k not in wrong} for each in own_logged]
        rows += [
            r | {"id": f"{task}/{r['id']}", "data.task": task} if task else r for r in own_rows
        ]
    keys = list(dict.fromkeys(key for each in logged for key in each))
    found = {key: score for key in keys if (score := _score(key, logged))}
    if path.is_dir() and not found:
        raise TrackevalError(f"{path}: its tasks have no metric in common. Import each by itself.")
    if others := [name for name, _ in keys if (name, _) not in found]:
        warnings.append(f"Left out {listing(others)}: not one number for every sample.")
    several = len({chosen for _, chosen in keys}) > 1
    scores = {}
    for (name, chosen), score in found.items():
        score.higher_is_better = directions.get(name, score.higher_is_better)
        scores[metric_name(f"{name}_{chosen}" if several else name)] = score
    texts = {name: [row[name] for row in rows] for name in rows[0]}
    return HarnessLog(texts, scores, warnings, partial)


def _files(path: Path) -> dict[str, Path]:
    if not path.is_dir():
        return {"": path}
    files: dict[str, Path] = {}
    for file in sorted(path.rglob("samples_*.jsonl")):
        task = named[1] if (named := _FILE.fullmatch(file.name)) else file.stem
        if files.setdefault(task, file) != file:
            raise TrackevalError(f"{files[task]} and {file} are of one task. Name only one run.")
    if not files:
        raise TrackevalError(f"{path}: has no samples_*.jsonl. Run the harness with --log_samples.")
    return files


def _read_file(path: Path) -> tuple[list[dict[str, str]], list[dict[_Key, Any]]]:
    """A document has one line for each filter."""
    rows: dict[str, dict[str, str]] = {}
    logged: dict[str, dict[_Key, Any]] = defaultdict(dict)
    for line, entry in json_objects(path, stream_lines(path, MAX_TEXT_BYTES)):
        if not (entry.keys() >= _KEYS and isinstance(entry["metrics"], list)):
            raise TrackevalError(
                f"{path}, line {line}: lacks one of {listing(sorted(_KEYS))}. Use a file of "
                "lm-evaluation-harness 0.4.6 or later."
            )
        name = str(entry["doc_id"])
        rows.setdefault(name, _row(name, entry))
        own = {(str(n), str(entry["filter"])): entry.get(str(n)) for n in entry["metrics"]}
        if own.keys() & logged[name].keys():
            raise TrackevalError(f"{path}, line {line}: has doc_id {name} again. Keep one run.")
        logged[name] |= own
    if not rows:
        raise TrackevalError(f"{path}: has no samples. Check that the harness finished.")
    return list(rows.values()), list(logged.values())


def _row(name: str, entry: dict[str, Any]) -> dict[str, str]:
    prompt: Any = entry
    for key in ("arguments", "gen_args_0", "arg_0"):
        prompt = prompt.get(key, "") if isinstance(prompt, dict) else ""
    answers = entry.get("filtered_resps")
    is_generated = isinstance(answers, list) and answers and isinstance(answers[0], str)
    return {
        "id": name,
        "hash": str(entry["doc_hash"]),
        "label_name": str(entry.get("target", "")),
        "prompt_hash": str(entry.get("prompt_hash", "")),
        "text": str(prompt)[-500:],  # The question comes after its examples.
        "prediction": entry["filtered_resps"][0][:_SHOWN_CHARACTERS] if is_generated else "",
    }


def _score(key: _Key, logged: list[dict[_Key, Any]]) -> Score | None:
    """None for what is no mean or ratio, such as BLEU."""
    name, entries = key[0], [each.get(key) for each in logged]
    is_pair = name in _RATIOS and name != "perplexity"
    rows = [each if is_pair else [each, 1] for each in entries]
    if not all(
        isinstance(row, list) and len(row) == 2 and all(map(_is_number, row)) for row in rows
    ):
        return None
    values, sizes = np.array(rows, np.float64).T
    if name in _RATIOS:
        return Score(values, False, _RATIOS[name], sizes)
    return Score(values, True if name.startswith(("acc", "exact_match")) else None)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _check_results(
    path: Path, logged: list[dict[_Key, Any]]
) -> tuple[dict[str, bool], list[_Key], int]:
    """Read the harness's own results, if they lie beside the file.

    Return its directions, the metrics on which we differ, and the size of the whole task.
    """
    named = _FILE.fullmatch(path.name)
    if not named or not (results := path.with_name(f"results_{named[2]}.json")).is_file():
        return {}, [], 0
    document = read_json(results)
    values, better, counts = (
        dict(document.get(part, {}).get(named[1]) or {})
        for part in ("results", "higher_is_better", "n-samples")
    )
    if counts.get("effective", len(logged)) != len(logged):
        raise TrackevalError(
            f"{path}: has {len(logged)} samples, but {results.name} counts {counts['effective']}. "
            "Copy the whole file."
        )
    wrong = []
    for key in logged[0]:
        theirs: Any = values.get(",".join(key))
        if (score := _score(key, logged)) and _is_number(theirs):
            columns: Any = {"score.x": score.values, "size.x": score.sizes}
            if not math.isclose(
                metric_of("x", score.aggregation, True)(columns), theirs, rel_tol=1e-6
            ):
                wrong.append(key)
    stated = {name: each for name, each in better.items() if isinstance(each, bool)}
    return stated, wrong, int(size) if _is_number(size := counts.get("original", 0)) else 0
