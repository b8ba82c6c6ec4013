"""Chooses the repair for a diagnosis, and fits its words to the program."""

import re
from collections.abc import Iterator, Sequence

from jitonce._compat import backend
from jitonce._programs.digest import Likeness
from jitonce.observe.diagnosis.changes import Cause, Change, Detail, Trail, reached
from jitonce.observe.diagnosis.compiled import Compiled
from jitonce.observe.diagnosis.culprit import Diagnosis
from jitonce.observe.diagnosis.description import Sort
from jitonce.observe.diagnosis.repairs import Advice, Repair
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
_TRACES_A_NUMBER = (
    *(Repair.PASS_ARGUMENT, Repair.PASS_CAPTURE, Repair.JIT_AROUND, Repair.MAKE_LEAF),
    *(Repair.TRACE_IT, Repair.MAKE_ARRAY, Repair.PASS_UNCLEARED),
)
_BY_DETAIL = {
    Detail.CALL_STYLE: Repair.CALL_STYLE,
    Detail.LENGTH: Repair.STACK,
    Detail.ABSENT: Repair.FILL_NONE,
    Detail.KEY: Repair.KEY_STYLE,
}
_BY_CAUSE = {
    Cause.DTYPE: Repair.DTYPE,
    Cause.WEAK_TYPE: Repair.WEAK_TYPE,
    Cause.STRUCTURE: Repair.STRUCTURE,
    Cause.PLACEMENT: Repair.PLACEMENT,
    Cause.CONTEXT: Repair.CONTEXT,
    Cause.UNKNOWN: Repair.UNKNOWN,
}


def repair_for(found: Diagnosis) -> Repair:
    first = found.changes[0]
    if first.cause is Cause.CACHES_CLEARED:
        return Repair.PASS_UNCLEARED if found.needs_clearing else Repair.CLEAR_LATER
    if found.now.is_eager:
        return _for_operation(first)
    if found.is_rebuilt:
        return _for_new_object(found)
    if first.cause is Cause.STATIC_VALUE:
        return _for_static_value(found)
    if first.cause is Cause.SHAPE:
        return _for_shape(found)
    return _BY_DETAIL.get(first.detail) or _BY_CAUSE[first.cause]


def _for_operation(first: Change) -> Repair:
    if first.cause is Cause.NEW_FUNCTION:
        return Repair.JIT_OPERATIONS
    if first.cause is Cause.STRUCTURE:
        return Repair.STACK if first.detail is Detail.LENGTH else Repair.EAGER
    return _BY_CAUSE.get(first.cause, Repair.EAGER)


def _for_new_object(found: Diagnosis) -> Repair:
    now, first = found.now, found.changes[0]
    is_equal = found.program is Likeness.SAME and not (found.varying or found.structural)
    is_function = first.cause is Cause.NEW_FUNCTION
    if found.structural and not found.varying:
        return Repair.KEEP_EACH if is_function else Repair.FEW_VALUES
    if now.library is not None and (is_function or now.package is not None):
        return _for_library(found, is_equal)
    if now.via is Via.CONTROL_FLOW:
        return Repair.JIT_AROUND
    if not is_function and any(map(_holds_a_trace, found.changes)):
        return Repair.TRACE_INSIDE
    if is_equal and found.idle:
        return Repair.KEEP_IF_UNREAD
    if is_equal and not is_function:
        return Repair.KEEP_STATIC
    if is_equal:
        is_rerun = found.earlier is not None and found.earlier.place.file != now.place.file
        return Repair.KEEP_CELL if is_rerun and now.place.is_cell else Repair.KEEP_FUNCTION
    has_rate = any(c.trail.library == "optax" and c.sort is Sort.NUMBER for c in found.varying)
    if has_rate and (now.package == "optax" or not is_function):
        return Repair.INJECT
    if is_function:
        is_unexplained = found.program is Likeness.OTHER and not (found.varying or found.resized)
        return Repair.KEEP_EACH if is_unexplained else Repair.PASS_ARGUMENT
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
    if (library.package, library.entry) == ("numpyro", "SVI.run"):
        return Repair.SVI_UPDATE
    is_new_owner = (
        library.owner and earlier and earlier.owner and earlier.owner() is not library.owner()
    )
    is_jitted = found.now.via is not Via.CONTROL_FLOW  # so the owner may keep it
    return Repair.KEEP_OWNER if is_equal and is_new_owner and is_jitted else Repair.AROUND_LIBRARY


def _for_static_value(found: Diagnosis) -> Repair:
    first, via = found.changes[0], found.now.via
    if found.program is Likeness.SAME:
        is_counter = via is Via.NNX and first.trail.is_field and first.sort is Sort.NUMBER
        return Repair.MAKE_LEAF if is_counter else Repair.LEAVE_OUT
    if found.program is Likeness.OTHER or first.sort not in (Sort.NUMBER, Sort.ARRAY):
        is_flag = all(c.was and c.was.sort is c.sort is Sort.FLAG for c in found.changes)
        return Repair.PAD if first.is_resized else Repair.FLAG if is_flag else Repair.FEW_VALUES
    if first.trail.is_field and first.trail.variable is None:
        return Repair.OWN_LAYER if first.detail is Detail.LIBRARYS else Repair.MAKE_LEAF
    if via is Via.JITONCE and first.is_librarys_number:
        return Repair.BUILD_FROM_ARRAY
    return Repair.MAKE_ARRAY if via in (Via.FILTER_JIT, Via.JITONCE) else Repair.TRACE_IT


def _for_shape(found: Diagnosis) -> Repair:
    first, earlier = found.changes[0], found.earlier
    if first.detail is Detail.BATCHING:
        return Repair.BATCH_FIRST
    old, new = first.shapes
    before, now = earlier and earlier.digest, found.now.digest
    may_be_fed_back = before and (old not in before.results or len(new) > len(old))
    if before and now and may_be_fed_back and new in before.results:
        return Repair.SETTLE_SHAPE if new in now.results else Repair.ALLOCATE
    return Repair.PAD if len(old) == len(new) else Repair.SAME_AXES


def advise(found: Diagnosis, may_reuse: bool = True) -> Advice:
    repair, now = repair_for(found), found.now
    is_nnx, wrapper = now.via is Via.NNX, _WRAPPERS.get(now.via or Via.JIT, "jax.jit")
    named = _to_name(found)
    text = repair.value.text.format(
        what=_listed(named) or ("what varies" if found.is_rebuilt else "the argument"),
        all_that_varies=_listed(named, "anything else that varies") or "all that varies",
        compiler=wrapper if now.package in (None, "jitonce") else now.name,
        jit=wrapper,
        arguments="array arguments" if now.via is Via.FILTER_JIT else "arguments",
        kept="jitted function" if found.changes[0].cause is Cause.NEW_FUNCTION else "such object",
        padding=_padding(found.changes[0]),
        leaf="an array in an nnx.Variable" if is_nnx else "a JAX array in a field that is a leaf",
        holder=found.changes[0].trail.library,
        library=now.library and now.library.entry,
        mcmc_options=now.library and now.library.mcmc_options,
        owner=now.library and now.library.owner_class,
    )
    text, others = (
        " ".join([text, *_cautions(found, repair)]),
        _alternatives(found, repair, may_reuse),
    )
    text += f" Or {', or '.join(others)}." * bool(others)
    return repair.value._replace(text=re.sub("^the ", "The ", text))


def _to_name(found: Diagnosis) -> Sequence[Change]:
    held = (found.varying or found.structural or found.idle) if found.is_rebuilt else ()
    return held or [change for change in found.changes if change.cause is found.changes[0].cause]


def _padding(change: Change) -> str:
    axis = next((i for i, (old, new) in enumerate(zip(*change.shapes)) if old != new), 0)
    return f"x, mask = jitonce.pad(x, length, axis={axis})"


def _cautions(found: Diagnosis, repair: Repair) -> Iterator[str]:
    """What the repair alone would leave undone, or break."""
    if found.now.via is Via.NNX and repair is Repair.KEEP_STATIC:
        yield "Keep nnx.jit, which carries the updates."
    if repair is Repair.KEEP_STATIC and found.changes[0].trail.name == "self":
        yield "Where each needs a new `self`, jit a plain function of the fields that it reads."
    if repair is Repair.KEEP_FUNCTION and (names := _listed(_captured_data(found.now))):
        yield f"That freezes {names}: whatever may change later must become an argument."
    is_read = found.is_rebuilt or found.needs_clearing
    if is_read and found.program is Likeness.DATA and not found.varying:
        yield (
            "No variable was found for the constants that differ. Look for what is drawn or read "
            "while tracing, as by np.random or a clock: do that outside, and pass the result."
        )
    holders = [change for change in found.varying if change.detail is Detail.HELD]
    if holders and holders[0].trail.name and repair is Repair.PASS_ARGUMENT:
        yield f"Build `{holders[0].trail.name}` inside that function."
    if repair is Repair.PAD and found.now.package is not None:
        yield "A fit or a sum needs that mask. If each item has its own result, repeat the last."
    if found.varying and (names := _listed(found.structural)):
        yield f"The structure depends on {names} too, so that must be static."
    if names := _listed(_resized(found)):
        yield f"Pad {names} to a few shapes, and mask the padding."
    has_number = any(change.sort is Sort.NUMBER for change in found.varying or found.changes)
    if has_number and repair in _TRACES_A_NUMBER:
        yield "A traced number needs jnp and jnp.where in place of NumPy and `if`."


def _resized(found: Diagnosis) -> list[Change]:
    return [*(change for change in found.varying if change.is_resized), *found.resized]


def _captured_data(now: Compiled) -> list[Change]:
    parts = (pair for root in now.descriptions for pair in reached(root, Trail(None)))
    return [
        Change(Cause.NEW_FUNCTION, trail)
        for trail, part in parts
        if trail.library is None and part.sort in (Sort.NUMBER, Sort.ARRAY)
    ]


def _alternatives(found: Diagnosis, repair: Repair, may_reuse: bool) -> list[str]:
    now, others = found.now, []
    if repair is Repair.KEEP_FUNCTION and now.via is Via.JIT:
        others.append("use jitonce.jit")
    if repair is Repair.JIT_AROUND and found.program is Likeness.SAME:
        others.append("use jitonce.scan, while_loop, fori_loop, cond or switch")
    is_shared = found.program in (Likeness.SAME, Likeness.DATA) and now.via not in _NOT_REUSED
    is_shared &= not (found.structural or _resized(found))
    may_reuse &= backend.can_reuse()
    if repair.value.is_reusable and is_shared and may_reuse:
        unless = ", unless that declines the value" if found.program is Likeness.DATA else ""
        others.append(f"leave the code as it is and {_way_to_reuse(now)}{unless}")
    elif repair in (Repair.PAD, Repair.ALLOCATE) and now.via not in _NOT_REUSED and may_reuse:
        others.append(f"leave the code as it is and {_way_to_reuse(now, pads=True)}")
    return others


def _way_to_reuse(now: Compiled, pads: bool = False) -> str:
    call = f"call jitonce.reuse({'pad=True' * pads}) first"
    return call if now.place.is_cell else f"run it under `jitonce reuse{' --pad' * pads}`"


def _in_words(change: Change) -> str:
    name = f"`{change.trail.name}`"
    return f"what {name} is built from" if change.detail is Detail.HELD else name


def _listed(changes: Sequence[Change], *last: str) -> str:
    names = list(dict.fromkeys(_in_words(change) for change in changes if change.trail.name))
    if len(names) > _NAMED:
        names = [*names[: _NAMED - 1], f"{len(names) - _NAMED + 1} more"]
    names += last if names else ()
    return f"{', '.join(names[:-1])} and {names[-1]}" if names[1:] else "".join(names)
