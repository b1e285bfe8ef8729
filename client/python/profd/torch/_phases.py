"""Spans of the category `phase`: the parts of a job's time that are not its training."""

import io
import threading
from typing import Any, NamedTuple

import torch

from profd import _native
from profd._imports import when_imported
from profd.torch import _frameworks, _hooks


class _Call(NamedTuple):
    name: str
    span: _native.Span | None = None
    interrupted: _frameworks.Step | None = None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.calls: list[_Call] = []


_thread = _Thread()


def innermost(name: str) -> _native.Span | None:
    """This thread's open phase of that name."""
    return next((call.span for call in _thread.calls if call.span and call.name == name), None)


def begin(name: str, interrupts: bool = False, is_wanted: bool = True) -> None:
    """Each needs its `end`. Within a phase of the same name there is no second one."""
    calls = _thread.calls
    calls.append(_Call(name))
    if not _hooks.is_on or not is_wanted or innermost(name):
        return
    interrupted = _frameworks.interrupt() if interrupts else None
    if name == "checkpoint":
        _frameworks.end_if_done()
    elif name == "compilation":
        # A backward pass in it is being traced.
        _native.routine.inspector = 0
    calls[-1] = _Call(name, _native.span(name, "phase").__enter__(), interrupted)


def end(outcome: object = None) -> None:
    _, span, interrupted = _thread.calls.pop()
    if span:
        span.__exit__(None, None, None)
    if interrupted and not isinstance(outcome, BaseException):
        _frameworks.begin(interrupted.number, interrupted.is_done)


def follow(owner: object, function: str, name: str) -> None:
    """For a framework's own evaluation or checkpoint, which lies between its steps."""
    _hooks.follow(owner, function, lambda *_: begin(name, interrupts=True), end)


def _begin_saving(*given: object) -> None:
    """Pickling a tensor saves it into memory."""
    begin("checkpoint", is_wanted=not (given[1:] and isinstance(given[1], io.BytesIO)))


def _follow_distributed(module: Any) -> None:
    for name in ("save", "async_save", "save_state_dict"):
        _hooks.follow(module, name, _begin_saving, end)


def install() -> None:
    is_same = torch.save is torch.serialization.save
    _hooks.follow(torch.serialization, "save", _begin_saving, end)
    if is_same:
        vars(torch)["save"] = torch.serialization.save
    when_imported("torch.distributed.checkpoint.state_dict_saver", _follow_distributed)
