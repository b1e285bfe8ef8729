"""Steps from the optimizer: step 0 begins when one is made, and each ends with an update.

Of several optimizers one leads, and only its updates end steps. That is the last to update in the
first round, until it is gone or another updates twice without it.
"""

import functools
import gc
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


def switch(is_on: bool) -> None:
    if is_on and not _hooks:
        _hooks.append(register_optimizer_step_pre_hook(_before_update))
        _hooks.append(register_optimizer_step_post_hook(_after_update))
    while _hooks and not is_on:
        _hooks.pop().remove()
