"""Run by each Python that a watched process starts, or one under `jitonce reuse`.

This folder is then on PYTHONPATH. It imports nothing before JAX is imported, and leaves `sys.path`
and any other `sitecustomize` as they would have been. If a watch fails to start, the process runs
unwatched, and the parent notices.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


class _BeforeJax:
    def __init__(self) -> None:
        self._variables = dict(os.environ)  # before the script can change them

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name not in ("jax", "jaxlib"):
            return None
        sys.meta_path.remove(self)  # type: ignore[arg-type]
        import contextlib
        import importlib.util

        with contextlib.suppress(Exception):
            _find_jitonce()
            if "JITONCE_WATCH" in os.environ:
                from jitonce.observe.processes import reporting

                reporting.start()
            if "JITONCE_REUSE" in self._variables:
                from jitonce._reuse import command
                from jitonce.observe.importing import after_jax

                after_jax(lambda: command.turn_on_from_environment(self._variables))
        return importlib.util.find_spec(name)


def _find_jitonce() -> None:
    import importlib.util

    if "jitonce" not in sys.modules and not importlib.util.find_spec("jitonce"):  # not installed
        package = os.path.normpath(os.path.join(_HERE, "..", "..", "..", "__init__.py"))
        spec = importlib.util.spec_from_file_location("jitonce", package)
        assert spec is not None and spec.loader is not None
        module = sys.modules["jitonce"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _start() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    sys.meta_path.insert(0, _BeforeJax())  # type: ignore[arg-type]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


_start()
