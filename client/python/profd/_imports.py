"""Running code once a module has been imported, without importing it."""

import contextlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[Any], None]


def _run(action: Action, module: ModuleType) -> None:
    with contextlib.suppress(Exception):
        action(module)


class _Watcher:
    def __init__(self) -> None:
        self.actions: dict[str, Action] = {}
        self.sought: set[str] = set()

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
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
        execute = loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            execute(module)
            if action := self.actions.pop(spec.name, None):
                _run(action, module)

        loader.exec_module = execute_and_act


_watcher = _Watcher()


def when_imported(name: str, action: Action) -> None:
    """An action that fails is given up: the import is the job's, and must not."""
    if module := sys.modules.get(name):
        _run(action, module)
        return
    _watcher.actions[name] = action
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)
