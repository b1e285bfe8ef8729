"""What is left without a compiler: a span for each module's forward pass."""

import json
import threading
import warnings
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from profd import _native


class _Open(threading.local):
    def __init__(self) -> None:
        self.spans: list[tuple[int, _native.Span]] = []


_open = _Open()
_hooks: list[Any] = []
_wants_shapes = False


def _shape_of(value: object) -> list[int] | None:
    if not isinstance(value, torch.Tensor):
        return []
    is_known = not value.is_nested and all(type(size) is int for size in value.shape)
    return list(value.shape) if is_known else None


def _before(module: torch.nn.Module, inputs: tuple[Any, ...]) -> None:
    if torch.compiler.is_compiling():
        return
    span = _native.span(type(module).__name__, "module")
    _open.spans.append((id(module), span.__enter__()))
    if _wants_shapes:
        span.set(shapes=json.dumps([_shape_of(value) for value in inputs], separators=(",", ":")))


def _after(module: torch.nn.Module, *_: Any) -> None:
    if torch.compiler.is_compiling():
        return
    # Ctrl-C leaves a module without calling its hook.
    spans = _open.spans
    if any(address == id(module) for address, _ in reversed(spans)):
        address = None
        while address != id(module):
            address, span = spans.pop()
            span.__exit__(None, None, None)


def switch(is_on: bool, shapes: bool) -> None:
    global _wants_shapes
    _wants_shapes = shapes
    if is_on and not _hooks:
        # It is about hooks that mind being called for the wrapper too, and these do not.
        warnings.filterwarnings("ignore", r"Using `torch\.compile\(module\)` when there are global")
        _hooks.append(register_module_forward_pre_hook(_before))
        _hooks.append(register_module_forward_hook(_after, always_call=True))
    while _hooks and not is_on:
        _hooks.pop().remove()
    if not is_on:
        _open.spans.clear()
