"""Letting torch.compile trace through profd's calls, which it then leaves out of the graph."""

from collections.abc import Callable
from typing import Any, Self

import torch

from profd import _native


class _NoSpan:
    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, exception: Any, traceback: Any) -> None:
        pass

    def set(self, **args: Any) -> None:
        pass


def _stand_in(function: Callable[..., Any]) -> None:
    def no_span(*values: Any, **keywords: Any) -> _NoSpan:
        return _NoSpan()

    def no_event(*values: Any, **keywords: Any) -> None:
        pass

    substitute = torch._dynamo.substitute_in_graph(function, skip_signature_check=True)
    substitute(no_span if function is _native.span else no_event)


def leave_calls_out() -> None:
    names = "span instant counter step step_end error flow_out flow_in alloc free"
    for name in names.split():
        _stand_in(getattr(_native, name))
