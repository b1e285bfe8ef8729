"""Counters from what a framework logs. Nothing here waits for a GPU or runs an operator."""

import ctypes
import itertools
import numbers
import struct
from collections.abc import Mapping
from typing import Any

import torch

from profd import _native
from profd.torch import _hooks

_MOST_NAMES = 256
# A bfloat16 is the upper half of a float.
_FORMATS = {
    torch.float32: "=f",
    torch.bfloat16: "=f",
    torch.float64: "=d",
    torch.float16: "=e",
    torch.int32: "=i",
    torch.int64: "=q",
}

_names: set[str] = set()


def _read_tensor(tensor: torch.Tensor) -> float | None:
    """From its memory, as `item` would show in the profile and to the job's dispatch modes, and
    even `numel` to torch.jit.trace."""
    if not tensor.is_cpu or tensor.layout != torch.strided or tensor.nbytes != tensor.itemsize:
        return None
    form, size, start = _FORMATS.get(tensor.dtype), tensor.element_size(), tensor.storage_offset()
    if not form or torch._is_functional_tensor(tensor) or not torch._C._has_storage(tensor):
        return None
    storage = tensor.untyped_storage()
    # Autograd's tensors of zeros have a size and no memory.
    if tensor.is_neg() or storage.nbytes() < (start + 1) * size or not storage.data_ptr():
        return None
    stored = ctypes.string_at(tensor.data_ptr(), size)
    return float(struct.unpack(form, stored.rjust(struct.calcsize(form), b"\0"))[0])


def number_in(value: object) -> float | None:
    """None for what is no number, or is on a GPU."""
    if type(value) is torch.Tensor:
        with torch._C.DisableTorchFunction():
            return _read_tensor(value)
    return float(value) if isinstance(value, numbers.Real) else None


def record(name: object, value: object, category: str) -> bool:
    """False if it could not be read."""
    number = number_in(value) if _hooks.is_on else None
    if number is None or not isinstance(name, str):
        return False
    if len(_names) < _MOST_NAMES:
        _names.add(name)
    if name in _names:
        _native.counter(name, number, category)
    else:
        _native.set_property("missing_metrics", f"logged values beyond {_MOST_NAMES} names")
    return True


def record_all(values: Mapping[Any, object], category: str) -> None:
    for name, value in itertools.islice(values.items(), 2 * _MOST_NAMES):
        record(name, value, category)
