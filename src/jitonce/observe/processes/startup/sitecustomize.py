"""Run by each Python that a watched process starts, and by the one that `jitonce reuse` starts.

This folder is then on PYTHONPATH. It imports nothing before JAX is imported, and leaves `sys.path`
and any other `sitecustomize` as they would have been. If a watch fails to start, the process runs
unwatched, and the parent notices.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


class _Reusing:
    """Does what `jitonce reuse` has asked for, in this process alone."""

    def __init__(self, request: str) -> None:
        import atexit

        self._mode, _, self._why = request.partition(" ")
        self._summary = lambda: "jitonce reuse: this process never imported JAX."
        if path := os.environ.pop("PYTHONPATH", "").partition(os.pathsep)[2]:
            os.environ["PYTHONPATH"] = path
        # The first to register comes last, after the script's threads and its own exit handlers.
        atexit.register(self._report, os.getpid())

    def start(self) -> None:
        import jitonce

        handle = jitonce.reuse(exact=self._mode == "exact", pad=self._mode == "pad")
        self._summary = lambda: handle.summary(self._why)

    def _report(self, process: int) -> None:
        if os.getpid() == process:
            try:
                if sys.stdout is not None and not sys.stdout.closed:
                    sys.stdout.flush()
            finally:
                os.write(2, f"{self._summary()}\n".encode(errors="replace"))


class _BeforeJax:
    def __init__(self, reusing: "_Reusing | None") -> None:
        self._reusing = reusing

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
        if self._reusing is not None:
            from jitonce.observe.importing import after_jax

            after_jax(self._reusing.start)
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
    request = os.environ.pop("JITONCE_REUSE", None)
    finder = _BeforeJax(_Reusing(request) if request else None)
    sys.meta_path.insert(0, finder)  # type: ignore[arg-type]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


_start()
