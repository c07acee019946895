"""Telling a corpus with its queries from DPR's list of questions."""

from pathlib import Path

from trackeval.data.items import Items
from trackeval.data.schema import OpenedData
from trackeval.data.text_inputs import encoder_schema
from trackeval.errors import TrackevalError, UsageError
from trackeval.tasks.retrieval.candidates import CandidatePools
from trackeval.tasks.retrieval.full_corpus import FullCorpus
from trackeval.tasks.retrieval.options import RetrievalOptions


def open_data(options: RetrievalOptions, items: Items | None) -> OpenedData:
    if items:
        raise UsageError("This task takes a path for its data, not a data set. Check `task`.")
    if not (source := Path(options.source)).exists():
        raise TrackevalError(f"{source}: no such folder or file. Check data.source or --data.")
    data = FullCorpus(options) if source.is_dir() else CandidatePools(options)
    return OpenedData(encoder_schema(data.requests(1)[0]), data.read_for)
