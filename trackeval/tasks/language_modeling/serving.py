"""A text's loss as it is served, and checked against a run's records."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trackeval.errors import TrackevalError, UsageError
from trackeval.evaluation.interface import Reproduction
from trackeval.predict.card import ModelCard
from trackeval.runs.run import StoredRun
from trackeval.tasks.common.serving import Row, reproduce_number
from trackeval.tasks.language_modeling.data import TextWindows
from trackeval.tasks.language_modeling.predictor import LanguageModel
from trackeval.utils.secrets import expand_known


def answer(model: LanguageModel, card: ModelCard, rows: Sequence[Row]) -> list[dict[str, Any]]:
    """With a `text_pair`, that is scored as the completion of `text`."""
    texts = [(r["text"], r["text_pair"]) if "text_pair" in r else r["text"] for r in rows]
    found = model.predict(list(map(model.document, texts))).columns
    model.runtime.require_finite(found["nll"], [row["id"] for row in rows])
    if short := [row["id"] for row, n in zip(rows, found["tokens"], strict=True) if not n]:
        raise UsageError(f"Input {short[0]} has no token to score. Give a longer text.")
    pairs = zip(found["nll"].tolist(), found["tokens"].tolist(), strict=True)
    return [{"loss": nll / tokens, "tokens": float(tokens)} for nll, tokens in pairs]


def reproduce(
    model: LanguageModel, card: ModelCard, run: StoredRun, tolerance: float
) -> Reproduction:
    if run.manifest.protocol["samples"] == "windows":
        return _first_window(model, run, tolerance)

    def both(record: Row, row: Row) -> tuple[float, float]:
        if not record["tokens"]:
            return 0, 0
        return answer(model, card, [row])[0]["loss"], record["nll"] / record["tokens"]

    return reproduce_number(run, "the loss", both, tolerance)


def _first_window(model: LanguageModel, run: StoredRun, tolerance: float) -> Reproduction:
    """A window's record lacks the text before it, so the file must be at hand."""
    record = run.records().slice(0, 1).to_pylist()[0]
    try:
        data = TextWindows(
            Path(expand_known(run.manifest.data.source)), None, model, run.manifest.protocol["bos"]
        )
        batch = data.read([int(record["id"])])
    except (TrackevalError, OSError, IndexError):
        return Reproduction()
    if batch.rows[0]["hash"] != record["hash"]:
        return Reproduction()
    now, then = float(model.predict(batch.inputs).columns["nll"][0]), record["nll"]
    difference = f"window {record['id']} has the summed loss {now:.4f}, but the run has {then:.4f}"
    return Reproduction(1, [] if abs(now - then) <= tolerance * max(1, then) else [difference])
