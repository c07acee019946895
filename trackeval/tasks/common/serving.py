"""What the tasks share in serving: from a request's rows to a model, and a run's samples."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from trackeval.data.image_files import as_evaluated
from trackeval.data.texts import PAIR_SEPARATOR, text_columns
from trackeval.errors import UsageError
from trackeval.evaluation.interface import Reproduction
from trackeval.predict.card import ModelCard
from trackeval.runs.run import StoredRun
from trackeval.tasks.common.inputs import TensorInputs
from trackeval.utils.secrets import expand_known

if TYPE_CHECKING:
    from trackeval.tasks.common.head import HeadPredictor

SAMPLES = 8
"""How many the load check tries."""
Row = Mapping[str, Any]


def head_outputs(
    predictor: HeadPredictor, card: ModelCard, rows: Sequence[Row], column: str
) -> torch.Tensor:
    inputs: list[Any]
    if card.tensors:
        predictor.batch_maker, inputs = TensorInputs(), [_tensors(card, row) for row in rows]
    elif "max_length" in card.recipe.preprocess:
        predictor.batch_maker, inputs = predictor.texts, [_text(card, row) for row in rows]
        if len(set(map(type, inputs))) > 1:
            return torch.cat([head_outputs(predictor, card, [row], column) for row in rows])
    else:
        predictor.batch_maker = predictor.images
        inputs = [predictor.images.as_from_file(row["image"]) for row in rows]
    outputs: torch.Tensor = predictor.predict(inputs).columns[column].cpu().double()
    predictor.runtime.require_finite(outputs, [row["id"] for row in rows])
    return outputs


def _text(card: ModelCard, row: Row) -> str | tuple[str, ...]:
    texts = [row[name] for name in ("text", "text_pair") if name in row]
    texts = texts if card.raw_texts else [text.strip() for text in texts]
    return texts[0] if len(texts) == 1 else tuple(texts)


def _tensors(card: ModelCard, row: Row) -> Any:
    tensors = {}
    for name, expected in card.tensors.items():
        tensors[name] = torch.from_numpy(np.array(row[name], dtype=expected.dtype))
        if tensors[name].ndim != len(expected.shape):
            raise UsageError(
                f"Input {row['id']}: {name} has the shape {list(tensors[name].shape)}, but the "
                f"evaluated samples had shapes such as {expected.shape}."
            )
    return tensors["input"] if list(tensors) == ["input"] else tensors


def reproduce_number(
    run: StoredRun, what: str, both: Callable[[Row, Row], tuple[float, float]], tolerance: float
) -> Reproduction:
    """`both` gets a record and its request, and returns a number as it is now and as it was."""
    found = Reproduction()
    for record, row in samples_at_hand(run):
        now, then = both(record, row)
        found.samples += 1
        if not abs(now - then) <= tolerance * max(1, abs(then)):
            found.differences.append(
                f"for sample {record['id']}, {what} is {now:.4f}, but should be {then:.4f}"
            )
    return found


def samples_at_hand(run: StoredRun, by: str | None = None) -> Iterator[tuple[Row, Row]]:
    """Yield a few records, each with the request for its sample, spread over a column's values."""
    return islice(_at_hand(run, by), SAMPLES)


def _at_hand(run: StoredRun, by: str | None) -> Iterator[tuple[Row, Row]]:
    records = run.records()
    order = np.argsort(records[by].to_numpy(), kind="stable") if by else np.arange(len(records))
    spread = np.linspace(0, len(order) - 1, SAMPLES).astype(int)
    chosen = list(dict.fromkeys(order[spread].tolist() + order[:100].tolist()))
    root = expand_known(run.manifest.data.root or "")
    for record in records.take(chosen).to_pylist():
        if root and "image" in record:
            if content := as_evaluated(Path(root, record["image"]), record["hash"]):
                yield record, {"id": record["id"], "image": content}
        elif (text := record.get("text")) is not None:
            for whole in (text, text.split(PAIR_SEPARATOR)):
                if text_columns(whole)["hash"] == record.get("hash"):
                    texts = [whole] if isinstance(whole, str) else whole
                    names = dict(zip(("text", "text_pair"), texts, strict=False))
                    yield record, {"id": record["id"], **names}
