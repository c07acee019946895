"""Tagged sentences, matched with a model's tags by name."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

from trackeval.data.composed import ComposedDataset, SampleInputs, Targets
from trackeval.data.dataset import Batch, DataInfo, Dataset
from trackeval.data.item_tables import table_of
from trackeval.data.items import Items
from trackeval.data.samples import Samples
from trackeval.data.schema import OpenedData
from trackeval.data.sources import ListedSource
from trackeval.errors import TrackevalError, listing
from trackeval.predict.errors import blamed_on
from trackeval.predict.predictor import Predictions, Predictor
from trackeval.tasks.token_classification.options import TaggingOptions
from trackeval.tasks.token_classification.schemes import are_rewritten, with_prefixes
from trackeval.tasks.token_classification.scoring import KIND, entity_columns, protocol_of
from trackeval.tasks.token_classification.sentences import Corpus, corpus_of, read_corpus
from trackeval.tasks.token_classification.spans import parse

_BATCH_SIZE = 128


def open_data(options: TaggingOptions, items: Items | None) -> OpenedData:
    corpus = (
        corpus_of(table_of(items, ("tokens", "tags")), options, predicted=False)
        if items
        else read_corpus(Path(options.source), options, predicted=False)
    )
    table = pa.Table.from_pylist([each.row() | {"input": each.words} for each in corpus.sentences])
    source = ListedSource(Samples(corpus.source, table, corpus.source.parent), options.limit, items)
    inputs = Words(source)

    def read_for(predictor: Predictor) -> Dataset:
        targets = WordTags(corpus, predictor.recipe.classes or [], options.strict)
        return ComposedDataset(source, inputs, targets, predictor)

    return OpenedData(inputs.schema(), read_for)


class Words(SampleInputs):
    """Each sentence as a list of words. Those of like length go together, the longest first."""

    takes = "words"

    def __init__(self, source: ListedSource) -> None:
        self._source = source

    @contextmanager
    def trial(self, predictor: Predictor) -> Iterator[list[Any]]:
        words = next(self._source.everything.column("input"))
        with blamed_on("Running the model on the first sentence", "Check `task`."):
            yield [words[:2], [*words[:8], *"....."]]

    def begin(self, predictor: Predictor, info: DataInfo) -> None:
        sentences = list(self._source.listing.column("input"))
        self._source.put_longest_first(predictor.lengths(sentences))
        info.batch_size = _BATCH_SIZE


class WordTags(Targets):
    """A tag for each word, scored by whole entities.

    `names` are the model's tags. A user's function has none, and uses the data's scheme.
    """

    kind = KIND

    def __init__(self, corpus: Corpus, names: list[str], strict: bool) -> None:
        self._scheme = corpus.scheme_for(names) if names else corpus.scheme
        self._are_rewritten = are_rewritten(names, self._scheme)
        if names := with_prefixes(names, self._scheme):
            _require_types(corpus, names)
        self._settings = corpus.settings(self._scheme)
        self._types, self._grouping = corpus.types, corpus.grouping
        self._names = names or sorted({tag for each in corpus.sentences for tag in each.tags})
        self._strict = strict

    def describe(self, info: DataInfo) -> None:
        info.columns = [name for name in info.columns if name.startswith("data.")]
        info.protocol = protocol_of(self._strict)
        info.manifest = {"classes": self._types, "tag_scheme": self._scheme}
        info.data = dict(self._grouping)
        info.settings += self._settings

    def facts(self) -> Iterable[Any]:
        return [self._scheme] if self._are_rewritten else []

    def score(self, batch: Batch, predictions: Predictions) -> Mapping[str, Any]:
        labels, said = [row["label_name"] for row in batch.rows], predictions["tags"]
        columns = entity_columns(
            batch.inputs, labels, said, self._types, self._names, self._strict, self._scheme
        )
        return columns | {"confidence": torch.stack([x.mean() for x in predictions["confidences"]])}


def _require_types(corpus: Corpus, names: Sequence[str]) -> None:
    known = {"", *(parse(name)[1] for name in names)}
    for sentence in corpus.sentences:
        for tag, line in zip(sentence.tags, sentence.lines, strict=True):
            if parse(tag)[1] not in known:
                raise TrackevalError(
                    f"{corpus.source}, line {line}: has the tag {tag!r:.60}, which the model "
                    f"lacks; its tags are {listing(names, 9)}. Correct it, or change it to O."
                )
