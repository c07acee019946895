"""A model exported to ONNX Runtime, which folds batch norm and fuses each convolution's tail.

The graph is exported without its weights, so that the disk cache has it for the next checkpoint.
"""

import io
import warnings
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from trackeval.engine.optimize.calls import Call, UnsuitedError
from trackeval.engine.optimize.micro_batches import Runner
from trackeval.engine.optimize.operations import operations_of, weights_of
from trackeval.predict.cache import Arrays
from trackeval.predict.digests import file_sha256
from trackeval.predict.torch_internals import pytree
from trackeval.predict.weights.onnx import open_session
from trackeval.utils.disk_cache import DiskCache

_TRACED_SAMPLES = 2  # Not a size that the check will use, so that a frozen one shows.


class _Flat(nn.Module):
    def __init__(self, model: nn.Module, example: Call) -> None:
        super().__init__()
        self.model, self._positional, self._names = model, len(example.inputs), list(example.named)
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        named = dict(zip(self._names, tensors[self._positional :], strict=True))
        return tuple(pytree.tree_leaves(self.model(*tensors[: self._positional], **named)))


def exported(model: nn.Module, sample: Call, threads: int, disk: DiskCache | None) -> Runner:
    """Export the model to ONNX Runtime, for any number of samples of this sample's shapes."""
    example = sample.rows(0, _TRACED_SAMPLES)
    flat, names = _Flat(model, example), [f"input{n}" for n in range(len(example.tensors))]
    output, operations = operations_of(model, example)

    def export() -> Arrays:
        graph, needed = _with_external_weights(_export(flat, example, names), flat)
        return {"graph": np.frombuffer(graph, np.uint8), "needed": np.array(needed, bool)}

    key = [operations, torch.__version__, file_sha256(Path(__file__))]
    stored = disk.get_or_make(key, export) if disk and operations else export()
    weights = compress(weights_of(flat).items(), stored["needed"])
    arrays = {name: tensor.detach().contiguous().numpy() for name, tensor in weights}
    session = open_session(stored["graph"].tobytes(), threads, arrays)
    used, structure = {each.name for each in session.get_inputs()}, pytree.tree_structure(output)

    def run(call: Call) -> Any:
        given = zip(names, call.tensors, strict=True)
        outputs = session.run(None, {n: t.contiguous().numpy() for n, t in given if n in used})
        return pytree.tree_unflatten(map(torch.from_numpy, outputs), structure)

    return run


def _export(flat: _Flat, example: Call, names: list[str]) -> bytes:
    """Return a graph that takes the weights as further inputs, by their names."""
    file = io.BytesIO()
    with warnings.catch_warnings(record=True, action="always") as raised:
        # The tracing exporter is deprecated, but the newer one takes four to five times as long.
        torch.onnx.export(
            flat,
            tuple(example.tensors),
            file,  # type: ignore[arg-type]
            dynamo=False,
            export_params=False,
            keep_initializers_as_inputs=True,  # Or weights that happen to be equal become one.
            do_constant_folding=False,  # It would put the weights' values into the graph.
            input_names=names,
            dynamic_axes={name: {0: "samples"} for name in names},
        )
    if any(_is_users_branch(each) for each in raised):
        raise UnsuitedError("its Python code reads a tensor's values, which a trace would freeze")
    return file.getvalue()


def _with_external_weights(graph: bytes, flat: _Flat) -> tuple[bytes, list[bool]]:
    """Turn the graph's weight inputs into external constants, which the runtime can fold.

    Return the graph, and for each of the model's weights whether the graph needs it.
    """
    import onnx

    model, state, weights = onnx.load_from_string(graph), flat.state_dict(), weights_of(flat)
    given = {each.name: each for each in model.graph.input if each.name in state}
    for name, each in given.items():
        tensor = onnx.numpy_helper.from_array(state[name].numpy(), name)
        if name in weights:
            onnx.external_data_helper.set_external_data(tensor, "weights")
            tensor.ClearField("raw_data")
        model.graph.initializer.append(tensor)
        model.graph.input.remove(each)
    return model.SerializeToString(), [name in given for name in weights]


def _is_users_branch(warning: warnings.WarningMessage) -> bool:
    """Tell whether the tracer warned of the user's code. Libraries branch only on shapes."""
    libraries = ("/timm/", "/torch/", "/torchvision/", "/transformers/models/")
    in_library = any(part in warning.filename.replace("\\", "/") for part in libraries)
    return warning.category.__name__ == "TracerWarning" and not in_library
