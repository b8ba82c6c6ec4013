"""Runs a script as Python would, and calls back once it has imported JAX."""

import builtins
import importlib.abc
import importlib.machinery
import importlib.util
import os
import runpy
import sys
from collections.abc import Callable, Sequence
from types import ModuleType, TracebackType
from typing import Any

_RUNNERS = (__name__, "runpy")


class _AfterJax(importlib.abc.MetaPathFinder):
    """Importing JAX ourselves would come before the settings that the script makes."""

    def __init__(self, callback: Callable[[], object]) -> None:
        self.callback = callback
        self.is_searching = False

    def withdraw(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> Any:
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
    """Returns a function that ends the wait."""
    finder = _AfterJax(callback)
    if "jax" in sys.modules:
        callback()
    else:
        sys.meta_path.insert(0, finder)
    return finder.withdraw


def run(target: str, arguments: Sequence[str], is_module: bool) -> int:
    """The exit status. A SystemExit passes through, and any other exception is printed."""
    sys.argv = [target, *arguments]
    try:
        if is_module:
            sys.path[0] = os.getcwd()
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        elif os.path.isdir(target) or target.endswith((".zip", ".pyz", ".pyc")):
            del sys.path[0]
            runpy.run_path(target, run_name="__main__")
        else:
            _run_file(os.path.abspath(target))
    except SystemExit:
        raise
    except BaseException as error:
        traceback = _below_us(error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _run_file(path: str) -> None:
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    main = ModuleType("__main__")
    vars(main).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
    sys.modules["__main__"] = main
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))


def _below_us(traceback: TracebackType | None) -> TracebackType | None:
    while traceback is not None and traceback.tb_frame.f_globals.get("__name__") in _RUNNERS:
        traceback = traceback.tb_next
    return traceback
