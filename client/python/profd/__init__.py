"""Spans, steps and counters for profd, and control of its sessions from a script.

with profd.record("trace.json"):
    for number, batch in enumerate(batches):
        profd.step(number)
        with profd.span("forward", size=len(batch)):
            ...
"""

from profd import _native, _runtime
from profd import torch as torch
from profd._control import export, flush, pause, record, resume, start, stats, stop
from profd._native import (
    Span,
    alloc,
    counter,
    error,
    flow_in,
    flow_out,
    free,
    instant,
    span,
    step,
    step_end,
)
from profd._profctl import Error
from profd._sql import connect

__version__ = _native.RELEASE

__all__ = [
    "Error",
    "Span",
    "alloc",
    "connect",
    "counter",
    "error",
    "export",
    "flow_in",
    "flow_out",
    "flush",
    "free",
    "instant",
    "pause",
    "record",
    "resume",
    "span",
    "start",
    "stats",
    "step",
    "step_end",
    "stop",
]

_runtime.install()
