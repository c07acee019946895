"""Another system's texts: a table with their references, or a file of lines."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from trackeval.data.prediction_tables import read_prediction_table
from trackeval.data.samples import ID_HEADERS
from trackeval.data.tables import read_table
from trackeval.data.texts import is_table
from trackeval.errors import TrackevalError, UsageError
from trackeval.runs.records import to_column
from trackeval.tasks.spec import Imported
from trackeval.tasks.text_generation.measures import Measures, are_long, protocol_of
from trackeval.tasks.text_generation.options import GenerationOptions
from trackeval.tasks.text_generation.prompts import before_stop
from trackeval.tasks.text_generation.rows import (
    HEADERS,
    PROMPTS,
    REFERENCES,
    Rows,
    read_lines,
    read_references,
    read_rows,
    table_of_lines,
)
from trackeval.tasks.text_generation.scoring import KIND


def read_predictions(path: Path, options: GenerationOptions) -> Imported:
    has_source = Path(options.source).absolute() != path.absolute() or options.references
    rows, texts, roles = _lines(path, options) if has_source else _table(path, options)
    rows.require_whole("Fill it in, or remove the sample.")
    table, count = rows.table, len(texts)
    header = {role: header for header, role in roles.items()}
    own = [rows.columns(row) for row in range(count)]
    columns = {
        "id": table.unique(header["id"]) if "id" in header else list(map(str, range(count))),
        "label_name": rows.labels,
        **{name: [each[name] for each in own] for name in own[0]},
        **table.others(roles),
    }
    if "prompt" in header and not rows.prompts:
        columns["text"] = table.columns[header["prompt"]]
    protocol, signature = protocol_of(options, rows.references)
    answers = [before_stop(text, options.stop) for text in texts]
    scores = Measures(protocol).columns(answers, rows.references)
    if ends := header.get("finish_reason"):
        whole = [answer == text for answer, text in zip(answers, texts, strict=True)]
        scores["truncated"] = (_are_cut_off(rows, ends) & whole).astype(np.float64)
    known = ["truncated"] if ends else []
    return Imported(
        pa.table(columns | {name: to_column(values) for name, values in scores.items()}),
        KIND,
        manifest={"answers": {"long": are_long(protocol, rows.references), "known": known}},
        protocol=protocol,
        settings=[table.columns_setting(roles, "the header"), signature],
    )


def _table(path: Path, options: GenerationOptions) -> tuple[Rows, list[str], dict[str, str]]:
    if path.is_file() and not is_table(path) and path.suffix.lower() == ".txt":
        raise UsageError(f"{path}: is a file of lines. Name its references in data.source.")
    named = options.columns
    names = [named.label] if named.label else REFERENCES
    table, identifier, prediction = read_prediction_table(path, named, names)
    table.refuse_totals(identifier)
    reference = table.require("reference", names, "Write the header id,reference,prediction.")
    if table.nested is not None:
        table.require_plain(prediction, "text")
    roles = {identifier: "id", reference: "reference", prediction: "prediction"}
    prompts = [named.input] if isinstance(named.input, str) else named.input or PROMPTS[:1]
    for role, wanted in (("prompt", prompts), ("finish_reason", ["finish_reason"])):
        roles |= {found: role} if (found := table.find(wanted)) else {}
    texts = [cell.replace("\r\n", "\n") for cell in table.columns[prediction]]
    return Rows(table, [], read_references(table, reference), [], [reference]), texts, roles


def _lines(path: Path, options: GenerationOptions) -> tuple[Rows, list[str], dict[str, str]]:
    """Read answers from a file of lines, and references from other such files or from a table."""
    source, named = Path(options.source), options.columns
    if is_table(path) or (is_table(source) and options.references):
        raise UsageError(
            f"{path if is_table(path) else source}: is a table, so it must hold the references "
            "itself. data.source and data.references are for a file of lines."
        )
    if is_table(source):
        rows = read_rows(read_table(source, HEADERS), named)
    else:
        files = [source, *map(Path, options.references)]
        table = table_of_lines(None, [f for f in files if f.absolute() != path.absolute()])
        rows = Rows(table, [], read_references(table, "references"), [], ["references"])
    identifier = rows.table.find(ID_HEADERS)
    if named.id:
        identifier = rows.table.require("id", [named.id], "Check data.columns.id.")
    roles = dict.fromkeys(rows.prompt_headers, "prompt")
    roles |= dict.fromkeys(rows.reference_headers, "reference")
    roles |= {identifier: "id"} if identifier else {}
    return rows, read_lines(path, like=(rows.table.path, len(rows.references))), roles


def _are_cut_off(rows: Rows, header: str) -> np.ndarray:
    """Say of each answer whether it was cut off, and refuse a request that failed."""
    reasons = [cell.lower() for cell in rows.table.filled(header)]
    for row, reason in enumerate(reasons):
        if reason not in ("stop", "length"):
            raise TrackevalError(
                f"{rows.table.where(row)}: its {header} is {reason!r:.40}, so it may be no answer "
                "of the model. Generate it again, or write stop or length."
            )
    return np.array([reason == "length" for reason in reasons])
