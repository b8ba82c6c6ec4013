"""Turns chosen data of a jaxpr into its leading inputs, and hands them down to where they were."""

from collections.abc import Sequence
from typing import Any

import jax

from jitonce._compat import jaxprs
from jitonce._programs.datum import Datum, is_key
from jitonce._programs.numbers import with_numbers
from jitonce._programs.outline import Outline, Part

Inputs = tuple[int | None, ...]  # for each datum, the input that stands for it, if any does


def lifted(jaxpr: Any, outline: Outline, inputs: Inputs, data: Sequence[Datum]) -> Any:
    """`data` has one datum for each new input. Random keys are taken as their plain numbers."""
    leading, variables, first = [], {}, []
    for number, datum in enumerate(data):
        if is_key(datum.aval):
            wrapping = jaxprs.opened(_wrapping(datum))
            leading.append(wrapping.invars[0])
            variables[number] = wrapping.outvars[0]
            first += wrapping.eqns
        else:
            variables[number] = jaxprs.variable(datum.aval)
            leading.append(variables[number])
    kept, eqns, results = _Lifter(data).parts(jaxpr, outline, inputs, variables)
    return jaxprs.rewritten(jaxpr, leading, [*first, *eqns], kept, results)


def _wrapping(datum: Datum) -> Any:
    impl = jaxprs.key_impl(datum.aval)
    return jax.make_jaxpr(lambda bits: jax.random.wrap_key_data(bits, impl=impl))(datum.array)


class _Lifter:
    def __init__(self, data: Sequence[Datum]) -> None:
        self.data = data
        self.met: dict[tuple[Any, ...], Any] = {}  # so that what was one function stays one

    def parts(
        self, closed: Any, outline: Outline, inputs: Inputs, variables: dict[int, Any]
    ) -> tuple[list[tuple[Any, Any]], list[Any], list[Any]]:
        """The constants that stay, the equations and the results."""
        jaxpr = jaxprs.opened(closed)
        kept = dict(enumerate(zip(jaxpr.constvars, jaxprs.constants_of(closed))))
        eqns = [outline.expanded.get(at, eqn) for at, eqn in enumerate(jaxpr.eqns)]
        results, start = list(jaxpr.outvars), 0
        renamed: dict[Any, Any] = {}
        for part, at, position, count, bodies in outline.places:
            own, start = inputs[start : start + count], start + count
            if own.count(None) == count:
                continue
            chosen = [None if number is None else variables[number] for number in own]
            if part is Part.CONSTANT:
                renamed[kept.pop(position)[0]] = chosen[0]
            elif at == len(eqns):
                results[position] = chosen[0]
            elif part is Part.LITERAL:
                eqn = jaxprs.for_running(eqns[at])
                operands = [*eqn.invars[:position], *chosen, *eqn.invars[position + 1 :]]
                eqns[at] = eqn.replace(invars=operands)
            elif part is Part.BODIES:
                eqns[at] = self._hand_down(
                    jaxprs.for_running(eqns[at]), position, bodies, own, variables
                )
            else:
                eqns[at] = with_numbers(eqns[at], chosen)
        if renamed:
            eqns = [eqn.replace(invars=jaxprs.renamed(eqn.invars, renamed)) for eqn in eqns]
        return list(kept.values()), eqns, jaxprs.renamed(results, renamed)

    def _hand_down(
        self,
        eqn: Any,
        name: str,
        outlines: Sequence[Outline],
        inputs: Inputs,
        variables: dict[int, Any],
    ) -> Any:
        old = eqn.params[name]
        needed = tuple(sorted({number for number in inputs if number is not None}))
        new, start = [], 0
        for body, outline in zip(old if type(old) is tuple else (old,), outlines):
            own, start = inputs[start : start + len(outline.data)], start + len(outline.data)
            if (body, own, needed) not in self.met:
                inner = {number: jaxprs.variable(self.data[number].aval) for number in needed}
                kept, eqns, results = self.parts(body, outline, own, inner)
                made = jaxprs.rewritten(body, list(inner.values()), eqns, kept, results)
                self.met[body, own, needed] = made
            new.append(self.met[body, own, needed])
        operands = [variables[number] for number in needed]
        return jaxprs.with_operands(
            eqn, name, tuple(new) if type(old) is tuple else new[0], operands
        )
