"""Where in a program the interpreter is."""

from typing import Any, NamedTuple

from jitonce._compat import jaxprs
from jitonce._programs.exact.forms import XlaValue
from jitonce._programs.lifting import CallPath
from jitonce._programs.outline import Outline

EqnPath = tuple[Any, ...]  # an equation, after those that it is inside of


class Setting(NamedTuple):
    """Where an equation runs."""

    is_cpu: bool
    is_spread: bool  # over several devices
    small_sizes: frozenset[int] = frozenset()  # of the arrays in loops that XLA compiles whole
    has_hoisted: bool = False  # Arguments have made XLA move work out of a loop.
    loop: Outline | None = None  # the body of the innermost one around it
    is_in_branch: bool = False  # of a `cond`, which XLA makes a select if all in it is cheap


class JaxprScope(NamedTuple):
    """One call of one jaxpr."""

    jaxpr: Any
    outline: Outline
    setting: Setting
    path: CallPath = ()
    offset: int = 0  # of its data
    site: EqnPath = ()
    is_jaxs_own: bool = False  # so its equations may have been traced from any line

    def site_of(self, eqn: Any) -> EqnPath:
        return self.site if self.is_jaxs_own else (*self.site, eqn)

    def bodies(self) -> dict[int, list["JaxprScope"]]:
        """The inner jaxprs of each equation that has any."""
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


class Application(NamedTuple):
    """An equation in one call of its jaxpr. The numbers in its parameters are further operands."""

    scope: JaxprScope
    at: int
    eqn: Any
    operands: list[XlaValue]

    @property
    def site(self) -> EqnPath:
        return self.scope.site_of(self.eqn)
