"""The repair for a diagnosis, and the scenario that teaches it.

`tests/observe/test_advice.py` applies each one to a program.
"""

import enum
import re
from typing import NamedTuple

from jitonce._compat import backend
from jitonce._programs.digest import Likeness
from jitonce.observe.diagnosis.changes import Cause, Change, Detail, reached
from jitonce.observe.diagnosis.culprit import Diagnosis
from jitonce.observe.diagnosis.description import Sort
from jitonce.observe.stack import Via

_TAKE_ARGS = ("diffrax", "optimistix")
_WRAPPERS = {
    Via.PMAP: "jax.pmap",
    Via.FILTER_JIT: "eqx.filter_jit",
    Via.NNX: "nnx.jit",
    Via.JITONCE: "jitonce.jit",
}
_NOT_REUSED = (Via.PMAP, Via.JITONCE)
_NAMED = 4


class Advice(NamedTuple):
    text: str
    scenario: str | None = None
    is_reusable: bool = False  # `jitonce reuse` would do as well


class Repair(enum.Enum):
    """In a text, `what` stands for the things that differ, and `jit` for the wrapper in use."""

    KEEP_FUNCTION = Advice(
        "The programs are equal, but JAX caches on the function object. Apply {jit} once, outside "
        "the loop, and keep the result.",
        "lambda_in_loop",
        True,
    )
    KEEP_CELL = Advice(
        "The programs are equal, but each run of the cell makes a new function. Define it in a "
        "cell of its own.",
        "lambda_in_loop",
        True,
    )
    PASS_ARGUMENT = Advice(
        "Each new function captures other values. Make {what} an argument of one function under "
        "{jit}, kept outside the loop{as_array}. A closure that is merely kept would go on using "
        "the first value.",
        "lambda_in_loop",
        True,
    )
    KEEP_EACH = Advice(
        "The program really depends on {what}. Keep one function for each value, as with "
        "functools.cache on what builds it. Pass captured arrays as arguments, padded to a few "
        "sizes.",
        "lambda_in_loop",
    )
    JIT_AROUND = Advice(
        "Control flow compiles even outside jit, and caches on its body. Put the code around it in "
        "one jitted function, with {what} among the arguments.",
        "scan_local_body",
        True,
    )
    KEEP_STATIC = Advice(
        "The programs are equal, but {what} compares by identity. Define or build it once, outside "
        "the loop, and pass that same object on every call. A class of your own may have value "
        "equality instead, as a frozen dataclass has.",
        "config_by_identity",
        True,
    )
    TRACE_INSIDE = Advice(
        "{what} holds a trace, as a pullback does, and so is new on each call. Make it inside the "
        "jitted function that uses it.",
        "pullback_argument",
        True,
    )
    PASS_CAPTURE = Advice(
        "A static argument holds other values on each call. Pass {what} as an array argument of "
        "its own, and build the closure or object from it inside the jitted function. An object "
        "that is merely kept would go on using the first value.",
        "learning_rate_sweep",
        True,
    )
    MAKE_LEAF = Advice(
        "A static field holds other values on each call, so it can be neither shared nor frozen. "
        "Store {what} as {leaf}, and use it from there.",
        "reinit_model",
        True,
    )
    PASS_ARGS = Advice(
        "The function captures other values on each call. Define it at module level, and pass "
        "{what} as a JAX array through `args=`.",
        "diffrax_sweep",
        True,
    )
    INJECT = Advice(
        "Each optimiser compiles in its own numbers. Keep one optax.inject_hyperparams(...) "
        "optimiser, and set them in its state's `hyperparams`.",
        "learning_rate_sweep",
        True,
    )
    JIT_MODEL_ARGS = Advice(
        "NumPyro builds its loop anew for each run. Keep one MCMC(..., {mcmc_options}), and pass "
        "{what} to its `run`.",
        "blackjax_new_data",
        True,
    )
    KEEP_OWNER = Advice(
        "The programs are equal, but each {owner} jits a function of its own. Build it once, "
        "outside the loop, and keep it.",
        "lambda_in_loop",
        True,
    )
    AROUND_LIBRARY = Advice(
        "{library} builds a new function on each call. Where it can be traced, call it inside one "
        "jitted function of yours, with {what} among the arguments.",
        "blackjax_new_data",
        True,
    )
    TRACE_IT = Advice(
        "The programs differ only in {what}. Take it out of the static arguments, and pass it as "
        "a traced one.",
        "python_ints",
        True,
    )
    MAKE_ARRAY = Advice(
        "{jit} compiles in Python's numbers. Pass {what} as a JAX array, with jnp.asarray, or with "
        "jitonce.dynamic for a whole pytree.",
        "float_through_filter_jit",
        True,
    )
    LEAVE_OUT = Advice(
        "The programs are equal: {what} does not reach them. Leave it out of the call, and use it "
        "outside the jitted function.",
        "unread_label",
        True,
    )
    FEW_VALUES = Advice(
        "Each value of {what} needs a program of its own. Keep to a few values. If these are "
        "intended, compile them first and then call jitonce.end_warmup()."
    )
    PAD = Advice(
        "Pad {what} to a few lengths with jitonce.pad(x, jitonce.bucket(len(x))), and mask the "
        "padding. If these sizes are intended, call jitonce.end_warmup() after them.",
        "video_lengths",
    )
    ALLOCATE = Advice(
        "{what} comes back longer from each call. Allocate it at its full length, and write into "
        "it with .at[i].set.",
        "growing_cache",
    )
    SETTLE_SHAPE = Advice(
        "{what} comes back with another shape than it went in with. Start it at the shape that "
        "comes back, or mend the broadcasting that changes it."
    )
    SAME_AXES = Advice(
        "{what} has another number of axes. Give it the same axes on every call, as with x[None]."
    )
    BATCH_FIRST = Advice(
        "Under vmap, {what} is shared at first and batched later. Write the loop with "
        "jax.lax.scan, which batches it from the start."
    )
    EAGER = Advice(
        "Outside jit each operation compiles for each new shape. Do ragged work in NumPy, or pad.",
        "eager_new_shapes",
    )
    JIT_OPERATIONS = Advice(
        "Outside jit, JAX compiles this again on each call. Put it in one jitted function, with "
        "what varies among the arguments."
    )
    DTYPE = Advice(
        "Give {what} the same dtype on every call, from the first one on.", "dtype_drift"
    )
    WEAK_TYPE = Advice(
        "A Python number, or an array made from one, is weakly typed. Give {what} a dtype, as in "
        "jnp.asarray(0.0, jnp.float32).",
        "weak_type_flip",
    )
    STRUCTURE = Advice(
        "Keep one pytree structure for {what}: zeros rather than None, and every key present.",
        "state_starts_none",
    )
    CALL_STYLE = Advice(
        "Pass the same arguments in the same way on every call, by position or by keyword.",
        "keyword_or_positional",
    )
    PLACEMENT = Advice(
        "Put {what} where it will end up before the first call, with jax.device_put.",
        "committed_after_restore",
    )
    CONTEXT = Advice("Make every call under the same JAX settings.", "default_device")
    CLEAR_LATER = Advice(
        "jax.clear_caches() drops every compiled program. Call it after the loop, not inside it."
    )
    UNKNOWN = Advice(
        "No difference could be shown. Start watching before the first call, and look for a "
        "function's own clear_cache(). JAX_EXPLAIN_CACHE_MISSES=1 may say more."
    )


_BY_CAUSE = {
    Cause.DTYPE: Repair.DTYPE,
    Cause.WEAK_TYPE: Repair.WEAK_TYPE,
    Cause.STRUCTURE: Repair.STRUCTURE,
    Cause.PLACEMENT: Repair.PLACEMENT,
    Cause.CONTEXT: Repair.CONTEXT,
    Cause.CACHES_CLEARED: Repair.CLEAR_LATER,
    Cause.UNKNOWN: Repair.UNKNOWN,
}


def repair_for(found: Diagnosis) -> Repair:
    first = found.changes[0]
    if found.now.is_eager and first.cause is not Cause.CACHES_CLEARED:
        if first.cause is Cause.NEW_FUNCTION:
            return Repair.JIT_OPERATIONS
        return (
            Repair.EAGER
            if first.cause is Cause.STRUCTURE
            else _BY_CAUSE.get(first.cause, Repair.EAGER)
        )
    if found.is_rebuilt:
        return _for_new_object(found)
    if first.cause is Cause.STATIC_VALUE:
        return _for_static_value(found)
    if first.cause is Cause.SHAPE:
        return _for_shape(found)
    return Repair.CALL_STYLE if first.detail is Detail.CALL_STYLE else _BY_CAUSE[first.cause]


def _for_new_object(found: Diagnosis) -> Repair:
    now, first = found.now, found.changes[0]
    is_equal = found.program is Likeness.SAME and not found.varying
    is_function = first.cause is Cause.NEW_FUNCTION
    if found.program is Likeness.OTHER and found.varying:
        return Repair.KEEP_EACH if is_function else _for_static_value(found)
    if now.library is not None and (is_function or now.package is not None):
        return _for_library(found, is_equal)
    if now.via is Via.CONTROL_FLOW:
        return Repair.JIT_AROUND
    if not is_function and any(map(_holds_a_trace, found.changes)):
        return Repair.TRACE_INSIDE
    if is_equal and not is_function:
        return Repair.KEEP_STATIC
    if is_equal:
        is_rerun = found.earlier is not None and found.earlier.place.file != now.place.file
        return Repair.KEEP_CELL if is_rerun and now.place.is_cell else Repair.KEEP_FUNCTION
    has_rate = any(c.trail.library == "optax" and c.sort is Sort.NUMBER for c in found.varying)
    if has_rate and (now.package == "optax" or not is_function):
        return Repair.INJECT
    if is_function:
        return Repair.PASS_ARGUMENT
    if now.package in _TAKE_ARGS:
        return Repair.PASS_ARGS
    return Repair.MAKE_LEAF if first.trail.is_field else Repair.PASS_CAPTURE


def _holds_a_trace(change: Change) -> bool:
    parts = () if change.value is None else reached(change.value, change.trail)
    return any(part.sort is Sort.JAXPR for _, part in parts)


def _for_library(found: Diagnosis, is_equal: bool) -> Repair:
    library, earlier = found.now.library, found.earlier and found.earlier.library
    assert library is not None
    if library.mcmc_options is not None:
        return Repair.JIT_MODEL_ARGS
    is_new_owner = (
        library.owner and earlier and earlier.owner and earlier.owner() is not library.owner()
    )
    is_jitted = found.now.via is not Via.CONTROL_FLOW  # so the owner may keep it
    return Repair.KEEP_OWNER if is_equal and is_new_owner and is_jitted else Repair.AROUND_LIBRARY


def _for_static_value(found: Diagnosis) -> Repair:
    first, via = found.changes[0], found.now.via
    if found.program is Likeness.SAME:
        return Repair.LEAVE_OUT
    if found.program is Likeness.OTHER or first.sort not in (Sort.NUMBER, Sort.ARRAY):
        return Repair.PAD if len(set(first.shapes)) > 1 else Repair.FEW_VALUES
    if first.trail.is_field and first.trail.variable is None:
        return Repair.MAKE_LEAF
    return Repair.MAKE_ARRAY if via in (Via.FILTER_JIT, Via.JITONCE) else Repair.TRACE_IT


def _for_shape(found: Diagnosis) -> Repair:
    first, earlier = found.changes[0], found.earlier
    if first.detail is Detail.BATCHING:
        return Repair.BATCH_FIRST
    old, new = first.shapes
    before, now = earlier and earlier.digest, found.now.digest
    if before and now and new in before.results and old not in before.results:
        return Repair.SETTLE_SHAPE if new in now.results else Repair.ALLOCATE
    return Repair.PAD if len(old) == len(new) else Repair.SAME_AXES


def advise(found: Diagnosis, may_reuse: bool = True) -> Advice:
    repair, now = repair_for(found), found.now
    is_nnx = now.via is Via.NNX
    text = repair.value.text.format(
        what=_what(found),
        jit=_WRAPPERS.get(now.via or Via.JIT, "jax.jit"),
        as_array=", and pass it as a JAX array" * (now.via is Via.FILTER_JIT),
        leaf="an array in an nnx.Variable" if is_nnx else "a JAX array in a field that is a leaf",
        library=now.library and now.library.entry,
        mcmc_options=now.library and now.library.mcmc_options,
        owner=now.library and now.library.owner_class,
    )
    others = _alternatives(found, repair, may_reuse)
    text += " Keep nnx.jit, which carries the updates." * (is_nnx and repair is Repair.KEEP_STATIC)
    text += f" Or {', or '.join(others)}." * bool(others)
    return repair.value._replace(text=re.sub("^the ", "The ", text))


def _what(found: Diagnosis) -> str:
    cause = found.changes[0].cause
    blamed = [change for change in found.changes if change.cause is cause]
    named = found.varying if found.is_rebuilt and found.varying else blamed
    names = list(dict.fromkeys(f"`{change.trail.name}`" for change in named if change.trail.name))
    return _listed(names) if names else "what varies" if found.is_rebuilt else "the argument"


def _alternatives(found: Diagnosis, repair: Repair, may_reuse: bool) -> list[str]:
    now, others = found.now, []
    if repair is Repair.KEEP_FUNCTION and now.via is Via.JIT:
        others.append("use jitonce.jit")
    if repair is Repair.JIT_AROUND and found.program is Likeness.SAME:
        others.append("use jitonce.scan, while_loop, fori_loop, cond or switch")
    is_shared = found.program in (Likeness.SAME, Likeness.DATA) and now.via not in _NOT_REUSED
    if repair.value.is_reusable and is_shared and may_reuse and backend.can_reuse():
        how = "call jitonce.reuse() first" if now.place.is_cell else "run it under `jitonce reuse`"
        others.append(f"leave the code as it is and {how}")
    return others


def _listed(names: list[str]) -> str:
    if len(names) > _NAMED:
        names = [*names[: _NAMED - 1], f"{len(names) - _NAMED + 1} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if names[1:] else names[0]
