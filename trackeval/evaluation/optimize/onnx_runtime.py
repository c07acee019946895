"""A model exported to ONNX Runtime, which folds batch norm and fuses each convolution's tail."""

import io
import warnings
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from trackeval.evaluation.optimize.calls import Call, UnsuitedError
from trackeval.evaluation.optimize.micro_batches import Runner
from trackeval.loading.formats.onnx import open_session


class _Flat(nn.Module):
    def __init__(self, model: nn.Module, example: Call) -> None:
        super().__init__()
        self.model, self._positional, self._names = model, len(example.inputs), list(example.named)
        self.structure: Any = None

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        named = dict(zip(self._names, tensors[self._positional :], strict=True))
        leaves, self.structure = pytree.tree_flatten(
            self.model(*tensors[: self._positional], **named)
        )
        return tuple(leaves)


def exported(model: nn.Module, example: Call, threads: int) -> Runner:
    """The graph holds for the example's shapes, with any number of samples."""
    flat, file = _Flat(model, example), io.BytesIO()
    flat.training = False
    names = [f"input{n}" for n in range(len(example.tensors))]
    with warnings.catch_warnings(record=True, action="always") as raised:
        # The tracing exporter needs no onnxscript, which the newer one does.
        torch.onnx.export(
            flat,
            tuple(example.tensors),
            file,  # type: ignore[arg-type]
            dynamo=False,
            do_constant_folding=False,  # The runtime folds them sooner.
            input_names=names,
            dynamic_axes={name: {0: "samples"} for name in names},
        )
    if any(_is_users_branch(each) for each in raised):
        raise UnsuitedError("its Python code reads a tensor's values, which a trace would freeze")
    session = open_session(file.getvalue(), threads)
    used = {each.name for each in session.get_inputs()}

    def run(call: Call) -> Any:
        given = zip(names, call.tensors, strict=True)
        outputs = session.run(None, {n: t.contiguous().numpy() for n, t in given if n in used})
        return pytree.tree_unflatten(map(torch.from_numpy, outputs), flat.structure)

    return run


def _is_users_branch(warning: warnings.WarningMessage) -> bool:
    """The libraries' models branch only on shapes, and those are fixed here."""
    libraries = ("/timm/", "/torch/", "/torchvision/", "/transformers/models/")
    in_library = any(part in warning.filename.replace("\\", "/") for part in libraries)
    return warning.category.__name__ == "TracerWarning" and not in_library
