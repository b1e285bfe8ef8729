"""`mx.profiler`, on a profd session. Calls for a key-value store's server go to MXNet itself."""

import os
import warnings
from collections.abc import Collection

from profd.mxnet import _config, _statistics
from profd.mxnet._engine import mxnet as _mxnet
from profd.mxnet._objects import Counter, Domain, Event, Frame, Marker, Task
from profd.mxnet._recorder import recorder as _recorder

__all__ = [
    "Counter",
    "Domain",
    "Event",
    "Frame",
    "Marker",
    "Task",
    "dump",
    "dump_profile",
    "dumps",
    "pause",
    "profiler_set_config",
    "profiler_set_state",
    "resume",
    "set_config",
    "set_kvstore_handle",
    "set_state",
]


def _check(key: str, value: object, choices: Collection[object], error: type[Exception]) -> None:
    """`error` is what MXNet raises for this mistake."""
    if value not in choices:
        raise error(f"{key}={value!r} is not one of {', '.join(map(repr, choices))}")


def _is_for_server(profile_process: object) -> bool:
    _check("profile_process", profile_process, ("worker", "server"), KeyError)
    return profile_process == "server"


def _deprecated(old: str, new: str) -> None:
    warnings.warn(f"profiler.{old}() is deprecated; use profiler.{new}()", stacklevel=3)


def set_config(**kwargs: object) -> None:
    """Choose the file and what is recorded, at any time. What is left out takes its default."""
    if _is_for_server(kwargs.get("profile_process", "worker")):
        _mxnet.profiler.set_config(**kwargs)
        return
    kwargs.pop("profile_process", None)
    _recorder.configure(_config.parse(kwargs))


def set_state(state: str = "stop", profile_process: str = "worker") -> None:
    """Start recording with "run", or end it with "stop"."""
    _check("state", state, ("run", "stop"), KeyError)
    if _is_for_server(profile_process):
        _mxnet.profiler.set_state(state, profile_process)
    elif state == "run":
        _recorder.run()
    else:
        _recorder.halt(is_pause=False)


def pause(profile_process: str = "worker") -> None:
    """Record nothing until `resume`."""
    if _is_for_server(profile_process):
        _mxnet.profiler.pause(profile_process)
    else:
        _recorder.halt(is_pause=True)


def resume(profile_process: str = "worker") -> None:
    """Go on after `pause`."""
    if _is_for_server(profile_process):
        _mxnet.profiler.resume(profile_process)
    else:
        _recorder.resume()


def dump(finished: bool = True, profile_process: str = "worker") -> None:
    """Write a whole trace. Unless it is `finished`, the next dump to this file extends it."""
    if _is_for_server(profile_process):
        _mxnet.profiler.dump(finished, profile_process)
    else:
        _recorder.dump(is_finished=finished is True)


def dumps(
    reset: bool = False, format: str = "table", sort_by: str = "total", ascending: bool = False
) -> str:
    """Give the statistics since the start or the last `reset`, for each category."""
    _check("reset", reset, (False, True), AssertionError)
    _check("format", format, ("table", "json"), AssertionError)
    _check("sort_by", sort_by, _statistics.SORT_KEYS, AssertionError)
    _check("ascending", ascending, (False, True), AssertionError)
    lay_out = _statistics.as_json if format == "json" else _statistics.as_table
    return lay_out(_recorder.statistics(reset), sort_by, ascending)


def set_kvstore_handle(handle: object) -> None:
    """Name the key-value store whose server is profiled."""
    _mxnet.profiler.set_kvstore_handle(handle)


def profiler_set_config(mode: str = "symbolic", filename: str = "profile.json") -> None:
    """Deprecated: use `set_config`."""
    _deprecated("profiler_set_config", "set_config")
    set_config(**{f"profile_{mode}": True}, filename=filename)


def profiler_set_state(state: str = "stop") -> None:
    """Deprecated: use `set_state`."""
    _deprecated("profiler_set_state", "set_state")
    set_state(state)


def dump_profile() -> None:
    """Deprecated: use `dump`."""
    _deprecated("dump_profile", "dump")
    dump()


if os.environ.get("MXNET_PROFILER_AUTOSTART", "0") not in ("", "0"):
    set_state("run")
