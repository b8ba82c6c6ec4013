"""Splits a jaxpr into its structure and all that may differ between two traces.

No constant's value is read here, since a NumPy array may change in place afterwards.
"""

import enum
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from jitonce._compat import core, jaxprs, primitives
from jitonce._compat.types import AbstractValue, Atom, ClosedJaxpr, Jaxpr, JaxprEqn, Var
from jitonce._programs.numbers import numbers_in
from jitonce._programs.parameters import ParameterReader
from jitonce._programs.tokens import Equal, Key, Token

CAPTURED = -1  # in place of an equation, for one of the jaxpr's own constants

# An equation and one of its operands. The results count as an equation after the last, and the
# numbers in an equation's parameters as further operands.
OperandIndex = tuple[int, int]


class KeyPurpose(enum.Enum):
    """What a jaxpr is keyed for, which decides how its equations are read."""

    TRANSFORM = "every equation is read as it is"
    RUN = "what matters only to transformations, such as a derivative rule, is left out"
    LOWER = "as RUN, and another library's primitive is read as what it lowers to, if that is known"
    PAD = "as LOWER, and the composite primitives of JAX and Equinox are read as their parts"


class Constant(NamedTuple):
    """A literal, a captured value or a number in a parameter, with its position in the jaxpr."""

    place: OperandIndex
    value: Any
    aval: Any
    is_parameter: bool = False  # and so neither captured nor an operand


class InnerJaxpr(NamedTuple):
    """A jaxpr in a parameter of an equation."""

    equation: int
    jaxpr: Jaxpr | ClosedJaxpr
    outline: "Outline"
    parameter: str | None  # None if the equation cannot be given more operands for it


class SizeParameter(NamedTuple):
    """A parameter whose numbers are sizes, or follow from them."""

    equation: int
    name: str
    value: Any


class Outline:
    """The structure of one jaxpr as a key, with lists of what the key leaves out.

    Two jaxprs with equal keys differ at most in constants, functions and foreign objects.
    """

    def __init__(self, closed: Jaxpr | ClosedJaxpr, reader: "_JaxprReader") -> None:
        jaxpr = jaxprs.opened(closed)
        self.eqns = [reader.equation(eqn) for eqn in jaxpr.eqns]
        self.constants: list[Constant] = []
        self.inner: list[InnerJaxpr] = []
        self.parameters = ParameterReader()
        self.types: list[AbstractValue] = []  # of each variable and literal, by first use
        self.sized: list[SizeParameter] = []
        self.fixed_sizes: list[object] = []  # the values of those that are not among the constants
        self.contexts = [jaxprs.context_of(eqn) for eqn in self.eqns]
        # Hashes by value, unlike JAX's types and contexts. It leaves out sizes and inner jaxprs.
        self.skeleton = self._walk(closed, reader)

        inner = [found.outline for found in self.inner]
        objects = map(Equal, self.parameters.objects)
        own = self.skeleton, *self.types, *self.fixed_sizes, *self.contexts, *objects
        self.key: Key = Key(*own, *[found.key for found in inner])
        # These include the inner jaxprs.
        self.equations: int = len(self.eqns) + sum(found.equations for found in inner)
        self.data_count: int = len(self.constants) + sum(found.data_count for found in inner)
        used = {eqn.primitive for eqn in jaxpr.eqns}
        self.has_rules: bool = any(map(primitives.has_rules, used))
        self.has_rules |= any(found.has_rules for found in inner)
        self.is_rewritten: bool = any(new is not old for new, old in zip(self.eqns, jaxpr.eqns))
        self.is_rewritten |= any(found.is_rewritten for found in inner)

    def _walk(self, closed: Jaxpr | ClosedJaxpr, reader: "_JaxprReader") -> Key:
        """Fills the lists of constants, types and inner jaxprs, and returns the skeleton."""
        jaxpr, types, constants = jaxprs.opened(closed), self.types, self.constants
        numbers: dict[int, int] = {}

        def bind(variables: Sequence[Var]) -> int:
            for variable in variables:
                numbers[id(variable)] = len(types)
                types.append(variable.aval)
            return len(variables)

        def use(at: int, atoms: Sequence[Atom]) -> Token:
            for position, atom in enumerate(atoms):
                if type(atom) is core.Literal:
                    constants.append(Constant((at, position), atom.val, atom.aval))
                    types.append(atom.aval)
            return tuple([numbers.get(id(atom)) for atom in atoms])

        for position, pair in enumerate(zip(jaxpr.constvars, jaxprs.constants_of(closed))):
            constants.append(Constant((CAPTURED, position), pair[1], pair[0].aval))
        parts: list[Token] = [len(constants), bind(jaxpr.constvars), bind(jaxpr.invars)]
        for at, eqn in enumerate(self.eqns):
            head = eqn.primitive, use(at, eqn.invars), bind(eqn.outvars)
            parts.append((*head, *self._parameters(at, eqn, reader)) if eqn.params else head)
        effects = frozenset(map(type, jaxpr.effects))
        return Key(*parts, use(len(self.eqns), jaxpr.outvars), effects)

    def _parameters(self, at: int, eqn: JaxprEqn, reader: "_JaxprReader") -> list[Token]:
        taken, numbers = numbers_in(eqn)
        for position, (number, aval) in enumerate(numbers, len(eqn.invars)):
            self.constants.append(Constant((at, position), number, aval, is_parameter=True))
        tokens, met = [], self.parameters.jaxprs
        sized = jaxprs.SIZED.get(eqn.primitive.name, ())
        for name, value in eqn.params.items():
            if name in sized:
                self.sized.append(SizeParameter(at, name, value))
                if name not in taken:
                    self.fixed_sizes.append(value)
            else:
                tokens.append((name, self.parameters.token(value, eqn.primitive)))
            if met:
                body = name if name in jaxprs.BODIES.get(eqn.primitive.name, ()) else None
                self.inner += [InnerJaxpr(at, jaxpr, reader.outline(jaxpr), body) for jaxpr in met]
                met.clear()
        return tokens

    def each(self) -> list["Outline"]:
        """Lists this outline and those inside it, once each, with the inner ones first."""
        return list(self._collect({}))

    def _collect(self, found: dict["Outline", None]) -> dict["Outline", None]:
        # A recursive closure would be a cycle, and keep the constants alive. For as long as JAX's
        # float32 copy of a float64 array lives, JAX uses it, whatever becomes of the array.
        if self not in found:
            for inner in self.inner:
                inner.outline._collect(found)
            found[self] = None
        return found


def outline_of(jaxpr: Jaxpr | ClosedJaxpr, purpose: KeyPurpose) -> Outline:
    return Outline(jaxpr, _JaxprReader(purpose))


# Caches inner jaxprs that read alike for every purpose, and hold nothing that leads back to them.
_shared_outlines: "weakref.WeakKeyDictionary[Jaxpr | ClosedJaxpr, Outline]" = (
    weakref.WeakKeyDictionary()
)


class _JaxprReader:
    """Reads each inner jaxpr once, however often it is called."""

    def __init__(self, purpose: KeyPurpose) -> None:
        self._purpose = purpose
        self._met: dict[Jaxpr | ClosedJaxpr, Outline] = {}

    def equation(self, eqn: JaxprEqn) -> JaxprEqn:
        """Returns `eqn`, or the equation that replaces it for this reader's purpose."""
        if self._purpose in (KeyPurpose.LOWER, KeyPurpose.PAD) and not primitives.is_trusted(
            eqn.primitive
        ):
            return primitives.expanded(eqn)
        if self._purpose is KeyPurpose.PAD and eqn.primitive.name in primitives.COMPOSITE:
            return primitives.expanded(eqn)
        return eqn if self._purpose is KeyPurpose.TRANSFORM else jaxprs.for_running(eqn)

    def outline(self, jaxpr: Jaxpr | ClosedJaxpr) -> Outline:
        if (found := self._met.get(jaxpr) or _shared_outlines.get(jaxpr)) is None:
            found = self._met[jaxpr] = Outline(jaxpr, self)
            held = found.parameters
            holds_objects = held.functions or held.foreign or held.arrays
            if not (
                found.has_rules
                or holds_objects
                or any(i.jaxpr not in _shared_outlines for i in found.inner)
            ):
                _shared_outlines[jaxpr] = found
        return found
