"""A predictor as it is served: it checks each request, and answers in plain values."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from .decoding import as_png
from .errors import UnreadableSampleError, UsageError, blamed_on, listing
from .interface import ColumnType, Interface
from .predictor import Predictor, Request

_BATCH_SIZE = 32
_SECOND_TEXTS = ("text_pair", "passage")
_TYPES: dict[str, tuple[Any, str]] = {
    "matrix": (list | tuple | np.ndarray, "a list of lists of numbers"),
    "binary": (str | os.PathLike | bytes | Image.Image, "a file's path or its bytes"),
    "string": (str, "a text"),
    "strings": (list | tuple | np.ndarray, "a list of texts"),
}


class Served:
    """A model with its preprocessing and its classes, as it was evaluated."""

    def __init__(self, predictor: Predictor, interface: Interface) -> None:
        self.predictor, self.interface = predictor, interface

    def predict(self, inputs: Iterable[Any]) -> list[dict[str, Any]]:
        """Return one mapping for each input. Several threads may call this at once.

        An input is an image (a path, a file's bytes or a PIL image), a text, a pair of texts, a
        list of messages, or a mapping with the model's input columns.
        """
        if isinstance(inputs, str | bytes | os.PathLike | Mapping | Image.Image):
            raise UsageError("predict takes a list of inputs. Put a single one in brackets.")
        requests = [self._request(each, number) for number, each in enumerate(inputs)]
        answers = []
        with blamed_on("Running the model"):
            for start in range(0, len(requests), _BATCH_SIZE):
                answers += self._answers(requests[start : start + _BATCH_SIZE], start)
        return answers

    def _answers(self, requests: Sequence[Request], first: int) -> list[dict[str, Any]]:
        """Answer one batch. `first` is its first request's number, for error messages."""
        try:
            columns = self.predictor.answer(requests)
        except UnreadableSampleError as error:
            if len(requests) == 1:
                raise UsageError(f"Input {first}: {error}.") from None
            # One at a time, to find the input that is at fault.
            return [self._answers([each], first + n)[0] for n, each in enumerate(requests)]
        rows = range(len(requests))
        self.predictor.runtime.require_finite(columns, [str(first + row) for row in rows])
        outputs = self.interface.outputs.items()
        return [{name: _plain(columns[name][row], kind) for name, kind in outputs} for row in rows]

    def _request(self, given: Any, number: int) -> Request:
        columns = list(self.interface.tensors or self.interface.inputs)
        if isinstance(given, Mapping):
            row = {name: given[name] for name in columns if given.get(name) is not None}
        elif isinstance(given, tuple | list) and len(given) == 2 and columns[-1] in _SECOND_TEXTS:
            row = dict(zip(columns, given, strict=True))
        elif isinstance(given, list) and not self.interface.needed:
            row = {"messages": given}
        else:
            row = {columns[0]: given}
        for name in self.interface.needed:
            if name not in row:
                raise UsageError(f"Input {number} has no {name}. Give {listing(columns)}.")
        for name, kind in self.interface.inputs.items():
            types, wanted = _TYPES.get(kind, (object, ""))
            if name in row and not isinstance(row[name], types):
                raise UsageError(
                    f"Input {number}: its {name} is a {type(row[name]).__name__}. Give {wanted}."
                )
        return row


def _plain(value: Any, kind: ColumnType) -> Any:
    if kind == "binary":  # An array of whole numbers, such as a mask.
        return as_png(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    return float(value) if kind == "double" else value
