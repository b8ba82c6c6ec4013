"""Turns the arrays that a jaxpr captured into its leading inputs.

JAX leaves them in the innermost `jit` that met them, so they are handed down from the top through
every loop and call on the way. Below a primitive that cannot take more operands they stay where
they are, and count in the key by their content.
"""

from typing import Any, NamedTuple

from jitonce._compat import core, jaxprs
from jitonce._programs import key


class Lifted(NamedTuple):
    """A jaxpr whose leading inputs stand for `constants`."""

    jaxpr: Any
    constants: list[Any]
    has_lost_rules: bool  # so it can be run, but not differentiated


def lift(closed: Any, keep_rules: bool) -> Lifted:
    """Without `keep_rules`, custom derivatives are dropped, and with them all that they hold."""
    lifter = _Lifter(keep_rules)
    eqns, constants = lifter.lift(closed)
    jaxpr = jaxprs.rewritten(closed, [variable for variable, _ in constants], eqns)
    return Lifted(jaxpr, [array for _, array in constants], lifter.has_lost_rules)


def _is_array_literal(atom: Any) -> bool:
    is_literal = type(atom) is core.Literal
    return is_literal and (core.is_array(atom.val) or bool(getattr(atom.val, "shape", ())))


class _Lifter:
    def __init__(self, keep_rules: bool) -> None:
        self.keep_rules, self.has_lost_rules = keep_rules, False
        self.lifts_literals = jaxprs.has_array_literals()
        self.met: dict[tuple[Any, ...], tuple[list[Any], list[tuple[Any, Any]]]] = {}

    def lift(self, closed: Any) -> tuple[list[Any], list[tuple[Any, Any]]]:
        """The equations of `closed`, and each (variable, array) that they need besides inputs."""
        jaxpr = jaxprs.opened(closed)
        pairs = list(zip(jaxpr.constvars, jaxprs.constants_of(closed)))
        variables = {id(array): variable for variable, array in pairs}

        def variable_for(inner: Any, array: Any) -> Any:
            if id(array) not in variables:
                variables[id(array)] = jaxprs.variable_like(inner)
                pairs.append((variables[id(array)], array))
            return variables[id(array)]

        eqns = []
        for eqn in jaxpr.eqns:
            if self.lifts_literals and any(map(_is_array_literal, eqn.invars)):
                atoms = [variable_for(a, a.val) if _is_array_literal(a) else a for a in eqn.invars]
                eqn = eqn.replace(invars=atoms)
            if eqn.primitive.name in jaxprs.CUSTOM_DERIVATIVES and not self.keep_rules:
                eqn, self.has_lost_rules = jaxprs.without_rules(eqn), True
            for name in jaxprs.BODIES.get(eqn.primitive.name, ()):
                old = eqn.params[name]
                is_several = type(old) is tuple
                new, needed = self.lift_together(old if is_several else (old,))
                if new:
                    operands = [variable_for(*pair) for pair in needed]
                    body = tuple(new) if is_several else new[0]
                    eqn = jaxprs.with_operands(eqn, name, body, operands)
            eqns.append(eqn)
        return eqns, pairs

    def lift_together(self, bodies: tuple[Any, ...]) -> tuple[list[Any], list[tuple[Any, Any]]]:
        """Bodies that take the same operands, rewritten; or none, if they can stay as they are."""
        if bodies not in self.met:
            self.met[bodies] = [], []
            if not (
                all(map(key.holds_nothing, bodies)) or any(map(jaxprs.refers_to_inputs, bodies))
            ):
                self._rewrite(bodies)
        return self.met[bodies]

    def _rewrite(self, bodies: tuple[Any, ...]) -> None:
        lifted = [self.lift(body) for body in bodies]
        needed = [pair for _, pairs in lifted for pair in pairs]
        is_unchanged = all(
            new is old
            for body, (eqns, _) in zip(bodies, lifted)
            for new, old in zip(eqns, jaxprs.opened(body).eqns)
        )
        if needed or not is_unchanged:
            rewritten = []
            for body, (eqns, own) in zip(bodies, lifted):
                leading = [
                    variable if pairs is own else jaxprs.variable_like(variable)
                    for _, pairs in lifted
                    for variable, _ in pairs
                ]
                rewritten.append(jaxprs.rewritten(body, leading, eqns))
            self.met[bodies] = rewritten, needed
