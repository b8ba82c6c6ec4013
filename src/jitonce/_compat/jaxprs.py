"""Reads and rewrites jaxprs, across JAX releases."""

import inspect
import os
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

import jax
import numpy as np
from jax._src import config, core
from jax._src.lax import lax

from jitonce._compat.core import JAXPR_TYPES
from jitonce._compat.types import (
    AbstractValue,
    Atom,
    ClosedJaxpr,
    DTypeLike,
    Jaxpr,
    JaxprEqn,
    ShapedArray,
    Var,
)
from jitonce._origin import is_jax_class

try:
    from jax._src.sharding_impls import UNSPECIFIED
except ImportError:  # `jax.jit` has no shardings yet
    UNSPECIFIED = None  # type: ignore[assignment]

# Primitive -> its parameters that are jaxprs, for those that `with_operands` can extend.
BODIES = {
    **dict.fromkeys(("jit", "pjit", "scan", "remat2", "checkpoint"), ("jaxpr",)),
    **dict.fromkeys(("closed_call", "eval_jaxpr", "xla_call"), ("call_jaxpr",)),
    "while": ("cond_jaxpr", "body_jaxpr"),
    "cond": ("branches",),
}
# Primitive -> its parameters that are sizes or follow from them: nested tuples of numbers or types.
SIZED = {
    **dict.fromkeys(("broadcast_in_dim", "iota", "empty", "iota_2x32_shape"), ("shape",)),
    **dict.fromkeys(("random_bits", "random_split", "rng_bit_generator"), ("shape",)),
    **dict.fromkeys(("dynamic_slice", "gather"), ("slice_sizes",)),
    **dict.fromkeys(("pure_callback", "io_callback", "ffi_call"), ("result_avals",)),
    **dict.fromkeys(
        (
            *("reduce_window", "reduce_window_sum", "reduce_window_max", "reduce_window_min"),
            *("select_and_scatter_add", "select_and_gather_add"),
        ),
        ("padding", "window_dimensions", "window_strides"),
    ),
    "conv_general_dilated": ("padding", "feature_group_count", "batch_group_count"),
    "fft": ("fft_lengths",),
    "lu_pivots_to_permutation": ("permutation_size",),
    "pad": ("padding_config",),
    "reshape": ("new_sizes",),
    "scan": ("length", "unroll"),
    "slice": ("start_indices", "limit_indices"),
    "split": ("sizes",),
    "tile": ("reps",),
    "top_k": ("k",),
}
CUSTOM_DERIVATIVES = frozenset({"custom_jvp_call", "custom_vjp_call", "custom_vjp_call_jaxpr"})
CALLBACKS = frozenset({"debug_callback", "pure_callback", "io_callback", "outside_call"})
# The primitives whose functions matter only when the program is transformed.
WITH_RULES = CUSTOM_DERIVATIVES | {"remat2", "checkpoint", "custom_vmap_call"}

_JAX_FOLDER = os.path.join(os.path.dirname(jax.__file__), "")
# The parameters that have an entry for each operand, and the entry that sets nothing.
_PER_OPERAND = {
    **{"in_shardings": UNSPECIFIED, "in_layouts": None, "donated_invars": False},
    **{"linear": False, "prevent_cse": False},
}


def context_of(eqn: JaxprEqn) -> Hashable:
    """The settings that an equation was traced under, and is lowered under."""
    context = getattr(eqn, "ctx", None)
    cls = type(context)
    is_interned = "__weakref__" in getattr(cls, "__slots__", ())
    return context if is_interned or cls.__eq__ is not object.__eq__ else repr(context)


def type_by_value(aval: object) -> Hashable:
    """A key for a type that compares by value, as JAX's own types may not."""
    if type(aval) is core.ShapedArray:
        return aval.shape, aval.dtype, aval.weak_type
    return f"{type(aval).__name__} {aval}"


def is_unspecified(sharding: object) -> bool:
    return sharding is UNSPECIFIED


def is_hoisted(constant: Any) -> bool:
    """Whether JAX itself passes a captured array as an argument, as 0.12 does with large ones."""
    limit = _setting("embedded_constants_max_bytes", None)  # -1 means no limit
    is_on = _setting("use_simplified_jaxpr_constants", limit is not None)  # 0.12.2 has no switch
    return is_on and np.ndim(constant) > 0 and 0 <= (limit or 0) < getattr(constant, "nbytes", 4)


def _setting(name: str, default: object) -> Any:
    return getattr(vars(config).get(name), "value", default)


def array_type(shape: tuple[int, ...], dtype: DTypeLike) -> ShapedArray:
    return core.ShapedArray(shape, np.dtype(dtype))


def is_array_aval(value: object) -> bool:
    return type(value) is core.ShapedArray


def is_token(aval: object) -> bool:
    return type(aval) is core.AbstractToken


def is_key(aval: object) -> bool:
    """Whether this is the type of a random key. Releases before 0.4.14 cannot say."""
    key, dtype = getattr(jax.dtypes, "prng_key", None), getattr(aval, "dtype", None)
    return key is not None and dtype is not None and bool(jax.dtypes.issubdtype(dtype, key))


def key_impl(aval: Any) -> Any:
    """The generator of random keys of this type."""
    return aval.dtype._impl


def variable(aval: AbstractValue) -> Var:
    """A new variable of this type."""
    return (vars(core)["gensym"]() if "gensym" in vars(core) else core.Var)(aval)


def literal(value: object, aval: AbstractValue) -> core.Literal:
    return core.Literal(value, aval)


def unwrapped(value: object) -> Any | None:
    """The array or the dict that JAX has wrapped to make it a hashable parameter."""
    cls = type(value)
    name = {"HashableArray": "val", "HashableDict": "val", "FrozenDict": "_d"}.get(cls.__name__)
    return getattr(value, name) if name and is_jax_class(cls) else None


def constants_of(jaxpr: Jaxpr | ClosedJaxpr) -> Sequence[Any]:
    return getattr(jaxpr, "consts", ())


def evaluate(jaxpr: Jaxpr | ClosedJaxpr, inputs: Sequence[object]) -> list[jax.Array]:
    """Binds the equations of a jaxpr that has no constants.

    A result stays weakly typed even if an input has taken the place of a Python number.
    """
    results = zip(core.eval_jaxpr(opened(jaxpr), (), *inputs), opened(jaxpr).outvars)
    return [
        lax._convert_element_type(result, variable.aval.dtype, weak_type=True)
        if getattr(variable.aval, "weak_type", False) and not getattr(result, "weak_type", True)
        else result
        for result, variable in results
    ]


def typed(array: jax.Array, is_weak: bool) -> jax.Array:
    """`array` with a weak type or a strong one."""
    if getattr(array, "weak_type", False) == is_weak:
        return array
    return lax._convert_element_type(array, array.dtype, weak_type=is_weak)


def as_function(closed: ClosedJaxpr) -> Callable[..., Any]:
    return core.jaxpr_as_fun(closed)


def rewritten(
    jaxpr: Any,
    leading: Sequence[Var],
    eqns: Sequence[JaxprEqn],
    kept: Sequence[tuple[Var, object]] = (),
    results: Sequence[Atom] | None = None,
) -> Any:
    """A jaxpr of the same kind with other equations, and more inputs in front.

    Its constants are the pairs of variable and value in `kept`.
    """
    inner, values = opened(jaxpr), [value for _, value in kept]
    constvars, invars = [variable for variable, _ in kept], [*leading, *inner.invars]
    changes: dict[str, Any] = {"constvars": constvars, "invars": invars, "eqns": list(eqns)}
    if results is not None:
        changes["outvars"] = list(results)
    if inner is jaxpr and kept:
        changes["consts"] = values
    if refers_to_inputs(inner):
        old = [*inner.constvars, *inner.invars]
        changes["effects"] = _renumbered_effects(inner.effects, old, [*constvars, *invars])
    if getattr(info := getattr(inner, "debug_info", None), "arg_names", None) is not None:
        changes["debug_info"] = info._replace(arg_names=("",) * len(leading) + info.arg_names)  # type: ignore[union-attr]
    made = inner.replace(**changes)
    return made if inner is jaxpr else type(jaxpr)(made, values)


def renamed(atoms: Sequence[Atom], names: Mapping[Any, Atom]) -> list[Any]:
    """Replaces each variable that is in `names`. Literals and other variables stay."""
    return [atom if type(atom) is core.Literal else names.get(atom, atom) for atom in atoms]


def _renumbered_effects(effects: Any, old: Sequence[Atom], new: Sequence[Atom]) -> set[Any]:
    """`effects`, with those that name one of the inputs `old` by position renumbered for `new`."""
    return {
        effect.replace(input_index=new.index(old[effect.input_index]))
        if hasattr(effect, "input_index")
        else effect
        for effect in effects
    }


def refers_to_inputs(jaxpr: Jaxpr | ClosedJaxpr | JaxprEqn) -> bool:
    """Whether the jaxpr's effects name its inputs by position."""
    return any(hasattr(effect, "input_index") for effect in jaxpr.effects)


def as_call(eqn: JaxprEqn, body: Jaxpr | ClosedJaxpr, operands: Sequence[Atom]) -> JaxprEqn:
    """An equation that gets the results of `eqn` by calling `body`."""
    params = {"call_jaxpr": body}
    return eqn.replace(primitive=core.closed_call_p, params=params, invars=list(operands))


def as_product(eqn: JaxprEqn) -> JaxprEqn:
    """An equation that multiplies the two operands of `eqn`."""
    has_option = "out_dtype" in inspect.signature(jax.lax.mul).parameters
    return eqn.replace(primitive=jax.lax.mul_p, params={"out_dtype": None} if has_option else {})


def call_of(function: Callable[..., Any], eqn: JaxprEqn, operands: Sequence[Atom]) -> JaxprEqn:
    """An equation that gets the results of `eqn` by calling `function`."""
    with eqn.ctx.manager:
        body = jax.make_jaxpr(function)(*[atom.aval for atom in operands])
    return as_call(eqn, body, operands)


def inlined(call: JaxprEqn) -> list[JaxprEqn]:
    """The equations of a call's body, to stand in its place. A call that holds constants stays."""
    closed = call.params["call_jaxpr"]
    body = opened(closed)
    if body.constvars:
        return [call]
    names, eqns = dict(zip(body.invars, call.invars)), []
    for eqn in body.eqns:
        names.update({old: variable(old.aval) for old in eqn.outvars})
        eqns.append(
            eqn.replace(invars=renamed(eqn.invars, names), outvars=renamed(eqn.outvars, names))
        )
    copy = call.replace(primitive=jax.lax.copy_p, params={}, effects=core.no_effects)
    results = zip(renamed(body.outvars, names), call.outvars)
    return eqns + [copy.replace(invars=[inner], outvars=[outer]) for inner, outer in results]


def for_running(eqn: JaxprEqn) -> JaxprEqn:
    """`eqn` without what matters only to transformations."""
    name, params = eqn.primitive.name, eqn.params
    if name in CUSTOM_DERIVATIVES:
        return as_call(eqn, params.get("call_jaxpr") or params["fun_jaxpr"], eqn.invars)
    if name == "custom_vmap_call":
        return as_call(eqn, params["call"], eqn.invars)
    if name == "custom_linear_solve":
        counts = params["const_lengths"]
        start = counts.matvec + counts.vecmat
        operands = [*eqn.invars[start : start + counts.solve], *eqn.invars[sum(counts) :]]
        return as_call(eqn, params["jaxprs"].solve, operands)
    return eqn


def is_annotated(eqn: JaxprEqn) -> bool:
    """Whether XLA is told where or how to compute an equation."""
    return bool(getattr(eqn.ctx, "compute_type", None) or eqn.ctx.xla_metadata)


def is_idle_transfer(eqn: JaxprEqn) -> bool:
    """Whether it is a `device_put` that names no device, as `jnp.asarray` makes on JAX 0.7."""
    return eqn.primitive.name == "device_put" and all(to is None for to in eqn.params["devices"])


def is_constrained(params: Mapping[str, Any]) -> bool:
    """Whether a call's parameters set the sharding or the layout of an operand or a result."""
    shardings = *params.get("in_shardings", ()), *params.get("out_shardings", ())
    layouts = *params.get("in_layouts", ()), *params.get("out_layouts", ())
    return not all(map(is_unspecified, shardings)) or any(layouts)


def may_hide_constants(call: JaxprEqn) -> bool:
    """Whether XLA may meet a barrier, a constraint or a real call in place of this one."""
    params = call.params
    is_late = getattr(params.get("inline"), "name", None) == "XLA_LATE"
    has_barrier = bool(params.get("differentiated") and params["prevent_cse"])
    return is_constrained(params) or is_late or has_barrier


def is_jaxs_own(jaxpr: Jaxpr | ClosedJaxpr) -> bool:
    """Whether a jaxpr was traced from one of JAX's functions."""
    return _JAX_FOLDER in (opened(jaxpr).debug_info.func_src_info or "")


def scan_inputs(eqn: JaxprEqn) -> tuple[int, int]:
    """How many of a `scan`'s operands are constants, and how many after those are carried."""
    if "ft_in" in eqn.params:
        constants, carried, _ = eqn.params["ft_in"].unpack()
        return len(constants), len(carried)
    return eqn.params["num_consts"], eqn.params["num_carry"]


def has_one_counter(loop: JaxprEqn) -> bool:
    """Whether the test of a `while` reads at most one of the values that its body changes."""
    from jax._src.interpreters import partial_eval

    test, body = (opened(loop.params[name]) for name in ("cond_jaxpr", "body_jaxpr"))
    is_read = partial_eval.dce_jaxpr(test, [True])[1][loop.params["cond_nconsts"] :]
    state = zip(is_read, body.invars[loop.params["body_nconsts"] :], body.outvars)
    return sum(read and after is not before for read, before, after in state) <= 1


def copies_of_body(eqn: JaxprEqn) -> int:
    """How often lowering writes out the body of a `scan`. 1 for any other equation."""
    if eqn.primitive.name != "scan":
        return 1
    length, unroll = eqn.params["length"], eqn.params["unroll"]  # 0 unrolls all
    return min(unroll or length, length) if type(length) is int else 1


def with_operands(eqn: JaxprEqn, name: str, body: object, operands: Sequence[Atom]) -> JaxprEqn:
    """`eqn` with `body` as its parameter `name`, and `operands` for that body's leading inputs."""
    params, count, at = {**eqn.params, name: body}, len(operands), 0
    for option, blank in _PER_OPERAND.items():
        if type(params.get(option)) is tuple:
            params[option] = (blank,) * count + params[option]
    if "ft_in" in params:
        trees = sys.modules[type(params["ft_in"]).__module__]
        constants, *others = params["ft_in"].unpack()
        params["ft_in"] = trees.pack((trees.nones(count + len(constants)), *others))
    if name == "branches":
        at = 1
    elif name == "body_jaxpr":
        at = params["cond_nconsts"]
    for counter in ("num_consts", name.replace("jaxpr", "nconsts")):
        if counter in params and counter != name:
            params[counter] += count
    invars = [*eqn.invars[:at], *operands, *eqn.invars[at:]]
    effects = (
        _renumbered_effects(eqn.effects, eqn.invars, invars)
        if refers_to_inputs(eqn)
        else eqn.effects
    )
    return eqn.replace(params=params, invars=invars, effects=effects)


def opened(jaxpr: Any) -> Any:
    """The `Jaxpr` inside a `ClosedJaxpr`, or a `Jaxpr` itself."""
    return jaxpr if isinstance(jaxpr, JAXPR_TYPES[0]) else jaxpr.jaxpr


def size(jaxpr: Jaxpr | ClosedJaxpr, known: dict[int, int] | None = None) -> int:
    """The number of equations, with those of a nested jaxpr counted wherever it is called."""
    known = {} if known is None else known
    jaxpr = opened(jaxpr)
    if id(jaxpr) not in known:
        nested = [inner for eqn in jaxpr.eqns for inner in inner_jaxprs(eqn)]
        known[id(jaxpr)] = len(jaxpr.eqns) + sum(size(inner, known) for inner in nested)
    return known[id(jaxpr)]


def inner_jaxprs(eqn: JaxprEqn) -> Iterator[Jaxpr | ClosedJaxpr]:
    for param in eqn.params.values():
        for item in param if isinstance(param, (tuple, list)) else (param,):
            if isinstance(item, JAXPR_TYPES):
                yield item


def traceback_of(eqn: JaxprEqn) -> tuple[Sequence[CodeType], Sequence[int]]:
    """The code and the instruction of each frame that an equation came from, innermost first."""
    traceback = eqn.source_info.traceback
    return ((), ()) if traceback is None else traceback.raw_frames()


def derivative_orders(eqns: Sequence[JaxprEqn]) -> list[int]:
    """How many derivatives are nested around each equation, within their own jaxpr.

    Older releases repeat the outer scopes after each transpose, so forward equations set the limit.
    """
    scopes = [[scope.name for scope in eqn.source_info.name_stack.stack] for eqn in eqns]
    deepest = max((s.count("jvp") for s in scopes if "transpose" not in s), default=1)
    return [min(names.count("jvp"), deepest) for names in scopes]


def calls_the_host(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name in CALLBACKS or eqn.primitive.name == "debug_print"


def line_of(code: CodeType, instruction: int) -> int:
    lines = (line for start, end, line in code.co_lines() if start <= instruction < end)
    return next(lines, None) or code.co_firstlineno
