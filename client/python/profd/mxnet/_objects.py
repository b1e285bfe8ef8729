"""Domains, tasks, frames, events, counters and markers, as profd's own events."""

import threading
from collections.abc import Generator
from typing import Self, SupportsInt

import profd
from profd.mxnet._engine import mxnet

_SCOPES = ("global", "process", "thread", "task", "marker")


class _Named:
    def __init__(self, name: str) -> None:
        self.name = name

    def __str__(self) -> str:
        return self.name


class Domain(_Named):
    """The category of the objects that are made in it."""

    def new_task(self, name: str) -> "Task":
        return Task(self, name)

    def new_frame(self, name: str) -> "Frame":
        return Frame(self, name)

    def new_counter(self, name: str, value: SupportsInt | None = None) -> "Counter":
        return Counter(self, name, value)

    def new_marker(self, name: str) -> "Marker":
        return Marker(self, name)


def _async_span(name: str, category: str) -> Generator[None, None, None]:
    """The yield makes it an async span, which may overlap others and end on any thread."""
    with profd.span(name, category):
        yield


class _Duration(_Named):
    def __init__(self, name: str, category: str) -> None:
        super().__init__(name)
        self._category = category
        self._span: Generator[None, None, None] | None = None

    def start(self) -> None:
        """Begin a pass. One that has not been stopped ends here."""
        self.stop()
        span = _async_span(self.name, self._category)
        next(span)
        self._span = span

    def stop(self) -> None:
        """End the pass, if there is one."""
        span, self._span = self._span, None
        if span:
            next(span, None)


class Task(_Duration):
    """A piece of work, from `start` to `stop`."""

    def __init__(self, domain: Domain, name: str) -> None:
        super().__init__(name, domain.name)


class Frame(_Duration):
    """One pass of something that repeats, from `start` to `stop`."""

    def __init__(self, domain: Domain, name: str) -> None:
        super().__init__(name, f"{domain.name},frame")


class Event(_Duration):
    """A stretch of time that belongs to no domain."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "event")


class Counter(_Named):
    """A whole number that changes over time. It may go below zero."""

    def __init__(self, domain: Domain, name: str, value: SupportsInt | None = None) -> None:
        super().__init__(name)
        self._category = domain.name
        self._value = 0
        self._lock = threading.RLock()
        if value is not None:
            self.set_value(value)

    def set_value(self, value: SupportsInt) -> None:
        with self._lock:
            self._value = int(value)
            profd.counter(self.name, self._value, self._category)

    def increment(self, delta: SupportsInt = 1) -> None:
        with self._lock:
            self.set_value(self._value + int(delta))

    def decrement(self, delta: SupportsInt = 1) -> None:
        self.increment(-int(delta))

    def __iadd__(self, delta: SupportsInt) -> Self:
        self.increment(delta)
        return self

    def __isub__(self, delta: SupportsInt) -> Self:
        self.decrement(delta)
        return self


class Marker(_Named):
    """A moment."""

    def __init__(self, domain: Domain, name: str) -> None:
        super().__init__(name)
        self.domain = domain

    def mark(self, scope: str = "process") -> None:
        if scope not in _SCOPES:
            raise mxnet.MXNetError(f"scope={scope!r} is not one of {', '.join(_SCOPES)}")
        profd.instant(self.name, self.domain.name, scope=scope)
