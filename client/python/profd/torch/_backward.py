"""Backward passes: they part an optimizer's rounds, and each starts from a loss.

client/python/native/routine.c counts those that are like the one before, and the rest come here.
"""

import ctypes
import functools
import math
import sys
from collections.abc import Sequence
from typing import Any

import torch

from profd import _native
from profd._native import routine
from profd.torch import _hooks, _metrics, _parts, _phases, _places
from profd.torch._library import library

_ENGINE = "_engine_run_backward"

_is_latest_real = False
_followed: object = None


def _watch_loss(value: object) -> None:
    """Few jobs log each loss, and Trainer leaves a NaN out. The first is recorded, and then each
    that is finite where the one before was not, or the reverse."""
    # What `autograd.grad` differentiates need not be a loss.
    if not _hooks.is_on or sys._getframe(2).f_code.co_name != "backward":
        return
    previous, loss = routine.loss if routine.has_loss else None, _metrics.number_in(value)
    if loss is None:
        return
    routine.loss, routine.has_loss = loss, True
    if previous is None or math.isfinite(loss) != math.isfinite(previous):
        details = _places.of_caller() | ({} if previous is None else {"previous": previous})
        _native.counter("backward_loss", loss, "torch", **details)


def _count_pass(*_: object) -> None:
    global _is_latest_real
    routine.passes += 1
    _is_latest_real = True


def _is_traced() -> bool:
    core: Any = torch._C
    return bool(
        _phases.innermost("compilation")
        or core._get_dispatch_mode(core._TorchDispatchModeKey.PROXY)
    )


@functools.cache
def _inspector() -> int:
    """Without one, each loss is read here, and nothing is missing."""
    try:
        _parts.require("losses")
    except _parts.UnavailableError:
        return 0
    routine.tensor_type = torch.Tensor
    return ctypes.cast(library().inspect_pass, ctypes.c_void_p).value or 0


def _begin_pass(roots: Sequence[object], *_: object) -> None:
    """Activation checkpoints run passes within a pass."""
    global _is_latest_real
    if torch._C._current_graph_task_id() != -1:
        return
    if _is_traced():
        _is_latest_real, routine.inspector = False, 0
        return
    _count_pass()
    if len(roots) == 1:
        _watch_loss(roots[0])
    # torch.jit.trace would take the self-test for a part of the model.
    if _hooks.is_on and not torch._C._get_tracing_state():
        routine.inspector = _inspector()


def are_counted() -> bool:
    """A pass that was traced into a graph runs unseen from then on, and so do all once the hook
    has had to make way."""
    return _is_latest_real and vars(torch.autograd).get(_ENGINE) is _followed


def install() -> None:
    global _followed
    _hooks.follow(torch.autograd, _ENGINE, _native.hook_before_pass(_begin_pass))
    _followed = vars(torch.autograd).get(_ENGINE)
    _hooks.follow(torch.cuda.CUDAGraph, "replay", _count_pass)
