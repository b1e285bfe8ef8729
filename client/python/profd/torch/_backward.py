"""Backward passes: they part an optimizer's rounds, and each starts from a loss."""

import math
import sys
from collections.abc import Sequence

import torch

from profd import _native
from profd.torch import _hooks, _metrics, _phases, _places

passes = 0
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
    global passes
    passes += 1


def _begin_pass(roots: Sequence[object], *_: object) -> None:
    """Activation checkpoints run passes within a pass, and the compiler traces one."""
    if torch._C._current_graph_task_id() == -1 and not _phases.innermost("compilation"):
        _count_pass()
        if len(roots) == 1:
            _watch_loss(roots[0])


def install() -> None:
    _hooks.follow(torch.autograd, "_engine_run_backward", _begin_pass)
    _hooks.follow(torch.cuda.CUDAGraph, "replay", _count_pass)
