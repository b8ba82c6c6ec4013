"""Runs a script as Python would, in this process."""

import builtins
import importlib.machinery
import os
import runpy
import sys
from collections.abc import Sequence
from types import ModuleType, TracebackType

_RUNNERS = (__name__, "runpy")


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
