"""Reading what earlier releases stored. Nothing on disk or in a registry is rewritten for it.

Every stored document has a `format`. `upgraded` refuses a later one and brings an earlier one up to
date, so that the rest of the package knows only today's.

Format 1 was written by release 0.1.0 and by the commits before it. Format 2 adds a run's doubts,
which 0.1.0 would ignore, and so must refuse. A run of format 1 may lack `panels.json`; its panels
are then worked out from its records when they are asked for.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from trackeval.errors import TrackevalError

if TYPE_CHECKING:
    import pyarrow as pa

    from trackeval.runs.manifest import Manifest
    from trackeval.runs.records import Records

FORMAT = 2

Document = dict[str, Any]
Kind = Literal["run", "summary", "suite", "entry"]

_WARNINGS_THAT_ARE_DOUBTS = {
    "with the classes in another order": "class-order",
    "few have the right class": "class-order",
    "is near or below chance": "chance",
    "change between two passes": "unrepeatable",
    "No threshold reaches": "threshold",
    "judged queries are not in the run": "missing-data",
    "reach far outside their images": "box-format",
    "is in the true masks and never predicted": "void",
    "a model that tags in IOB1": "tag-scheme",
}
_DOUBTS_ON_ENOUGH_SAMPLES = {"Every prediction is": "chance", "the mean of the labels": "chance"}
_ENOUGH_SAMPLES = 30


def _with_doubts(summary: Document) -> Document:
    """Derive a summary's doubts from its warnings, which are all that format 1 has."""
    enough = summary.get("samples", 0) >= _ENOUGH_SAMPLES
    names = _WARNINGS_THAT_ARE_DOUBTS | (_DOUBTS_ON_ENOUGH_SAMPLES if enough else {})
    doubts = [
        {"name": name, "text": text}
        for text in summary.get("warnings", [])
        for phrase, name in names.items()
        if phrase in text
    ]
    return summary | {"doubts": doubts}


def _with_guessed_directions(run: Document) -> Document:
    """Mark imported scores' directions as guessed, which format 1 did not record."""
    if "scores" not in run or any("lower_is_better" in word for word in run.get("command", [])):
        return run
    return run | {"guessed_directions": [score["name"] for score in run["scores"]]}


_STEPS: dict[tuple[Kind, int], Callable[[Document], Document]] = {
    ("run", 1): _with_guessed_directions,
    ("summary", 1): _with_doubts,
}
"""The function that upgrades each kind of document from each format, where one is needed."""


def upgraded(kind: Kind, document: Document, where: object) -> Document:
    """Return the document in today's format. `where` is its place, for an error."""
    stored = document.get("format")
    if not isinstance(stored, int) or stored < 1:
        raise TrackevalError(f"{where}: has no format version, so trackeval did not write it.")
    if stored > FORMAT:
        raise TrackevalError(
            f"{where}: written in format {stored}, but this trackeval reads up to format "
            f"{FORMAT}. Upgrade trackeval-cli."
        )
    for each in range(stored, FORMAT):
        if step := _STEPS.get((kind, each)):
            document = step(document)
    return document | {"format": FORMAT}


def like_begun_records(table: pa.Table, begun: Records) -> pa.Table:
    """Drop the hashes and image properties from new rows if a resumed run began without them."""
    absent = {"width", "height", "brightness", "sharpness"}.difference(begun.names)
    absent |= set() if "hash" in begun else {"hash"}
    return table.select([name for name in table.column_names if name not in absent])


def with_label_names(old: pa.Table, new: pa.Table, before: Manifest, after: Manifest) -> pa.Table:
    """Return a baseline's records with its labels named as the candidate's are.

    Format 1 may hold a `ClassLabel`'s numbers, which it took for the model's outputs. They are
    given their names only where that was right.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    names = after.data.label_names
    if not names or before.data.label_names or before.classes != after.classes:
        return old
    numbers = pa.array(list(map(str, range(len(names)))))
    named = pa.array(names).take(
        pc.index_in(old["label_name"].cast(pa.string()), value_set=numbers)
    )
    if named.null_count or ("label" in new.column_names and not old["label"].equals(new["label"])):
        return old
    named = named.cast(new["label_name"].type)
    return old.set_column(old.column_names.index("label_name"), "label_name", named)
