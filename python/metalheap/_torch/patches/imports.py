"""Runs a function on each module of a package as soon as it has been imported."""

import importlib.util
import sys
import threading
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[ModuleType], None]


class _Finder:
    def __init__(self) -> None:
        self.actions: dict[str, Action] = {}
        self._searching = threading.local()

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if not self._actions_for(name) or getattr(self._searching, "name", None) == name:
            return None
        self._searching.name = name
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching.name = None
        if spec and spec.loader:
            self._follow(spec.loader, name)
        return spec

    def _follow(self, loader: Any, name: str) -> None:
        """The loader may be one that other modules share."""
        execute = loader.exec_module

        def execute_and_tell(module: ModuleType) -> None:
            execute(module)
            for action in self._actions_for(name) if module.__name__ == name else ():
                action(module)

        loader.exec_module = execute_and_tell

    def _actions_for(self, name: str) -> list[Action]:
        return [each for package, each in list(self.actions.items()) if _is_in(package, name)]


_finder = _Finder()


def on_import(package: str, action: Action) -> None:
    """It runs at once on those that are there, and takes the place of an earlier one."""
    _finder.actions[package] = action
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    for name, module in list(sys.modules.items()):
        if module and _is_in(package, name):
            action(module)


def _is_in(package: str, name: str) -> bool:
    return f"{name}.".startswith(f"{package}.")
