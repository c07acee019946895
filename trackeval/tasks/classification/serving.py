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
from trackeval.tasks.classification.thresholds import decided
from trackeval.utils.secrets import expand_known

_SAMPLES = 8
Row = Mapping[str, Any]


def answer(classifier: Classifier, card: ModelCard, rows: Sequence[Row]) -> list[dict[str, Any]]:
    logits, names = _logits(classifier, card, rows), card.recipe.classes or []
    chosen = _chosen(logits, card)
    confidence = logits.softmax(1)[range(len(rows)), chosen]
    return [
        {"label": names[index], "confidence": value}
        for index, value in zip(chosen, confidence.tolist(), strict=True)
    ]


def reproduce(
    classifier: Classifier, card: ModelCard, run: StoredRun, tolerance: float
) -> Reproduction:
    found, names = Reproduction(), card.recipe.classes or []
    for record, row in islice(_samples_at_hand(run), _SAMPLES):
        logits, recorded = _logits(classifier, card, [row]), record["prediction"]
        now, (chosen,) = logits.softmax(1)[0].tolist(), _chosen(logits, card)
        # Another answer is no fault where the two are as good as tied.
        lead = now[chosen] - now[recorded]
        if card.recipe.threshold is not None and chosen != recorded:
            lead = now[names.index(card.recipe.extra("positive"))] - card.recipe.threshold
        found.samples += 1
        if not (abs(now[recorded] - record["confidence"]) <= tolerance and abs(lead) <= tolerance):
            found.differences.append(
                f"sample {record['id']} gets {names[chosen]} at {now[chosen]:.4f}, but the run "
                f"has {names[recorded]} at {record['confidence']:.4f}"
            )
    return found


def _chosen(logits: torch.Tensor, card: ModelCard) -> list[int]:
    at_threshold = decided(card.recipe, (logits[:, 1] - logits[:, 0]).numpy())
    return list(at_threshold.get("prediction", logits.argmax(1)).tolist())


def _logits(classifier: Classifier, card: ModelCard, rows: Sequence[Row]) -> torch.Tensor:
    inputs: list[Any]
    if card.tensors:
        classifier.batch_maker, inputs = TensorInputs(), [_tensors(card, row) for row in rows]
    elif "max_length" in card.recipe.preprocess:
        classifier.batch_maker, inputs = classifier.texts, [_text(card, row) for row in rows]
        if len(set(map(type, inputs))) > 1:
            return torch.cat([_logits(classifier, card, [row]) for row in rows])
    else:
        classifier.batch_maker = classifier.images
        inputs = [classifier.images.as_from_file(row["image"]) for row in rows]
    logits: torch.Tensor = classifier.predict(inputs).columns["logits"].cpu().double()
    classifier.runtime.require_finite(logits, [row["id"] for row in rows])
    return logits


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
