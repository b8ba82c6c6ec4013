"""Compiles without showing in JAX's events, logs or disk cache."""

import contextlib
import inspect
import threading
from collections.abc import Iterator
from typing import Any

import jax
from jax._src import compiler, config, dispatch


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Keeps this thread's compiles out of JAX's events, its logs and its disk cache.

    JAX decides once, on its first compile, whether it has a disk cache.
    """
    thread, timer, cached = (
        threading.get_ident(),
        dispatch.log_elapsed_time,
        compiler.compile_or_get_cached,
    )

    def time(*args: Any, **kwargs: Any) -> object:
        is_ours = threading.get_ident() == thread
        return contextlib.nullcontext() if is_ours else timer(*args, **kwargs)

    def compile_module(*args: Any, **kwargs: Any) -> object:
        if threading.get_ident() != thread:
            return cached(*args, **kwargs)
        named = inspect.signature(cached).bind(*args, **kwargs).arguments
        order = "backend", "computation", "executable_devices", "compile_options", "host_callbacks"
        return compiler.backend_compile_and_load(*[named[name] for name in order])

    vars(dispatch)["log_elapsed_time"] = time
    vars(compiler)["compile_or_get_cached"] = compile_module
    try:
        with jax.log_compiles(False), config.explain_cache_misses(False):
            yield
    finally:
        vars(dispatch)["log_elapsed_time"] = timer
        vars(compiler)["compile_or_get_cached"] = cached
