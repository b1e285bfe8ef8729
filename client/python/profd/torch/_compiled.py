"""What torch.compile traces in place of profd's calls and hooks, so that its graphs stay whole."""

import contextlib
from collections.abc import Callable
from typing import Any, Self

import torch

from profd import _native
from profd._imports import unseen, when_imported

Function = Callable[..., Any]


class _NoSpan:
    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, exception: Any, traceback: Any) -> None:
        pass

    def set(self, **args: Any) -> None:
        pass


def _is_entered_at_once() -> bool:
    """Whether the call that is being traced is the subject of a `with`."""
    try:
        tracer: Any = torch._dynamo.symbolic_convert.InstructionTranslator.current_tx()
        caller = tracer.output.current_tx.parent
        following = [each.opname for each in caller.instructions[caller.instruction_pointer :][:2]]
    except Exception:
        return False
    # The second is Python 3.14's.
    return following[:1] == ["BEFORE_WITH"] or following == ["COPY", "LOAD_SPECIAL"]


def _no_span(*values: Any, **keywords: Any) -> Any:
    """A graph can break and resume in a nullcontext, but in no context manager of our own."""
    return contextlib.nullcontext(_NoSpan()) if _is_entered_at_once() else _NoSpan()


def _nothing(*values: Any, **keywords: Any) -> None:
    pass


def _substitute(function: Function, traced: Function) -> None:
    torch._dynamo.substitute_in_graph(function, skip_signature_check=True)(traced)


def hook(
    function: Function,
    traced: Function = _nothing,
    hide: Callable[[Function], Function] = _native.hook,
) -> Function:
    """A hook for PyTorch that no tool sees run. Compiled code has `traced` in its place."""
    made = unseen(function, hide)
    when_imported("torch._dynamo", lambda _: _substitute(made.func, traced))
    return made


def leave_calls_out() -> None:
    for name in "instant counter step step_end error flow_out flow_in alloc free".split():
        _substitute(getattr(_native, name), _nothing)
    compiler: Any = torch.compiler
    compiler.assume_constant_result(_is_entered_at_once)
    _substitute(_native.span, _no_span)
    _native.hide_from_compiler(torch._C._dynamo.eval_frame.set_eval_frame)
