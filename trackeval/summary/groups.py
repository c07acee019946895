"""Which of a run's rows belong together: those of one group, and those with equal content."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trackeval.errors import UsageError
from trackeval.predict.text_files import composed
from trackeval.runs.records import Records
from trackeval.stats.metric import Floats
from trackeval.stats.sampling import INDEPENDENT, Rows, Sampling
from trackeval.stats.serial import Blocks
from trackeval.summary.slices import slice_column, sliceable

ID_PREFIX = "id_prefix"
"""A group that needs no column: the id up to its last `/`, `_` or `-`, as in `clip07/012.jpg`."""
_CONTENT = ("hash", "data.hash", "text")  # The last two are an import's.
_USUAL_NAME = re.compile(
    r"(?i)(patient|subject|participant|person|speaker|author|user|video|clip|recording|scene|"
    r"document|doc|article|session|conversation|dialogue|study|group)[ _.-]?(u?id|name|no|number)?"
)
_MANY_VALUES = 20  # A column with fewer is more likely a category to slice on.
_CLEAR_Z, _SOME_Z, _NOTABLE_EFFECT = 3.0, 1.5, 1.1


def group_column(name: str, columns: Iterable[str]) -> str:
    """Find the column of the records that a `group` names, or refuse the name."""
    return "id" if name == ID_PREFIX else slice_column(name, columns, "group by")


def has_column(name: str, columns: Iterable[str]) -> bool:
    try:
        return bool(group_column(name, columns))
    except UsageError:
        return False


def sampling_of(
    records: Records, group: str | None, other: Records | None = None, blocks: Rows | None = None
) -> Sampling:
    """Group the rows by the column `group`, or else in the `blocks` of neighbours, and by content.

    `other` is another run's records of the same rows, which may have columns that these lack.
    """
    sides = [records] if other is None else [records, other]
    copies = next((_codes(s.column(name)) for name in _CONTENT for s in sides if name in s), None)
    groups, kind = blocks, Sampling if group or blocks is None else Blocks
    if group:
        name = group_column(group, [name for side in sides for name in side])
        groups = _codes(_composed(_cells(next(side for side in sides if name in side), name)))
    if groups is None or copies is None:
        codes = copies if groups is None else groups
        return INDEPENDENT if codes is None else kind.of(codes)
    # Copies move into one of their groups. Merging those would let a blank frame join all videos.
    home = np.full(copies.max() + 1, groups.max())
    np.minimum.at(home, copies, groups)
    return kind.of(home[copies])


def likely_groups(
    records: Records, values: Floats, present: Sampling, own: Sequence[Floats] = ()
) -> list[str]:
    """Return the columns within which the values are alike, the likeliest group first.

    `present` is the grouping that is allowed for already. A column with a usual name, such as
    `video`, needs less evidence, and that may also lie in `own`, the runs' own scores.
    """
    found = []
    columns = dict(_repeating_columns(records))
    for name, codes in (columns | _id_prefixes(records, columns.values())).items():
        sampling, usual = Sampling.of(codes), has_usual_name(name)
        many = (sampling.count or 0) >= _MANY_VALUES
        if not (many or usual):
            continue
        evidence, least_z = ([values, *own], _SOME_Z) if usual and many else ([values], _CLEAR_Z)
        if any(
            _measured_effect(sampling, each) > _NOTABLE_EFFECT * _measured_effect(present, each)
            and _correlation_z(codes, each) > least_z
            for each in evidence
        ):
            found.append((usual, _measured_effect(sampling, values), name))
    return [name for *_, name in sorted(found, reverse=True)]


def has_usual_name(name: str) -> bool:
    """Tell whether a column is named as groups usually are, such as `patient_id`."""
    return bool(_USUAL_NAME.fullmatch(name))


def presumed_group(records: Records, scores: Floats) -> str | None:
    """Guess a single run's group: by a column's name, or else by the samples' scores."""
    named = [name for name, _ in _repeating_columns(records) if has_usual_name(name)]
    copies = sampling_of(records, None)
    return next(iter(named or likely_groups(records, np.nan_to_num(scores), copies)), None)


def _cells(records: Records, column: str) -> pa.Array:
    cells = records.column(column)
    return pc.replace_substring_regex(cells, r"[^/_-]+$", "") if column == "id" else cells


def _id_prefixes(records: Records, columns: Iterable[Rows]) -> dict[str, Rows]:
    """Offer the ids' prefixes as a grouping, unless they only repeat a column or the label."""
    prefixes = _cells(records, "id")
    if len(prefixes.unique()) < _MANY_VALUES or (codes := _codes(prefixes)) is None:
        return {}
    labels = _codes(records.column("label_name")) if "label_name" in records else None
    others = [*columns, *([] if labels is None else [labels])]
    is_known = any(_follows(codes, other) and _follows(other, codes) for other in others)
    return {} if is_known else {ID_PREFIX: codes}


def _repeating_columns(records: Records) -> Iterator[tuple[str, Rows]]:
    for name, column in sliceable(records).items():
        codes = None if column == "label_name" else _codes(records.column(column))
        if codes is not None and codes.min() < codes.max() and not _follows_label(records, codes):
            yield name, codes


def _codes(column: pa.Array) -> Rows | None:
    """Number the values in sorted order, an empty cell as one of its own. None if none repeats."""
    encoded = column.cast(pa.string()).dictionary_encode()
    if len(encoded.dictionary) == len(column):
        return None
    ranks = np.from_dlpack(pc.rank(encoded.dictionary)).astype(np.intp)
    codes = ranks[np.from_dlpack(encoded.indices).astype(np.intp)]
    if pc.min(encoded.dictionary).as_py() == "":
        empty = np.flatnonzero(codes == 1)
        codes[empty] = len(ranks) + 1 + np.arange(len(empty))
    return codes


def _composed(column: pa.Array) -> pa.Array:
    if pc.all(pc.string_is_ascii(column)).as_py():
        return column
    return pa.array(list(map(composed, column.to_pylist())))


def _follows_label(records: Records, codes: Rows) -> bool:
    """Tell whether a column depends only on the label, as a class's title or family does."""
    if "label_name" not in records or (labels := _codes(records.column("label_name"))) is None:
        return False
    are_classes = len(np.unique(labels)) * _MANY_VALUES <= len(labels)  # And not measurements.
    return are_classes and _follows(codes, labels)


def _follows(codes: Rows, other: Rows) -> bool:
    """Whether each value of `other` has just one of the codes."""
    return len(np.unique(other * (codes.max() + 1) + codes)) == len(np.unique(other))


def _measured_effect(sampling: Sampling, values: Floats) -> float:
    if sampling.groups is None:
        return 1.0
    spread = sampling.spread(values)
    return max(1.0, spread.by_group / spread.by_row) if spread.by_row else 1.0


def _correlation_z(codes: Rows, values: Floats) -> float:
    """Measure in standard deviations how much more alike than chance a group's values are."""
    centred = values - values.mean()
    totals, squares, fourths = (np.bincount(codes, centred**power) for power in (1, 2, 4))
    variance = 2 * (squares**2 - fourths).sum()
    return float((totals**2 - squares).sum() / math.sqrt(variance)) if variance > 0 else 0.0
