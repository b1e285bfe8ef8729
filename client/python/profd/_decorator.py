"""A span as a decorator. The wrapper is the same kind of function as the one that it wraps."""

import functools
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any

Function = Callable[..., Any]

# `warnings` and `logging` pass over the frames of a file with these two words in its name, so that
# `stacklevel` still reaches the caller of a decorated function.
_WRAPPER_FILE = "<profd.span, skipped like importlib._bootstrap>"


def remake(name: Any, category: Any, args: dict[str, object] | None) -> Any:
    """A copied or unpickled span, which is not open."""
    from profd._native import span

    return span(name, category, **(args or {}))


def _start_unseen(inner: AsyncGenerator[Any, Any], value: None) -> Awaitable[Any]:
    """The wrapper closes it. An event loop that knew of both would close it twice at once."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    try:
        return inner.asend(value)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def decorate(function: Any, name: Any, category: Any, args: dict[str, object] | None) -> Any:
    import inspect

    from profd._native import span

    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorate(function.__func__, name, category, args))
    if isinstance(function, type) or not callable(function):
        raise TypeError(f"a span decorates a function, not {function!r}; put it on a method")
    if name is None:
        name = getattr(function, "__qualname__", type(function).__qualname__)
    given = args or {}

    def plain(*values: Any, **keywords: Any) -> Any:
        with span(name, category, **given):
            return function(*values, **keywords)

    async def coroutine(*values: Any, **keywords: Any) -> Any:
        with span(name, category, **given):
            return await function(*values, **keywords)

    def generator(*values: Any, **keywords: Any) -> Generator[Any, Any, Any]:
        inner = function(*values, **keywords)
        resume = inner.send
        parcel: list[Any] = [None]
        while True:
            try:
                with span(name, category, **given):
                    parcel.append(resume(parcel.pop()))
            except StopIteration as end:
                return end.value
            # Through the list, so that no item is kept alive while the caller has it.
            try:
                parcel.append((yield parcel.pop()))
                resume = inner.send
            except GeneratorExit:
                inner.close()
                raise
            except BaseException as thrown:
                resume = inner.throw
                parcel.append(thrown)

    async def async_generator(*values: Any, **keywords: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*values, **keywords)
        resume: Function = functools.partial(_start_unseen, inner)
        parcel: list[Any] = [None]
        while True:
            try:
                with span(name, category, **given):
                    parcel.append(await resume(parcel.pop()))
            except StopAsyncIteration:
                return
            try:
                parcel.append((yield parcel.pop()))
                resume = inner.asend
            except GeneratorExit:
                await inner.aclose()
                raise
            except BaseException as thrown:
                resume = inner.athrow
                parcel.append(thrown)

    wrapper: Function = plain
    if inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.isasyncgenfunction(function):
        wrapper = async_generator
    # torch.compile allows each code object only a few variants.
    wrapper.__code__ = wrapper.__code__.replace(co_name="span", co_filename=_WRAPPER_FILE)
    return functools.wraps(function)(wrapper)
