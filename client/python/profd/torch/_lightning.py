"""Lightning, under both of its names. A step has the number under which its loss is logged."""

import functools
import sys
from typing import Any

from profd._imports import when_imported
from profd.torch import _frameworks, _hooks, _metrics, _phases

_CATEGORY = "lightning"
_MOST_AWAITED = 1024

# Values that were logged on a GPU. Each is recorded if Lightning itself reads it.
_awaited: set[str] = set()
_is_epoch_ending = False
_being_logged: list[Any] = []


def _begin_step(loop: Any, *_: Any) -> None:
    trainer, earlier = loop.trainer, _frameworks.current
    if trainer.lightning_module.automatic_optimization:
        number = loop.global_step
        _frameworks.begin(number, lambda: bool(loop.global_step > number))
    else:
        # Here `global_step` counts each optimizer's updates, and the loggers count batches.
        processed = loop.batch_progress.total.processed
        _frameworks.begin(
            loop._batches_that_stepped,
            lambda: bool(loop.batch_progress.total.processed > processed),
        )
    if _frameworks.current is not earlier:
        _metrics.record("epoch", trainer.current_epoch, _CATEGORY)
        _metrics.record("learning_rate", trainer.optimizers[0].param_groups[0]["lr"], _CATEGORY)


def _end_batch(outcome: object) -> None:
    _frameworks.end_if_done(None if isinstance(outcome, StopIteration) else outcome)


def _record_or_await(name: str, value: object) -> None:
    if not _metrics.record(name, value, _CATEGORY) and len(_awaited) < _MOST_AWAITED:
        _awaited.add(name)


def _note_update(results: Any, key: str, *_: Any) -> None:
    metric = results[key]
    _being_logged[:] = [metric] if results.training and metric.meta.on_step else []


def _record_update(_: object) -> None:
    """Only now has it been reduced over the ranks."""
    if _being_logged:
        metric = _being_logged.pop()
        _record_or_await(metric.meta.forked_name(True), metric._forward_cache)


def _record_awaited(numbers: Any) -> None:
    if _awaited and isinstance(numbers, dict):
        for name in _awaited & numbers.keys():
            _awaited.discard(name)
            _metrics.record(name, numbers[name], _CATEGORY)


def _record_gathered(metrics: Any) -> None:
    global _is_epoch_ending
    if _is_epoch_ending:
        _is_epoch_ending = False
        for name, value in (metrics["log"] | metrics["pbar"]).items():
            _record_or_await(name, value)
    _record_awaited(metrics["pbar"])


def _note_end_of_epoch(connector: Any) -> None:
    global _is_epoch_ending
    _is_epoch_ending = not connector.trainer.sanity_checking


def _begin_logging(connector: Any, *metrics: Any) -> None:
    _phases.begin("logging", is_wanted=bool(connector.trainer.loggers) and all(metrics[:1]))


def _follow_logging(package: str) -> None:
    connectors = f"{package}.trainer.connectors.logger_connector"
    module: Any = sys.modules[f"{connectors}.logger_connector"]
    results = sys.modules[f"{connectors}.result"]._ResultCollection
    _hooks.follow(module._LoggerConnector, "log_metrics", _begin_logging, _phases.end)
    _hooks.follow(module._LoggerConnector, "on_epoch_end", _note_end_of_epoch)
    _hooks.follow(module, "convert_tensors_to_scalars", after=_record_awaited)
    _hooks.follow(results, "metrics", after=_record_gathered)
    _hooks.follow(results, "update_metrics", _note_update, _record_update)


def _follow(package: str, module: Any) -> None:
    loops: Any = sys.modules[f"{package}.loops"]
    _frameworks.follow_run(module.Trainer, "_run")
    _hooks.follow(loops._TrainingEpochLoop, "advance", _begin_step, _end_batch)
    _hooks.follow(loops._TrainingEpochLoop, "run", after=_frameworks.leave)
    _phases.follow(loops._EvaluationLoop, "run", "evaluation")
    _phases.follow(module.Trainer, "save_checkpoint", "checkpoint")
    _follow_logging(package)


def install() -> None:
    for package in ("lightning.pytorch", "pytorch_lightning"):
        when_imported(f"{package}.trainer.trainer", functools.partial(_follow, package))
