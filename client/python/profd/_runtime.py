"""What `import profd` hooks into: collections, forks, uncaught exceptions and worker processes."""

import errno
import gc
import os
import sys
from typing import Any

from profd import _native, _packages
from profd._exceptions import type_name
from profd._imports import when_imported
from profd._values import plain_text

_MOST_CAUSES = 4


def _message(exception: BaseException) -> str:
    name, message = type_name(exception), plain_text(exception)
    return f"{name}: {message}" if message else name


def _frames(exception: BaseException) -> str:
    import traceback

    return "".join(traceback.format_tb(exception.__traceback__, limit=-30))


def _cause_of(exception: BaseException) -> BaseException | None:
    if exception.__cause__ is not None:
        return exception.__cause__
    if isinstance(exception, BaseExceptionGroup):
        first: BaseException = exception.exceptions[0]
        return first
    return None if exception.__suppress_context__ else exception.__context__


def _frames_with_causes(exception: BaseException) -> str:
    frames, cause = _frames(exception), _cause_of(exception)
    for _ in range(_MOST_CAUSES):
        if cause is not None:
            frames = f"{_frames(cause)}{_message(cause)[:1024]}\nThat led to:\n{frames}"
            cause = _cause_of(cause)
    return frames


def _report_uncaught(exception: object) -> None:
    if not isinstance(exception, BaseException) or isinstance(
        exception, KeyboardInterrupt | SystemExit
    ):
        return
    frames = _frames_with_causes(exception)
    _native.error(_message(exception), exception=type_name(exception), uncaught=1, traceback=frames)


def _report_from_worker(exception: object) -> None:
    """torch.multiprocessing catches a rank's exception, and exits while it handles that."""
    is_failure = isinstance(exception, SystemExit) and exception.code not in (None, 0)
    _report_uncaught(getattr(exception, "__context__", None) if is_failure else exception)


def _note_exit_call(status: object = None, *_: object) -> None:
    """An exit leaves no traceback, and is too brief for a sample."""
    if status is None or status == 0 or not _native.has_started():
        return
    import traceback

    handled = sys.exc_info()[1]
    if isinstance(handled, Exception):
        details = {"message": _message(handled), "traceback": _frames_with_causes(handled)}
    else:
        details = {"traceback": "".join(traceback.format_stack(sys._getframe().f_back, 30))}
    _native.instant("sys.exit", "python", status=plain_text(status), **details)


def _report_from_main(hook: Any, kind: Any, exception: BaseException, traceback: Any) -> None:
    if not hasattr(sys, "ps1"):
        _report_uncaught(exception)


def _hook_threads(threading: Any) -> None:
    earlier = threading.excepthook
    threading.excepthook = _native.wrap(
        earlier, before=lambda details: _report_uncaught(details.exc_value)
    )
    # Libraries compare the two, to learn whether the job has a hook of its own.
    if earlier is threading.__excepthook__:
        threading.__excepthook__ = threading.excepthook


def _worker_name(process: Any) -> str:
    target = getattr(process, "_target", None)
    if getattr(target, "__module__", None) == "torch.utils.data._utils.worker" and target:
        place = target.__code__.co_varnames.index("worker_id")
        return f"DataLoader worker {process._args[place]}"
    return str(process.name)


def _follow_worker(process: Any, *_: Any) -> None:
    run, is_its_own = process.run, "run" in vars(process)

    def restore() -> None:
        """The worker may pickle itself for workers of its own."""
        del process.run
        if is_its_own:
            process.run = run

    process.run = _native.wrap(run, before=restore, after=_report_from_worker)
    _native.name_process(_worker_name(process))
    _native.start_worker()


def _note_worker_exit(status: int) -> None:
    """A forked worker goes straight to os._exit. A spawned one has its shutdown still to come."""
    if sys.modules["multiprocessing"].get_start_method(allow_none=True) in ("fork", "forkserver"):
        _native.note_exit(status)


def _hook_workers(module: Any) -> None:
    """Every start method goes through _bootstrap, which catches what `run` raises."""
    base = module.BaseProcess
    base._bootstrap = _native.wrap(base._bootstrap, before=_follow_worker, after=_note_worker_exit)
    if module.parent_process() is not None:
        _native.name_process(_worker_name(module.current_process()))


def _has_made_way(error: object) -> bool:
    """Only when it must, as no thread can start again in a new pid namespace."""
    is_refused = isinstance(error, OSError) and error.errno in (errno.EINVAL, errno.EUSERS)
    return is_refused and _native.dismiss_thread()


def _hook_namespaces() -> None:
    """The kernel lets only a process of one thread enter some of them."""
    for name in {"unshare", "setns"} & vars(os).keys():
        vars(os)[name] = _native.wrap(
            vars(os)[name], again=_has_made_way, after=_native.recall_thread
        )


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
    _hook_namespaces()
    sys.exit = _native.wrap(sys.exit, before=_note_exit_call)
    _native.on_uncaught(_report_from_main)
    when_imported("threading", _hook_threads)
    when_imported("multiprocessing.process", _hook_workers)
    when_imported("torch._dynamo", _hook_compiler)
