"""Whose a primitive is, and what it is lowered by."""

import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import jax

from jitonce import _origin
from jitonce._compat import jaxprs

# The parameters of their primitives say all that these do.
_TRUSTED = ("jax._src.", "equinox.")
_RULE_MAKERS = ("jax", "jaxlib", "jax_plugins", "equinox")
# Trusted ones that stand for any code: Equinox's write to a buffer, and JAX's high-level ones.
COMPOSITE = frozenset({"maybe_set", "call_hi_primitive"})


@functools.lru_cache(maxsize=4)
def _namespaces(packages: tuple[str, ...], modules: tuple[str, ...]) -> list[dict[str, Any]]:
    found = (sys.modules.get(name) for name in modules if f"{name}.".startswith(packages))
    return [vars(module) for module in found if module]


@functools.lru_cache(maxsize=2048)
def _is_defined_in(primitive: Any, packages: tuple[str, ...]) -> bool:
    homes = _namespaces(packages, tuple(sys.modules))
    usual = f"{primitive.name.replace('-', '_')}_p"
    return any(home.get(usual) is primitive for home in homes) or any(
        value is primitive for home in homes for value in list(home.values())
    )


def is_trusted(primitive: Any) -> bool:
    """Whether JAX or Equinox defines the primitive."""
    return _is_defined_in(primitive, _TRUSTED)


def is_known(primitive: Any) -> bool:
    """Whether `jit` takes its lowering to keep no state, as the user may have said with `trust`."""
    vouched = [f"{name}." for name, is_vouched in _origin.overrides.items() if is_vouched]
    return is_trusted(primitive) or _is_defined_in(primitive, ("jax.", "lineax.", *vouched))


def has_rules(primitive: Any) -> bool:
    """Whether differentiating it may take more than running it does."""
    name = primitive.name
    is_special = name in jaxprs.WITH_RULES or name in COMPOSITE or name == "custom_linear_solve"
    return is_special or not is_trusted(primitive)


def lowers_purely(primitive: Any) -> bool:
    """Whether its parameters say all that its lowering does. One calls back while it is lowered."""
    return is_trusted(primitive) and primitive.name != "inspect_sharding"


def _tables() -> dict[str | None, dict[Any, Any]]:
    """The lowering rules of each platform, and under None those of all."""
    mlir = vars(sys.modules["jax._src.interpreters.mlir"])
    return {None: mlir["_lowerings"], **mlir["_platform_specific_lowerings"]}


def _traced_by(rule: Any) -> Callable[..., Any] | None:
    """The function of arrays that a rule was made from, if `lower_fun` made it."""
    if getattr(rule, "__qualname__", "") != "lower_fun.<locals>.f_lowered":
        return None
    return rule.__closure__[rule.__code__.co_freevars.index("fun")].cell_contents


def expanded(eqn: Any) -> Any:
    """A call of what the equation is lowered to on every platform, or else the equation itself."""
    found = {name: t[eqn.primitive] for name, t in _tables().items() if eqn.primitive in t}
    function = _traced_by(found[None].rule) if list(found) == [None] else None
    if eqn.primitive.name == "call_hi_primitive":
        function = eqn.primitive.to_lojax
    if function is None or eqn.effects:
        return eqn
    try:
        call = jaxprs.call_of(lambda *operands: function(*operands, **eqn.params), eqn, eqn.invars)
    except Exception:  # It may be dead code, which JAX never lowers.
        return eqn
    body = call.params["call_jaxpr"]
    wanted = [(variable.aval.shape, variable.aval.dtype) for variable in eqn.outvars]
    fits = [(aval.shape, aval.dtype) for aval in body.out_avals] == wanted
    return call if fits and not body.effects else eqn


class RuleState(NamedTuple):
    replacements: int  # goes up whenever a primitive that had a rule gets another
    is_patched: bool  # A trusted primitive is lowered by someone else's code.


class LoweringRules:
    """Follows JAX's tables of rules as a whole, since one rule may lower through any other."""

    def __init__(self) -> None:
        self._seen: dict[str | None, dict[Any, Any]] = {}
        self._replacements = 0
        self._patched: set[str | None] = set()

    def state(self, platform: str) -> RuleState:
        """`platform` is named as in those tables."""
        if (tables := _tables()) != self._seen:
            self._update({name: dict(table) for name, table in tables.items()})
        return RuleState(self._replacements, not self._patched.isdisjoint((None, platform)))

    def _update(self, tables: dict[str | None, dict[Any, Any]]) -> None:
        self._replacements += any(
            tables.get(name, {}).get(primitive) != self._seen.get(name, {}).get(primitive)
            for primitive in set().union(*self._seen.values())
            for name in tables
        )
        self._patched = {
            name
            for name, table in tables.items()
            if any(_is_foreign(entry.rule) and is_trusted(p) for p, entry in table.items())
        }
        self._seen = tables


def _is_foreign(rule: Any) -> bool:
    if isinstance(rule, functools.partial):
        bound = filter(callable, (*rule.args, *rule.keywords.values()))
        return _is_foreign(rule.func) or any(map(_is_users, bound))
    if (function := _traced_by(rule)) is not None:
        return _is_foreign(function)
    home = str(getattr(rule, "__module__", "")).partition(".")[0]
    return home not in _RULE_MAKERS or _is_users(rule)  # It may claim the module of what it wraps.


def _is_users(function: Any) -> bool:
    return type(function) is FunctionType and not _origin.is_installed(function.__globals__)


def rules_of(primitive: Any) -> dict[str | None, Any]:
    """What it is lowered by, on each platform that has a rule of its own and under None."""
    return {name: table[primitive].rule for name, table in _tables().items() if primitive in table}


def basic_primitives() -> list[Any]:
    """Those that any other may be lowered through."""
    homes = vars(jax.lax), vars(jax.lax.linalg)
    return [home[name] for home in homes for name in sorted(home) if name.endswith("_p")]
