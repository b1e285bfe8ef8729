"""What is left without the collector: a span for each module's forward pass.

PyTorch's global hooks would not do. With them a module takes another path, which changes its
tracebacks and what torch.compile makes of it.
"""

import json
from typing import Any

import torch

from profd import _native

_wrapper: Any = None
_wants_shapes = False


def _shape_of(value: object) -> list[int] | None:
    if not isinstance(value, torch.Tensor):
        return []
    is_known = not value.is_nested and all(type(size) is int for size in value.shape)
    return list(value.shape) if is_known else None


def _begin(module: torch.nn.Module, *inputs: Any) -> _native.Span:
    """The span ends when the wrapper lets go of it."""
    span = _native.span(type(module).__name__, "module").__enter__()
    if _wants_shapes:
        span.set(shapes=json.dumps([_shape_of(value) for value in inputs], separators=(",", ":")))
    return span


def switch(is_on: bool, shapes: bool) -> None:
    global _wrapper, _wants_shapes
    _wants_shapes = shapes
    base: Any = torch.nn.Module
    is_wrapped = vars(base)["_call_impl"] is _wrapper
    if is_on and not is_wrapped:
        caller = base._wrapped_call_impl.__code__
        base._call_impl = _wrapper = _native.wrap(base._call_impl, before=_begin, caller=caller)
    elif is_wrapped and not is_on:
        # Any code but that caller gets the original.
        original = base._call_impl
        base._call_impl = original
