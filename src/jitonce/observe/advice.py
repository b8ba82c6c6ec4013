"""Chooses the repair for a diagnosis, and fits its words to the program."""

import os
from collections.abc import Iterator, Sequence

from jitonce._programs.digest import Similarity
from jitonce._programs.prediction import ReuseOutcome
from jitonce.observe.diagnosis.blame import Diagnosis
from jitonce.observe.diagnosis.changes import Cause, Change, Detail, Trail, reached
from jitonce.observe.places import is_cell
from jitonce.observe.reading.description import Sort
from jitonce.observe.reading.stack import Via
from jitonce.observe.repairs import PAD_UNDER_JITONCE, Advice, Repair

_TAKE_ARGS = ("diffrax", "optimistix")
_WRAPPERS = {
    Via.PMAP: "jax.pmap",
    Via.FILTER_JIT: "eqx.filter_jit",
    Via.NNX: "nnx.jit",
    Via.JITONCE: "jitonce.jit",
}
_NAMED = 4
_TRACES_A_NUMBER = (
    *(Repair.PASS_ARGUMENT, Repair.PASS_CAPTURE, Repair.JIT_AROUND, Repair.MAKE_LEAF),
    *(Repair.TRACE_IT, Repair.MAKE_ARRAY, Repair.PASS_UNCLEARED),
)
_BY_DETAIL = {
    Detail.CALL_STYLE: Repair.CALL_STYLE,
    Detail.LENGTH: Repair.FEW_SIZES,
    Detail.ABSENT: Repair.FILL_NONE,
    Detail.KEY: Repair.KEY_STYLE,
    Detail.CLASS: Repair.KEEP_CLASS,
}
_BY_CAUSE = {
    Cause.DTYPE: Repair.DTYPE,
    Cause.WEAK_TYPE: Repair.WEAK_TYPE,
    Cause.STRUCTURE: Repair.STRUCTURE,
    Cause.PLACEMENT: Repair.PLACEMENT,
    Cause.LAYOUT: Repair.PLACEMENT,
    Cause.CONTEXT: Repair.CONTEXT,
    Cause.OPTIONS: Repair.OPTIONS,
    Cause.UNKNOWN: Repair.UNKNOWN,
}


def repair_for(found: Diagnosis) -> Repair:
    first = found.changes[0]
    if first.cause is Cause.CACHES_CLEARED:
        return Repair.PASS_UNCLEARED if found.needs_clearing else Repair.CLEAR_LATER
    if found.now.is_eager:
        return _for_operation(found)
    if found.is_rebuilt:
        return _for_new_object(found)
    if first.cause is Cause.STATIC_VALUE:
        return _for_static_value(found)
    if first.cause is Cause.SHAPE:
        return _for_shape(found)
    return _BY_DETAIL.get(first.detail) or _BY_CAUSE[first.cause]


def _for_operation(found: Diagnosis) -> Repair:
    first = found.changes[0]
    if first.cause is Cause.NEW_FUNCTION:
        return Repair.JIT_AROUND
    if first.cause is Cause.STRUCTURE:
        return Repair.STACK if first.detail is Detail.LENGTH else Repair.EAGER
    if first.cause is Cause.UNKNOWN and found.program is Similarity.OTHER:
        return Repair.EAGER
    return _BY_CAUSE.get(first.cause, Repair.EAGER)


def _for_new_object(found: Diagnosis) -> Repair:
    now, first = found.now, found.changes[0]
    is_equal = found.program is Similarity.SAME and not (found.varying or found.structural)
    is_function = first.cause is Cause.NEW_FUNCTION
    if now.library is not None and (is_function or now.package is not None):
        return _for_library(found, is_equal)
    if found.structural and not found.varying:
        return Repair.KEEP_EACH if is_function else Repair.FEW_VALUES
    if now.via is Via.CONTROL_FLOW:
        return Repair.JIT_AROUND
    parts = (part for c in found.rebuilt if c.value for _, part in reached(c.value, c.trail))
    if any(part.sort is Sort.JAXPR for part in parts):
        return Repair.TRACE_INSIDE
    if is_equal and not is_function:
        return Repair.KEEP_CALLABLE if _new_callable(found) else Repair.KEEP_STATIC
    if is_equal:
        return Repair.KEEP_FUNCTION
    has_rate = any(c.trail.library == "optax" and c.sort is Sort.NUMBER for c in found.varying)
    if has_rate and (now.package == "optax" or not is_function):
        return Repair.INJECT
    if is_function:
        is_unexplained = found.program is Similarity.OTHER and not (found.varying or found.resized)
        return Repair.KEEP_EACH if is_unexplained else Repair.PASS_ARGUMENT
    if now.package in _TAKE_ARGS:
        return Repair.PASS_ARGS
    return Repair.MAKE_LEAF if first.trail.is_field else Repair.PASS_CAPTURE


def _for_library(found: Diagnosis, is_equal: bool) -> Repair:
    now, earlier = found.now, found.earlier and found.earlier.library
    assert now.library is not None
    if now.library.mcmc_options is not None:
        return Repair.JIT_MODEL_ARGS
    if (now.library.package, now.library.entry) == ("numpyro", "SVI.run"):
        return Repair.SVI_UPDATE
    if now.via is Via.CONTROL_FLOW or now.library.package == "jax":
        return Repair.AROUND_LIBRARY
    if _new_callable(found):
        return Repair.KEEP_CALLABLE if is_equal else Repair.AROUND_LIBRARY
    owners = [owner and owner() for owner in (earlier and earlier.owner, now.library.owner)]
    if is_equal and now.package is None and owners[0] is not owners[1]:
        return Repair.KEEP_OWNER
    return Repair.LIBRARY_REBUILDS


def _for_static_value(found: Diagnosis) -> Repair:
    via, first = found.now.via, (found.varying or found.changes)[0]
    if first.is_resized:
        return _for_sizes(found)
    if found.idle and not (found.varying or found.structural):
        is_counter = via is Via.NNX and first.trail.is_field and first.sort is Sort.NUMBER
        return Repair.MAKE_LEAF if is_counter else Repair.LEAVE_OUT
    if not found.varying or first.sort not in (Sort.NUMBER, Sort.ARRAY):
        is_flag = all(c.was and c.was.sort is c.sort is Sort.FLAG for c in found.changes)
        return Repair.FLAG if is_flag else Repair.FEW_VALUES
    if first.trail.is_field and first.trail.variable is None:
        return Repair.OWN_LAYER if first.detail is Detail.LIBRARYS else Repair.MAKE_LEAF
    if via is Via.JITONCE and first.is_librarys_number:
        return Repair.BUILD_FROM_ARRAY
    if via in (Via.FILTER_JIT, Via.JITONCE):
        return Repair.MAKE_ARRAY
    return Repair.OWN_LAYER if found.now.package else Repair.TRACE_IT


def _for_shape(found: Diagnosis) -> Repair:
    first, earlier = found.changes[0], found.earlier
    if first.detail is Detail.BATCHING:
        return Repair.BATCH_FIRST
    old, new = first.shapes
    before, now = earlier and earlier.digest, found.now.digest
    may_be_fed_back = before and (old not in before.results or len(new) > len(old))
    if before and now and may_be_fed_back and new in before.results & now.results:
        return Repair.SETTLE_SHAPE
    return _for_sizes(found) if len(old) == len(new) else Repair.FEW_SIZES


def _for_sizes(found: Diagnosis) -> Repair:
    """`jitonce.jit` is not always forecast, and declines by itself what it cannot pad."""
    prospect = found.now.prospect
    may_pad = found.now.via is Via.JITONCE and prospect.unpadded is None
    return (
        Repair.PAD if may_pad or prospect.padded is not ReuseOutcome.COMPILES else Repair.FEW_SIZES
    )


def advise(found: Diagnosis) -> Advice:
    repair, now, first = repair_for(found), found.now, found.changes[0]
    named, cure = _to_name(found), _cure(found)
    is_rerun = found.earlier is not None and found.earlier.place.file != now.place.file
    text = repair.value.text.format(
        what=_listed(named) or ("what varies" if found.is_rebuilt else "the input"),
        all_that_varies=_listed(named, "anything else that varies") or "all that varies",
        jit=_WRAPPERS.get(now.via or Via.JIT, "jax.jit"),
        outside="in a cell of its own"
        if is_rerun and is_cell(now.place.file)
        else "outside the loop",
        arguments="array arguments" if now.via is Via.FILTER_JIT else "arguments",
        statics="static_broadcasted_argnums, and make its entry of `in_axes` None"
        if now.via is Via.PMAP
        else "the static arguments, and pass it as a traced one",
        leaf="an array in an nnx.Variable"
        if now.via is Via.NNX
        else "a JAX array in a field that is a leaf",
        function=_new_callable(found) if repair is Repair.KEEP_CALLABLE else None,
        holder=first.trail.library,
        library=now.library,
        helpers=f"{cure} or its authors" if cure else "its authors",
        pad=PAD_UNDER_JITONCE if now.via is Via.JITONCE else f"Use {_command(found, True)}",
        ragged="Keep to a few sizes."
        if now.package or now.is_sampling
        else "Do this work in NumPy.",
        unpadded=f"Padding declines {now.prospect.unpadded}. " if now.prospect.unpadded else "",
    )
    sentences = [text[0].upper() + text[1:] if text.startswith("the ") else text]
    sentences += _cautions(found, repair)
    if cure and repair not in (Repair.PAD, Repair.LIBRARY_REBUILDS):
        sentences.append(f"Or, with no edit, use {cure}.")
    return repair.value._replace(text=" ".join(sentences))


def _cure(found: Diagnosis) -> str | None:
    """The form of `reuse` that would share this program, or the next like it."""
    plain, padded = found.now.prospect[:2]
    needs_padding = plain is ReuseOutcome.COMPILES
    return None if needs_padding and padded is plain else _command(found, needs_padding)


def _command(found: Diagnosis, pads: bool) -> str:
    if is_cell(found.now.place.file):
        return "`jitonce.reuse(pad=True)`" if pads else "`jitonce.reuse()`"
    return "`jitonce reuse --pad`" if pads else "`jitonce reuse`"


def _to_name(found: Diagnosis) -> Sequence[Change]:
    held = (found.varying or found.structural) if found.is_rebuilt or found.is_static else ()
    return held or [change for change in found.changes if change.cause is found.changes[0].cause]


def _cautions(found: Diagnosis, repair: Repair) -> Iterator[str]:
    """What the repair alone would leave undone, or break."""
    if repair is Repair.KEEP_STATIC and found.changes[0].trail.name == "self":
        yield "If each needs a new `self`, jit a plain function of the fields that it reads."
    if repair in (Repair.KEEP_FUNCTION, Repair.KEEP_STATIC, Repair.KEEP_CALLABLE):
        if names := _listed(found.idle):
            yield f"If it ever reads {names}, which differs, that must become an argument."
        elif repair is not Repair.KEEP_STATIC and (names := _listed(_captured_data(found))):
            yield f"That freezes {names}: whatever may change must become an argument."
    is_read = found.is_rebuilt or found.needs_clearing
    if is_read and found.program is Similarity.DATA and not (found.varying or found.now.library):
        yield "No variable explains its constants: look for np.random or a clock in it."
    holders = [change for change in found.varying if change.detail is Detail.HELD]
    if holders and holders[0].trail.name and repair is Repair.PASS_ARGUMENT:
        yield f"Build `{holders[0].trail.name}` inside that function."
    is_in_object = "." in (found.changes[0].trail.name or "") and found.now.via is not Via.NNX
    if repair in (Repair.MAKE_ARRAY, Repair.MAKE_LEAF) and is_in_object:
        yield "In a model that is trained, that would be trained too: pass it beside the model."
    if repair not in _TRACES_A_NUMBER:
        return
    if found.varying and (names := _listed(found.structural)):
        yield f"Keep {names} static, as the structure depends on it."
    if names := _listed([*(c for c in found.varying if c.is_resized), *found.resized]):
        yield f"Each size of {names} will still compile once."
    if any(change.sort is Sort.NUMBER for change in found.varying or found.changes):
        yield "A traced number needs jnp.where in place of `if`."


def _new_callable(found: Diagnosis) -> str | None:
    """The user's function that a library compiles for, if that is all that is new."""
    values = [change.value for change in found.rebuilt]
    if not (found.now.package and values and all(value and value.written_at for value in values)):
        return None
    written = [(value.text, *value.written_at) for value in values if value and value.written_at]
    places = [f"`{name}` ({os.path.basename(file)}:{line})" for name, file, line in written]
    return " and ".join(dict.fromkeys(places))


def _captured_data(found: Diagnosis) -> list[Change]:
    roots = [change.value for change in found.rebuilt if change.value] or found.now.descriptions
    return [
        Change(Cause.NEW_FUNCTION, trail)
        for root in roots
        for trail, part in reached(root, Trail(None))
        if trail.library is None and part.sort in (Sort.NUMBER, Sort.ARRAY)
    ]


def _in_words(change: Change) -> str:
    name = f"`{change.trail.name}`"
    return f"what {name} is built from" if change.detail is Detail.HELD else name


def _listed(changes: Sequence[Change], *last: str) -> str:
    names = list(dict.fromkeys(_in_words(change) for change in changes if change.trail.name))
    if len(names) > _NAMED:
        names = [*names[: _NAMED - 1], f"{len(names) - _NAMED + 1} more"]
    names += last if names else ()
    return f"{', '.join(names[:-1])} and {names[-1]}" if names[1:] else "".join(names)
