"""Runs through a jaxpr with forms in place of arrays, and applies each equation's rule."""

import math
from collections.abc import Hashable, Sequence

from jitonce._compat import core, jaxprs
from jitonce._compat.types import Atom
from jitonce._programs.data import DatumKind
from jitonce._programs.exact import control, host, rereading, small_loops
from jitonce._programs.exact.analysis import Analysis
from jitonce._programs.exact.context import DeclineReason, ExactContext, operation_of
from jitonce._programs.exact.forms import NONE, STATIC, FoldStage, Form, Forms, XlaValue, join
from jitonce._programs.exact.host import Compute, HostExpr, HostValues, Unfoldable
from jitonce._programs.exact.ranges import range_of
from jitonce._programs.exact.rules import ALIASES, NO_RULE, RULES, ExactRule
from jitonce._programs.exact.scope import EqnInScope, EqnPath, JaxprScope
from jitonce._programs.outline import CAPTURED, OperandIndex

_NEUTRAL = {"add": (0,), "mul": (1,)}


def analyse(program: JaxprScope, sources: Sequence[HostExpr], values: HostValues) -> Analysis:
    """Analyses a program. `sources` has an expression for each datum, shared within a group."""
    interpreter = _ExactInterpreter(sources, values)
    arguments = [XlaValue(label=id(variable)) for variable in jaxprs.opened(program.jaxpr).invars]
    interpreter.analysis.note_results(program, interpreter.run(program, arguments), None)
    return interpreter.analysis


class _ExactInterpreter:
    """Computes an `XlaValue` for each variable, and fills an `Analysis` as it goes."""

    def __init__(self, sources: Sequence[HostExpr], values: HostValues) -> None:
        self.analysis, self.values, self._sources = Analysis(values), values, sources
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

        def read(at: int, atoms: Sequence[Atom]) -> list[XlaValue]:
            pairs = enumerate(atoms)
            return [literals[at, i] if type(a) is core.Literal else variables[a] for i, a in pairs]

        bodies = scope.bodies()
        for at, eqn in enumerate(outline.eqns):
            here = EqnInScope(scope, at, eqn, [*read(at, eqn.invars), *numbers.get(at, ())])
            results = self._equation(here, bodies.get(at, []))
            variables.update(zip(eqn.outvars, results, strict=True))
        return read(len(outline.eqns), jaxpr.outvars)

    def _equation(self, here: EqnInScope, bodies: list[JaxprScope]) -> list[XlaValue]:
        name = here.eqn.primitive.name
        if name in ALIASES:
            return [here.operands[ALIASES[name]]]
        if jaxprs.is_idle_transfer(here.eqn):
            return here.operands
        is_usual = not jaxprs.is_annotated(here.eqn)
        if is_usual and name in jaxprs.BODIES and name not in control.CONTROL_FLOW:
            return control.call(self, here, bodies)
        ctx = ExactContext(here, self.values)
        rule = RULES.get(name, NO_RULE) if is_usual and not ctx.has_empty_array() else NO_RULE
        if not rule.only_reshapes:
            self.analysis.note_user(here.operands, (here.scope.path, here.at))
        if is_usual and name in control.CONTROL_FLOW:
            return control.CONTROL_FLOW[name](self, here, bodies)
        for body in bodies:
            inside = self._sources[body.offset : body.offset + body.outline.data_count]
            self.analysis.decline(frozenset(inside), DeclineReason.UNKNOWN, here.site)
        is_work = ctx.setting.loop and ctx.is_static() and not rule.only_reshapes
        if is_work and (rule.is_kernel or ctx.reads_array()):
            self.analysis.constant_work.add(here.scope.path)
        forms = rule.forms(ctx)
        return self._folded(here, ctx, rule, forms) or self._computed(here, ctx, rule, forms)

    # What the host can compute

    def _constant(self, index: int) -> XlaValue:
        """Returns the abstract value of the datum with this index."""
        datum, expr = self.values.data[index], self._sources[index]
        if datum.kind in (DatumKind.HOISTED, DatumKind.LEFT_TO_JAX):
            return XlaValue(label=id(expr))
        if datum.kind is DatumKind.VALUE:
            array = datum.array
            if array.size == 1 or jaxprs.is_key(datum.aval) or not host.is_uniform(array):
                return self._known(expr, {}, FoldStage.IN_MLIR)
            if number := self._expr(host.common_element, [expr], "element"):
                return self._known(number, {Form.BROADCAST: NONE}, FoldStage.LATER)
        self.analysis.decline(frozenset([expr]), DeclineReason.SPECIAL, ())
        return XlaValue({Form.CONSTANT: NONE, Form.BROADCAST: NONE})

    def _known(self, expr: HostExpr, forms: Forms, folded: FoldStage) -> XlaValue:
        """Returns the abstract value of an expression that the host can compute."""
        value, own = self.values[expr], frozenset([expr]) if expr.sources else NONE
        near = NONE if value.ndim else own
        label = hash(repr(value.flat[0].item()).lstrip("-"))
        return XlaValue({**forms, Form.CONSTANT: own, Form.DOWNSTREAM: near}, expr, folded, label)

    def _expr(
        self,
        compute: Compute,
        operands: Sequence[HostExpr],
        origin: Hashable,
        name: Hashable = None,
    ) -> HostExpr | None:
        """Returns the expression for `compute` on `operands`, or None if it cannot be folded.

        A loop's body may be run through several times, and must then get the same expressions.
        """
        expr = self._made.setdefault(
            (name or origin, *operands), HostExpr(compute, operands, origin)
        )
        try:
            self.values[expr]
        except Unfoldable:
            return None
        return expr

    def _folded(
        self, here: EqnInScope, ctx: ExactContext, rule: ExactRule, forms: Forms
    ) -> list[XlaValue] | None:
        """Folds an equation on the host. Returns None or no results if that cannot be done."""
        operands = [operand.expr for operand in ctx.operands if operand.expr is not None]
        if rule.fold is None or ctx.declined or len(operands) < len(ctx.operands):
            return None
        stages = [operand.folded for operand in ctx.operands]
        if (FoldStage.PERHAPS in stages and not rule.is_exact) or any(
            map(jaxprs.is_key, ctx.avals)
        ):
            return None
        # A folded constant keeps its operands' layout.
        forms = join(forms, *[operand.only(Form.REARRANGED) for operand in ctx.operands])
        results = []
        for i, (compute, variable) in enumerate(zip(rule.fold(ctx) or (), ctx.eqn.outvars)):
            origin = here.scope.path, here.at, i
            if (expr := self._expr(compute, operands, origin, (id(ctx.eqn), i, *stages))) is None:
                return None
            value = self.values[expr]
            if expr.sources and value.dtype == bool and host.is_uniform(value):
                expr = self._fixed_condition(expr, here.site)
            own = XlaValue(forms).without(Form.BROADCAST, Form.PARTLY)
            if self.values[expr].size < math.prod(getattr(variable.aval, "shape", ())):
                own = join(own, {Form.BROADCAST: NONE})
            results.append(self._known(expr, own, max(FoldStage.LATER, *stages)))
        return results

    def _fixed_condition(self, condition: HostExpr, site: EqnPath) -> HostExpr:
        """Declines a condition on varying data, so that what follows from it does not vary."""
        self.analysis.decline(frozenset([condition]), DeclineReason.BRANCH, site)
        fixed = self._expr(host.common_element, [condition], "element")
        assert fixed is not None
        fixed.sources = NONE
        return fixed

    # What the program computes

    def _computed(
        self, here: EqnInScope, ctx: ExactContext, rule: ExactRule, forms: Forms
    ) -> list[XlaValue]:
        """Returns the results of an equation left in the program, and notes its constants."""
        analysis, label = self.analysis, _label(ctx, rule)
        if not rule.is_kernel:
            forms = join(forms, {Form.DOWNSTREAM: ctx.exprs(Form.DOWNSTREAM)})
        if not (rule.is_kernel or rule.only_reshapes):
            forms = join(forms, range_of(ctx))
        if ctx.setting.loop:
            forms = small_loops.as_numbers(ctx, rule, forms)
        forms, kernel = rereading.track_kernel(ctx, rule, forms, label)
        is_opaque = rule.is_kernel and rule.special is None
        if (ctx.is_static() and not is_opaque) or ctx.has_empty_array():
            forms = _left_to_xla(ctx, rule, forms)
        for position, operand in enumerate(ctx.operands):
            if position != 1 or not ctx.divides_by_constant or operand.expr is None:
                analysis.note_use(here, position, rule.special)
            elif reciprocal := self._expr(host.reciprocal, [operand.expr], "reciprocal"):
                analysis.note_use(here, position, rule.special, reciprocal)
            else:
                ctx.decline(DeclineReason.SPECIAL, operand.exprs(Form.CONSTANT))
        for reason, exprs in ctx.declined:
            analysis.decline(exprs, reason, here.site)
        for exprs, constraints in ctx.constrained:
            for expr in exprs:
                analysis.constraints_on(expr).add(constraints)
        if ctx.is_scalar_arithmetic() and not rule.only_reshapes:
            varying = [operand.exprs(Form.CONSTANT) for operand in ctx.operands if operand.expr]
            analysis.note_scalar(label, NONE.union(*varying), here.site)
        results = range(len(here.eqn.outvars))
        return [XlaValue(forms, label=label + i, kernel=kernel) for i in results]


def _left_to_xla(ctx: ExactContext, rule: ExactRule, forms: Forms) -> Forms:
    """Returns the forms of work on constants that the host has not folded, and XLA may fold."""
    exprs, pairs = ctx.exprs(*STATIC), list(enumerate(ctx.operands))
    indexed = [operand.expr is None and ctx.is_non_uniform(i) for i, operand in pairs]
    numbers = [operand.expr is not None and ctx.may_be_number(i) for i, operand in pairs]
    is_of_indices = any(indexed) and all(map(max, indexed, numbers)) and not ctx.declined
    is_array = math.prod(getattr(ctx.result, "shape", ())) > 1
    is_indexed = is_array and (is_of_indices or ctx.eqn.primitive.name == "iota")
    is_exact = is_indexed and (rule.is_exact or ctx.result.dtype.kind in "biu")
    if not (rule.only_reshapes or is_exact):
        ctx.decline(DeclineReason.FOLDED, exprs)
    return {
        **XlaValue(forms).without(*STATIC),
        Form.INDEXED if is_indexed else Form.CONSTANT: exprs,
    }


def _label(ctx: ExactContext, rule: ExactRule) -> int:
    """Labels a result. It ignores parameters and signs, so more look equal than are."""
    name = operation_of(ctx.eqn)
    variables = [operand.label for operand in ctx.operands if operand.expr is None]
    may_vanish = name in _NEUTRAL and any(ctx.may_be_among(i, _NEUTRAL[name]) for i in (0, 1))
    if len(variables) == 1 and (rule.only_reshapes or may_vanish or name == "convert_element_type"):
        return variables[0]
    return hash((name, *sorted(operand.label for operand in ctx.operands)))
