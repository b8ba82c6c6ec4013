"""The MLIR modules that JAX lowers programs to."""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from jitonce._compat.types import ClosedJaxpr

_FRAME = re.compile(r'"((?:\\.|[^"\\])+)":(\d+):\d+')
_ESCAPE = re.compile(rb"\\([0-9A-F]{2}|\\)")

Frame = tuple[str, int]  # a file and a line


class LoweredModule(NamedTuple):
    jaxpr: ClosedJaxpr
    module: Any


@contextlib.contextmanager
def lowered() -> Iterator[list[LoweredModule] | None]:
    """Collects each program that is lowered. None on a JAX that hides them."""
    candidates = map(sys.modules.get, ("jax._src.interpreters.mlir", "jax.interpreters.mlir"))
    mlir: Any = next(
        (candidate for candidate in candidates if hasattr(candidate, "lower_jaxpr_to_module")), None
    )
    if mlir is None:
        yield None
        return
    found, lower = [], mlir.lower_jaxpr_to_module

    def recording(module_name: str, jaxpr: ClosedJaxpr, *args: object, **kwargs: object) -> object:
        result = lower(module_name, jaxpr, *args, **kwargs)
        found.append(LoweredModule(jaxpr, result.module))
        return result

    mlir.lower_jaxpr_to_module = recording
    try:
        yield found
    finally:
        mlir.lower_jaxpr_to_module = lower


def size(module: Any) -> int:
    """The number of operations in a module. A function that is called twice counts once."""
    return sum(1 for _ in _walk(module.operation))


def operations(module: Any) -> Iterator[tuple[str, list[Frame]]]:
    """Each operation's name, and the stack that made it, innermost first.

    JAX leaves its own frames out, so the stack goes on with that of its function's first call.
    """
    callers: dict[str, list[Frame]] = {}
    for function in _children(module.operation):
        outer = callers.get(str(function.attributes["sym_name"]).strip('"'), [])
        for operation in _walk(function):
            located = _FRAME.findall(str(operation.location))
            stack = [(_unescaped(file), int(line)) for file, line in located] + outer
            if operation.name == "func.call":
                callers.setdefault(str(operation.attributes["callee"]).strip('@"'), stack)
            yield operation.name.partition(".")[2], stack


def _children(operation: Any) -> Iterator[Any]:
    for region in operation.regions:
        for block in region.blocks:
            yield from (inner.operation for inner in block.operations)


def _walk(operation: Any) -> Iterator[Any]:
    yield operation
    for inner in _children(operation):
        yield from _walk(inner)


def _unescaped(text: str) -> str:
    """MLIR writes each byte that is not printable ASCII as two hexadecimal digits."""
    data = _ESCAPE.sub(lambda m: m[1] if m[1] == b"\\" else bytes([int(m[1], 16)]), text.encode())
    return data.decode(errors="replace")
