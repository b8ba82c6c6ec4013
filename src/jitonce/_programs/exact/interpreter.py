"""Runs through a jaxpr with forms in place of arrays, and applies the table to each equation."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

from jitonce._compat import core, jaxprs
from jitonce._programs.data import DatumKind
from jitonce._programs.exact import control, host, rereading, small_loops
from jitonce._programs.exact.analysis import Analysis
from jitonce._programs.exact.context import DeclineReason, ExactContext, operation_of
from jitonce._programs.exact.forms import NONE, STATIC, Folded, Form, Forms, XlaValue, join
from jitonce._programs.exact.host import Compute, HostExpr, Unfoldable, Values
from jitonce._programs.exact.ranges import range_of
from jitonce._programs.exact.rules import ALIASES, NO_RULE, RULES, Rule
from jitonce._programs.exact.scope import Application, EqnPath, JaxprScope
from jitonce._programs.outline import CAPTURED, OperandIndex

_NEUTRAL = {"add": (0,), "mul": (1,)}


def findings_in(program: JaxprScope, sources: Sequence[HostExpr], values: Values) -> Analysis:
    """`sources` has a node for each datum. Those that have always been equal share one."""
    interpreter = _ExactInterpreter(sources, values)
    arguments = [XlaValue(label=id(variable)) for variable in jaxprs.opened(program.jaxpr).invars]
    interpreter.findings.enter_results(program, interpreter.run(program, arguments), None)
    return interpreter.findings


class _ExactInterpreter:
    def __init__(self, sources: Sequence[HostExpr], values: Values) -> None:
        self.findings, self.values, self._sources = Analysis(values), values, sources
        self._made: dict[Hashable, HostExpr] = {}

    def run(self, scope: JaxprScope, inputs: Sequence[XlaValue]) -> list[XlaValue]:
        jaxpr, outline = jaxprs.opened(scope.jaxpr), scope.outline
        variables = dict(zip(jaxpr.invars, inputs, strict=True))
        literals: dict[OperandIndex, XlaValue] = {}
        numbers: dict[int, list[XlaValue]] = {}
        for index, constant in enumerate(outline.constants, scope.offset):
            (at, position), value = constant.place, self._constant(index)
            if at == CAPTURED:
                variables[jaxpr.constvars[position]] = value
            elif constant.is_parameter:
                numbers.setdefault(at, []).append(value)
            else:
                literals[at, position] = value

        def read(at: int, atoms: Sequence[Any]) -> list[XlaValue]:
            pairs = enumerate(atoms)
            return [literals[at, i] if type(a) is core.Literal else variables[a] for i, a in pairs]

        bodies = scope.bodies()
        for at, eqn in enumerate(outline.eqns):
            here = Application(scope, at, eqn, [*read(at, eqn.invars), *numbers.get(at, ())])
            results = self._equation(here, bodies.get(at, []))
            variables.update(zip(eqn.outvars, results, strict=True))
        return read(len(outline.eqns), jaxpr.outvars)

    def _equation(self, here: Application, bodies: list[JaxprScope]) -> list[XlaValue]:
        name = here.eqn.primitive.name
        if name in ALIASES:
            return [here.operands[ALIASES[name]]]
        if jaxprs.is_idle_transfer(here.eqn):
            return here.operands
        is_usual = not jaxprs.is_annotated(here.eqn)
        if is_usual and name in jaxprs.BODIES and name not in control.FLOWS:
            return control.call(self, here, bodies)
        step = ExactContext(here, self.values)
        rule = RULES.get(name, NO_RULE) if is_usual and not step.has_empty_array() else NO_RULE
        if not rule.only_reshapes:
            self.findings.note_user(here.operands, (here.scope.path, here.at))
        if is_usual and name in control.FLOWS:
            return control.FLOWS[name](self, here, bodies)
        for body in bodies:
            inside = self._sources[body.offset : body.offset + body.outline.data_count]
            self.findings.decline(frozenset(inside), DeclineReason.UNKNOWN, here.site)
        is_work = step.setting.loop and step.is_static() and not rule.only_reshapes
        if is_work and (rule.is_kernel or step.reads_array()):
            self.findings.constant_work.add(here.scope.path)
        forms = rule.forms(step)
        return self._folded(here, step, rule, forms) or self._computed(here, step, rule, forms)

    # What the host can compute

    def _constant(self, index: int) -> XlaValue:
        datum, node = self.values.data[index], self._sources[index]
        if datum.kind in (DatumKind.HOISTED, DatumKind.LEFT_TO_JAX):
            return XlaValue(label=id(node))
        if datum.kind is DatumKind.VALUE:
            array = datum.array
            if array.size == 1 or jaxprs.is_key(datum.aval) or not host.is_uniform(array):
                return self._known(node, {}, Folded.IN_MLIR)
            if number := self._node(host.common_element, [node], "element"):
                return self._known(number, {Form.BROADCAST: NONE}, Folded.LATER)
        self.findings.decline(frozenset([node]), DeclineReason.SPECIAL, ())
        return XlaValue({Form.CONSTANT: NONE, Form.BROADCAST: NONE})

    def _known(self, node: HostExpr, forms: Forms, folded: Folded) -> XlaValue:
        value, own = self.values[node], frozenset([node]) if node.sources else NONE
        near = NONE if value.ndim else own
        label = hash(repr(value.flat[0].item()).lstrip("-"))
        return XlaValue({**forms, Form.CONSTANT: own, Form.DOWNSTREAM: near}, node, folded, label)

    def _node(
        self,
        compute: Compute,
        operands: Sequence[HostExpr],
        origin: Hashable,
        name: Hashable = None,
    ) -> HostExpr | None:
        """A loop's body may be run through several times, and must then meet the same nodes."""
        node = self._made.setdefault(
            (name or origin, *operands), HostExpr(compute, operands, origin)
        )
        try:
            self.values[node]
        except Unfoldable:
            return None
        return node

    def _folded(
        self, here: Application, step: ExactContext, rule: Rule, forms: Forms
    ) -> list[XlaValue] | None:
        operands = [operand.node for operand in step.operands if operand.node is not None]
        if rule.fold is None or step.declined or len(operands) < len(step.operands):
            return None
        stages = [operand.folded for operand in step.operands]
        if (Folded.PERHAPS in stages and not rule.is_exact) or any(map(jaxprs.is_key, step.avals)):
            return None
        forms = join(
            forms, *[operand.only(Form.REARRANGED) for operand in step.operands]
        )  # its layout
        results = []
        for i, (compute, variable) in enumerate(zip(rule.fold(step) or (), step.eqn.outvars)):
            origin = here.scope.path, here.at, i
            if (node := self._node(compute, operands, origin, (id(step.eqn), i, *stages))) is None:
                return None
            value = self.values[node]
            if node.sources and value.dtype == bool and host.is_uniform(value):
                node = self._settled(node, here.site)
            own = XlaValue(forms).without(Form.BROADCAST, Form.PARTLY)
            if self.values[node].size < math.prod(variable.aval.shape):
                own = join(own, {Form.BROADCAST: NONE})
            results.append(self._known(node, own, max(Folded.LATER, *stages)))
        return results

    def _settled(self, condition: HostExpr, site: EqnPath) -> HostExpr:
        """A condition on varying data is compiled in, so what follows from it does not vary."""
        self.findings.decline(frozenset([condition]), DeclineReason.BRANCH, site)
        fixed = self._node(host.common_element, [condition], "element")
        assert fixed is not None
        fixed.sources = NONE
        return fixed

    # What the program computes

    def _computed(
        self, here: Application, step: ExactContext, rule: Rule, forms: Forms
    ) -> list[XlaValue]:
        findings, label = self.findings, _label(step, rule)
        if not rule.is_kernel:
            forms = join(forms, {Form.DOWNSTREAM: step.nodes(Form.DOWNSTREAM)})
        if not (rule.is_kernel or rule.only_reshapes):
            forms = join(forms, range_of(step))
        if step.setting.loop:
            forms = small_loops.as_numbers(step, rule, forms)
        forms, kernel = rereading.followed(step, rule, forms, label)
        is_opaque = rule.is_kernel and rule.special is None
        if (step.is_static() and not is_opaque) or step.has_empty_array():
            forms = _left_to_xla(step, rule, forms)
        for position, operand in enumerate(step.operands):
            if position != 1 or not step.divides_by_constant or operand.node is None:
                findings.enter(here, position, rule.special)
            elif reciprocal := self._node(host.reciprocal, [operand.node], "reciprocal"):
                findings.enter(here, position, rule.special, reciprocal)
            else:
                step.decline(DeclineReason.SPECIAL, operand.nodes(Form.CONSTANT))
        for reason, nodes in step.declined:
            findings.decline(nodes, reason, here.site)
        for nodes, demands in step.demanded:
            for node in nodes:
                findings.demands_on(node).add(demands)
        if step.is_scalar_arithmetic() and not rule.only_reshapes:
            varying = [operand.nodes(Form.CONSTANT) for operand in step.operands if operand.node]
            findings.note_scalar(label, NONE.union(*varying), here.site)
        results = range(len(here.eqn.outvars))
        return [XlaValue(forms, label=label + i, kernel=kernel) for i in results]


def _left_to_xla(step: ExactContext, rule: Rule, forms: Forms) -> Forms:
    """For work on constants alone that the host has not done. XLA may or may not do it."""
    nodes, pairs = step.nodes(*STATIC), list(enumerate(step.operands))
    indexed = [operand.node is None and step.is_varied(i) for i, operand in pairs]
    numbers = [operand.node is not None and step.may_be_number(i) for i, operand in pairs]
    is_of_indices = any(indexed) and all(map(max, indexed, numbers)) and not step.declined
    is_array = math.prod(getattr(step.result, "shape", ())) > 1
    is_indexed = is_array and (is_of_indices or step.eqn.primitive.name == "iota")
    is_exact = is_indexed and (rule.is_exact or step.result.dtype.kind in "biu")
    if not (rule.only_reshapes or is_exact):
        step.decline(DeclineReason.FOLDED, nodes)
    return {
        **XlaValue(forms).without(*STATIC),
        Form.INDEXED if is_indexed else Form.CONSTANT: nodes,
    }


def _label(step: ExactContext, rule: Rule) -> int:
    """A `XlaValue`'s label. It leaves out parameters and signs, so more look equal than are."""
    name = operation_of(step.eqn)
    variables = [operand.label for operand in step.operands if operand.node is None]
    may_vanish = name in _NEUTRAL and any(step.may_be_among(i, _NEUTRAL[name]) for i in (0, 1))
    if len(variables) == 1 and (rule.only_reshapes or may_vanish or name == "convert_element_type"):
        return variables[0]
    return hash((name, *sorted(operand.label for operand in step.operands)))
