"""How a program's varying data become arguments, and which later data the same way serves."""

import dataclasses
import math
import zlib
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitonce._compat import jaxprs
from jitonce._programs.data import Checksum, Datum, DatumKind, places_of
from jitonce._programs.exact import host
from jitonce._programs.exact.analysis import Analysis, ValueDecline
from jitonce._programs.exact.context import DeclineReason, Demands, is_extreme
from jitonce._programs.exact.forms import NONE
from jitonce._programs.exact.host import HostExpr, Unfoldable, Values
from jitonce._programs.exact.interpreter import findings_in
from jitonce._programs.exact.scope import EqnPath, JaxprScope, Setting
from jitonce._programs.lifting import CallPath, Edits, LiftedInput, edits_from
from jitonce._programs.outline import OperandIndex, Outline


class Declined(NamedTuple):
    """A value that is compiled in although its data have varied."""

    node: HostExpr
    checksum: Checksum
    refusal: ValueDecline


class Argument(NamedTuple):
    nodes: list[HostExpr]  # whose values were all equal, so that XLA would have merged them
    aval: Any
    demands: Demands
    is_hoisted: bool = False


class Plan(NamedTuple):
    """It holds no array, and serves all data that its `arguments_for` accepts."""

    arguments: Sequence[Argument]
    declined: Sequence[Declined]
    compiled_in: frozenset[Hashable]  # the `_marks` of the other constants
    risks_hoisting: bool  # so it is exact only if XLA moves no more work out of loops than before

    def arguments_for(self, data: Sequence[Datum]) -> list[Any] | None:
        """None if plain JAX would compile these data to other code."""
        values = Values(data)
        try:
            if not all(values.datum(d.node).has(d.checksum) for d in self.declined):
                return None
            if not all(_is_one(argument, values) for argument in self.arguments):
                return None
            if next(_misfits(self.arguments, values, self.compiled_in), None) is not None:
                return None
            return [_array(argument, values) for argument in self.arguments]
        except Unfoldable:
            return None

    def lifts(self) -> bool:
        """Whether it makes any argument that JAX would not."""
        return not all(argument.is_hoisted for argument in self.arguments)


def plan_for(
    jaxpr: Any,
    outline: Outline,
    data: Sequence[Datum],
    groups: Sequence[int | None],
    setting: Setting,
) -> tuple[Plan, Edits]:
    """`groups` has None for a datum that has never varied, and one number for equal data."""
    shared: dict[int | None, HostExpr] = {}
    sources = [HostExpr.of_datum(index, group is not None) for index, group in enumerate(groups)]
    sources = [
        shared.setdefault(g, node) if node.sources else node for g, node in zip(groups, sources)
    ]
    values = Values(data)
    if any(
        node.sources and datum.kind is not DatumKind.HOISTED for node, datum in zip(sources, data)
    ):
        findings = findings_in(JaxprScope(jaxpr, outline, setting), sources, values)
    else:
        findings = Analysis(values)
    while True:  # A value that is declined is one more constant that the others must differ from.
        draft = _Draft(findings, values)
        compiled_in = draft.compiled_in()
        if not (misfits := list(_misfits(draft.arguments, values, compiled_in))):
            break
        for argument, reason in misfits:
            site = next(e.site for e in findings.entries.values() if e.node in argument.nodes)
            findings.decline(frozenset(argument.nodes), reason, site)
    draft.replace_sources(sources, outline)
    declined = [
        Declined(node, values.datum(node).checksum(), ValueDecline.at(*why))
        for node, why in draft.refusals.items()
    ]
    plan = Plan(draft.arguments, declined, compiled_in, findings.risks_hoisting)
    return plan, edits_from(draft.uses)


def _refusals(findings: Analysis, values: Values) -> dict[HostExpr, tuple[DeclineReason, EqnPath]]:
    """The nodes whose values are compiled in.

    XLA may compute with what a float is made from, so that means its data. An integer or a truth
    value is the same however it comes about, and may stay so while its data vary.
    """
    found: dict[HostExpr, tuple[DeclineReason, EqnPath]] = {}
    for node, why in findings.declined.items():
        for held in [node] if values[node].dtype.kind in "biu" else node.sources:
            if held.datum is None or values.data[held.datum].kind is not DatumKind.HOISTED:
                found.setdefault(held, why)
    return found


class _Draft:
    """The arguments that are left after all that has been declined."""

    def __init__(self, findings: Analysis, values: Values) -> None:
        self._findings, self._values = findings, values
        self.refusals = _refusals(findings, values)
        self.arguments: list[Argument] = []
        self.uses: dict[tuple[CallPath, OperandIndex], LiftedInput] = {}
        self._numbers: dict[Hashable, int] = {}
        for (path, place), entry in findings.entries.items():
            if self._is_free(entry.node):
                aval = _type_for(entry.aval, values[entry.node], keeps_weakness=not entry.site)
                number = self._number(entry.node, aval)
                self._add_demands(self.arguments[number], entry.node)
                self.uses[path, place] = LiftedInput(place, number, entry.is_reciprocal)

    def _is_free(self, node: HostExpr) -> bool:
        return node not in self.refusals and not node.sources <= self.refusals.keys()

    def _number(self, node: HostExpr, aval: Any, is_hoisted: bool = False) -> int:
        """Of the argument for `node`, which is made if no other has its value."""
        key = aval, self._values.datum(node).checksum()
        number = self._numbers.setdefault(key, len(self.arguments))
        if number == len(self.arguments):
            self.arguments.append(Argument([], aval, Demands(), is_hoisted))
        if node not in (argument := self.arguments[number]).nodes:
            argument.nodes.append(node)
        return number

    def _add_demands(self, argument: Argument, node: HostExpr) -> None:
        demands = self._findings.demands
        argument.demands.add(demands.get(node, Demands()))
        # A rule names a divisor where it means the factor that takes its place.
        if node.compute is host.reciprocal and (on_divisor := demands.get(node.operands[0])):
            argument.demands.add(dataclasses.replace(on_divisor, operations=set(), limit=math.inf))

    def compiled_in(self) -> frozenset[Hashable]:
        """The marks of the constants that an argument could come to equal."""
        shapes = {self._values[argument.nodes[0]].shape for argument in self.arguments}
        shapes |= {() for argument in self.arguments if argument.demands.is_by_element}
        return frozenset(
            mark
            for node, demands in self._findings.demands.items()
            if not self._is_free(node)
            and (self._values[node].shape in shapes or demands.is_by_element)
            for mark in _marks(self._values[node], demands)
        )

    def replace_sources(self, sources: Sequence[HostExpr], outline: Outline) -> None:
        """Takes the varying data out of the jaxpr, so that its module is the same for all."""
        needed = NONE.union(*[node.sources for node in self.refusals])
        for node, datum, found in zip(sources, self._values.data, places_of(outline)):
            if found and node.sources - needed and found not in self.uses:
                aval = _type_for(datum.aval, datum.array, keeps_weakness=True)
                number = self._number(node, aval, datum.kind is DatumKind.HOISTED)
                self.uses[found] = LiftedInput(found[1], number)


def _type_for(used: Any, value: Any, keeps_weakness: bool) -> Any:
    """Of the argument that serves a use of `value`. A weak type matters only to a result."""
    if jaxprs.is_key(used) or value.size != used.size:
        return jaxprs.array_type(value.shape, value.dtype).update(
            weak_type=keeps_weakness and used.weak_type
        )
    return used if keeps_weakness else used.update(weak_type=False)


def _is_one(argument: Argument, values: Values) -> bool:
    """Whether the values that share an argument are still equal."""
    first, *others = argument.nodes
    return all(values.datum(first).equals(values.datum(other)) for other in others)


def _array(argument: Argument, values: Values) -> Any:
    node = argument.nodes[0]
    return (
        values.datum(node).array
        if argument.is_hoisted
        else values[node].reshape(argument.aval.shape)
    )


def _misfits(
    arguments: Sequence[Argument], values: Values, compiled_in: Collection[Hashable]
) -> Iterator[tuple[Argument, DeclineReason]]:
    """The arguments whose present values XLA would treat in a way of their own."""
    seen: dict[Hashable, Argument] = {}
    for argument in arguments:
        if argument.demands != Demands():
            value = values[argument.nodes[0]]
            if _is_special(value, argument.demands):
                yield argument, DeclineReason.SPECIAL
            for mark in _marks(value, argument.demands):
                if mark in compiled_in or seen.setdefault(mark, argument) is not argument:
                    yield argument, DeclineReason.REPEATED


def _is_special(value: np.ndarray, demands: Demands) -> bool:
    if value.ndim and demands.is_by_element:
        has_twins = len(np.unique(abs(value))) < value.size
        if has_twins or any(_is_special(np.asarray(number), demands) for number in value.flat):
            return True
    if value.ndim:
        return host.is_uniform(value) or host.counts_up(value)
    number = value.item()
    return (
        is_extreme(value[()])
        or abs(number) in demands.special
        or abs(number) >= demands.limit
        or (demands.is_positive and number < 0)
    )


def _marks(value: np.ndarray, demands: Demands) -> list[Hashable]:
    """Two uses of constants that XLA or LLVM could merge have a mark in common."""
    whole = (
        zlib.crc32(np.ascontiguousarray(value).view(np.uint8).data)
        if value.ndim
        else abs(value.item())
    )
    parts: list[Hashable] = [(value.shape, whole)]
    parts += [((), abs(n.item())) for n in value.flat] if demands.is_by_element else []
    return [(operation, value.dtype, part) for operation in demands.operations for part in parts]
