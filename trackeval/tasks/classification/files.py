"""Labelled images in class folders or a table of paths, and labelled texts in a table."""

from collections.abc import Sequence
from pathlib import Path

from trackeval.data.imagesets import list_images
from trackeval.data.samples import Samples, TableReading
from trackeval.data.texts import list_texts
from trackeval.evaluation.dataset import Batch
from trackeval.tasks.classification.classes import DataLabels, match_classes
from trackeval.tasks.classification.labelled import Labelled
from trackeval.tasks.classification.options import ClassificationOptions
from trackeval.tasks.classification.predictor import Classifier
from trackeval.tasks.common.images import ImageFiles
from trackeval.tasks.common.samples import SampleDataset
from trackeval.tasks.common.texts import TableTexts


class _LabelledSamples(Labelled, SampleDataset):
    def match(
        self,
        everything: Samples,
        outputs: int | None,
        options: ClassificationOptions,
        predictor: Classifier,
    ) -> None:
        checkpoint, labels = predictor.model.checkpoint, DataLabels.of(everything)
        labels.unknown_order = checkpoint.class_order
        self._classes = match_classes(labels, outputs, options.classes, checkpoint.classes)
        self.set_classes(self._classes, predictor, outputs)

    def read(self, part: Sequence[int]) -> Batch:
        batch = super().read(part)
        for row in batch.rows:
            row["label"] = self._classes.index[row["label_name"]]
        return batch


class LabelledImages(_LabelledSamples, ImageFiles):
    """Image files, read ahead with the predictor's preprocessing."""

    def __init__(self, options: ClassificationOptions, predictor: Classifier) -> None:
        everything = list_images(Path(options.source), _reading(options), options.images)
        ImageFiles.__init__(
            self, everything, options, "classification", predictor.images, predictor.runtime
        )
        self.match(everything, self.probe(predictor.probe), options, predictor)


class LabelledTexts(_LabelledSamples, TableTexts):
    """Texts or pairs of texts."""

    def __init__(self, options: ClassificationOptions, predictor: Classifier) -> None:
        everything = list_texts(Path(options.source), _reading(options))
        TableTexts.__init__(self, everything, options.limit, "classification", predictor)
        self.match(everything, self.outputs, options, predictor)


def _reading(options: ClassificationOptions) -> TableReading:
    return TableReading(options.columns, options.ignore)
