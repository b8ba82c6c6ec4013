"""What a run through a jaxpr finds out about its varying constants."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitonce._compat import jaxprs
from jitonce._programs.exact.context import DeclineReason, Demands, Operation, operation_of
from jitonce._programs.exact.forms import HostExprs, XlaValue
from jitonce._programs.exact.host import HostExpr, Values
from jitonce._programs.exact.scope import Application, EqnPath, JaxprScope
from jitonce._programs.lifting import CallPath
from jitonce._programs.numbers import INDEX
from jitonce._programs.outline import OperandIndex
from jitonce._programs.sites import named

Special = Sequence[float] | None  # as in a `Rule`


class ValueDecline(NamedTuple):
    """Why and where a value is declined. `line` is None if no code of the user's leads there."""

    reason: DeclineReason
    operation: str
    line: str | None

    @classmethod
    def at(cls, reason: DeclineReason, site: EqnPath) -> "ValueDecline":
        return cls(reason, *named(site))


class UnfoldedUse(NamedTuple):
    """A use of a constant that XLA does not fold."""

    node: HostExpr
    aval: Any
    site: EqnPath
    is_reciprocal: bool = False


class Analysis:
    def __init__(self, values: Values) -> None:
        self.entries: dict[
            tuple[CallPath, OperandIndex], UnfoldedUse
        ] = {}  # of the constants that vary
        self.demands: dict[HostExpr, Demands] = {}  # on any constant that XLA looks at
        self.declined: dict[HostExpr, tuple[DeclineReason, EqnPath]] = {}
        self.constant_work: set[CallPath] = (
            set()
        )  # the jaxprs in loops that work on constants alone
        self.risks_hoisting = False  # An argument may make XLA move such work out of its loop.
        self._values = values
        # By label, the numbers that are computed straight from varying ones, and their users.
        self._scalars: dict[int, dict[HostExpr, EqnPath]] = {}
        self._users: dict[int, set[Hashable]] = {}

    def trial(self) -> "Analysis":
        """New findings for the same data, for a run that may be thrown away."""
        return Analysis(self._values)

    def decline(self, nodes: HostExprs, reason: DeclineReason, site: EqnPath) -> None:
        for node in nodes:
            if node.sources:
                self.declined.setdefault(node, (reason, site))

    def demands_on(self, node: HostExpr) -> Demands:
        return self.demands.setdefault(node, Demands())

    def enter(
        self, here: Application, position: int, special: Special, reciprocal: HostExpr | None = None
    ) -> None:
        """Notes that an operand is used as it is, or as its `reciprocal`, if it is a constant."""
        if (node := reciprocal or here.operands[position].node) is not None:
            atoms = here.eqn.invars
            aval = atoms[position].aval if position < len(atoms) else INDEX
            others = sorted(operand.label for operand in here.operands if operand.node is None)
            entry = UnfoldedUse(node, aval, here.site, reciprocal is not None)
            operation = operation_of(here.eqn), *others
            self._note(here.scope, (here.at, position), entry, operation, special)

    def enter_results(
        self, scope: JaxprScope, results: Sequence[XlaValue], special: Special
    ) -> None:
        at = len(scope.outline.eqns)
        self.note_user(results, (scope.path, at))
        for position, (value, atom) in enumerate(zip(results, jaxprs.opened(scope.jaxpr).outvars)):
            if value.node is not None:
                entry = UnfoldedUse(value.node, atom.aval, scope.site)
                self._note(scope, (at, position), entry, ("return",), special)

    def _note(
        self,
        scope: JaxprScope,
        place: OperandIndex,
        entry: UnfoldedUse,
        operation: Operation,
        special: Special,
    ) -> None:
        node, value = entry.node, self._values[entry.node]
        if special is not None:
            self.demands_on(node).operations.add(operation)
            self.demands_on(node).special.update(special)
        if not node.sources:
            return
        self.entries[scope.path, place] = entry
        is_plain = value.dtype.kind in "iu" or value.dtype in (np.float32, np.float64)
        if special is not None and not value.ndim and not is_plain:
            reason = DeclineReason.BRANCH if value.dtype == bool else DeclineReason.TYPE
            self.decline(frozenset([node]), reason, entry.site)
        if scope.setting.is_spread and entry.aval.shape:
            self.decline(frozenset([node]), DeclineReason.DEVICES, entry.site)

    def note_scalar(self, label: int, nodes: HostExprs, site: EqnPath) -> None:
        if nodes:
            self._scalars.setdefault(label, {}).update(dict.fromkeys(nodes, site))

    def note_user(self, operands: Sequence[XlaValue], user: Hashable) -> None:
        """XLA repeats an operation on a number and a constant in each kernel that uses it.

        With an argument for the constant it may not, and LLVM then fuses other products.
        """
        for label in {operand.label for operand in operands} & self._scalars.keys():
            self._users.setdefault(label, set()).add(user)
            if len(self._users[label]) > 1:
                for node, site in self._scalars[label].items():
                    self.decline(frozenset([node]), DeclineReason.FUSED, site)
