"""Labelled images in class folders or a table of paths, and labelled texts in a table."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trackeval.data.fingerprints import Fingerprint
from trackeval.data.imagesets import list_images
from trackeval.data.samples import Samples, TableReading
from trackeval.data.texts import list_texts, text_columns
from trackeval.evaluation.dataset import BATCH_SIZE, Batch
from trackeval.loading.tokenizers import Text, padded_batch
from trackeval.tasks.classification.classes import Classes, DataLabels, match_classes
from trackeval.tasks.classification.labelled import Labelled
from trackeval.tasks.classification.options import ClassificationOptions
from trackeval.tasks.classification.predictor import Classifier
from trackeval.tasks.common.images import ImageFiles
from trackeval.tasks.common.samples import SampleDataset
from trackeval.utils.usercode import blamed_on


class LabelledImages(Labelled, ImageFiles):
    """Image files, read ahead with the predictor's preprocessing."""

    def __init__(self, options: ClassificationOptions, predictor: Classifier) -> None:
        everything = list_images(Path(options.source), _reading(options), options.images)
        super().__init__(everything, options, "classification", predictor.images, predictor.runtime)
        alike = [each for each in self.neighbours() if each.shape == self.example.shape]
        with blamed_on(
            f"Running the model on an image of shape {list(self.example.shape)}",
            "Check data.preprocess (size, channels) and load.architecture.",
        ):
            outputs = predictor.probe([self.example, *alike])
        self._classes = _classes(everything, outputs, options, predictor)
        self.set_classes(self._classes, predictor, outputs)

    def read(self, part: Sequence[int]) -> Batch:
        batch = super().read(part)
        for row in batch.rows:
            row["label"] = self._classes.index[row["label_name"]]
        return batch


class LabelledTexts(Labelled, SampleDataset):
    """Texts or pairs. Those of like length go together, which saves padding; the longest first."""

    def __init__(self, options: ClassificationOptions, predictor: Classifier) -> None:
        everything = list_texts(Path(options.source), _reading(options))
        super().__init__(everything, options.limit, "classification")
        texts, tokenizer = list(map(_text, self.samples.column("input"))), predictor.texts.tokenizer
        with blamed_on("Running the model on the first text", "Check `task` and load.checkpoint."):
            outputs = predictor.probe(padded_batch(texts))
        self._classes = _classes(everything, outputs, options, predictor)
        self.set_classes(self._classes, predictor, outputs)
        self._lengths, self.info.batch_size = np.array(tokenizer.lengths(texts)), 2 * BATCH_SIZE

    def order(self) -> list[int]:
        return list(np.argsort(-self._lengths, kind="stable").tolist())

    def read(self, part: Sequence[int]) -> Batch:
        batch = super().read(part)
        batch.inputs = list(map(_text, batch.inputs))
        for row, text in zip(batch.rows, batch.inputs, strict=True):
            row |= {"label": self._classes.index[row["label_name"]]} | text_columns(text)
        return batch

    def fingerprint(self) -> Fingerprint:
        return super().fingerprint().add(self._lengths)


def _reading(options: ClassificationOptions) -> TableReading:
    return TableReading(options.columns, options.ignore)


def _classes(
    samples: Samples, outputs: int | None, options: ClassificationOptions, predictor: Classifier
) -> Classes:
    checkpoint, labels = predictor.model.checkpoint, DataLabels.of(samples)
    labels.unknown_order = checkpoint.class_order
    return match_classes(labels, outputs, options.classes, checkpoint.classes)


def _text(listed: str | list[str]) -> Text:
    return listed if isinstance(listed, str) else (listed[0], listed[1])
