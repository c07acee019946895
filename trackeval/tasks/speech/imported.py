"""Another system's transcripts from a table."""

from pathlib import Path

import pyarrow as pa

from trackeval.data.clips import AUDIO_HEADERS
from trackeval.data.prediction_tables import IDS, PREDICTIONS
from trackeval.data.tables import read_table
from trackeval.tasks.spec import Imported
from trackeval.tasks.speech.options import SpeechOptions
from trackeval.tasks.speech.references import TEXT_HEADERS, read_references, remarks_on
from trackeval.tasks.speech.scoring import KIND, error_columns

_TRANSCRIPTS = (*PREDICTIONS, "pred_text", "hypothesis", "hyp")
_REMEDY = "Write the header id,reference,prediction."


def read_transcripts(path: Path, options: SpeechOptions) -> Imported:
    ids = [options.columns.id] if options.columns.id else [*IDS, *AUDIO_HEADERS]
    table = read_table(path, [*ids, *TEXT_HEADERS, *_TRANSCRIPTS])
    identifier = table.require("id", ids, _REMEDY)
    table.refuse_totals(identifier)
    table.require_plain(said := table.require("prediction", _TRANSCRIPTS, _REMEDY), "text")
    references, (reference,) = read_references(table, options)
    roles = {identifier: "id", reference: "reference", said: "prediction"}
    columns = {"id": table.unique(identifier), "label_name": references} | table.others(roles)
    columns |= error_columns(references, table.filled(said, may_be_empty=True), options.normalize)
    return Imported(
        pa.table(columns),
        KIND,
        warnings=remarks_on(references, options),
        protocol=options.protocol(),
        settings=[table.columns_setting(roles, "the header"), options.shown_normalizer()],
    )
