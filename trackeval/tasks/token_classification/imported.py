"""Tags that another system predicted, in conlleval's columns or in a table."""

from pathlib import Path

import pyarrow as pa

from trackeval.errors import TrackevalError, listing
from trackeval.runs.records import to_column
from trackeval.tasks.spec import Imported
from trackeval.tasks.token_classification.options import TaggingOptions
from trackeval.tasks.token_classification.schemes import with_prefixes
from trackeval.tasks.token_classification.scoring import KIND, entity_columns, protocol_of
from trackeval.tasks.token_classification.sentences import read_corpus
from trackeval.tasks.token_classification.spans import as_iob2, parse, spans_of


def read_predictions(path: Path, options: TaggingOptions) -> Imported:
    corpus = read_corpus(path, options, predicted=True)
    sentences, types = corpus.sentences, corpus.types
    written = corpus.scheme_for({tag for each in sentences for tag in each.predicted})
    said = [with_prefixes(each.predicted, written) for each in sentences]
    found = {parse(tag)[1] for tags in said for tag in tags} - {""}
    if found and types and written != corpus.scheme and found.isdisjoint(types):
        raise TrackevalError(
            f"{path}: its true tags ({listing(types)}) and its predicted ones "
            f"({listing(sorted(found))}) have no type in common. Check that it has both."
        )
    starts = [parse(each.tags[span.start])[0] for each in sentences for span in spans_of(each.tags)]
    if 2 * starts.count("I") > len(starts):  # The file is in IOB1.
        said = [as_iob2(spans_of(tags), len(tags)) for tags in said]
    table = pa.Table.from_pylist([each.row() for each in sentences])
    words, scheme = [each.words for each in sentences], list({t for tags in said for t in tags})
    labels = table["label_name"].to_pylist()
    for name, values in entity_columns(words, labels, said, types, scheme, options.strict).items():
        table = table.append_column(name, to_column(values))
    grouping = {} if options.group else corpus.grouping
    manifest = {"classes": types, "tag_scheme": "prefixes"}
    return Imported(
        table,
        KIND,
        manifest,
        [],
        grouping,
        protocol_of(options.strict),
        settings=corpus.settings(written),
    )
