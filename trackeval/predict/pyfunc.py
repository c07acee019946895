"""A version's model as MLflow calls it: a data frame in, a data frame out."""

import base64
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.artifacts import download_artifacts
from mlflow.exceptions import MlflowException

from .bases import copy_with_base, fetch_base, lacks_base
from .card import BaseWeights, VersionCard
from .errors import NotServableError, TrackevalError, UsageError
from .interface import NOT_GIVEN, Interface
from .model import Model
from .predictor import Predictor
from .recipe import Recipe
from .version import load_version

_BASE64 = re.compile(rb"[A-Za-z0-9+/\r\n]{20,}={0,2}\s*")
_FILE_NAME = re.compile(rb"[^\x00-\x1f]{1,500}\.\w{3,4}")


class Pyfunc:
    """What MLflow calls. Whoever loads an MLflow model has agreed to run its code."""

    def __init__(self, folder: Path, predictor: Callable[[Model, Recipe], Predictor]) -> None:
        card = VersionCard.find(folder)
        if card and card.base_weights and lacks_base(folder, card.base_weights):
            self._scratch = tempfile.TemporaryDirectory()  # It lasts as long as the model.
            card = _with_base(folder, card.base_weights, Path(self._scratch.name))
        if card is None or card.serving is None:
            raise TrackevalError(f"{folder}: has no trackeval.json. Download the model again.")
        interface = Interface(card.serving.inputs, card.serving.outputs, {}, card.tensors)
        try:
            self._model = load_version(
                card, predictor, interface, card.serving.auto_class, allow_pickle=True
            )
        except NotServableError as error:
            raise TrackevalError(f"{folder} cannot be loaded: {error}.") from None

    def predict(self, inputs: Any, params: Any = None) -> pd.DataFrame | dict[str, Any]:
        try:
            return self._predict(inputs, params or {})
        except UsageError as error:  # MLflow's server puts only its own errors into the reply.
            raise MlflowException.invalid_parameter_value(str(error)) from None

    def _predict(self, inputs: Any, params: Mapping[str, Any]) -> pd.DataFrame | dict[str, Any]:
        interface = self._model.interface
        if isinstance(inputs, pd.DataFrame):
            given = {name: value for name, value in params.items() if value != NOT_GIVEN}
            rows = [given | _cells(row, n) for n, row in enumerate(inputs.to_dict("records"))]
        elif isinstance(inputs, Mapping):
            arrays = zip(*inputs.values(), strict=True)
            rows = [dict(zip(inputs, each, strict=True)) for each in arrays]
        else:
            rows = list(inputs)
        answers = self._model.predict(rows)
        if "model" in interface.inputs and len(rows) == 1 and "model" in rows[0]:
            return _as_openai(rows[0], answers[0])
        return pd.DataFrame(answers, getattr(inputs, "index", None), list(interface.outputs))


def _as_openai(request: Mapping[str, Any], answer: Mapping[str, Any]) -> dict[str, Any]:
    """Shape an answer as OpenAI's API does, for a request that names a `model`."""
    is_chat, text = "messages" in request, answer["text"]
    said = {"message": {"role": "assistant", "content": text}} if is_chat else {"text": text}
    return {
        "id": f"cmpl-{uuid.uuid4().hex}",
        "object": "chat.completion" if is_chat else "text_completion",
        "created": int(time.time()),
        "model": request["model"],
        "choices": [{"index": 0, **said, "finish_reason": answer["finish_reason"]}],
    }


def _with_base(folder: Path, base: BaseWeights, scratch: Path) -> VersionCard | None:
    def from_registry(source: str) -> Path:
        return Path(download_artifacts(source, dst_path=str(scratch / "base")))

    copy_with_base(folder, scratch / "whole", base, fetch_base(base, from_registry))
    return VersionCard.find(scratch / "whole")


def _cells(row: dict[str, Any], number: int) -> dict[str, Any]:
    """Clean a request's row, and decode its files. A path is refused: it would be the server's."""
    row = {name: cell for name, cell in row.items() if pd.isna(cell) is not True}
    for name, what in (("image", "an image's"), ("audio", "a clip's")):
        if isinstance(file := row.get(name), str | bytes | bytearray):
            content = file.encode() if isinstance(file, str) else bytes(file)
            if _BASE64.fullmatch(content):  # MLflow decodes it in some kinds of request only.
                content = base64.b64decode(content + b"==")
            elif isinstance(file, str) or _FILE_NAME.fullmatch(content):
                raise UsageError(f"Input {number}: give {what} bytes, or base64, and not its path.")
            row[name] = content
    return row
