"""Tags that another system predicted, in conlleval's columns or in a table."""

from pathlib import Path

import pyarrow as pa

from trackeval.data.class_lists import given_classes
from trackeval.runs.records import to_column
from trackeval.tasks.spec import Imported
from trackeval.tasks.token_classification.options import TaggingOptions
from trackeval.tasks.token_classification.scoring import KIND, entity_columns, protocol_of
from trackeval.tasks.token_classification.sentences import read_corpus
from trackeval.tasks.token_classification.spans import as_iob2, parse, spans_of


def read_predictions(path: Path, options: TaggingOptions) -> Imported:
    corpus = read_corpus(path, options.columns, given_classes(options.classes), predicted=True)
    sentences, types = corpus.sentences, corpus.types
    said = [each.predicted for each in sentences]
    starts = [parse(each.tags[span.start])[0] for each in sentences for span in spans_of(each.tags)]
    if 2 * starts.count("I") > len(starts):  # The file is in IOB1.
        said = [as_iob2(spans_of(tags), len(tags)) for tags in said]
    table = pa.Table.from_pylist([each.row() for each in sentences])
    words, scheme = [each.words for each in sentences], list({t for tags in said for t in tags})
    labels = table["label_name"].to_pylist()
    for name, values in entity_columns(words, labels, said, types, scheme, options.strict).items():
        table = table.append_column(name, to_column(values))
    grouping = {} if options.group else corpus.grouping
    return Imported(table, KIND, {"classes": types}, [], grouping, protocol_of(options.strict))
