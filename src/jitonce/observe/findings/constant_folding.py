"""Work that depends on no argument, which XLA does with a slow interpreter while it compiles.

XLA does not say how long that took, so it is estimated from the jaxpr.
"""

import collections
import enum
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from jitonce._compat import core, jaxprs
from jitonce._compat.types import Atom, ClosedJaxpr, Jaxpr, JaxprEqn
from jitonce.observe.findings.eqn_sources import line_of
from jitonce.observe.places import Place

# Seconds for each element that an operation reads, on a CPU core and to a factor of about three.
_USUAL, _PRODUCT = 1e-7, 4e-8
_RATES = {
    **dict.fromkeys(("reduce_max", "reduce_min", "reduce_prod", "reduce_and", "reduce_or"), 7e-7),
    **dict.fromkeys(("reduce", "reduce_window", "select_and_scatter_add"), 7e-7),
    **dict.fromkeys(("reduce_window_sum", "reduce_window_max", "reduce_window_min"), 7e-7),
    **dict.fromkeys(("argmax", "argmin", "top_k"), 4e-6),
    **dict.fromkeys(("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"), 6e-6),
    **dict.fromkeys(("scatter", "scatter-add", "scatter-mul", "scatter-min", "scatter-max"), 2e-6),
    "sort": 5e-6,
}
_FREE = ("reshape", "squeeze", "copy", "device_put", "stage")

# The seconds of folding an equation, and its path: the equations around it, then itself.
_FoldedEqn = tuple[float, tuple[JaxprEqn, ...]]


class _KnownAs(enum.IntEnum):
    """Whether XLA knows a value at compile time."""

    NOTHING = enum.auto()
    CONSTANT = enum.auto()
    BROADCAST = enum.auto()  # of a constant. Elementwise work on those alone is not folded.


class Folding(NamedTuple):
    """The costliest operation that XLA folds in a program, and the estimated seconds for all."""

    place: Place | None
    operation: str
    shape: tuple[int, ...]
    seconds: float


def folding_in(jaxpr: Jaxpr | ClosedJaxpr) -> Folding | None:
    found: list[_FoldedEqn] = []
    _walk(jaxpr, [], (), found)
    if not found:
        return None
    _, eqn_path = max(found, key=lambda pair: pair[0])
    place = next(filter(None, map(line_of, reversed(eqn_path))), None)
    shape = max(map(_shape, eqn_path[-1].invars), key=math.prod)
    return Folding(place, eqn_path[-1].primitive.name, shape, sum(seconds for seconds, _ in found))


def _walk(
    closed: Jaxpr | ClosedJaxpr,
    inputs: Sequence[_KnownAs],
    outer: tuple[JaxprEqn, ...],
    found: list[_FoldedEqn],
) -> list[_KnownAs]:
    """Returns which results of a jaxpr are constant, given which of its inputs are.

    For each folded equation, `found` gets its seconds and the path of equations that leads to it.
    """
    jaxpr = jaxprs.opened(closed)
    known = collections.defaultdict(lambda: _KnownAs.NOTHING, zip(jaxpr.invars, inputs))
    for variable, value in zip(jaxpr.constvars, jaxprs.constants_of(closed)):
        known[variable] = _KnownAs.NOTHING if jaxprs.is_hoisted(value) else _KnownAs.CONSTANT

    def read(atoms: Sequence[Any]) -> list[_KnownAs]:
        return [_KnownAs.CONSTANT if type(atom) is core.Literal else known[atom] for atom in atoms]

    for eqn in jaxpr.eqns:
        operands, name = read(eqn.invars), eqn.primitive.name
        if inner := list(jaxprs.inner_jaxprs(eqn)) if name not in _RATES else []:
            results = _walk_inside(eqn, inner, operands, (*outer, eqn), found)
        elif not operands or _KnownAs.NOTHING in operands or eqn.effects:
            continue
        elif name == "broadcast_in_dim" and _size(eqn.outvars[0]) > _size(eqn.invars[0]):
            results = [_KnownAs.BROADCAST]
        elif name in _RATES or any(
            k is _KnownAs.CONSTANT and _size(a) > 1 for k, a in zip(operands, eqn.invars)
        ):
            found.append((_seconds(eqn), (*outer, eqn)))
            results = [_KnownAs.CONSTANT] * len(eqn.outvars)
        else:
            results = [max(operands)] * len(eqn.outvars)
        known.update(zip(eqn.outvars, results))
    return read(jaxpr.outvars)


def _walk_inside(
    eqn: JaxprEqn,
    bodies: list[Jaxpr | ClosedJaxpr],
    operands: list[_KnownAs],
    eqn_path: tuple[JaxprEqn, ...],
    found: list[_FoldedEqn],
) -> list[_KnownAs]:
    """As `_walk`, for the jaxprs inside an equation.

    A call passes constants in and out. A loop passes in those that are the same on each iteration.
    """
    name, is_call = eqn.primitive.name, False
    if name == "scan":
        given = [operands[: jaxprs.scan_inputs(eqn)[0]]]
    elif name == "while":
        middle = eqn.params["cond_nconsts"]
        bodies, given = (
            [eqn.params["body_jaxpr"]],
            [operands[middle:][: eqn.params["body_nconsts"]]],
        )
    elif name == "cond":
        given = [operands[1:]] * len(bodies)
    else:
        is_call = len(jaxprs.opened(bodies[0]).invars) == len(operands)
        given = [operands if is_call else []]
    results = [_walk(body, inputs, eqn_path, found) for body, inputs in zip(bodies, given)]
    return results[0] if is_call else []


def _seconds(eqn: JaxprEqn) -> float:
    """Estimates how long XLA takes to fold an equation."""
    name, params = eqn.primitive.name, eqn.params
    read, written = max(map(_size, eqn.invars)), max(map(_size, eqn.outvars), default=0)
    if name == "dot_general":
        (summed, _), (batched, _) = params["dimension_numbers"]
        products = written * math.prod(_shape(eqn.invars[0])[axis] for axis in summed)
        return _PRODUCT * products if batched else _USUAL * written  # Only a plain one is fast.
    if name == "conv_general_dilated":
        kernel = _shape(eqn.invars[1])
        return (
            _PRODUCT
            * written
            * math.prod(kernel[i] for i in params["dimension_numbers"].rhs_spec[1:])
        )
    elements: float
    if "window_dimensions" in params:
        elements = written * math.prod(params["window_dimensions"])
    elif name == "sort":
        elements = read * math.log2(max(_shape(eqn.invars[0])[params["dimension"]], 1))
    elif name.startswith("scatter"):
        elements = _size(eqn.invars[2])
    else:
        elements = read if name in _RATES else 0 if name in _FREE else written
    return _RATES.get(name, _USUAL) * elements


def _shape(atom: Atom) -> tuple[int, ...]:
    return getattr(atom.aval, "shape", ())


def _size(atom: Atom) -> int:
    return math.prod(_shape(atom))
