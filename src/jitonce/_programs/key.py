"""Keys that are equal if two jaxprs compute the same, apart from the arrays that they captured.

JAX leaves such an array in the innermost `jit` that met it. Below a primitive that cannot take more
operands it has to stay there, and counts in the key by its content.
"""

import itertools
from typing import Any, NamedTuple

from jitonce._compat import core, jaxprs, primitives
from jitonce._compat.types import AbstractValue, ClosedJaxpr, Jaxpr, Primitive
from jitonce._programs.lifting import NO_EDITS, Edits, LiftedInput, lifted
from jitonce._programs.outline import CAPTURED, Constant, KeyPurpose, Outline, outline_of
from jitonce._programs.parameters import DeferredFunction, ParameterReader
from jitonce._programs.tokens import ATOMS, Equal, Key, Same, Token, atom_token


class Fingerprint(NamedTuple):
    """A jaxpr's key, with the functions that the key leaves out and the objects that it holds."""

    key: Key
    deferred: tuple[DeferredFunction, ...]
    arrays: tuple[Any, ...]  # JAX's, which are part of the key
    objects: tuple[object, ...]  # JAX's other objects, such as shardings
    foreign: tuple[Primitive, ...]  # the primitives whose lowering may read anything
    equations: int
    constant_bytes: int


class LiftedJaxpr(NamedTuple):
    """A jaxpr whose leading inputs stand for `constants`."""

    jaxpr: ClosedJaxpr
    constants: list[Any]
    fingerprint: Fingerprint
    has_lost_rules: bool  # so it can be run, but not differentiated


def lift_arrays(closed: ClosedJaxpr, keep_rules: bool) -> LiftedJaxpr:
    """Turns the arrays that a jaxpr has captured into leading inputs, and keys the result.

    Without `keep_rules`, custom derivatives are dropped, and with them all that they hold.
    """
    outline = outline_of(closed, KeyPurpose.TRANSFORM if keep_rules else KeyPurpose.RUN)
    sorter = _ConstantSorter()
    edits, token = sorter.sort(outline, can_lift=True)
    jaxpr = lifted(closed, outline, edits, [constant.aval for constant in sorter.inputs])
    arrays = [constant.value for constant in sorter.inputs]
    return LiftedJaxpr(jaxpr, arrays, sorter.fingerprint(outline, token), outline.is_rewritten)


def constant_token(value: object) -> Token:
    """Returns the token of an immutable value, such as a constant in code or a captured jaxpr."""
    if type(value) in ATOMS:
        return atom_token(value)
    held = ParameterReader()
    token = held.token(value)
    more = [*map(Equal, (*held.objects, *held.foreign)), *map(_jaxpr_token, held.jaxprs)]
    return (token, *more) if more else token


def _jaxpr_token(jaxpr: Jaxpr | ClosedJaxpr) -> Token:
    outline, sorter = outline_of(jaxpr, KeyPurpose.TRANSFORM), _ConstantSorter()
    found = sorter.fingerprint(outline, sorter.sort(outline, can_lift=False)[1])
    return found.key, *[Same(deferred.function) for deferred in found.deferred]


def _is_array(constant: Constant) -> bool:
    """Whether a constant is a captured array. Recent JAX may write one as a literal."""
    value = constant.value
    return (
        constant.place[0] == CAPTURED or core.is_array(value) or bool(getattr(value, "shape", ()))
    )


class _ConstantSorter:
    """Sorts a jaxpr's constants into new inputs, and those that are part of its key."""

    def __init__(self) -> None:
        self.inputs: list[Constant] = []
        self._numbers: dict[tuple[int, AbstractValue], int] = {}
        self._kept = ParameterReader()
        self._met: dict[tuple[Outline, bool], tuple[Edits, Key]] = {}

    def sort(self, outline: Outline, can_lift: bool) -> tuple[Edits, Key]:
        """Returns the edits that lift an outline's arrays, and a key of all its constants."""
        if (outline, can_lift) in self._met:
            return self._met[outline, can_lift]
        uses, changes = [], []
        tokens: list[Token] = []
        for constant in outline.constants:
            if can_lift and _is_array(constant):
                uses.append(LiftedInput(constant.place, self._input(constant)))
                tokens.append(uses[-1])
            else:
                tokens.append(self._kept.token(constant.value))
        for number, inner in enumerate(outline.inner):
            is_open = inner.parameter is not None and not jaxprs.refers_to_inputs(inner.jaxpr)
            edits, token = self.sort(inner.outline, can_lift and is_open)
            tokens.append(token)
            if edits is not NO_EDITS:
                changes.append((number, edits))
        edits = Edits(tuple(uses), tuple(changes)) if uses or changes else NO_EDITS
        self._met[outline, can_lift] = edits, Key(*tokens, *map(Equal, outline.parameters.foreign))
        return self._met[outline, can_lift]

    def _input(self, constant: Constant) -> int:
        number = self._numbers.setdefault((id(constant.value), constant.aval), len(self.inputs))
        if number == len(self.inputs):
            self.inputs.append(constant)
        return number

    def fingerprint(self, outline: Outline, token: Key) -> Fingerprint:
        held = [self._kept, *[found.parameters for found in outline.each()]]
        arrays = [array for found in held for array in found.arrays]
        used = dict.fromkeys(eqn.primitive for part in outline.each() for eqn in part.eqns)
        others = map(Equal, (*self._kept.objects, *self._kept.foreign))
        return Fingerprint(
            Key(outline.key, token, *others),
            tuple(deferred for found in held for deferred in found.functions),
            tuple(filter(core.is_array, arrays)),
            tuple(item for found in held for item in found.objects),
            tuple(itertools.filterfalse(primitives.is_known, used)),
            outline.equations,
            sum(array.size * getattr(array.dtype, "itemsize", 8) for array in arrays),
        )
