"""Hugging Face's Trainer. Step N is the one after which its `global_step` is N."""

from typing import Any

from profd._imports import when_imported
from profd.torch import _frameworks, _hooks, _metrics, _phases

_latest_state: list[Any] = []


def _begin_step(state: Any) -> None:
    number = state.global_step + 1
    _frameworks.begin(number, lambda: bool(state.global_step >= number))


def _begin_at_event(_handler: Any, _arguments: Any, state: Any, *_: Any) -> None:
    _begin_step(state)


def _record_logs(_handler: Any, _arguments: Any, _state: Any, _control: Any, logs: Any) -> None:
    _metrics.record_all(logs, "transformers")


def _begin_next_step(outcome: object) -> None:
    """Before 4.46 nothing is called as a batch is fetched, so a step follows on the one before."""
    _frameworks.end_if_done(outcome)
    if _latest_state and not isinstance(outcome, BaseException):
        _begin_step(_latest_state.pop())


def _note_state(trainer: Any, *_: Any) -> None:
    _latest_state[:] = [trainer.state] if _frameworks.current else []


def _follow_steps(trainer: type, handler: type) -> None:
    _frameworks.follow_run(trainer, "train")
    if hasattr(trainer, "get_batch_samples"):
        _hooks.follow(trainer, "get_batch_samples", lambda self, *_: _begin_step(self.state))
        _hooks.follow(trainer, "_maybe_log_save_evaluate", after=_frameworks.end_if_done)
    else:
        _hooks.follow(handler, "on_epoch_begin", _begin_at_event)
        _hooks.follow(trainer, "_maybe_log_save_evaluate", _note_state, _begin_next_step)
    # For a subclass that fetches in its own way.
    _hooks.follow(handler, "on_step_begin", _begin_at_event)
    _hooks.follow(handler, "on_epoch_end", lambda *_: _frameworks.leave())


def _follow(module: Any) -> None:
    trainer, handler = module.Trainer, module.CallbackHandler
    _follow_steps(trainer, handler)
    for name in ("_evaluate", "evaluate", "predict"):
        _phases.follow(trainer, name, "evaluation")
    for name in ("_save_checkpoint", "save_model"):
        _phases.follow(trainer, name, "checkpoint")
    _hooks.follow(trainer, "log", lambda *_: _phases.begin("logging"), _phases.end)
    _hooks.follow(handler, "on_log", _record_logs)


def install() -> None:
    when_imported("transformers.trainer", _follow)
