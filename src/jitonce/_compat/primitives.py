"""Which library defines a primitive, and which rule lowers it."""

import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import jax

from jitonce import _origin
from jitonce._compat import jaxprs
from jitonce._compat.types import JaxprEqn, Primitive

# The packages whose primitives do nothing that their parameters do not show.
_TRUSTED = ("jax._src.", "equinox.")
_RULE_PACKAGES = ("jax", "jaxlib", "jax_plugins", "equinox")
# Trusted primitives that can hold any code: Equinox's buffer write, and JAX's high-level ones.
COMPOSITE = frozenset({"maybe_set", "call_hi_primitive"})


@functools.lru_cache(maxsize=4)
def _namespaces(packages: tuple[str, ...], modules: tuple[str, ...]) -> list[dict[str, object]]:
    found = (sys.modules.get(name) for name in modules if f"{name}.".startswith(packages))
    return [vars(module) for module in found if module]


@functools.lru_cache(maxsize=2048)
def _is_defined_in(primitive: Primitive, packages: tuple[str, ...]) -> bool:
    namespaces = _namespaces(packages, tuple(sys.modules))
    usual = f"{primitive.name.replace('-', '_')}_p"
    return any(namespace.get(usual) is primitive for namespace in namespaces) or any(
        value is primitive for namespace in namespaces for value in list(namespace.values())
    )


def is_trusted(primitive: Primitive) -> bool:
    """Whether JAX or Equinox defines the primitive."""
    return _is_defined_in(primitive, _TRUSTED)


def is_known(primitive: Primitive) -> bool:
    """Whether `jit` assumes that its lowering keeps no state, as the user may say with `trust`."""
    vouched = [f"{name}." for name, is_vouched in _origin.overrides.items() if is_vouched]
    return is_trusted(primitive) or _is_defined_in(primitive, ("jax.", "lineax.", *vouched))


def has_rules(primitive: Primitive) -> bool:
    """Whether differentiating it may take more than running it does."""
    name = primitive.name
    is_special = name in jaxprs.WITH_RULES or name in COMPOSITE or name == "custom_linear_solve"
    return is_special or not is_trusted(primitive)


def lowers_purely(primitive: Primitive) -> bool:
    """Whether its parameters decide all that its lowering does.

    `inspect_sharding` calls back while it is lowered.
    """
    return is_trusted(primitive) and primitive.name != "inspect_sharding"


def _tables() -> dict[str | None, dict[Primitive, Any]]:
    """The lowering rules of each platform, and under None those of all."""
    mlir = vars(sys.modules["jax._src.interpreters.mlir"])
    return {None: mlir["_lowerings"], **mlir["_platform_specific_lowerings"]}


def _traced_by(rule: Any) -> Callable[..., Any] | None:
    """The function of arrays that a rule was made from, if `lower_fun` made it."""
    if getattr(rule, "__qualname__", "") != "lower_fun.<locals>.f_lowered":
        return None
    return rule.__closure__[rule.__code__.co_freevars.index("fun")].cell_contents


def expanded(eqn: Any) -> JaxprEqn:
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
    """Whether JAX's lowering rules have been changed, as far as a cache key needs to know."""

    replacements: int  # goes up whenever a primitive that had a rule gets another
    is_patched: bool  # A trusted primitive is lowered by someone else's code.


class LoweringRules:
    """Detects changes to JAX's tables of lowering rules.

    It follows them as a whole, since one rule may lower through any other.
    """

    def __init__(self) -> None:
        self._seen: dict[str | None, dict[Primitive, Any]] = {}
        self._replacements = 0
        self._patched: set[str | None] = set()

    def state(self, platform: str) -> RuleState:
        """The state of the rules for a platform, which is named as in those tables."""
        if (tables := _tables()) != self._seen:
            self._update({name: dict(table) for name, table in tables.items()})
        return RuleState(self._replacements, not self._patched.isdisjoint((None, platform)))

    def _update(self, tables: dict[str | None, dict[Primitive, Any]]) -> None:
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


def _is_foreign(rule: object) -> bool:
    """Whether a lowering rule runs code from outside JAX and Equinox."""
    if isinstance(rule, functools.partial):
        bound = filter(callable, (*rule.args, *rule.keywords.values()))
        return _is_foreign(rule.func) or any(map(_is_users, bound))
    if (function := _traced_by(rule)) is not None:
        return _is_foreign(function)
    package = str(getattr(rule, "__module__", "")).partition(".")[0]
    # A user's wrapper may claim the module of what it wraps.
    return package not in _RULE_PACKAGES or _is_users(rule)


def _is_users(function: object) -> bool:
    return type(function) is FunctionType and not _origin.is_installed(function.__globals__)


def rules_of(primitive: Primitive) -> dict[str | None, Callable[..., Any]]:
    """A primitive's lowering rule for each platform that has its own, and under None for all."""
    return {name: table[primitive].rule for name, table in _tables().items() if primitive in table}


def basic_primitives() -> list[Primitive]:
    """The primitives of `jax.lax`, through which any other may be lowered."""
    namespaces = vars(jax.lax), vars(jax.lax.linalg)
    return [
        namespace[name]
        for namespace in namespaces
        for name in sorted(namespace)
        if name.endswith("_p")
    ]
