"""A whole task in one module: a tag for each token. docs/development.md walks through it."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from trackeval import Metric
from trackeval.config.pipeline import DataOptions
from trackeval.data.composed import ComposedDataset, SampleInputs, Targets
from trackeval.data.samples import Samples
from trackeval.data.schema import DataSchema, OpenedData
from trackeval.data.sources import ListedSource
from trackeval.data.tables import read_table
from trackeval.predict.predictor import Outputs, Predictor
from trackeval.recipes.draft import first_draft
from trackeval.runs.panels import Table
from trackeval.summary.scoring import Scoring
from trackeval.tasks.spec import TaskSpec


class TaggingOptions(DataOptions):
    tags: int = 2


class Tagger(Predictor):
    def collate(self, prepared, notes):
        return torch.tensor([token for each in prepared for token in each]), list(
            map(len, prepared)
        )

    def forward(self, batch):
        tokens, lengths = batch
        scores = self.runtime.call(self.model.module, self.runtime.move(tokens))
        return Outputs({"tags": list(scores.argmax(1).split(lengths))})

    def postprocess(self, columns):
        return {"tags": [each.tolist() for each in columns["tags"]]}


class Tags(Targets):
    kind = "tagging"

    def __init__(self, count):
        self.count = count

    def score(self, batch, predictions):
        counts = np.zeros((len(batch.samples), self.count, self.count), np.int64)
        for cells, row, said in zip(counts, batch.rows, predictions["tags"], strict=True):
            np.add.at(cells, (json.loads(row["label_name"]), said), 1)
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
    predictor_path = f"{__name__}:Tagger"

    def open_data(self, model, options, items):
        path = Path(options.source)
        lists = read_table(path, ["tokens", "tags"]).lists
        ids, labels = map(str, range(len(lists["tags"]))), map(str, lists["tags"])
        table = pa.table({"id": list(ids), "label_name": list(labels), "input": lists["tokens"]})
        source = ListedSource(Samples(path, table, path.parent), options.limit)
        dataset = partial(ComposedDataset, source, SampleInputs(), Tags(options.tags))
        return OpenedData(DataSchema("tokens"), dataset)

    def resolve_recipe(self, model, options, schema):
        return first_draft(model)
