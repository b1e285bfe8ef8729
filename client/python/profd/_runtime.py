"""What `import profd` hooks into: collections, forks, uncaught exceptions and worker processes."""

import atexit
import contextlib
import functools
import gc
import os
import sys
from typing import Any

from profd import _native, _packages
from profd._exceptions import type_name
from profd._imports import when_imported
from profd._values import plain_text

_last_reported: BaseException | None = None


def _report_uncaught(exception: BaseException | None) -> None:
    if exception is None or isinstance(exception, KeyboardInterrupt | SystemExit):
        return
    with contextlib.suppress(Exception):
        import traceback

        name, message = type_name(exception), plain_text(exception)
        frames = traceback.format_tb(exception.__traceback__, limit=-30)
        text = f"{name}: {message}" if message else name
        _native.error(text, exception=name, traceback="".join(frames))


def _report_from_main(exception: BaseException | None) -> None:
    global _last_reported
    if exception is not _last_reported and not hasattr(sys, "ps1"):
        _last_reported = exception
        _report_uncaught(exception)


def _hook_main_thread() -> None:
    earlier = sys.excepthook

    def excepthook(kind: type[BaseException], exception: BaseException, traceback: Any) -> None:
        _report_from_main(exception)
        earlier(kind, exception, traceback)

    def at_exit() -> None:
        """For a script that has since put in a hook of its own."""
        if sys.excepthook is not excepthook:
            _report_from_main(getattr(sys, "last_value", None))

    sys.excepthook = excepthook
    atexit.register(at_exit)


def _hook_threads(threading: Any) -> None:
    earlier = threading.excepthook

    def excepthook(details: Any) -> None:
        _report_uncaught(details.exc_value)
        earlier(details)

    threading.excepthook = excepthook


def _worker_name(process: Any) -> str:
    target = getattr(process, "_target", None)
    if getattr(target, "__module__", None) == "torch.utils.data._utils.worker" and target:
        place = target.__code__.co_varnames.index("worker_id")
        return f"DataLoader worker {process._args[place]}"
    return str(process.name)


def _report_from_run(process: Any) -> None:
    run, is_its_own = process.run, "run" in vars(process)

    def run_and_report() -> None:
        # The worker may pickle itself for workers of its own.
        del process.run
        if is_its_own:
            process.run = run
        try:
            run()
        except BaseException as exception:
            # What multiprocessing prints has no frame of profd's.
            exception.__traceback__ = exception.__traceback__ and exception.__traceback__.tb_next
            _report_uncaught(exception)
            raise

    process.run = run_and_report


def _hook_workers(module: Any) -> None:
    """Every start method goes through _bootstrap, which catches what `run` raises."""
    bootstrap = module.BaseProcess._bootstrap

    @functools.wraps(bootstrap)
    def named_bootstrap(process: Any, *values: Any, **keywords: Any) -> Any:
        with contextlib.suppress(Exception):
            _native.name_process(_worker_name(process))
            _report_from_run(process)
        return bootstrap(process, *values, **keywords)

    module.BaseProcess._bootstrap = named_bootstrap
    if module.parent_process() is not None:
        _native.name_process(_worker_name(module.current_process()))


async def __aenter__(span: _native.Span) -> _native.Span:
    return span.__enter__()


async def __aexit__(span: _native.Span, *details: Any) -> None:
    span.__exit__(*details)


def _hook_compiler(_: Any) -> None:
    from profd.torch import _compiled

    _compiled.leave_calls_out()


def install() -> None:
    # The package may be imported afresh, but the extension and these hooks stay.
    if _native.on_collection in gc.callbacks:
        return
    for method in (__aenter__, __aexit__):
        setattr(_native.Span, method.__name__, method)
    _native.set_property("python", sys.version.split()[0])
    _packages.follow()
    gc.callbacks.append(_native.on_collection)
    # From 3.12 on, a fork warns if it sees another thread.
    if sys.version_info >= (3, 12):
        os.register_at_fork(
            before=_native.before_fork, after_in_parent=_native.after_fork_in_parent
        )
    _hook_main_thread()
    when_imported("threading", _hook_threads)
    when_imported("multiprocessing.process", _hook_workers)
    when_imported("torch._dynamo", _hook_compiler)
