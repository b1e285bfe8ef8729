"""A user's own loop under Accelerate, which has no global step. Step N makes the Nth update.

A step runs from one fetch of a prepared loader to the first after its update. Without such a loader
it begins at the update before, or after the logging of that.
"""

import functools
import os
import re
import weakref
from typing import Any

import torch

from profd import _native
from profd._imports import unseen, when_imported
from profd.torch import _frameworks, _hooks, _metrics, _phases

_STEP_IN_FOLDER = re.compile(r"(?:step[-_]?|checkpoint-)(\d{1,15})$")

_batches: set[weakref.ref[Any]] = set()


def _updates_of_optimizers(accelerator: Any) -> float | None:
    for optimizer in accelerator._optimizers:
        counts = [_metrics.number_in(state.get("step")) for state in optimizer.state.values()]
        if known := [count for count in counts if count]:
            return max(known)
    return None


def _updates_of_schedulers(accelerator: Any) -> int | None:
    for each in accelerator._schedulers:
        if each.step_with_optimizer:
            steps_an_update = 1 if each.split_batches else accelerator.num_processes
            return int(each.scheduler.last_epoch // steps_an_update)
    return None


def _forward_mark() -> int:
    """It changes with each operator that autograd follows."""
    autograd: Any = torch._C._autograd
    return int(autograd._get_sequence_nr())


class _Loop:
    def __init__(self, accelerator: Any) -> None:
        self.accelerator = weakref.ref(accelerator)
        self.updates: int | None = None  # until the first step after the state was restored
        self.step_in_folder: int | None = None
        self.fetched_from: int | None = None  # the loader, by its address, since the last update
        self.training_loader: int | None = None
        self.passes_at_start = 0
        self.mark_at_update: int | None = None
        self.evaluation: _native.Span | None = None

    def restored_updates(self) -> int:
        accelerator: Any = self.accelerator()
        try:
            return int(
                _updates_of_optimizers(accelerator)
                or self.step_in_folder
                or _updates_of_schedulers(accelerator)
                or accelerator.step // accelerator.gradient_accumulation_steps
            )
        except Exception:
            return 0

    def begin_step(self) -> None:
        self.end_evaluation()
        if self.updates is None:
            self.updates = self.restored_updates()
        number, earlier = self.updates + 1, _frameworks.current
        _frameworks.begin(number, lambda: (self.updates or 0) >= number)
        if _frameworks.current is not earlier:
            self.passes_at_start = _native.routine.passes

    def end_round(self) -> None:
        if self.updates is None:
            self.updates = max(self.restored_updates() - 1, 0)
        self.begin_step()
        self.updates += 1
        loader, self.fetched_from = self.fetched_from, None
        self.training_loader = loader or self.training_loader
        self.mark_at_update = None if loader else _forward_mark()
        if not loader:
            self.begin_step()

    def prolong_step(self) -> None:
        if self.mark_at_update == _forward_mark():
            _frameworks.put_off_start()

    def is_evaluating(self, loader: object) -> bool:
        """A model that was loaded, and trains without `train()`, is also in the mode for that."""
        if not torch.is_grad_enabled():
            return True
        models = getattr(self.accelerator(), "_models", [])
        is_other = self.training_loader not in (None, id(loader))
        return is_other and bool(models) and not any(model.training for model in models)

    def fetch(self, loader: object) -> None:
        self.mark_at_update = None
        if not self.is_evaluating(loader):
            self.fetched_from = id(loader)
            self.begin_step()
        elif not self.evaluation and _hooks.is_on:
            _frameworks.interrupt()
            self.evaluation = _native.span("evaluation", "phase").__enter__()

    def end_evaluation(self) -> None:
        span, self.evaluation = self.evaluation, None
        if span:
            span.__exit__(None, None, None)

    def drop_batches(self, *_: object) -> None:
        self.end_evaluation()
        _frameworks.end_if_done()

    def finish_loader(self, _: object) -> None:
        """A pass over the data may have been for something else than training."""
        self.drop_batches()
        if self.fetched_from and self.passes_at_start == _native.routine.passes:
            self.fetched_from = None
            _frameworks.leave()

    def restore(self, _: object, folder: Any = "") -> None:
        _frameworks.leave()
        found = _STEP_IN_FOLDER.search(os.path.normpath(folder or ""))
        self.updates, self.step_in_folder = None, int(found[1]) if found else None


def _tell(method: Any, *given: Any) -> None:
    if isinstance(_frameworks.loop, _Loop):
        method(_frameworks.loop, *given)


def _begin_loop(accelerator: Any, *_: Any) -> None:
    """Trainer has an Accelerator too."""
    loop = _frameworks.loop
    is_known = isinstance(loop, _Loop) and loop.accelerator() is accelerator
    if not is_known and not _frameworks.is_in_run():
        _frameworks.follow_loop(_Loop(accelerator))


def _end_loop(*_: object) -> None:
    if _frameworks.loop:
        _tell(_Loop.end_evaluation)
        _frameworks.leave()


def _drop_batches(reference: weakref.ref[Any]) -> None:
    _batches.discard(reference)
    _tell(_Loop.drop_batches)


def _watch_batches(generator: object) -> None:
    """A loop that is left by `break` only lets go of its generator."""
    if _frameworks.loop:
        _batches.add(weakref.ref(generator, unseen(_drop_batches)))


def _begin_logging(_: object, values: Any = None, *__: object) -> None:
    _phases.begin("logging")
    _metrics.record_all(values or {}, "accelerate")


def _end_logging(outcome: object) -> None:
    _phases.end(outcome)
    _tell(_Loop.prolong_step)


def _follow_accelerator(module: Any) -> None:
    accelerator = module.Accelerator
    _hooks.follow(accelerator, "prepare_optimizer", _begin_loop)
    _hooks.follow(accelerator, "load_state", functools.partial(_tell, _Loop.restore))
    _hooks.follow(accelerator, "backward", lambda *_: _tell(_Loop.begin_step))
    _hooks.follow(accelerator, "end_training", _end_loop)
    _hooks.follow(accelerator, "log", _begin_logging, _end_logging)
    for name in ("save_state", "save_model"):
        _phases.follow(accelerator, name, "checkpoint")


def _follow_loaders(module: Any) -> None:
    fetch = functools.partial(_tell, _Loop.fetch)
    _hooks.follow(module.DataLoaderStateMixin, "begin", fetch)
    _hooks.follow(module.DataLoaderAdapter, "_update_state_dict", fetch)
    _hooks.follow(module.DataLoaderStateMixin, "end", functools.partial(_tell, _Loop.finish_loader))
    for loader in (module.DataLoaderShard, module.DataLoaderDispatcher):
        _hooks.follow(loader, "__iter__", after=_watch_batches)


def install() -> None:
    when_imported("accelerate.accelerator", _follow_accelerator)
    when_imported("accelerate.data_loader", _follow_loaders)
