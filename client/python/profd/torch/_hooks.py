"""Following the functions of libraries whose insides differ between versions."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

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
    if isinstance(original, FunctionType):
        setattr(owner, name, _native.wrap(original, before=before, after=after))
