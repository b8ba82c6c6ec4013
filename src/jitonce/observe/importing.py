"""Calls back once the program has imported JAX."""

import importlib.abc
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _AfterJax(importlib.abc.MetaPathFinder):
    """An import hook that runs a callback just after the program has imported JAX.

    If we imported JAX ourselves, that would come before the settings that the script makes.
    """

    def __init__(self, callback: Callable[[], object]) -> None:
        self.callback = callback
        self.is_searching = False

    def withdraw(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(
        self, fullname: str, path: object = None, target: object = None
    ) -> ModuleSpec | None:
        if fullname != "jax" or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec: Any = importlib.util.find_spec(fullname)
        finally:
            self.is_searching = False
        if spec is not None:
            loader, execute = spec.loader, spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                vars(loader).pop("exec_module", None)  # `why` may be waiting around `reuse`
                execute(module)
                self.withdraw()
                self.callback()

            loader.exec_module = exec_module
        return spec


def after_jax(callback: Callable[[], object]) -> Callable[[], None]:
    """Runs `callback` once JAX is imported, and returns a function that cancels the wait."""
    finder = _AfterJax(callback)
    if "jax" in sys.modules:
        callback()
    else:
        sys.meta_path.insert(0, finder)
    return finder.withdraw
