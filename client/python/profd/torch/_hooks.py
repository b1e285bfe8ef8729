"""Following the functions of libraries whose insides differ between versions."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch

from profd import _native

is_on = False


def follow(
    owner: object,
    name: str,
    before: Callable[..., object] | None = None,
    after: Callable[[Any], None] | None = None,
) -> None:
    """Does nothing if the class or module has no such function. `before` gets the positional
    arguments, and `after` the result or the exception."""
    original = vars(owner).get(name)
    if not isinstance(original, FunctionType):
        return

    def make_way_for_compiler() -> None:
        """torch.compile guards what it traces in ways that only a real function passes."""
        if torch._guards.TracingContext.try_get() and vars(owner).get(name) is wrapper:
            setattr(owner, name, original)

    wrapper = _native.wrap(original, before=before, after=after, inspected=make_way_for_compiler)
    setattr(owner, name, wrapper)
