"""An `.onnx` file as a model, so that an export can be gated against its source."""

import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..digests import file_sha256
from ..errors import TrackevalError, blamed_on

_TYPES = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(double)": torch.float64,
    "tensor(int64)": torch.int64,
    "tensor(int32)": torch.int32,
    "tensor(bool)": torch.bool,
}


def is_onnx(head: bytes) -> bool:
    """Recognise an ONNX file: its IR version, and then a producer, a domain or the graph."""
    return (
        len(head) > 2
        and head[0] == 0x08
        and head[1] < 0x20
        and head[2] in b"\x12\x1a\x22\x28\x32\x3a"
    )


def open_session(model: bytes | str, threads: int, weights: Mapping[str, Any] | None = None) -> Any:
    """Open a model in ONNX Runtime. `weights` take the place of the graph's external data."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if weights:
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, weights.values()))
        options.add_external_initializers(list(weights), values)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class OnnxModel(nn.Module):
    """Runs on the CPU, in the types that it was exported with, and with no custom operators."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        with blamed_on(
            f"Loading {path}", "If it is still being written, wait; else export it again."
        ):
            import onnx

            graph = onnx.load(path, "protobuf", load_external_data=False).graph
            self.files = [path, *sorted({_beside(path, name) for name in _external_files(graph)})]
            self.weights = sum(torch.Size(each.dims).numel() for each in graph.initializer)
            self.operations = [node.op_type for node in graph.node]
            self._session = open_session(str(path), torch.get_num_threads())
        hashes = bytearray.fromhex("".join(map(file_sha256, self.files)))
        # The graph is as much the model as the weights are, so the digest is of the files.
        self.register_buffer("onnx", torch.frombuffer(hashes, dtype=torch.uint8))
        self._inputs = {each.name: each for each in self._session.get_inputs()}
        if odd := [each for each in self._inputs.values() if each.type not in _TYPES]:
            raise TrackevalError(
                f"{path}: its input {odd[0].name} is a {odd[0].type}, which is not supported. "
                "Export the model without its preprocessing."
            )
        size = next(iter(self._inputs.values())).shape[:1]
        self._fixed = size[0] if size and isinstance(size[0], int) else None

        def forward(*inputs: Tensor, **named: Tensor) -> Any:
            return self._run(dict(zip(self._inputs, inputs, strict=False)) | named)

        names = [name for name in self._inputs if name.isidentifier()]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature(
            [inspect.Parameter(name, kind, default=None) for name in names]
        )
        vars(forward)["__signature__"] = signature  # The tasks pass what a model's parameters name.
        self.forward = forward

    def _run(self, given: dict[str, Tensor]) -> Any:
        given = {name: t.cpu().to(_TYPES[self._inputs[name].type]) for name, t in given.items()}
        samples = len(next(iter(given.values())))
        size, pieces = self._fixed or samples, []
        for start in range(0, samples, size):
            rows = torch.arange(start, start + size).clamp(max=samples - 1)
            pieces.append(self._session.run(None, {n: t[rows].numpy() for n, t in given.items()}))
        outputs = {
            each.name: torch.cat([torch.from_numpy(piece[n]) for piece in pieces])[:samples]
            for n, each in enumerate(self._session.get_outputs())
        }
        return outputs if len(outputs) > 1 else next(iter(outputs.values()))


def _external_files(message: Any) -> Iterator[str]:
    for field, value in message.ListFields():
        if field.name == "external_data":
            yield from (entry.value for entry in value if entry.key == "location")
        elif field.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _external_files(inner)


def _beside(path: Path, name: str) -> Path:
    if Path(name).name != name or not (file := path.with_name(name)).is_file():
        raise TrackevalError(f"{path}: needs its weights, {name!r}, beside it. Copy them there.")
    return file
