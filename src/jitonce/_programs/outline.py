"""A jaxpr, parted into its data and all the rest.

Two jaxprs with equal keys and equal data run alike, unless they are opaque. Nothing is said about
their derivatives: rules are left out, so this is only for programs that are about to be compiled.
"""

import enum
from collections.abc import Sequence
from types import FunctionType
from typing import Any, NamedTuple

from jitonce._compat import core, jaxprs, primitives
from jitonce._origin import is_jax_class, is_jax_function
from jitonce._programs.callbacks import shared_callback_token
from jitonce._programs.datum import Datum, Kind, datum_of
from jitonce._programs.key import Reader, Role, role_in
from jitonce._programs.numbers import numbers_in
from jitonce._programs.tokens import Key, Same, Token

MAX_DATA = 200_000  # A jaxpr that is called from several places counts at each of them.
_TRUSTED = ("jax._src.", "equinox.")  # The parameters of their primitives say all that they do.


class Part(enum.Enum):
    CONSTANT = enum.auto()
    LITERAL = enum.auto()
    NUMBERS = enum.auto()
    BODIES = enum.auto()


class Place(NamedTuple):
    """Where a run of `count` data lies. The results count as an equation after the last."""

    part: Part
    equation: int
    position: Any  # among the constants or the operands, or the name of a parameter
    count: int = 1  # type: ignore[assignment]
    bodies: tuple["Outline", ...] = ()


class Outline(NamedTuple):
    key: Key
    data: list[Datum]
    places: list[Place]
    expanded: dict[int, Any]  # the calls that stand for equations of other libraries' primitives
    equations: int
    is_opaque: bool  # Lowering it runs code that the key cannot vouch for.
    has_rules: bool  # for differentiating it, which the key leaves out


def outline_of(jaxpr: Any) -> Outline:
    """Raises an exception for a jaxpr that cannot be keyed at all.

    Nothing is remembered of an inner jaxpr, whose NumPy constants may have changed in place.
    """
    return _Outliner({}).read(jaxpr)


def _expansion(eqn: Any) -> Any | None:
    """What a foreign primitive computes here, as a jaxpr that can stand in for it."""
    try:
        body = primitives.expansion(eqn)
    except Exception:  # It may be dead code, which JAX never lowers.
        return None
    if body is None or body.effects or eqn.effects:
        return None
    wanted = [(variable.aval.shape, variable.aval.dtype) for variable in eqn.outvars]
    return body if [(aval.shape, aval.dtype) for aval in body.out_avals] == wanted else None


class _Outliner(Reader):
    def __init__(self, met: dict[Any, Outline]) -> None:
        self.met = met
        self.data: list[Datum] = []
        self.places: list[Place] = []
        self.expanded: dict[int, Any] = {}
        self.equations = 0
        self.is_opaque = self.has_rules = False

    def read(self, jaxpr: Any) -> Outline:
        key = self.walk(jaxpr)
        flags = self.is_opaque, self.has_rules
        return Outline(key, self.data, self.places, self.expanded, self.equations + self.at, *flags)

    def constants(self, variables: Sequence[Any], values: Sequence[Any]) -> Token:
        pairs = enumerate(zip(variables, values))
        return tuple([self._take(Part.CONSTANT, i, value, var.aval) for i, (var, value) in pairs])

    def literal(self, atom: Any, position: int) -> Token:
        return self._take(Part.LITERAL, position, atom.val, atom.aval), atom.aval

    def _take(self, part: Part, position: int, value: Any, aval: Any) -> Token:
        # JAX makes inputs of these by itself, in ways that it has for constants alone.
        if not core.has_content(value) or (jaxprs.is_hoisted(value) and core.is_spread(value)):
            self.is_opaque = True
            return None
        if not isinstance(datum := datum_of(value, aval), Datum):
            return datum
        self.data.append(datum)
        self.places.append(Place(part, self.at, position))
        return datum.kind

    def equation(self, eqn: Any) -> Any:
        self.has_rules |= eqn.primitive.name in jaxprs.WITH_RULES
        if primitives.is_defined_in(_TRUSTED, eqn.primitive):
            return jaxprs.for_running(eqn)
        self.has_rules = True
        if (body := _expansion(eqn)) is None:
            self.is_opaque = True
            return eqn
        self.expanded[self.at] = jaxprs.as_call(eqn, body, eqn.invars)
        return self.expanded[self.at]

    def parameters(self, eqn: Any) -> list[Token]:
        bodies = jaxprs.BODIES.get(eqn.primitive.name, ())
        taken, numbers = numbers_in(eqn)
        tokens = [
            (
                name,
                self._bodies(name, value) if name in bodies else self.token(value, eqn.primitive),
            )
            for name, value in eqn.params.items()
            if name not in taken
        ]
        if numbers:
            self.data += numbers
            self.places.append(Place(Part.NUMBERS, self.at, None, len(numbers)))
        return tokens

    def _bodies(self, name: str, value: Any) -> Token:
        outlines = tuple(map(self._inner, value if type(value) is tuple else (value,)))
        if count := sum(len(outline.data) for outline in outlines):
            if len(self.data) + count > MAX_DATA:
                raise OverflowError("the program has too many constants")
            self.places.append(Place(Part.BODIES, self.at, name, count, outlines))
            for outline in outlines:
                self.data += outline.data
        return tuple([outline.key for outline in outlines])

    def nested(self, jaxpr: Any, primitive: Any) -> Token:
        """No operands can be added to this one, so its data are part of the key."""
        outline = self._inner(jaxpr)
        # A primitive may differentiate its jaxpr while it is lowered.
        self.is_opaque |= outline.has_rules and primitive.name != "shard_map"
        fixed = [datum.content() for datum in outline.data if datum.kind is not Kind.HOISTED]
        self.is_opaque |= len(fixed) < len(outline.data)
        return outline.key, *fixed

    def _inner(self, jaxpr: Any) -> Outline:
        if jaxpr not in self.met:
            self.met[jaxpr] = _Outliner(self.met).read(jaxpr)
        found = self.met[jaxpr]
        self.equations += found.equations
        self.is_opaque |= found.is_opaque
        self.has_rules |= found.has_rules
        return found

    def function(self, value: Any, primitive: Any) -> Token:
        role = role_in(primitive)
        if role is Role.RULE:
            return role
        if role is Role.CALLBACK:
            return shared_callback_token(value)
        if type(value) is FunctionType and is_jax_function(value) and not value.__closure__:
            return Same(value)
        self.is_opaque = True
        return role

    def other(self, value: Any, primitive: Any) -> Token:
        if is_jax_class(type(value)):
            return super().other(value, primitive)
        self.is_opaque = True
        return type(value).__qualname__
