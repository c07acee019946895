"""Tagged sentences, matched with a model's tags by name."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trackeval.data.class_lists import given_classes, output_names
from trackeval.data.item_tables import table_of
from trackeval.data.items import Items
from trackeval.data.samples import Samples
from trackeval.errors import TrackevalError, listing
from trackeval.evaluation.dataset import Batch
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.errors import blamed_on
from trackeval.tasks.common.samples import SampleDataset
from trackeval.tasks.token_classification.options import TaggingOptions
from trackeval.tasks.token_classification.predictor import Tagger
from trackeval.tasks.token_classification.scoring import KIND, entity_columns, protocol_of
from trackeval.tasks.token_classification.sentences import Corpus, corpus_of, read_corpus
from trackeval.tasks.token_classification.spans import parse

_BATCH_SIZE = 128


class TaggedSentences(SampleDataset):
    """Those of like length go together, the longest first."""

    def __init__(self, options: TaggingOptions, tagger: Tagger, items: Items | None = None) -> None:
        given, named = given_classes(options.classes), options.columns
        corpus = (
            corpus_of(table_of(items, ("tokens", "tags")), named, given, predicted=False)
            if items
            else read_corpus(Path(options.source), named, given, predicted=False)
        )
        table = pa.Table.from_pylist(
            [each.row() | {"input": each.words} for each in corpus.sentences]
        )
        super().__init__(Samples(corpus.source, table, corpus.source.parent), options.limit, KIND)
        self._types, self._strict = corpus.types, options.strict
        self._names = tagger.recipe.classes = self._match(tagger, given, corpus)
        self._lengths = np.array(tagger.lengths(list(self.samples.column("input"))))
        self.info.partial |= bool(items and items.partial)
        self.info.columns = [name for name in self.info.columns if name.startswith("data.")]
        self.info.protocol, self.info.batch_size = protocol_of(options.strict), _BATCH_SIZE
        self.info.manifest, self.info.data = {"classes": self._types}, dict(corpus.grouping)

    def order(self) -> list[int]:
        return list(np.argsort(-self._lengths, kind="stable").tolist())

    def score(self, batch: Batch, predictions: Mapping[str, Any]) -> Mapping[str, Any]:
        said = [
            [self._names[n] for n in each.argmax(1).tolist()]
            for each in predictions["probabilities"]
        ]
        labels = [row["label_name"] for row in batch.rows]
        columns = entity_columns(batch.inputs, labels, said, self._types, self._names, self._strict)
        return columns | {"confidence": predictions["confidence"]}

    def _match(self, tagger: Tagger, given: list[str] | None, corpus: Corpus) -> list[str]:
        with blamed_on("Running the model on the first sentence", "Check `task`."):
            outputs = tagger.probe(corpus.sentences[0].words)
        names = output_names(own := tagger.model.checkpoint.classes, given) or []
        if len(names) != outputs:
            raise TrackevalError(
                f"The model has {outputs} outputs, and there are names for {len(names)}. List its "
                "tags in data.classes."
            )
        _require_types(corpus, names)
        source = "the checkpoint" if names is own else "data.classes"
        self.info.settings.append(
            ResolvedSetting("tags", f"{outputs}: {listing(names, 5)}", source)
        )
        return names


def _require_types(corpus: Corpus, names: Sequence[str]) -> None:
    known = {"", *(parse(name)[1] for name in names)}
    for sentence in corpus.sentences:
        for tag, line in zip(sentence.tags, sentence.lines, strict=True):
            if parse(tag)[1] not in known:
                raise TrackevalError(
                    f"{corpus.source}, line {line}: has the tag {tag!r:.60}, which the model "
                    f"lacks; its tags are {listing(names, 9)}. Correct it, or change it to O."
                )
