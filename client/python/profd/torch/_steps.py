"""Steps from the optimizer: step 0 begins when one is made, and each ends with an update.

Of several optimizers one leads, and only its updates end steps. That is the last to update in the
first round, until it is gone or another updates twice without it. One that first updates later
has most likely replaced the leader, and takes the lead until the old one shows otherwise.
"""

import gc
import weakref
from types import ModuleType
from typing import Any

from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from profd import _native
from profd.torch import _compiled

_MOST_OPTIMIZERS = 1024

_hooks: list[Any] = []
_number: int | None = None
# No references, as an optimizer would keep its model alive.
_leader: weakref.ref[Optimizer] | None = None
_replaced: weakref.ref[Optimizer] | None = None
_followers: set[int] = set()
_seen: weakref.WeakValueDictionary[int, Optimizer] = weakref.WeakValueDictionary()
_updating: set[int] = set()


def _begin(number: int) -> None:
    global _number
    _number = number
    _native.infer_step(number)


def _before_update(optimizer: Optimizer, *_: Any) -> None:
    _updating.add(id(optimizer))


def _after_update(optimizer: Optimizer, *_: Any) -> None:
    global _leader, _replaced
    address = id(optimizer)
    # A subclass's step that calls its parent's gets here twice.
    if address not in _updating:
        return
    _updating.discard(address)
    is_new = address not in _seen
    _seen[address] = optimizer
    is_led_by_another = _leader is not None and _leader() not in (None, optimizer)
    if is_led_by_another and is_new and _number == 1:
        _leader = weakref.ref(optimizer)
    elif _replaced is not None and _replaced() is optimizer:
        # The newcomer has ended this round's step already.
        _leader, _replaced = _replaced, None
        _followers.clear()
    elif (
        not is_led_by_another
        or (is_new and _replaced is None)
        or address in _followers
        or len(_followers) > _MOST_OPTIMIZERS
    ):
        _leader, _replaced = weakref.ref(optimizer), _leader if is_new else None
        _followers.clear()
        _begin((_number or 0) + 1)
    else:
        _followers.add(address)


def _replay(name: str, optimizer: Optimizer) -> None:
    if _hooks:
        (_before_update if name == "updating" else _after_update)(optimizer)


class _Assignments(ModuleType):
    """Compiled code cannot call out without a graph break, but it does make each assignment that
    was traced, once its graph has run."""

    __setattr__ = _native.hook(_replay)  # type: ignore[assignment, misc]


_compiled_code: Any = _Assignments("profd_steps")


def _traced_before_update(optimizer: Optimizer, *_: Any) -> None:
    _compiled_code.updating = optimizer


def _traced_after_update(optimizer: Optimizer, *_: Any) -> None:
    _compiled_code.updated = optimizer


_pre_hook = _compiled.hook(_before_update, _traced_before_update)
_post_hook = _compiled.hook(_after_update, _traced_after_update)


def _has_optimizer() -> bool:
    """An instance refers to its class. A list of all objects would also hold tensors that another
    thread is freeing, which PyTorch warns of."""
    classes: list[type] = [Optimizer]
    for each in classes:
        classes.extend(type.__subclasses__(each))
    return any(issubclass(type(each), Optimizer) for each in gc.get_referrers(*classes))


def begin_if_training() -> None:
    """For a script that made its optimizer before it turned profd on."""
    if _number is None and _has_optimizer():
        _begin(0)


def _await_first_optimizer() -> None:
    """Making one has no hook. So a function that it calls is wrapped, until that first call."""
    base: Any = Optimizer
    original = base._patch_step_function

    def begin(*_: Any) -> None:
        if base._patch_step_function is wrapper:
            base._patch_step_function = original
        if _number is None and _hooks:
            _begin(0)

    base._patch_step_function = wrapper = _native.wrap(original, before=begin)


def switch(is_on: bool) -> None:
    if is_on and not _hooks:
        _hooks.append(register_optimizer_step_pre_hook(_pre_hook))
        _hooks.append(register_optimizer_step_post_hook(_post_hook))
        if _number is None and hasattr(Optimizer, "_patch_step_function"):
            _await_first_optimizer()
    while _hooks and not is_on:
        _hooks.pop().remove()
