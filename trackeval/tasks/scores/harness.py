"""lm-evaluation-harness's `samples_<task>_<time>.jsonl`, as `--log_samples` writes them."""

import math
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trackeval.data.tables import json_objects
from trackeval.errors import TrackevalError, listing
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.text_files import MAX_TEXT_BYTES, read_json, stream_lines
from trackeval.tasks.scores.groups import Group, group_of, groups_in
from trackeval.tasks.scores.scoring import Aggregation, Score, metric_name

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


class ScoresRead(NamedTuple):
    """The samples of one run of the harness, or of a table."""

    texts: dict[str, list[str]]
    scores: dict[str, Score]
    settings: list[ResolvedSetting]
    warnings: list[str]
    partial: bool = False
    """Whether the harness was told to score only some of a task's documents."""


def read_samples(path: Path, weight_by_size: bool | None) -> ScoresRead:
    """Read one task's file, or a folder of tasks, which are joined as their group's are."""
    rows, logged, directions, warnings, partial = [], [], dict[str, bool](), [], False
    files = _files(path)
    results = sorted(set(filter(None, map(_results_beside, files.values()))))
    group = group_of(path, files, groups_in(results)) if path.is_dir() else None
    for task, file in files.items():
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
    texts = {name: [row[name] for row in rows] for name in rows[0]}
    names = [file.name for file in (*results, *files.values())]
    settings = [ResolvedSetting("files", listing(names), "lm-evaluation-harness")]
    if len(files) > 1:
        joined = _joined(found, texts["data.task"], group, weight_by_size)
        if others := [name for name, _ in found if (name, _) not in joined]:
            warnings.append(f"Left out {listing(others)}: the group's value is no mean of samples.")
        found = joined
        settings.append(_subtasks_setting(found, len(files), group, weight_by_size))
    several = len({chosen for _, chosen in keys}) > 1
    scores = {}
    for (name, chosen), score in found.items():
        score.higher_is_better = directions.get(name, score.higher_is_better)
        scores[metric_name(f"{name}_{chosen}" if several else name)] = score
    return ScoresRead(texts, scores, settings, warnings, partial)


def _joined(
    pooled: dict[_Key, Score], tasks: list[str], group: Group | None, weight_by_size: bool | None
) -> dict[_Key, Score]:
    """Weigh the tasks as the group did, which its results show only through their values.

    A metric that the group lacks, or that comes out the same both ways, follows the others.
    """
    sizes = Counter(tasks)
    weights = np.array([len(tasks) / len(sizes) / sizes[task] for task in tasks])
    means = {key: score for key, score in pooled.items() if score.aggregation == "mean"}
    ways = {True: pooled, False: {key: score.weighted(weights) for key, score in means.items()}}
    if weight_by_size is not None:
        return ways[weight_by_size or len(set(sizes.values())) == 1]
    values = group.values if group else {}
    fitting = {
        key: [way for way, own in ways.items() if key in own and _agrees(own[key], theirs)]
        for key in pooled
        if _is_number(theirs := values.get(",".join(key), ""))
    }
    usual = [False] not in fitting.values()
    chosen = {key: fitting.get(key, list(ways)) for key in pooled}
    return {
        key: ways[way][key]
        for key, options in chosen.items()
        if options and key in ways[way := usual if usual in options else options[0]]
    }


def _subtasks_setting(
    scores: dict[_Key, Score], tasks: int, group: Group | None, weight_by_size: bool | None
) -> ResolvedSetting:
    alike = [name for (name, _), score in scores.items() if score.is_weighted]
    how = f"each counts alike in {listing(alike)}" if alike else "their samples are pooled"
    source = f"the group {group.name}" if group else "the default, since they are no one group"
    stated = weight_by_size is not None
    return ResolvedSetting(
        "subtasks", f"{tasks}; {how}", "data.weight_by_size" if stated else source
    )


def _agrees(score: Score, theirs: float) -> bool:
    return math.isclose(score.value(), theirs, rel_tol=1e-6)


def _results_beside(samples: Path) -> Path | None:
    named = _FILE.fullmatch(samples.name)
    results = samples.with_name(f"results_{named[2]}.json") if named else None
    return results if results and results.is_file() else None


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
    """Read one task's documents and their scores. A document has one line for each filter."""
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
    """Collect one metric's values. Return None for what is no mean or ratio, such as BLEU."""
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
    if not named or not (results := _results_beside(path)):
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
    wrong = [
        key
        for key in logged[0]
        if (score := _score(key, logged))
        and _is_number(theirs := values.get(",".join(key), ""))
        and not _agrees(score, theirs)
    ]
    stated = {name: each for name, each in better.items() if isinstance(each, bool)}
    return stated, wrong, int(size) if _is_number(size := counts.get("original", 0)) else 0
