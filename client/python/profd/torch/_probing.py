"""The self-test's means: looking into PyTorch's objects with no fault, and leaving no trace."""

import contextlib
import ctypes
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from profd.torch._library import Watcher, library

_ROOM_FOR_CALL = 8192
_UNTOUCHED = b"\xa5"


class MismatchError(Exception):
    """This PyTorch is not as the collector expects."""


class Memory:
    """A copy of some bytes."""

    def __init__(self, content: bytes) -> None:
        self.content = content

    @classmethod
    def at(cls, address: int, size: int) -> "Memory":
        """It ends early where the process has nothing to read."""
        copy = ctypes.create_string_buffer(size)
        copied = library().copy(copy, address, size)
        return cls(copy.raw[:copied])

    def places(self, *values: int, kind: str = "q") -> set[int]:
        """Where these numbers follow each other. `kind` is their code for `struct`."""
        pattern = struct.pack(f"{len(values)}{kind}", *values)
        offsets = range(0, len(self.content), struct.calcsize(kind))
        return {offset for offset in offsets if self.content.startswith(pattern, offset)}

    def number(self, offset: int, kind: str = "q") -> int:
        """0 beyond the end."""
        if offset + struct.calcsize(kind) > len(self.content):
            return 0
        return int(struct.unpack_from(kind, self.content, offset)[0])


def settle(field: str, candidates: Iterable[int]) -> int:
    """Gives the collector a value, unless there is any doubt about it."""
    values = set(candidates)
    if len(values) != 1 or not library().set_layout(field.encode(), *values):
        raise MismatchError(f"{len(values)} candidates for {field}")
    return values.pop()


def check(reason: bytes | None) -> None:
    if reason is not None:
        raise MismatchError(reason.decode())


def blank_calls(*kinds: tuple[int, bool]) -> list[Memory]:
    """Calls of these scopes, async or not, as their constructor leaves them. Unlike real ones they
    have no bytes that are left over from something else."""
    room, copy = (ctypes.create_string_buffer(_ROOM_FOR_CALL) for _ in range(2))
    calls = []
    for scope, is_async in kinds:
        ctypes.memset(room, _UNTOUCHED[0], _ROOM_FOR_CALL)
        library().make_call(scope, is_async, room, copy, _ROOM_FOR_CALL)
        calls.append(Memory(copy.raw.rstrip(_UNTOUCHED)))
    return calls


@contextlib.contextmanager
def aside() -> Iterator[None]:
    """Outside the job's modes and callbacks, and with its count of autograd nodes put back."""
    internal: Any = torch._C
    sequence = library().sequence()
    showed = library().show_calls(False)
    try:
        with (
            internal._InferenceMode(False),
            internal._DisableTorchDispatch(),
            internal._DisableFuncTorch(),
            internal.DisableTorchFunction(),
        ):
            yield
    finally:
        library().show_calls(showed)
        library().rewind_sequence(sequence)


def watch(action: Callable[[], object], inspect: Callable[[int, str], object]) -> None:
    """Gives `inspect` the address and name of each call that `action` makes, as it begins."""
    errors: list[BaseException] = []

    def see(address: int, name: bytes) -> None:
        try:
            inspect(address, name.decode())
        except BaseException as error:  # ctypes would print it
            errors.append(error)

    watcher = Watcher(see)
    library().watch(watcher)
    try:
        action()
    finally:
        library().watch(None)
    if errors:
        raise errors[0]
