"""Where in a program the interpreter is."""

from typing import NamedTuple

from jitonce._compat import jaxprs
from jitonce._compat.types import ClosedJaxpr, Jaxpr, JaxprEqn
from jitonce._programs.exact.forms import XlaValue
from jitonce._programs.lifting import CallPath
from jitonce._programs.outline import Outline

EqnPath = tuple[JaxprEqn, ...]  # the equations around one, outermost first, and then itself


class ExecutionSetting(NamedTuple):
    """The device, the loop and the branch that an equation runs in."""

    is_cpu: bool
    is_spread: bool  # over several devices
    small_sizes: frozenset[int] = frozenset()  # of the arrays in loops that XLA compiles whole
    has_hoisted: bool = False  # Arguments have made XLA move work out of a loop.
    loop: Outline | None = None  # the body of the innermost one around it
    is_in_branch: bool = False  # of a `cond`, which XLA makes a select if all in it is cheap


class JaxprScope(NamedTuple):
    """One call of one jaxpr."""

    jaxpr: Jaxpr | ClosedJaxpr
    outline: Outline
    setting: ExecutionSetting
    path: CallPath = ()
    offset: int = 0  # of its data
    site: EqnPath = ()
    is_jaxs_own: bool = False  # so its equations may have been traced from any line

    def site_of(self, eqn: JaxprEqn) -> EqnPath:
        """Returns the path by which an equation is named to the user."""
        return self.site if self.is_jaxs_own else (*self.site, eqn)

    def bodies(self) -> dict[int, list["JaxprScope"]]:
        """Returns the scopes of the inner jaxprs, by the index of their equation."""
        found: dict[int, list[JaxprScope]] = {}
        offset = self.offset + len(self.outline.constants)
        for number, (at, jaxpr, outline, _) in enumerate(self.outline.inner):
            eqn, path = self.outline.eqns[at], (*self.path, number)
            is_own = self.is_jaxs_own or (eqn.primitive.name == "jit" and jaxprs.is_jaxs_own(jaxpr))
            is_loop = eqn.primitive.name in ("scan", "while")
            setting = self.setting._replace(loop=outline) if is_loop else self.setting
            body = JaxprScope(jaxpr, outline, setting, path, offset, self.site_of(eqn), is_own)
            found.setdefault(at, []).append(body)
            offset += outline.data_count
        return found


class EqnInScope(NamedTuple):
    """An equation in one call of its jaxpr. The numbers in its parameters are further operands."""

    scope: JaxprScope
    at: int
    eqn: JaxprEqn
    operands: list[XlaValue]

    @property
    def site(self) -> EqnPath:
        return self.scope.site_of(self.eqn)
