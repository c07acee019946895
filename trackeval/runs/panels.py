"""`panels.json`: what a task shows of a run, in forms that terminal, report and trackers draw."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from trackeval.predict.documents import JsonModel
from trackeval.predict.text_files import read_json
from trackeval.utils.files import write_json

PANELS = "panels.json"
Limits = tuple[tuple[float, float], tuple[float, float]]


class _Panel(BaseModel):
    name: str
    """A tracker's key and the id of the report's section, in lower case with underscores."""
    title: str = ""
    note: str = ""


class Table(_Panel):
    """Rows under named columns. Where there is little room, the first rows are shown."""

    kind: Literal["table"] = "table"
    columns: list[str]
    rows: list[list[Any]]

    @classmethod
    def of(cls, name: str, rows: Sequence[Mapping[str, Any]], title: str = "") -> "Table":
        cells = [list(row.values()) for row in rows]
        return cls(name=name, title=title, columns=list(rows[0]) if rows else [], rows=cells)

    def as_table(self) -> "Table":
        return self

    def without_repeats(self) -> "Table":
        """Return the table without any column that only repeats the names in the first."""

        def repeats(column: int) -> bool:
            return all(isinstance(r[0], str) and r[column] in (None, r[0]) for r in self.rows)

        kept = [n for n in range(len(self.columns)) if not (n and self.rows and repeats(n))]
        columns, rows = [self.columns[n] for n in kept], [[r[n] for n in kept] for r in self.rows]
        return self.model_copy(update={"columns": columns, "rows": rows})


class Matrix(_Panel):
    """Counts of pairs of names, such as labels and predictions. The diagonal is agreement."""

    kind: Literal["matrix"] = "matrix"
    axes: tuple[str, str]
    """What the rows stand for, and what the columns do."""
    names: list[str]
    cells: list[tuple[int, int, int]]
    """The row, the column and the count of each cell that is not empty."""

    def as_table(self) -> Table:
        """List the cells as rows, the commonest disagreements first."""
        cells = sorted(self.cells, key=lambda cell: (cell[0] == cell[1], -cell[2]))
        rows = [[self.names[row], self.names[column], count] for row, column, count in cells]
        return Table(name=self.name, title=self.title, columns=[*self.axes, "count"], rows=rows)


class Curve(_Panel):
    """A line, or a cloud of points."""

    kind: Literal["curve"] = "curve"
    axes: tuple[str, str]
    points: list[tuple[float, float, int]]
    """Each point's x and y, and the number of samples behind it, if it has its own."""
    marked: tuple[float, float] | None = None
    """One point to pick out, such as that at which a model decides."""
    diagonal: bool = True
    joined: bool = True
    limits: Limits = ((0, 1), (0, 1))
    """The range of the x axis, and that of the y axis."""

    def as_table(self) -> Table:
        rows = [list(point) for point in self.points]
        return Table(name=self.name, title=self.title, columns=[*self.axes, "samples"], rows=rows)


Panel = Table | Matrix | Curve


class _PanelFile(JsonModel):
    panels: list[Panel]


def write_panels(folder: Path, panels: Sequence[Panel]) -> None:
    write_json(folder / PANELS, {"panels": [panel.model_dump() for panel in panels]})


def read_panels(folder: Path) -> list[Panel] | None:
    """Read a run's panels, or return None if it has no such file."""
    path = folder / PANELS
    return _PanelFile.parse(read_json(path), path).panels if path.is_file() else None
