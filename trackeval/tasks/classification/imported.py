"""Predictions that another framework made, as records."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trackeval.data.prediction_tables import IDS, PREDICTIONS
from trackeval.data.samples import LABEL_HEADERS
from trackeval.data.tables import DataTable, read_table
from trackeval.errors import TrackevalError, listing
from trackeval.predict.text_files import composed
from trackeval.stats.metric import Floats
from trackeval.tasks.spec import Imported
from trackeval.utils.files import natural_key
from trackeval.utils.progress import log

_RANGES = {"loss": (0, math.inf), "confidence": (0, 1), "rank": (1, math.inf)}
_ROLES = {"id": IDS, "label": (*LABEL_HEADERS, "y_true"), "prediction": PREDICTIONS}
_OTHER_TASKS = {
    "task=keypoints": ("keypoints",),
    "task=instance-segmentation": ("segmentation",),
    "task=object-detection": ("bbox",),
    "task=token-classification": ("tokens", "ner_tags"),
    "task=speech-recognition": ("audio", "audio_filepath", "transcript", "transcription"),
    "task=scores": ("doc_id",),
    "task=text-generation or task=speech-recognition": ("reference", "references", "completion"),
}
"""The columns that tell another task's predictions, the most telling first."""


def read_predictions(path: Path) -> Imported:
    table = read_table(path, [name for names in _ROLES.values() for name in names])
    if other := _other_task(table):
        raise TrackevalError(
            f"{path}: has {listing(table.columns, 12)}, and not one label and one predicted class "
            f"for each id. If it is of another task, add {other}."
        )
    remedy = "Write the header id,label,prediction; for a TREC run, give --qrels."
    headers = {role: table.require(role, names, remedy) for role, names in _ROLES.items()}
    ids = table.unique(headers["id"])
    for role in ("label", "prediction"):
        table.require_plain(headers[role], role)
    labels, predictions = table.filled(headers["label"]), table.filled(headers["prediction"])
    spelled = {name: composed(name) for name in {*labels, *predictions}}
    if all(re.fullmatch(r"\d+([.,]0+)?", name) for name in spelled):  # As pandas writes indices.
        by_number = {_folded(name): name for name in set(labels)}
        spelled |= {
            name: by_number.get(_folded(name), name) for name in set(predictions) - set(labels)
        }
    classes = _classes(path, *({spelled[n] for n in set(each)} for each in (labels, predictions)))
    position = {name: number for number, name in enumerate(classes)}
    index = {name: position[same] for name, same in spelled.items()}
    columns: dict[str, Any] = {
        "id": ids,
        "label_name": labels,
        "label": [index[name] for name in labels],
        "prediction": [index[name] for name in predictions],
    }
    for name, limits in _RANGES.items():
        headers[name] = header = table.find([name]) or ""
        values = _numbers(table, header, limits) if header else [None] * len(ids)
        columns[name] = pa.array(values, pa.float64())
    if headers["confidence"]:
        _check_confidence(
            table, headers["confidence"], columns["confidence"].to_numpy(), len(classes)
        )
    if len(classes) == 2 and (score := table.find(["score"])):
        columns["score"] = pa.array(_numbers(table, score, (-math.inf, math.inf)))
        _check_score(table, columns["score"].to_numpy(), np.array(columns["prediction"]), classes)
    elif len(classes) == 2 and headers["confidence"]:
        confidence = np.asarray(columns["confidence"])
        columns["score"] = pa.array(np.where(columns["prediction"], confidence, 1 - confidence))
    columns |= table.others(headers.values())
    if text := table.find(["text", "sentence"]):
        columns["text"] = table.columns[text]
    used = {header: role for role, header in headers.items()}
    used |= {table.find(["score"]) or "": "score"} if len(classes) == 2 else {}
    settings = [table.columns_setting(used, "the header")]
    return Imported(pa.table(columns), "classification", {"classes": classes}, settings=settings)


def _other_task(table: DataTable) -> str | None:
    """Name the task that a table seems to be of, if it is plainly no classifier's."""
    label, prediction = (table.find(_ROLES[role]) for role in ("label", "prediction"))
    has_lists = prediction and table.first_nested(prediction) is not None
    if label and prediction and not has_lists:
        return None
    if told := next((task for task, names in _OTHER_TASKS.items() if table.find(names)), None):
        return told
    if label and has_lists:
        return "task=multi-label"
    return "task=scores" if not prediction and table.find(["score", "correct"]) else None


def _check_confidence(table: DataTable, header: str, values: Floats, classes: int) -> None:
    """Refuse a confidence below an equal share, which the most probable class cannot have."""
    if classes > 1 and len(rows := np.flatnonzero(values < 1 / classes - 0.005)):
        raise TrackevalError(
            f"{table.where(int(rows[0]))}: {header} is {values[rows[0]]:g}, but the predicted one "
            f"of {classes} classes has at least {1 / classes:.2g}. If the column is the second "
            "class's probability, call it `score`; otherwise remove it."
        )


def _check_score(table: DataTable, scores: Floats, predictions: Any, classes: list[str]) -> None:
    first, second = (scores[predictions == index] for index in (0, 1))
    if len(first) and len(second) and first.max() > second.min():
        raise TrackevalError(
            f"{table.path}: `score` must rise with the probability of the second class, "
            f"{classes[1]!r}, but some predictions of {classes[0]!r} have a higher one than some "
            "of that class. If it is the prediction's own probability, call it `confidence`."
        )


def _classes(path: Path, labels: set[str], predictions: set[str]) -> list[str]:
    """List the classes, and refuse two spellings of one, which would be scored as mistakes."""
    are_fractions = any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", n) for n in predictions - labels)
    hint = " If they are quantities, add task=regression." if are_fractions else ""
    if len(labels) > 1 and not labels & predictions:
        raise TrackevalError(
            f"{path}: no prediction ({listing(sorted(predictions))}) is spelled like any label "
            f"({listing(sorted(labels))}). Write both columns with the same names.{hint}"
        )
    known = {_folded(name): name for name in labels}
    if twins := sorted(name for name in labels if known[_folded(name)] != name):
        # Only a warning, since `a` and `A` can well be two classes.
        log.warning(f"{path}: {twins[0]!r} and {known[_folded(twins[0])]!r} count as two classes.")
    for name in sorted(predictions - labels):
        if twin := known.get(_folded(name)):
            raise TrackevalError(
                f"{path}: has the prediction {name!r} but the label {twin!r}. Spell them alike."
            )
    if unknown := sorted(predictions - labels):
        log.warning(
            f"{path}: no label is {listing(map(repr, unknown))}; such predictions are wrong.{hint}"
        )
    if unlabelled := sorted((labels - predictions) & {"-100"}):
        raise TrackevalError(
            f"{path}: has the label {unlabelled[0]}, which usually marks a row to ignore. Remove "
            "those rows, or give that class a name."
        )
    return sorted(labels | predictions, key=lambda name: (natural_key(name), name))


def _folded(name: str) -> str:
    return re.sub(r"(?<=\d)[.,]0+$", "", name.casefold())


def _numbers(table: DataTable, header: str, limits: tuple[float, float]) -> list[float]:
    values = table.numbers(header)
    for row, value in enumerate(values):
        if not limits[0] <= value <= limits[1]:
            upper = f" to {limits[1]}" if math.isfinite(limits[1]) else ""
            raise TrackevalError(
                f"{table.where(row)}: {header} is {table.columns[header][row].strip()!r}. Write a "
                f"plain number from {limits[0]}{upper}, with a decimal point in every row and no "
                "mark between thousands."
            )
    return values
