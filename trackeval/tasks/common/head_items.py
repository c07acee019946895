"""The user's own data set for a model with a head: finding each sample's image, text or tensors."""

from collections.abc import Mapping
from typing import Any

from PIL import Image

from trackeval.config.pipeline import ColumnNames
from trackeval.data.items import Items, SampleParts, shortest_first, take_apart
from trackeval.data.texts import text_columns, text_keys
from trackeval.predict.errors import blamed_on
from trackeval.predict.tokenizers import padded_batch
from trackeval.tasks.common.head import HeadPredictor
from trackeval.tasks.common.inputs import BatchMaker, CollatedInputs, TensorInputs, describe_tensors
from trackeval.tasks.common.items import ItemDataset


class HeadItems(ItemDataset):
    """Its first sample tells what the inputs are: images, texts, or prepared tensors."""

    def __init__(
        self, items: Items, kind: str, named: ColumnNames, predictor: HeadPredictor
    ) -> None:
        super().__init__(items, kind)
        self._keys: list[str] = []
        """Of a sample's named inputs, those that are its image or its text."""
        self._has_texts = False
        predictor.batch_maker = self._choose_inputs(named, predictor)
        self.info.columns = ["label_name", *self.columns]

    def probe(self, predictor: HeadPredictor) -> int | None:
        with blamed_on("Running the model on the first sample", "Check what the data set returns."):
            inputs = shortest_first(
                list(map(self.input_of, [self.items.first, *self.items.neighbours]))
            )
            return predictor.probe(padded_batch(inputs) if self._has_texts else inputs)

    def label_of(self, item: Any, parts: SampleParts) -> Any:
        """A collate function may be what makes the label, so its word counts."""
        if not self.items.collate:
            return parts.label
        labels = take_apart(self.items.collate([item])).label
        return None if labels is None else labels[0]

    def text_of(self, item: Any, sample_id: str) -> dict[str, str]:
        """A text's columns in the record."""
        with blamed_on(f"Reading sample {sample_id}"):
            return text_columns(self.input_of(item)) if self._has_texts else {}

    def content(self, item: Any) -> Any:
        """A mapping's texts are columns to slice on, which the model never sees."""
        inputs = self.input_of(item)
        if isinstance(inputs, Mapping) and not self.items.collate:
            return {name: value for name, value in inputs.items() if not isinstance(value, str)}
        return inputs

    def _choose_inputs(self, columns: ColumnNames, predictor: HeadPredictor) -> BatchMaker:
        if self.items.collate:
            return CollatedInputs(self.items.collate)
        named = _named_inputs(self.items.first)
        if images := [name for name, value in named.items() if isinstance(value, Image.Image)]:
            self._keys = images[:1]
            return predictor.images
        if predictor.takes == "texts" and "input_ids" not in named:
            self._keys = [""] if "" in named else text_keys(list(named), columns)
            self.columns = [n for n in self.columns if n.removeprefix("data.") not in self._keys]
            self._has_texts = predictor.card.raw_texts = True
            return predictor.texts
        predictor.card.tensors = describe_tensors(take_apart(self.items.first).inputs)
        return TensorInputs()

    def input_of(self, item: Any) -> Any:
        if self.items.collate:
            return item
        if not self._keys:
            return take_apart(item).inputs
        picked = tuple(_named_inputs(item)[key] for key in self._keys)
        return picked[0] if len(picked) == 1 else picked


def _named_inputs(item: Any) -> Mapping[str, Any]:
    inputs = take_apart(item).inputs
    return inputs if isinstance(inputs, Mapping) else {"": inputs}
