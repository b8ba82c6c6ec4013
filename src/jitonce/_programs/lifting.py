"""Gives a jaxpr new leading inputs, and passes them down to where they replace constants."""

import functools
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax

from jitonce._compat import jaxprs
from jitonce._compat.types import AbstractValue, Atom, ClosedJaxpr, Jaxpr, JaxprEqn, Var
from jitonce._programs.numbers import numbers_in, with_numbers
from jitonce._programs.outline import CAPTURED, InnerJaxpr, OperandIndex, Outline

_JaxprT = TypeVar("_JaxprT", bound=Jaxpr | ClosedJaxpr)


class LiftedInput(NamedTuple):
    """A new input that takes the place of a constant or an operand.

    A scalar is broadcast if it takes an array's place, and plain numbers are made a random key.
    """

    place: OperandIndex
    input: int
    is_reciprocal: bool = False  # of the divisor that it replaces


class Edits(NamedTuple):
    """What changes in one call of a jaxpr, and in each of its outline's inner jaxprs."""

    uses: tuple[LiftedInput, ...] = ()
    inner: tuple[tuple[int, "Edits"], ...] = ()


NO_EDITS = Edits()
# The path to one call of a jaxpr: at each depth, its number among the inner jaxprs.
CallPath = tuple[int, ...]


def edits_from(uses: Mapping[tuple[CallPath, OperandIndex], LiftedInput]) -> Edits:
    """Builds the tree of edits from new inputs that are listed by call path and operand."""
    own = [use for (path, _), use in uses.items() if not path]
    below: dict[int, dict[tuple[CallPath, OperandIndex], LiftedInput]] = {}
    for (path, place), use in uses.items():
        if path:
            below.setdefault(path[0], {})[path[1:], place] = use
    return Edits(tuple(sorted(own)), tuple((n, edits_from(below[n])) for n in sorted(below)))


def lifted(
    jaxpr: _JaxprT, outline: Outline, edits: Edits, avals: Sequence[AbstractValue]
) -> _JaxprT:
    """Returns the jaxpr as `outline` has read it, with a leading input for each of `avals`."""
    return _Lifter(avals).jaxpr(jaxpr, outline, edits, tuple(range(len(avals))))


class _Lifter:
    """Applies edits to a jaxpr and its inner jaxprs, rewriting each once for the same edits."""

    def __init__(self, avals: Sequence[AbstractValue]) -> None:
        self._avals = avals
        # Cached, so that what was one function stays one.
        self._made: dict[Hashable, Any] = {}
        self._needs: dict[int, set[int]] = {}

    def jaxpr(
        self, closed: _JaxprT, outline: Outline, edits: Edits, inputs: tuple[int, ...]
    ) -> _JaxprT:
        if not inputs and not outline.is_rewritten:
            return closed
        if (key := (closed, edits, inputs)) not in self._made:
            variables = {number: jaxprs.variable(self._avals[number]) for number in inputs}
            self._made[key] = self._rewrite(closed, outline, edits, variables)
        return self._made[key]

    def _rewrite(
        self, closed: _JaxprT, outline: Outline, edits: Edits, variables: dict[int, Var]
    ) -> _JaxprT:
        jaxpr, eqns, adapters = jaxprs.opened(closed), list(outline.eqns), []
        kept = dict(enumerate(zip(jaxpr.constvars, jaxprs.constants_of(closed))))
        results, renamed = list(jaxpr.outvars), {}
        numbers: dict[int, list[Var | None]] = {}
        divisions = []

        def stand_in(use: LiftedInput, old: Atom) -> Atom:
            new, more = _adapted(variables[use.input], old.aval)
            adapters.extend(more)
            return new

        for use in edits.uses:
            at, position = use.place
            if at == CAPTURED:
                old = kept.pop(position)[0]
                renamed[old] = stand_in(use, old)
            elif at == len(eqns):
                results[position] = stand_in(use, results[position])
            elif position < len(operands := list(eqns[at].invars)):
                operands[position] = stand_in(use, operands[position])
                eqns[at] = eqns[at].replace(invars=operands)
                if use.is_reciprocal:
                    divisions.append(at)
            else:
                own = numbers.setdefault(at, [None] * len(numbers_in(eqns[at])[1]))
                own[position - len(operands)] = variables[use.input]

        changes = dict(edits.inner)
        bodies = [(found, changes.get(i, NO_EDITS)) for i, found in enumerate(outline.inner)]
        by_parameter = itertools.groupby(bodies, lambda body: (body[0].equation, body[0].parameter))
        for (at, name), group in by_parameter:
            if name is not None:
                eqns[at] = self._pass_down(eqns[at], name, list(group), variables)
        for at, own in numbers.items():
            eqns[at] = with_numbers(eqns[at], own)
        for at in divisions:
            eqns[at] = jaxprs.as_product(eqns[at])
        # JAX would have lowered these in place. A real call would keep MLIR from folding.
        stand_ins = [read is not made for read, made in zip(outline.eqns, jaxpr.eqns)]
        parts = [jaxprs.inlined(eqn) if new else [eqn] for eqn, new in zip(eqns, stand_ins)]
        eqns = list(itertools.chain(*parts))
        if renamed:
            eqns = [eqn.replace(invars=jaxprs.renamed(eqn.invars, renamed)) for eqn in eqns]
        leading, results = list(variables.values()), jaxprs.renamed(results, renamed)
        return jaxprs.rewritten(closed, leading, [*adapters, *eqns], list(kept.values()), results)

    def _pass_down(
        self,
        eqn: JaxprEqn,
        name: str,
        bodies: list[tuple[InnerJaxpr, Edits]],
        variables: dict[int, Var],
    ) -> JaxprEqn:
        """Gives `eqn` the new inputs that the jaxprs in its parameter `name` need.

        `bodies` are those jaxprs, which all take the same operands.
        """
        needed = tuple(sorted(set().union(*[self._inputs(edits) for _, edits in bodies])))
        new = [self.jaxpr(found.jaxpr, found.outline, edits, needed) for found, edits in bodies]
        if all(made is found.jaxpr for made, (found, _) in zip(new, bodies)):
            return eqn
        body = tuple(new) if type(eqn.params[name]) is tuple else new[0]
        return jaxprs.with_operands(eqn, name, body, [variables[number] for number in needed])

    def _inputs(self, edits: Edits) -> set[int]:
        """Returns the numbers of the new inputs that `edits` use, at any depth."""
        if id(edits) not in self._needs:
            below = [self._inputs(inner) for _, inner in edits.inner]
            self._needs[id(edits)] = {use.input for use in edits.uses}.union(*below)
        return self._needs[id(edits)]


def _adapted(variable: Var, wanted: Any) -> tuple[Atom, list[JaxprEqn]]:
    """Returns `variable` as a value of the type `wanted`, and the equations that convert it."""
    if jaxprs.is_key(wanted) and not jaxprs.is_key(variable.aval):
        adapt = functools.partial(jax.random.wrap_key_data, impl=jaxprs.key_impl(wanted))
    elif getattr(variable.aval, "shape", None) != getattr(wanted, "shape", None):
        adapt = functools.partial(jax.lax.broadcast, sizes=wanted.shape)
    else:
        return variable, []
    made = jaxprs.opened(jax.make_jaxpr(adapt)(variable.aval))
    names = {made.invars[0]: variable}
    return made.outvars[0], [e.replace(invars=jaxprs.renamed(e.invars, names)) for e in made.eqns]
