"""Run by each Python that a watched process starts, since this folder is then on PYTHONPATH.

It leaves `sys.path` and any other `sitecustomize` as they would have been. If it fails, the process
runs unwatched, and the parent notices.
"""

import contextlib
import importlib.util
import os
import sys


def _follow(here: str) -> None:
    if importlib.util.find_spec("jitonce") is None:  # another environment
        package = os.path.join(here, "..", "..", "..", "__init__.py")
        spec = importlib.util.spec_from_file_location("jitonce", os.path.normpath(package))
        assert spec is not None and spec.loader is not None
        module = sys.modules["jitonce"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    from jitonce.observe.processes import child

    child.start()


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    if os.environ.get("JITONCE_WATCH"):
        with contextlib.suppress(Exception):
            _follow(here)
    ours = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__) is not None:
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, ours)


_start()
