"""A whole task in one module: a tag for each token. docs/development.md walks through it."""

from pathlib import Path

import numpy as np
import torch

from trackeval import Metric
from trackeval.config.pipeline import DataOptions
from trackeval.data.fingerprints import Fingerprint
from trackeval.data.tables import read_table
from trackeval.evaluation.dataset import Batch, DataInfo, Dataset, in_batches
from trackeval.evaluation.predictor import Predictions, Predictor
from trackeval.runs.panels import Table
from trackeval.summary.scoring import Scoring
from trackeval.tasks.spec import TaskSpec


class TaggingOptions(DataOptions):
    tags: int = 2


class Tagger(Predictor):
    def predict(self, inputs):
        tokens = self.runtime.move(torch.tensor([token for each in inputs for token in each]))
        tags = self.runtime.call(self.model.module, tokens).argmax(1)
        return Predictions({"tags": [each.tolist() for each in tags.split(list(map(len, inputs)))]})


class Sentences(Dataset):
    def __init__(self, options):
        lists = read_table(Path(options.source), ["tokens", "tags"]).lists
        self.sentences = list(zip(lists["tokens"], lists["tags"], strict=True))
        self.tags = options.tags
        self.info = DataInfo(len(self.sentences), {"kind": "tagging"})

    def batches(self, batch_size, shard):
        return shard.of(in_batches(range(len(self.sentences)), batch_size))

    def read(self, part):
        rows = [{"id": str(n), "label_name": str(self.sentences[n][1])} for n in part]
        return Batch([self.sentences[n][0] for n in part], rows)

    def fingerprint(self):
        return Fingerprint().add(self.sentences)

    def score(self, batch, predictions):
        counts = np.zeros((len(batch.rows), self.tags, self.tags), np.int64)
        for row, (name, tags) in enumerate(zip(batch.ids, predictions["tags"], strict=True)):
            np.add.at(counts[row], (self.sentences[int(name)][1], tags), 1)
        return {"prediction": predictions["tags"], "counts": counts}


def token_accuracy(sums):
    return sums["counts"].trace() / sums["counts"].sum()


class TaggingScoring(Scoring):
    def metrics(self):
        share = {"higher_is_better": True, "bounds": (0, 1)}
        return [Metric.from_sums("token_accuracy", ["counts"], token_accuracy, **share)]

    def panels(self, records):
        counts = records["counts"].sum(0)
        rows = [{"tag": n, "recall": row[n] / row.sum()} for n, row in enumerate(counts)]
        return [Table.of("per_tag", rows, "Recall of each tag")]


class Tagging(TaskSpec):
    Options = TaggingOptions
    scorings = {"tagging": TaggingScoring}

    def predictor(self, model, options, runtime):
        return Tagger(model, runtime)

    def dataset(self, options, predictor):
        return Sentences(options)
