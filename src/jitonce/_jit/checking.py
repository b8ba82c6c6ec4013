"""`JITONCE_CHECK=1`: every call is read and traced, and a fast path that disagrees is an error."""

import os
from collections.abc import Iterable

from jitonce._compat import core
from jitonce._errors import CaptureError
from jitonce._jit import tracing
from jitonce._jit.cache import FastPath
from jitonce._jit.call import Call
from jitonce._jit.compilable import Compilable
from jitonce._jit.specialisation import Specialisation
from jitonce._jit.state import CallState, are_same

IS_ON = os.environ.get("JITONCE_CHECK", "0") not in ("", "0")


def check_guards(call: Call, fast_paths: Iterable[FastPath]) -> None:
    """Raises if a guard that has passed disagrees with a fresh reading of the call."""
    for fast_path in fast_paths:
        state = CallState(call, fast_path.entry.read_options)
        if fast_path.entry.patches != state.graph.patches:
            continue
        if fast_path.entry.key.graph != state.graph.key:
            raise _disagreement(state, "it no longer reads as it did")
        if (found := fast_path.guard(*call[:3])) and not are_same(found[0], state.leaves):
            raise _disagreement(state, "it has other leaves than its guard finds")


def check_specialisation(state: CallState, specialisation: Specialisation) -> None:
    """Raises unless a new trace gives the specialisation's program, and the same constants."""
    fresh = Compilable(
        state.call, state.graph, tracing.trace(state.call, state.graph, state.passed)
    )
    if fresh.key.jaxpr != specialisation.key.jaxpr:
        raise _disagreement(state, "a new trace gives another program")
    constants = specialisation.inputs(state.leaves)[specialisation.count - len(fresh.constants) :]
    if not all(map(_has_same_content, fresh.constants, constants)):
        raise _disagreement(state, "a new trace has other constants")


def _has_same_content(left: object, right: object) -> bool:
    """Whether two constants are equal once the first has the dtype of the second."""
    if left is right or not all(hasattr(c, "dtype") and core.has_content(c) for c in (left, right)):
        return left is right
    left, right = core.to_host(left), core.to_host(right)
    return left.shape == right.shape and left.astype(right.dtype).tobytes() == right.tobytes()


def _disagreement(state: CallState, how: str) -> CaptureError:
    message = f"JITONCE_CHECK: {state.call.name} would not have been traced, but {how}."
    if state.impurity is not None:
        message += f" It reaches {state.impurity.what}, which {state.impurity.kind.value}."
    return CaptureError(message)
