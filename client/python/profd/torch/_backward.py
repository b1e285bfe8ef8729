"""Backward passes: they part an optimizer's rounds, and each starts from a loss."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import torch

from profd import _native
from profd.torch import _hooks, _metrics, _phases, _places

_ENGINE = "_engine_run_backward"

passes = 0
_is_latest_real = False
_followed: object = None
_previous: float | None = None


def _watch_loss(value: object) -> None:
    """Few jobs log each loss, and Trainer leaves a NaN out. The first is recorded, and then each
    that is finite where the one before was not, or the reverse."""
    global _previous
    # What `autograd.grad` differentiates need not be a loss.
    if not _hooks.is_on or sys._getframe(2).f_code.co_name != "backward":
        return
    previous, loss = _previous, _metrics.number_in(value)
    if loss is None:
        return
    _previous = loss
    if previous is None or math.isfinite(loss) != math.isfinite(previous):
        details = _places.of_caller() | ({} if previous is None else {"previous": previous})
        _native.counter("backward_loss", loss, "torch", **details)


def _count_pass(*_: object) -> None:
    global passes, _is_latest_real
    passes += 1
    _is_latest_real = True


def _is_traced() -> bool:
    core: Any = torch._C
    return bool(
        _phases.innermost("compilation")
        or core._get_dispatch_mode(core._TorchDispatchModeKey.PROXY)
    )


def _begin_pass(roots: Sequence[object], *_: object) -> None:
    """Activation checkpoints run passes within a pass."""
    global _is_latest_real
    if torch._C._current_graph_task_id() != -1:
        return
    if _is_traced():
        _is_latest_real = False
        return
    _count_pass()
    if len(roots) == 1:
        _watch_loss(roots[0])


def are_counted() -> bool:
    """A pass that was traced into a graph runs unseen from then on, and so do all once the hook
    has had to make way."""
    return _is_latest_real and vars(torch.autograd).get(_ENGINE) is _followed


def install() -> None:
    global _followed
    _hooks.follow(torch.autograd, _ENGINE, _begin_pass)
    _followed = vars(torch.autograd).get(_ENGINE)
    _hooks.follow(torch.cuda.CUDAGraph, "replay", _count_pass)
