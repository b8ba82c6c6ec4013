"""`JITONCE_CHECK=1`: every call is read and traced, and a shortcut that disagrees is an error."""

import os
from collections.abc import Iterable
from typing import Any

from jitonce._compat import core
from jitonce._errors import CaptureError
from jitonce._jit import tracing
from jitonce._jit.cache import FastPath
from jitonce._jit.call import Call
from jitonce._jit.compilable import Compilable
from jitonce._jit.specialisation import Specialisation
from jitonce._jit.state import State, are_same

IS_ON = os.environ.get("JITONCE_CHECK", "0") not in ("", "0")


def check_guards(call: Call, shortcuts: Iterable[FastPath]) -> None:
    """Each guard that passes must stand for the graph that is read."""
    for shortcut in shortcuts:
        state = State(call, shortcut.entry.reading)
        if shortcut.entry.key.graph != state.graph.key:
            raise _disagreement(state, "it no longer reads as it did")
        if (found := shortcut.guard(*call[:3])) and not are_same(found[0], state.leaves):
            raise _disagreement(state, "it has other leaves than its guard finds")


def check_variant(state: State, variant: Specialisation) -> None:
    """A new trace must give the variant's program, and the same constants."""
    fresh = Compilable(
        state.call, state.graph, tracing.trace(state.call, state.graph, state.passed)
    )
    if fresh.key.jaxpr != variant.key.jaxpr:
        raise _disagreement(state, "a new trace gives another program")
    constants = variant.inputs(state.leaves)[variant.count - len(fresh.constants) :]
    if not all(map(_has_same_content, fresh.constants, constants)):
        raise _disagreement(state, "a new trace has other constants")


def _has_same_content(left: Any, right: Any) -> bool:
    """Whether two constants are equal once the first has the dtype of the second."""
    if left is right or not all(hasattr(c, "dtype") and core.has_content(c) for c in (left, right)):
        return left is right
    left, right = core.to_host(left), core.to_host(right)
    return left.shape == right.shape and left.astype(right.dtype).tobytes() == right.tobytes()


def _disagreement(state: State, how: str) -> CaptureError:
    message = f"JITONCE_CHECK: {state.call.name} would not have been traced, but {how}."
    if state.doubt is not None:
        message += f" It reaches {state.doubt.what}, which {state.doubt.risk.value}."
    return CaptureError(message)
