"""A classifier's answers as they are served, and checked against a run's records."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trackeval.data.image_files import as_evaluated
from trackeval.data.texts import PAIR_SEPARATOR, text_columns
from trackeval.errors import UsageError
from trackeval.evaluation.interface import Reproduction
from trackeval.runs.manifest import ModelCard
from trackeval.runs.run import StoredRun
from trackeval.tasks.classification.inputs import TensorInputs
from trackeval.tasks.classification.predictor import Classifier
from trackeval.utils.secrets import expand_known

_SAMPLES = 8
Row = Mapping[str, Any]


def answer(classifier: Classifier, card: ModelCard, rows: Sequence[Row]) -> list[dict[str, Any]]:
    confidence, best = _probabilities(classifier, card, rows).max(1)
    names = card.recipe.classes or []
    return [
        {"label": names[index], "confidence": value}
        for index, value in zip(best.tolist(), confidence.tolist(), strict=True)
    ]


def reproduce(
    classifier: Classifier, card: ModelCard, run: StoredRun, tolerance: float
) -> Reproduction:
    found = Reproduction()
    for record, row in islice(_samples_at_hand(run), _SAMPLES):
        now = _probabilities(classifier, card, [row])[0]
        # The recorded class may lose a tie, but it must be as probable as the best.
        values = (float(now[record["prediction"]]), float(now.max()))
        found.samples += 1
        if not all(abs(value - record["confidence"]) <= tolerance for value in values):
            names = card.recipe.classes or []
            found.differences.append(
                f"sample {record['id']} gets {names[int(now.argmax())]} at {values[1]:.4f}, but "
                f"the run has {names[record['prediction']]} at {record['confidence']:.4f}"
            )
    return found


def _probabilities(classifier: Classifier, card: ModelCard, rows: Sequence[Row]) -> torch.Tensor:
    inputs: list[Any]
    if card.tensors:
        classifier.batch_maker, inputs = TensorInputs(), [_tensors(card, row) for row in rows]
    elif "max_length" in card.recipe.preprocess:
        classifier.batch_maker, inputs = classifier.texts, [_text(card, row) for row in rows]
        if len(set(map(type, inputs))) > 1:
            return torch.cat([_probabilities(classifier, card, [row]) for row in rows])
    else:
        classifier.batch_maker = classifier.images
        inputs = [classifier.images.as_from_file(row["image"]) for row in rows]
    logits = classifier.predict(inputs).columns["logits"].cpu().double()
    classifier.runtime.require_finite(logits, [row["id"] for row in rows])
    probabilities: torch.Tensor = logits.softmax(1)
    return probabilities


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


def _samples_at_hand(run: StoredRun) -> Iterator[tuple[Row, Row]]:
    """From the least confident to the most, since a change shows soonest in the former."""
    records = run.records()
    order = np.argsort(records["confidence"].to_numpy(), kind="stable")
    spread = np.linspace(0, len(order) - 1, _SAMPLES).astype(int)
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
