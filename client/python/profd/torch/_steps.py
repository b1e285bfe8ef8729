"""Steps from the optimizer: step 0 begins when one is made, and each ends with an update.

Of several optimizers one leads, and only its updates end steps. That is the last to update in the
first round, until it is gone or another updates twice without it. One that first updates later
has most likely replaced the leader, and takes the lead until the old one shows otherwise.

An optimizer that updates again with no backward pass in between is working through its shards. The
step then lasts to the last of those updates.

Once the rounds are all alike, client/python/native/routine.c takes them over until one is not.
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
from profd._native import routine
from profd.torch import _backward, _compiled, _frameworks

_MOST_OPTIMIZERS = 16384
_MOST_SHARDS = 1024

_hooks: list[Any] = []
# No references, as an optimizer would keep its model alive.
_leader: weakref.ref[Optimizer] | None = None
_replaced: weakref.ref[Optimizer] | None = None
_followers: set[int] = set()
_seen: weakref.WeakValueDictionary[int, Optimizer] = weakref.WeakValueDictionary()
_updating: set[int] = set()


class _Round:
    """The updates since a backward pass."""

    def __init__(self, earlier: "_Round | None" = None) -> None:
        self.is_known = _backward.are_counted()
        self.updated: set[int] = set()
        self.repeats = 0
        self.has_ended_step = False
        # Far more repeats than any round has had are steps whose gradients come about unseen.
        self.usual_repeats: int | None = earlier.usual_repeats if earlier else None
        if earlier and earlier.has_shards():
            self.usual_repeats = max(earlier.repeats, self.usual_repeats or 0)
        self.most_repeats = (
            _MOST_SHARDS if self.usual_repeats is None else 4 * self.usual_repeats + 8
        )

    def has_shards(self) -> bool:
        return self.is_known and self.repeats <= self.most_repeats

    def is_plain(self) -> bool:
        """Whether a further round of one update would leave all of this as it is."""
        is_single = len(self.updated) == 1 and self.repeats == 0 and self.has_ended_step
        return is_single and self.is_known and self.usual_repeats is not None


_round = _Round()


def _begin(number: int) -> None:
    routine.step = number
    if not _frameworks.has_steps(is_after_round=number > 0):
        _native.infer_step(number)


def _prolong_step() -> None:
    if routine.step >= 0 and not _frameworks.prolong_step():
        _native.infer_step(routine.step)


def _end_round() -> None:
    _round.has_ended_step = True
    _begin(max(routine.step, 0) + 1)


def _is_further_shard(address: int) -> bool:
    global _round
    if routine.passes_at_update != routine.passes:
        _round, routine.passes_at_update = _Round(_round), routine.passes
    _round.is_known &= _backward.are_counted()
    if not _round.has_shards():
        return False
    is_repeat = address in _round.updated
    _round.updated.add(address)
    _round.repeats += is_repeat or len(_round.updated) > _MOST_OPTIMIZERS
    if not _round.has_shards() and routine.step >= 0:
        # Those that were taken for shards were steps too.
        routine.step += _round.most_repeats
    return is_repeat and _round.has_shards()


def _before_update(optimizer: Optimizer, *_: Any) -> None:
    _updating.add(id(optimizer))


def _after_update(optimizer: Optimizer, *_: Any) -> None:
    address = id(optimizer)
    if routine.updating:
        _updating.add(routine.updating)
        routine.updating = 0
    # A subclass's step that calls its parent's gets here twice.
    if address not in _updating:
        return
    _updating.discard(address)
    routine.optimizer = None
    if not _is_further_shard(address):
        _take_turn(optimizer, _round.has_shards() and _round.has_ended_step)
    elif _round.has_ended_step:
        _prolong_step()
    if _round.is_plain() and _leads_alone(optimizer) and not _frameworks.needs_rounds():
        routine.optimizer, routine.infers_steps = _leader, not _frameworks.is_in_run()


def _leads_alone(optimizer: Optimizer) -> bool:
    return _leader is not None and _leader() is optimizer and not (_replaced or _followers)


def _take_turn(optimizer: Optimizer, is_step_over: bool) -> None:
    global _leader, _replaced
    address = id(optimizer)
    is_new = address not in _seen
    _seen[address] = optimizer
    is_led_by_another = _leader is not None and _leader() not in (None, optimizer)
    if is_led_by_another and is_new and routine.step == 1:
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
        if is_new and routine.step > 0:
            _native.counter("latest_optimizer_step", routine.step, "torch")
        (_prolong_step if is_step_over else _end_round)()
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


_pre_hook = _compiled.hook(_before_update, _traced_before_update, _native.hook_before_update)
_post_hook = _compiled.hook(_after_update, _traced_after_update, _native.hook_after_update)


def _has_optimizer() -> bool:
    """An instance refers to its class. A list of all objects would also hold tensors that another
    thread is freeing, which PyTorch warns of."""
    classes: list[type] = [Optimizer]
    for each in classes:
        classes.extend(type.__subclasses__(each))
    return any(issubclass(type(each), Optimizer) for each in gc.get_referrers(*classes))


def begin_if_training() -> None:
    """For a script that made its optimizer before it turned profd on."""
    if routine.step < 0 and _has_optimizer():
        _begin(0)


def _await_first_optimizer() -> None:
    """Making one has no hook. So a function that it calls is wrapped, until that first call."""
    base: Any = Optimizer
    original = base._patch_step_function

    def begin(*_: Any) -> None:
        if base._patch_step_function is wrapper:
            base._patch_step_function = original
        if routine.step < 0 and _hooks:
            _begin(0)

    base._patch_step_function = wrapper = _native.wrap(original, before=begin)


def switch(is_on: bool) -> None:
    if is_on and not _hooks:
        _hooks.append(register_optimizer_step_pre_hook(_pre_hook))
        _hooks.append(register_optimizer_step_post_hook(_post_hook))
        if routine.step < 0 and hasattr(Optimizer, "_patch_step_function"):
            _await_first_optimizer()
    while _hooks and not is_on:
        _hooks.pop().remove()
