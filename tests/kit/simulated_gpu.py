"""A device that computes on the CPU and has a GPU's rules, for tests that have no GPU.

Its tensors do not mix with the host's and give no NumPy array. Their memory is not counted as the
process's own, and it notes who waits for it. torch takes one such device for the life of a process,
so only `tests/kit/devices.py` imports this, in a process of its own.
"""

import inspect
import mmap
import threading
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)


class _Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def empty_cache(self):
        pass


_setup_privateuseone_for_python_backend("simulated", _Backend())
DEVICE, CPU, aten = torch.device("simulated", 0), torch.device("cpu"), torch.ops.aten
_COPIES = (aten._to_copy, aten.copy_)
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_BY_VALUE = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Queue:
    """The device's work. Reading a value waits only if some has been given since the last wait."""

    def __init__(self):
        self.given = self.done = 0
        self.waits, self.room, self._local = Counter(), float("inf"), threading.local()

    @contextmanager
    def overlapping(self):
        """Enclose copies that a GPU makes through pinned memory, without waiting."""
        before, self._local.overlaps = getattr(self._local, "overlaps", False), True
        try:
            yield
        finally:
            self._local.overlaps = before

    def wait(self):
        if self.done < self.given and not getattr(self._local, "overlaps", False):
            self.done = self.given
            self.waits[_caller()] += 1


queue = Queue()


def _caller():
    """Name the library that waits, or else the function."""
    frame = inspect.currentframe()
    while (module := frame.f_globals["__name__"]).partition(".")[0] in ("torch", "tests"):
        frame = frame.f_back
    library = module.partition(".")[0]
    is_library = "site-packages" in Path(frame.f_code.co_filename).parts and library != "trackeval"
    return library if is_library else frame.f_code.co_qualname


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        self = cls._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        self.held = held
        return self

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _run(operator, *args, **kwargs or {})

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.held = other.held

    def data_ptr(self):
        return self.held.data_ptr()

    def tolist(self):
        queue.wait()
        return self.held.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert a device's tensor to numpy")
        return self.detach().cpu().numpy()

    def __repr__(self):
        return f"OnDevice({self.held})"


def _run(operator, *args, **kwargs):
    tensors = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    _follow_rules(operator, tensors, args, kwargs)
    on_host = partial(pytree.tree_map_only, OnDevice, lambda each: each.held)
    target = kwargs.get("device") or DEVICE
    named = on_host(kwargs)
    if torch.device(target).type == DEVICE.type and "device" in named:
        named["device"] = CPU
    found = operator(*on_host(args), **named)
    if torch.Tag.inplace_view in operator.tags:
        return return_and_correct_aliasing(operator, args, kwargs, args[0])
    if torch.device(target).type != DEVICE.type:
        return found
    if operator.overloadpacket in (aten.empty, aten.empty_strided):
        found = _allocated(found)
    elif operator.overloadpacket is aten._to_copy:
        found = _allocated(found).copy_(found)
    own = {id(getattr(each, "held", each)): each for each in tensors if operator._schema.is_mutable}
    return pytree.tree_map_only(
        torch.Tensor, lambda each: own[id(each)] if id(each) in own else OnDevice(each), found
    )


def _follow_rules(operator, tensors, args, kwargs):
    """Refuse what a GPU refuses, and wait where it waits."""
    kind = operator.overloadpacket
    has_hosts = any(each.is_cpu and each.ndim for each in tensors)
    if kind in _COPIES:
        waits = any(each.is_cpu for each in tensors) or kwargs.get("device") == CPU
    elif kind in _INDEXING and (kind is not aten.index or not args[0].is_cpu):
        masks = [each for each in args[1] if each is not None and each.dtype == torch.bool]
        waits = has_hosts or bool(masks)
    elif has_hosts:
        raise RuntimeError(f"Expected all tensors to be on the same device, in {operator}")
    else:
        waits = bool(_BY_VALUE & set(operator.tags)) or operator.namespace == "torchvision"
    if waits:
        queue.wait()
    elif not (operator.is_view or kind in (aten.empty, aten.empty_strided)):
        queue.given += 1


def _allocated(like):
    """Make such a tensor in shared pages, which are not in the process's anonymous memory."""
    if not (size := like.untyped_storage().nbytes()):
        return like
    if size > queue.room:
        raise torch.OutOfMemoryError("The device is out of memory.")
    pages = torch.frombuffer(mmap.mmap(-1, size), dtype=like.dtype)
    return pages.as_strided(like.shape, like.stride())


_kernels = torch.library.Library("aten", "IMPL")
for _operator in (
    *(aten.empty.memory_format, aten.empty_strided.default, aten.eye.default, aten.eye.m),
    *(aten.arange.default, aten.arange.start, aten.arange.start_step, aten.linspace.default),
    *(aten.full.default, aten.zeros.default, aten.ones.default, aten.scalar_tensor.default),
):
    _kernels.impl(_operator, partial(_run, _operator), "PrivateUse1")
_kernels.impl(
    "_copy_from", lambda source, to, _=False: _run(aten.copy_.default, to, source), "PrivateUse1"
)
