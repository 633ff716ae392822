"""Counting, on a CPU, the torch calls that a GPU would be given and the times it is waited for.

A tensor counts as on the device if it is a model's weight, was sent to a ``torch.device``, or was
computed from such a tensor. It is back on the host after ``.cpu()`` or ``.to("cpu")``.
"""

import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

# These return a number, or a tensor whose shape depends on values.
_WAITING = ("_local_scalar_dense", "equal", "nonzero", "bincount", "masked_select", "_unique2")
_INDEXING = ("index", "index_put_", "index_put")
_TAKING_HOST_DATA = ("tensor", "as_tensor", "new_tensor")


@dataclass
class Counts:
    """Each by the line of our code that caused it. ``calls`` leaves out views."""

    calls: Counter = field(default_factory=Counter)
    waits: Counter = field(default_factory=Counter)
    mixed: Counter = field(default_factory=Counter)  # calls that a GPU would refuse

    def clear(self) -> None:
        for counter in vars(self).values():
            counter.clear()


def put_on_device(value: object) -> None:
    """From now on the tensors in ``value`` count as on the device."""
    for tensor in _tensors(value):
        tensor.untyped_storage().is_on_device = True


def _is_on_device(tensor: torch.Tensor) -> bool:
    return hasattr(tensor.untyped_storage(), "is_on_device")


def _tensors(value: object) -> list[torch.Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def _caller():
    frame = sys._getframe()
    while frame.f_back and "/src/spectral_" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame


def _place() -> str:
    frame = _caller()
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


class _Kernels(TorchDispatchMode):
    def __init__(self, counts: Counts) -> None:
        super().__init__()
        self.counts, self.is_paused = counts, False

    def __torch_dispatch__(self, function, _, args=(), kwargs=None):
        result, name = function(*args, **kwargs or {}), function.overloadpacket.__name__
        if self.is_paused or function.is_view or name == "_unsafe_view":
            return result
        self.counts.calls[_place()] += 1
        given = _tensors([args, *(kwargs or {}).values()])
        if any(map(_is_on_device, given)):
            on_host = [tensor for tensor in given if tensor.ndim and not _is_on_device(tensor)]
            indices = _tensors(args[1]) if name in _INDEXING else []
            by_mask = any(index.dtype == torch.bool for index in indices)
            if name in _WAITING or by_mask or (on_host and name in (*_INDEXING, "copy_")):
                self.counts.waits[_place()] += 1
            elif on_host:
                self.counts.mixed[_place()] += 1
            put_on_device(result)
        return result


class _Copies(TorchFunctionMode):
    """Between host and device; on a CPU they never reach a kernel."""

    def __init__(self, kernels: _Kernels, as_gpu: bool) -> None:
        super().__init__()
        self.kernels, self.counts, self.as_gpu = kernels, kernels.counts, as_gpu

    def __torch_function__(self, function, _, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        result = function(*args, **kwargs)
        was_there = bool(args) and isinstance(args[0], torch.Tensor) and _is_on_device(args[0])
        if self.as_gpu and was_there and function == torch.Tensor.is_cpu.__get__:
            return "spectral_core" in _caller().f_code.co_filename  # its GPU kernels need one
        if name in ("numpy", "tolist", "__array__") and was_there:
            is_allowed = name == "tolist" or kwargs.get("force")
            (self.counts.waits if is_allowed else self.counts.mixed)[_place()] += 1
        elif name in ("to", "cpu"):
            target = args[1] if name == "to" and len(args) > 1 else kwargs.get("device")
            goes_home = name == "cpu" or (isinstance(target, str) and target == "cpu")
            if was_there and goes_home:
                self.counts.waits[_place()] += 1
                return self._copy(result)
            if not was_there and isinstance(target, torch.device):
                self.counts.waits[_place()] += not kwargs.get("non_blocking")
                put_on_device(result := self._copy(result))
        elif isinstance(kwargs.get("device"), torch.device) or (name == "new_tensor" and was_there):
            self.counts.waits[_place()] += name in _TAKING_HOST_DATA
            put_on_device(result)
        return result

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        self.kernels.is_paused = True
        copy, self.kernels.is_paused = tensor.clone(), False
        return copy


@contextmanager
def counted(as_gpu: bool = False) -> Iterator[Counts]:
    """Count in this thread, and in all threads that start within the block.

    With ``as_gpu``, spectral-trust is told that tensors on the device are not on a CPU.
    """
    counts, run = Counts(), threading.Thread.run

    @contextmanager
    def modes() -> Iterator[None]:
        with _Kernels(counts) as kernels, _Copies(kernels, as_gpu):
            yield

    with patch.object(threading.Thread, "run", modes()(run)), modes():
        yield counts
