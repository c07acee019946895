"""The keys of `data` that imported scores take."""

from trackeval.config.data_options import Labels
from trackeval.config.pipeline import ColumnNames, DataOptions


class ScoresOptions(DataOptions):
    """What to import. `scores` names the columns to average, by default all that hold numbers."""

    columns: ColumnNames = ColumnNames()
    scores: Labels = []
    lower_is_better: Labels | None = None
    higher_is_better: Labels = []
    weight_by_size: bool | None = None
