"""Reading a folder's true masks as class numbers, for a run or an import."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.errors import UnreadableSampleError
from trackeval.tasks.segmentation.legends import Legend, LegendReader
from trackeval.tasks.segmentation.masks import Mask, choose_coding, read_mask, shift_of
from trackeval.tasks.segmentation.options import SegmentationOptions


class TrueMasks:
    """Reads true masks: pixels become values by the legend, if any, and classes by the coding.

    `shifted` is the checkpoint's word that the value 0 is void.
    """

    def __init__(
        self,
        options: SegmentationOptions,
        names: list[str] | None,
        legend: Legend | None,
        paths: Iterable[Path],
        shifted: bool,
    ) -> None:
        self.values: Callable[[Path], Mask] = read_mask
        self.reader: LegendReader | None = None
        if legend and names:
            self.reader = LegendReader(legend, names, options.ignore, shift_of(options, shifted))
            self.values = self.reader.read
            others = set(legend.names.values()) - set(names)
            ignore = [name for name in options.ignore if name not in others]
            stated = bool(shift_of(options, shifted))  # The legend leaves nothing open.
            options = options.model_copy(update={"ignore": ignore, "reduce_labels": stated})
        self.coding = choose_coding(options, names, self._readable(paths), shifted)

    def read(self, path: Path) -> Mask:
        return self.coding.decode(self.values(path), path)

    def settings(self) -> list[ResolvedSetting]:
        return [*([self.reader.setting()] if self.reader else []), self.coding.setting()]

    def _readable(self, paths: Iterable[Path]) -> Iterator[Mask]:
        """Yield the masks that can be read. The others are reported in their turn."""
        for path in paths:
            try:
                yield self.values(path)
            except UnreadableSampleError:
                continue


def legend_classes(legend: Legend, options: SegmentationOptions, shifted: bool) -> list[str]:
    """Return the classes in the legend's order, for a model that does not name its own."""
    return list(legend.names.values())[shift_of(options, shifted) :]
