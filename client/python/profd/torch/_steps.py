"""Steps from the optimizer: step 0 begins when one is made, and each ends with an update.

Of several optimizers one leads, and only its updates end steps. That is the last to update in the
first round, until it is gone or another updates twice without it.
"""

import contextlib
import functools
import gc
import inspect
import weakref
from typing import Any

import torch
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from profd import _native

_MOST_OPTIMIZERS = 1024

_hooks: list[Any] = []
_number: int | None = None
# No references, as an optimizer would keep its model alive.
_leader: weakref.ref[Optimizer] | None = None
_followers: set[int] = set()
_first_round: set[int] = set()
_updating: set[int] = set()


def _begin(number: int) -> None:
    global _number
    _number = number
    _native.infer_step(number)


def _before_update(optimizer: Optimizer, *_: Any) -> None:
    if not torch.compiler.is_compiling():
        _updating.add(id(optimizer))


def _after_update(optimizer: Optimizer, *_: Any) -> None:
    global _leader
    if torch.compiler.is_compiling():
        return
    address = id(optimizer)
    # A subclass's step that calls its parent's gets here twice.
    if address not in _updating:
        return
    _updating.discard(address)
    is_new = _number in (None, 0, 1) and address not in _first_round
    if is_new and len(_first_round) < _MOST_OPTIMIZERS:
        _first_round.add(address)
    is_led_by_another = _leader is not None and _leader() not in (None, optimizer)
    if not is_led_by_another or address in _followers or len(_followers) > _MOST_OPTIMIZERS:
        _leader = weakref.ref(optimizer)
        _followers.clear()
        _begin((_number or 0) + 1)
    elif is_new:
        _leader = weakref.ref(optimizer)
    else:
        _followers.add(address)


def _note_compiled_update(optimizer: Optimizer) -> None:
    if _hooks:
        _before_update(optimizer)
        _after_update(optimizer)


def _breaks_graph(step: Any) -> bool:
    return "graph_break" in getattr(getattr(step, "__code__", None), "co_names", ())


def _follow_compiled_updates(optimizer_class: Any) -> None:
    """torch.compile leaves the hooks out. A step that breaks its graph anyway can do so again."""
    classes = [each for each in vars(torch.optim).values() if isinstance(each, type)]
    breaking = tuple(
        each
        for each in classes
        if _breaks_graph(inspect.unwrap(getattr(each, "step", len), stop=_breaks_graph))
    )
    # This one waits for its first call to import the compiler.
    note_uncompiled = torch._compile._disable_dynamo(_note_compiled_update)
    after_step = optimizer_class._optimizer_step_code

    @functools.wraps(after_step)
    def after_step_and_note(optimizer: Optimizer) -> None:
        after_step(optimizer)
        if torch.compiler.is_compiling() and type(optimizer) in breaking:
            note_uncompiled(optimizer)

    optimizer_class._optimizer_step_code = after_step_and_note


def begin_if_training() -> None:
    """For a script that made its optimizer before it turned profd on."""
    if _number is None and any(issubclass(type(each), Optimizer) for each in gc.get_objects()):
        _begin(0)


def install() -> None:
    optimizer_class: Any = Optimizer
    initialise = optimizer_class.__init__

    @functools.wraps(initialise)
    def initialise_and_begin(*values: Any, **keywords: Any) -> None:
        initialise(*values, **keywords)
        if _number is None and _hooks:
            _begin(0)

    optimizer_class.__init__ = initialise_and_begin
    with contextlib.suppress(AttributeError):
        _follow_compiled_updates(optimizer_class)


def switch(is_on: bool) -> None:
    if is_on and not _hooks:
        _hooks.append(register_optimizer_step_pre_hook(_before_update))
        _hooks.append(register_optimizer_step_post_hook(_after_update))
    while _hooks and not is_on:
        _hooks.pop().remove()
