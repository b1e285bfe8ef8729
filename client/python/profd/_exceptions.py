"""Recording an exception on the first span that it leaves, and on no other."""

from types import TracebackType

from profd._values import plain_text

_NOT_FAULTS = (GeneratorExit, StopIteration, StopAsyncIteration, SystemExit)
_REMEMBERED = 256

_Place = tuple[int, int, int]

# Addresses only: an exception would keep its frames alive, and their tensors with them.
_recorded: dict[int, tuple[_Place, int]] = {}


def type_name(exception: BaseException) -> str:
    kind = type(exception)
    is_bare = kind.__module__ in ("builtins", "__main__", "__mp_main__")
    return kind.__qualname__ if is_bare else f"{kind.__module__}.{kind.__qualname__}"


def _place_of(entry: TracebackType) -> _Place:
    return id(entry), id(entry.tb_frame.f_code), entry.tb_lasti


def _was_recorded(exception: BaseException, entered: int) -> bool:
    """An address is soon used again, so the traceback has to agree too."""
    place, when = _recorded.get(id(exception), (None, 0))
    entry = exception.__traceback__
    if entry is not None and _place_of(entry) == place:
        return entered < when
    while entry is not None and _place_of(entry) != place:
        entry = entry.tb_next
    return entry is not None


def describe_once(
    args: dict[str, object] | None, exception: object, entered: int, now: int
) -> dict[str, object] | None:
    """Add to a span's last arguments. `entered` and `now` count the exceptions seen so far."""
    if not isinstance(exception, BaseException) or isinstance(exception, _NOT_FAULTS):
        return args
    if _was_recorded(exception, entered):
        return args
    if exception.__traceback__ is not None:
        _recorded.pop(id(exception), None)
        _recorded[id(exception)] = _place_of(exception.__traceback__), now
    if len(_recorded) > 2 * _REMEMBERED:
        for address in list(_recorded)[:_REMEMBERED]:
            _recorded.pop(address, None)
    return (args or {}) | {"exception": type_name(exception), "message": plain_text(exception)}
