"""Plans how a program's varying data become arguments, and checks later data against the plan."""

import dataclasses
import math
import zlib
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jitonce._compat import jaxprs
from jitonce._compat.types import ClosedJaxpr, ShapedArray
from jitonce._programs.data import Checksum, Datum, DatumKind, places_of
from jitonce._programs.exact import host
from jitonce._programs.exact.analysis import Analysis, ValueDecline
from jitonce._programs.exact.context import DeclineReason, ValueConstraints, is_extreme
from jitonce._programs.exact.forms import NONE
from jitonce._programs.exact.host import HostExpr, HostValues, Unfoldable
from jitonce._programs.exact.interpreter import analyse
from jitonce._programs.exact.scope import EqnPath, ExecutionSetting, JaxprScope
from jitonce._programs.lifting import CallPath, Edits, LiftedInput, edits_from
from jitonce._programs.outline import OperandIndex, Outline

if TYPE_CHECKING:
    import jax


class DeclinedExpr(NamedTuple):
    """A value that is compiled in although its data have varied."""

    expr: HostExpr
    checksum: Checksum
    decline: ValueDecline


class PlannedArgument(NamedTuple):
    """A new argument of the program, with the constraints that its value must meet."""

    exprs: list[HostExpr]  # whose values were all equal, so that XLA would have merged them
    aval: ShapedArray
    constraints: ValueConstraints
    is_hoisted: bool = False


class Plan(NamedTuple):
    """Which values become arguments, and which stay compiled in.

    It holds no array, and serves all data that its `arguments_for` accepts.
    """

    arguments: Sequence[PlannedArgument]
    declined: Sequence[DeclinedExpr]
    compiled_in: frozenset[Hashable]  # the `_merge_keys` of the other constants
    risks_hoisting: bool  # so it is exact only if XLA moves no more work out of loops than before

    def arguments_for(self, data: Sequence[Datum]) -> "list[jax.Array | np.ndarray] | None":
        """Computes the arguments for `data`, or None if plain JAX would compile other code."""
        values = HostValues(data)
        try:
            if not all(values.datum(d.expr).has(d.checksum) for d in self.declined):
                return None
            if not all(_still_equal(argument, values) for argument in self.arguments):
                return None
            if next(_violations(self.arguments, values, self.compiled_in), None) is not None:
                return None
            return [_array(argument, values) for argument in self.arguments]
        except Unfoldable:
            return None

    def lifts(self) -> bool:
        """Whether it makes any argument that JAX would not."""
        return not all(argument.is_hoisted for argument in self.arguments)


def plan_for(
    jaxpr: ClosedJaxpr,
    outline: Outline,
    data: Sequence[Datum],
    groups: Sequence[int | None],
    setting: ExecutionSetting,
) -> tuple[Plan, Edits]:
    """Makes a plan for a jaxpr, and the edits that give the jaxpr the plan's arguments.

    `groups` has None for a datum that has never varied, and the same number for equal data.
    """
    shared: dict[int | None, HostExpr] = {}
    sources = [HostExpr.of_datum(index, group is not None) for index, group in enumerate(groups)]
    sources = [
        shared.setdefault(g, expr) if expr.sources else expr for g, expr in zip(groups, sources)
    ]
    values = HostValues(data)
    if any(
        expr.sources and datum.kind is not DatumKind.HOISTED for expr, datum in zip(sources, data)
    ):
        analysis = analyse(JaxprScope(jaxpr, outline, setting), sources, values)
    else:
        analysis = Analysis(values)
    while True:  # A value that is declined is one more constant that the others must differ from.
        draft = _PlanDraft(analysis, values)
        compiled_in = draft.compiled_in()
        if not (violations := list(_violations(draft.arguments, values, compiled_in))):
            break
        for argument, reason in violations:
            site = next(e.site for e in analysis.uses.values() if e.expr in argument.exprs)
            analysis.decline(frozenset(argument.exprs), reason, site)
    draft.replace_sources(sources, outline)
    declined = [
        DeclinedExpr(expr, values.datum(expr).checksum(), ValueDecline.at(*why))
        for expr, why in draft.declined.items()
    ]
    plan = Plan(draft.arguments, declined, compiled_in, analysis.risks_hoisting)
    return plan, edits_from(draft.lifted_inputs)


def _declined_exprs(
    analysis: Analysis, values: HostValues
) -> dict[HostExpr, tuple[DeclineReason, EqnPath]]:
    """Returns the expressions whose values are compiled in, each with the reason and the site.

    XLA may compute with what a float is made from, so a declined float has its data compiled in. An
    integer or a truth value is the same however it comes about, and may stay so while its data
    vary.
    """
    found: dict[HostExpr, tuple[DeclineReason, EqnPath]] = {}
    for expr, why in analysis.declined.items():
        for held in [expr] if values[expr].dtype.kind in "biu" else expr.sources:
            if held.datum is None or values.data[held.datum].kind is not DatumKind.HOISTED:
                found.setdefault(held, why)
    return found


class _PlanDraft:
    """A plan in the making: the arguments that are left after what has been declined so far."""

    def __init__(self, analysis: Analysis, values: HostValues) -> None:
        self._analysis, self._values = analysis, values
        self.declined = _declined_exprs(analysis, values)
        self.arguments: list[PlannedArgument] = []
        self.lifted_inputs: dict[tuple[CallPath, OperandIndex], LiftedInput] = {}
        self._numbers: dict[Hashable, int] = {}
        for (path, place), use in analysis.uses.items():
            if self._varies(use.expr):
                aval = _type_for(use.aval, values[use.expr], keeps_weakness=not use.site)
                number = self._number(use.expr, aval)
                self._add_constraints(self.arguments[number], use.expr)
                self.lifted_inputs[path, place] = LiftedInput(place, number, use.is_reciprocal)

    def _varies(self, expr: HostExpr) -> bool:
        """Whether `expr` still varies, given what is compiled in."""
        return expr not in self.declined and not expr.sources <= self.declined.keys()

    def _number(self, expr: HostExpr, aval: ShapedArray, is_hoisted: bool = False) -> int:
        """Returns the number of the argument for `expr`, adding one if none has its value."""
        key = aval, self._values.datum(expr).checksum()
        number = self._numbers.setdefault(key, len(self.arguments))
        if number == len(self.arguments):
            self.arguments.append(PlannedArgument([], aval, ValueConstraints(), is_hoisted))
        if expr not in (argument := self.arguments[number]).exprs:
            argument.exprs.append(expr)
        return number

    def _add_constraints(self, argument: PlannedArgument, expr: HostExpr) -> None:
        constraints = self._analysis.constraints
        argument.constraints.add(constraints.get(expr, ValueConstraints()))
        # A rule names a divisor where it means the factor that takes its place.
        if expr.compute is host.reciprocal and (on_divisor := constraints.get(expr.operands[0])):
            argument.constraints.add(
                dataclasses.replace(on_divisor, operations=set(), limit=math.inf)
            )

    def compiled_in(self) -> frozenset[Hashable]:
        """Returns the merge keys of the constants that an argument could come to equal."""
        shapes = {self._values[argument.exprs[0]].shape for argument in self.arguments}
        shapes |= {() for argument in self.arguments if argument.constraints.is_by_element}
        return frozenset(
            key
            for expr, constraints in self._analysis.constraints.items()
            if not self._varies(expr)
            and (self._values[expr].shape in shapes or constraints.is_by_element)
            for key in _merge_keys(self._values[expr], constraints)
        )

    def replace_sources(self, sources: Sequence[HostExpr], outline: Outline) -> None:
        """Takes the varying data out of the jaxpr, so that its module is the same for all."""
        needed = NONE.union(*[expr.sources for expr in self.declined])
        for expr, datum, found in zip(sources, self._values.data, places_of(outline)):
            if found and expr.sources - needed and found not in self.lifted_inputs:
                aval = _type_for(datum.aval, datum.array, keeps_weakness=True)
                number = self._number(expr, aval, datum.kind is DatumKind.HOISTED)
                self.lifted_inputs[found] = LiftedInput(found[1], number)


def _type_for(
    used: ShapedArray, value: "jax.Array | np.ndarray", keeps_weakness: bool
) -> ShapedArray:
    """Returns the type of the argument for a use of `value`. Weakness matters only to a result."""
    if jaxprs.is_key(used) or value.size != used.size:
        return jaxprs.array_type(value.shape, value.dtype).update(
            weak_type=keeps_weakness and used.weak_type
        )
    return used if keeps_weakness else used.update(weak_type=False)


def _still_equal(argument: PlannedArgument, values: HostValues) -> bool:
    """Whether the values that share an argument are still equal."""
    first, *others = argument.exprs
    return all(values.datum(first).equals(values.datum(other)) for other in others)


def _array(argument: PlannedArgument, values: HostValues) -> "jax.Array | np.ndarray":
    expr = argument.exprs[0]
    return (
        values.datum(expr).array
        if argument.is_hoisted
        else values[expr].reshape(argument.aval.shape)
    )


def _violations(
    arguments: Sequence[PlannedArgument], values: HostValues, compiled_in: Collection[Hashable]
) -> Iterator[tuple[PlannedArgument, DeclineReason]]:
    """Yields the arguments whose present values XLA would treat specially, with the reason."""
    seen: dict[Hashable, PlannedArgument] = {}
    for argument in arguments:
        if argument.constraints != ValueConstraints():
            value = values[argument.exprs[0]]
            if _is_special(value, argument.constraints):
                yield argument, DeclineReason.SPECIAL
            for key in _merge_keys(value, argument.constraints):
                if key in compiled_in or seen.setdefault(key, argument) is not argument:
                    yield argument, DeclineReason.REPEATED


def _is_special(value: np.ndarray, constraints: ValueConstraints) -> bool:
    if value.ndim and constraints.is_by_element:
        has_twins = len(np.unique(abs(value))) < value.size
        if has_twins or any(_is_special(np.asarray(number), constraints) for number in value.flat):
            return True
    if value.ndim:
        return host.is_uniform(value) or host.counts_up(value)
    number = value.item()
    return (
        is_extreme(value[()])
        or abs(number) in constraints.special
        or abs(number) >= constraints.limit
        or (constraints.is_positive and number < 0)
    )


def _merge_keys(value: np.ndarray, constraints: ValueConstraints) -> list[Hashable]:
    """Returns keys of which two uses of constants share one if XLA or LLVM could merge them."""
    whole = (
        zlib.crc32(np.ascontiguousarray(value).view(np.uint8).data)
        if value.ndim
        else abs(value.item())
    )
    parts: list[Hashable] = [(value.shape, whole)]
    parts += [((), abs(n.item())) for n in value.flat] if constraints.is_by_element else []
    return [
        (operation, value.dtype, part) for operation in constraints.operations for part in parts
    ]
