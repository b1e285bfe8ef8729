"""Running code once a module has been imported, without importing it."""

import contextlib
import functools
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, cast

from profd import _native

Action = Callable[[Any], None]


def unseen(
    function: Callable[..., Any], hide: Callable[[Any], Any] = _native.hook
) -> functools.partial[Any]:
    """A hook that no tool sees run, and whose failure gives None.

    A profiler is told of each call of a built-in function, but not of one through `partial`.
    """
    return functools.partial(hide(function))


def _run(action: Action, module: ModuleType) -> None:
    with contextlib.suppress(Exception):
        action(module)


class _Watcher:
    def __init__(self) -> None:
        self.actions: dict[str, list[Action]] = {}
        self.sought: set[str] = set()
        self.find_spec = unseen(self._find_spec)

    def _find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        # Another finder may ask all the others in its turn, and so this one again.
        if name not in self.actions or name in self.sought or self not in sys.meta_path:
            return None
        self.sought.add(name)
        try:
            return self._find_and_follow(name, path, target)
        finally:
            self.sought.discard(name)

    def _find_and_follow(self, name: str, path: Any, target: Any) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                self._follow(spec)
                return spec
        return None

    def _follow(self, spec: ModuleSpec) -> None:
        loader: Any = spec.loader
        # Only a loader of that one module can be changed without touching others.
        if getattr(loader, "name", None) != spec.name:
            return

        def act(outcome: object) -> None:
            vars(loader).pop("exec_module", None)
            if not isinstance(outcome, BaseException):
                self.act_on(spec.name)

        loader.exec_module = _native.wrap(loader.exec_module, after=act)

    def act_on(self, name: str) -> None:
        if module := sys.modules.get(name):
            for action in self.actions.pop(name, []):
                _run(action, module)


_watcher = _Watcher()


def _await_end_of_import(spec: ModuleSpec) -> None:
    """Its loader is running already. The import system notes on the spec when that is over."""
    kind = type(spec)

    def notice(key: str, value: object) -> None:
        object.__setattr__(spec, key, value)
        if key == "_initializing" and not value:
            object.__setattr__(spec, "__class__", kind)
            _watcher.act_on(spec.name)

    spec.__class__ = type(kind.__name__, (kind,), {"__setattr__": _native.hook(notice)})


def when_imported(name: str, action: Action) -> None:
    """An action that fails is given up: the import is the job's, and must not."""
    module = sys.modules.get(name)
    spec = getattr(module, "__spec__", None)
    is_unfinished = getattr(spec, "_initializing", False)
    if module and not is_unfinished:
        _run(action, module)
        return
    _watcher.actions.setdefault(name, []).append(action)
    if spec and is_unfinished:
        if type(spec) is ModuleSpec:
            _await_end_of_import(spec)
    elif _watcher not in sys.meta_path:
        sys.meta_path.insert(0, cast(Any, _watcher))
