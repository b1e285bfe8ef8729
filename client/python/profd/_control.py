"""Starting, stopping and reading sessions from the script itself."""

import atexit
import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict, Unpack

from profd import _native, _profctl
from profd._profctl import Error

Path = str | os.PathLike[str]
Duration = str | float


class Window(TypedDict, total=False):
    """The windows and filters of profctl. A duration is text such as "30s", or seconds."""

    from_: str
    to: str
    last: Duration
    around: str
    width: Duration
    steps: int | range | str
    job: str
    rank: int | Sequence[int]
    pid: int | Sequence[int]
    category: str | Sequence[str]
    min_dur: Duration


# The sessions that were started here and still record, with the pid that started each.
_recording: dict[str, int] = {}
_latest: str | None = None


def _duration(value: Duration | None) -> str | None:
    return f"{round(value * 1e9)}ns" if isinstance(value, int | float) else value


def _window_options(window: Window) -> list[str]:
    values: dict[str, Any] = dict(window)
    if unknown := values.keys() - Window.__annotations__.keys():
        raise TypeError(f"{min(unknown)!r} is not one of {', '.join(Window.__annotations__)}")
    for key in values.keys() & {"last", "width", "min_dur"}:
        values[key] = _duration(values[key])
    if isinstance(steps := values.get("steps"), range):
        if not steps or steps.step != 1:
            raise Error(f"steps={steps} must hold at least one step, and skip none")
        values["steps"] = f"{steps[0]}..{steps[-1]}"
    return _profctl.options(**values)


def _innermost() -> str | None:
    return next(reversed(_recording), None)


def usual_session() -> str | None:
    """What reading calls mean by no session. None leaves the choice to profctl."""
    return _innermost() or _latest or os.environ.get("PROFD_RUN_SESSION")


def _session_option(session: Path | None) -> list[str]:
    return _profctl.options(session=usual_session() if session is None else os.fspath(session))


def _controlled(session: str | None) -> str:
    """Never somebody else's session, unless it is named."""
    chosen = session or _innermost() or os.environ.get("PROFD_RUN_SESSION")
    if chosen is None:
        raise Error("this script has no session that is recording; call profd.start(), or name one")
    return chosen


def flush(timeout: float = 5.0) -> bool:
    """Wait until all that this process has emitted is stored. False without a daemon, too."""
    deadline = time.monotonic() + timeout
    # In turns, so that a signal's handler can run.
    while True:
        turn = min(max(deadline - time.monotonic(), 0), 1)
        began = time.monotonic()
        if _native.flush(round(turn * 1000)):
            return True
        if turn < 1 or time.monotonic() - began < turn / 2:
            return False


def start(
    name: str | None = None,
    *,
    duration: Duration | None = None,
    keep: Duration | None = None,
    max_size: str | int | None = None,
    gpu: bool = True,
) -> str:
    """Record this process and its descendants in a new session, and give its name.

    Without a daemon, it brings one up. The session stops when the script does, at the latest.
    """
    global _latest
    flush(1)
    words = _profctl.options(
        session=name,
        pid=os.getpid(),
        for_=_duration(duration),
        keep=_duration(keep),
        max_size=max_size,
    )
    _latest = started = _profctl.run("start", *words, *([] if gpu else ["--no-gpu"])).strip()
    _recording[started] = os.getpid()
    return started


def _stop(name: str, is_quiet: bool) -> None:
    try:
        _profctl.run("stop", f"--session={name}", is_quiet=is_quiet)
    finally:
        _recording.pop(name, None)


def stop(session: str | None = None) -> str:
    """Stop a session, by default the last that this script started, and give its name."""
    global _latest
    chosen = _controlled(session)
    _stop(chosen, is_quiet=False)
    _latest = chosen
    return chosen


def pause(session: str | None = None) -> None:
    """Store no events until `resume`."""
    _profctl.run("pause", f"--session={_controlled(session)}")


def resume(session: str | None = None) -> None:
    """Store events again."""
    _profctl.run("resume", f"--session={_controlled(session)}")


def export(
    path: Path, session: Path | None = None, *, format: str | None = None, **window: Unpack[Window]
) -> None:
    """Write a live or stopped session, or a window of it, as a whole trace."""
    output = _profctl.options(output=os.path.abspath(path), format=format)
    _profctl.run("export", *_session_option(session), *output, *_window_options(window))


def stats(
    session: Path | None = None,
    *,
    by: str | None = None,
    sort: str | None = None,
    limit: int | None = None,
    **window: Unpack[Window],
) -> list[dict[str, Any]]:
    """Give a row for each name, as `profctl stats` does. Times are nanoseconds."""
    import json

    words = _profctl.options(format="json", by=by, sort=sort, limit=limit) + _window_options(window)
    text = _profctl.run("stats", *_session_option(session), *words)
    rows: list[dict[str, Any]] = json.loads(os.fsencode(text))
    return rows


@contextlib.contextmanager
def record(path: Path | None = None, name: str | None = None, *, gpu: bool = True) -> Iterator[str]:
    """Record the block in a session, whose name it gives, and export that however it ends."""
    output = None if path is None else os.path.abspath(path)
    if output:
        _profctl.run("export", "--dry-run", f"--output={output}")
    session, pid = start(name, gpu=gpu), os.getpid()

    def finish() -> None:
        if os.getpid() != pid:
            return
        try:
            if session in _recording:
                _stop(session, is_quiet=output is not None)
        finally:
            if output:
                export(output, session)

    try:
        yield session
    except BaseException:
        # The block's own exception is the one that matters.
        try:
            finish()
        except Error as failure:
            _profctl.warn(str(failure))
        raise
    finish()


@atexit.register
def _stop_at_exit() -> None:
    for name, pid in list(_recording.items()):
        if pid == os.getpid():
            with contextlib.suppress(Error, RuntimeError):
                _stop(name, is_quiet=True)
