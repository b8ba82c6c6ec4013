"""Chooses the repair for a diagnosis, and fills the program's own names into its text."""

import os
from collections.abc import Iterator, Sequence

from jitonce._programs.digest import Similarity
from jitonce._programs.prediction import ReuseOutcome
from jitonce.observe.diagnosis.blame import Diagnosis
from jitonce.observe.diagnosis.changes import Cause, Change, ChangeDetail, ValueLocation, reached
from jitonce.observe.places import is_cell
from jitonce.observe.reading.description import ValueKind
from jitonce.observe.reading.stack import CallApi
from jitonce.observe.repairs import PAD_UNDER_JITONCE, Advice, Repair

_TAKE_ARGS = ("diffrax", "optimistix")
_WRAPPERS = {
    CallApi.PMAP: "jax.pmap",
    CallApi.FILTER_JIT: "eqx.filter_jit",
    CallApi.NNX: "nnx.jit",
    CallApi.JITONCE: "jitonce.jit",
}
_NAMED = 4
_TRACES_A_NUMBER = (
    *(Repair.PASS_ARGUMENT, Repair.PASS_CAPTURE, Repair.JIT_AROUND, Repair.MAKE_LEAF),
    *(Repair.TRACE_IT, Repair.MAKE_ARRAY, Repair.PASS_UNCLEARED),
)
_BY_DETAIL = {
    ChangeDetail.CALL_STYLE: Repair.CALL_STYLE,
    ChangeDetail.LENGTH: Repair.FEW_SIZES,
    ChangeDetail.ABSENT: Repair.FILL_NONE,
    ChangeDetail.KEY: Repair.KEY_STYLE,
    ChangeDetail.CLASS: Repair.KEEP_CLASS,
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


def repair_for(diagnosis: Diagnosis) -> Repair:
    first = diagnosis.changes[0]
    if first.cause is Cause.CACHES_CLEARED:
        return Repair.PASS_UNCLEARED if diagnosis.needs_clearing else Repair.CLEAR_LATER
    if diagnosis.now.is_eager:
        return _for_operation(diagnosis)
    if diagnosis.is_rebuilt:
        return _for_new_object(diagnosis)
    if first.cause is Cause.STATIC_VALUE:
        return _for_static_value(diagnosis)
    if first.cause is Cause.SHAPE:
        return _for_shape(diagnosis)
    return _BY_DETAIL.get(first.detail) or _BY_CAUSE[first.cause]


def _for_operation(diagnosis: Diagnosis) -> Repair:
    first = diagnosis.changes[0]
    if first.cause is Cause.NEW_FUNCTION:
        return Repair.JIT_AROUND
    if first.cause is Cause.STRUCTURE:
        return Repair.STACK if first.detail is ChangeDetail.LENGTH else Repair.EAGER
    if first.cause is Cause.UNKNOWN and diagnosis.program is Similarity.OTHER:
        return Repair.EAGER
    return _BY_CAUSE.get(first.cause, Repair.EAGER)


def _for_new_object(diagnosis: Diagnosis) -> Repair:
    now, first = diagnosis.now, diagnosis.changes[0]
    is_equal = diagnosis.program is Similarity.SAME and not (
        diagnosis.varying or diagnosis.structural
    )
    is_function = first.cause is Cause.NEW_FUNCTION
    if now.library is not None and (is_function or now.package is not None):
        return _for_library(diagnosis, is_equal)
    if diagnosis.structural and not diagnosis.varying:
        return Repair.KEEP_EACH if is_function else Repair.FEW_VALUES
    if now.api is CallApi.CONTROL_FLOW:
        return Repair.JIT_AROUND
    parts = (part for c in diagnosis.rebuilt if c.value for _, part in reached(c.value, c.location))
    if any(part.kind is ValueKind.JAXPR for part in parts):
        return Repair.TRACE_INSIDE
    if is_equal and not is_function:
        return Repair.KEEP_CALLABLE if _new_callable(diagnosis) else Repair.KEEP_STATIC
    if is_equal:
        return Repair.KEEP_FUNCTION
    has_rate = any(
        c.location.library == "optax" and c.kind is ValueKind.NUMBER for c in diagnosis.varying
    )
    if has_rate and (now.package == "optax" or not is_function):
        return Repair.INJECT
    if is_function:
        is_unexplained = diagnosis.program is Similarity.OTHER and not (
            diagnosis.varying or diagnosis.resized
        )
        return Repair.KEEP_EACH if is_unexplained else Repair.PASS_ARGUMENT
    if now.package in _TAKE_ARGS:
        return Repair.PASS_ARGS
    return Repair.MAKE_LEAF if first.location.is_field else Repair.PASS_CAPTURE


def _for_library(diagnosis: Diagnosis, is_equal: bool) -> Repair:
    now, earlier = diagnosis.now, diagnosis.earlier and diagnosis.earlier.library
    assert now.library is not None
    if now.library.mcmc_options is not None:
        return Repair.JIT_MODEL_ARGS
    if (now.library.package, now.library.entry) == ("numpyro", "SVI.run"):
        return Repair.SVI_UPDATE
    if now.api is CallApi.CONTROL_FLOW or now.library.package == "jax":
        return Repair.AROUND_LIBRARY
    if _new_callable(diagnosis):
        return Repair.KEEP_CALLABLE if is_equal else Repair.AROUND_LIBRARY
    owners = [owner and owner() for owner in (earlier and earlier.owner, now.library.owner)]
    if is_equal and now.package is None and owners[0] is not owners[1]:
        return Repair.KEEP_OWNER
    return Repair.LIBRARY_REBUILDS


def _for_static_value(diagnosis: Diagnosis) -> Repair:
    api, first = diagnosis.now.api, (diagnosis.varying or diagnosis.changes)[0]
    if first.is_resized:
        return _for_sizes(diagnosis)
    if diagnosis.unused and not (diagnosis.varying or diagnosis.structural):
        is_counter = (
            api is CallApi.NNX and first.location.is_field and first.kind is ValueKind.NUMBER
        )
        return Repair.MAKE_LEAF if is_counter else Repair.LEAVE_OUT
    if not diagnosis.varying or first.kind not in (ValueKind.NUMBER, ValueKind.ARRAY):
        is_flag = all(c.was and c.was.kind is c.kind is ValueKind.FLAG for c in diagnosis.changes)
        return Repair.FLAG if is_flag else Repair.FEW_VALUES
    if first.location.is_field and first.location.variable is None:
        return Repair.OWN_LAYER if first.detail is ChangeDetail.LIBRARY_FIELD else Repair.MAKE_LEAF
    if api is CallApi.JITONCE and first.is_library_number:
        return Repair.BUILD_FROM_ARRAY
    if api in (CallApi.FILTER_JIT, CallApi.JITONCE):
        return Repair.MAKE_ARRAY
    return Repair.OWN_LAYER if diagnosis.now.package else Repair.TRACE_IT


def _for_shape(diagnosis: Diagnosis) -> Repair:
    first, earlier = diagnosis.changes[0], diagnosis.earlier
    if first.detail is ChangeDetail.BATCHING:
        return Repair.BATCH_FIRST
    old, new = first.shapes
    before, now = earlier and earlier.digest, diagnosis.now.digest
    may_be_fed_back = before and (old not in before.results or len(new) > len(old))
    if before and now and may_be_fed_back and new in before.results & now.results:
        return Repair.SETTLE_SHAPE
    return _for_sizes(diagnosis) if len(old) == len(new) else Repair.FEW_SIZES


def _for_sizes(diagnosis: Diagnosis) -> Repair:
    """Advises padding if it is predicted to help, or may under `jitonce.jit`.

    `jitonce.jit` does not always get a prediction, and declines by itself what it cannot pad.
    """
    prediction = diagnosis.now.prediction
    may_pad = diagnosis.now.api is CallApi.JITONCE and prediction.unpadded is None
    return (
        Repair.PAD
        if may_pad or prediction.padded is not ReuseOutcome.COMPILES
        else Repair.FEW_SIZES
    )


def advise(diagnosis: Diagnosis) -> Advice:
    repair, now, first = repair_for(diagnosis), diagnosis.now, diagnosis.changes[0]
    named, reuse_command = _changes_to_name(diagnosis), _reuse_command(diagnosis)
    is_rerun = diagnosis.earlier is not None and diagnosis.earlier.place.file != now.place.file
    text = repair.value.text.format(
        what=_listed(named) or ("what varies" if diagnosis.is_rebuilt else "the input"),
        all_that_varies=_listed(named, "anything else that varies") or "all that varies",
        jit=_WRAPPERS.get(now.api or CallApi.JIT, "jax.jit"),
        outside="in a cell of its own"
        if is_rerun and is_cell(now.place.file)
        else "outside the loop",
        arguments="array arguments" if now.api is CallApi.FILTER_JIT else "arguments",
        statics="static_broadcasted_argnums, and make its entry of `in_axes` None"
        if now.api is CallApi.PMAP
        else "the static arguments, and pass it as a traced one",
        leaf="an array in an nnx.Variable"
        if now.api is CallApi.NNX
        else "a JAX array in a field that is a leaf",
        function=_new_callable(diagnosis) if repair is Repair.KEEP_CALLABLE else None,
        holder=first.location.library,
        library=now.library,
        helpers=f"{reuse_command} or its authors" if reuse_command else "its authors",
        pad=PAD_UNDER_JITONCE if now.api is CallApi.JITONCE else f"Use {_command(diagnosis, True)}",
        ragged="Keep to a few sizes."
        if now.package or now.is_sampling
        else "Do this work in NumPy.",
        unpadded=f"Padding declines {now.prediction.unpadded}. " if now.prediction.unpadded else "",
    )
    sentences = [text[0].upper() + text[1:] if text.startswith("the ") else text]
    sentences += _cautions(diagnosis, repair)
    if reuse_command and repair not in (Repair.PAD, Repair.LIBRARY_REBUILDS):
        sentences.append(f"Or, with no edit, use {reuse_command}.")
    return repair.value._replace(text=" ".join(sentences))


def _reuse_command(diagnosis: Diagnosis) -> str | None:
    """Returns the `reuse` command that would share this program, or the next like it."""
    plain, padded = diagnosis.now.prediction[:2]
    needs_padding = plain is ReuseOutcome.COMPILES
    return None if needs_padding and padded is plain else _command(diagnosis, needs_padding)


def _command(diagnosis: Diagnosis, pads: bool) -> str:
    if is_cell(diagnosis.now.place.file):
        return "`jitonce.reuse(pad=True)`" if pads else "`jitonce.reuse()`"
    return "`jitonce reuse --pad`" if pads else "`jitonce reuse`"


def _changes_to_name(diagnosis: Diagnosis) -> Sequence[Change]:
    """Selects the changes that the advice mentions by name."""
    held = (
        (diagnosis.varying or diagnosis.structural)
        if diagnosis.is_rebuilt or diagnosis.is_static
        else ()
    )
    return held or [
        change for change in diagnosis.changes if change.cause is diagnosis.changes[0].cause
    ]


def _cautions(diagnosis: Diagnosis, repair: Repair) -> Iterator[str]:
    """Yields a sentence for each thing that the repair alone would leave undone, or break."""
    if repair is Repair.KEEP_STATIC and diagnosis.changes[0].location.name == "self":
        yield "If each needs a new `self`, jit a plain function of the fields that it reads."
    if repair in (Repair.KEEP_FUNCTION, Repair.KEEP_STATIC, Repair.KEEP_CALLABLE):
        if names := _listed(diagnosis.unused):
            yield f"If it ever reads {names}, which differs, that must become an argument."
        elif repair is not Repair.KEEP_STATIC and (names := _listed(_captured_data(diagnosis))):
            yield f"That freezes {names}: whatever may change must become an argument."
    is_read = diagnosis.is_rebuilt or diagnosis.needs_clearing
    if (
        is_read
        and diagnosis.program is Similarity.DATA
        and not (diagnosis.varying or diagnosis.now.library)
    ):
        yield "No variable explains its constants: look for np.random or a clock in it."
    holders = [change for change in diagnosis.varying if change.detail is ChangeDetail.HELD]
    if holders and holders[0].location.name and repair is Repair.PASS_ARGUMENT:
        yield f"Build `{holders[0].location.name}` inside that function."
    is_in_object = (
        "." in (diagnosis.changes[0].location.name or "") and diagnosis.now.api is not CallApi.NNX
    )
    if repair in (Repair.MAKE_ARRAY, Repair.MAKE_LEAF) and is_in_object:
        yield "In a model that is trained, that would be trained too: pass it beside the model."
    if repair not in _TRACES_A_NUMBER:
        return
    if diagnosis.varying and (names := _listed(diagnosis.structural)):
        yield f"Keep {names} static, as the structure depends on it."
    if names := _listed([*(c for c in diagnosis.varying if c.is_resized), *diagnosis.resized]):
        yield f"Each size of {names} will still compile once."
    if any(change.kind is ValueKind.NUMBER for change in diagnosis.varying or diagnosis.changes):
        yield "A traced number needs jnp.where in place of `if`."


def _new_callable(diagnosis: Diagnosis) -> str | None:
    """Names the user's function that a library compiles for, if nothing else is new."""
    values = [change.value for change in diagnosis.rebuilt]
    if not (
        diagnosis.now.package and values and all(value and value.written_at for value in values)
    ):
        return None
    written = [(value.text, *value.written_at) for value in values if value and value.written_at]
    places = [f"`{name}` ({os.path.basename(file)}:{line})" for name, file, line in written]
    return " and ".join(dict.fromkeys(places))


def _captured_data(diagnosis: Diagnosis) -> list[Change]:
    """Lists the numbers and arrays that the function captures, which keeping it would freeze."""
    roots = [
        change.value for change in diagnosis.rebuilt if change.value
    ] or diagnosis.now.descriptions
    return [
        Change(Cause.NEW_FUNCTION, location)
        for root in roots
        for location, part in reached(root, ValueLocation(None))
        if location.library is None and part.kind in (ValueKind.NUMBER, ValueKind.ARRAY)
    ]


def _in_words(change: Change) -> str:
    name = f"`{change.location.name}`"
    return f"what {name} is built from" if change.detail is ChangeDetail.HELD else name


def _listed(changes: Sequence[Change], *last: str) -> str:
    names = list(dict.fromkeys(_in_words(change) for change in changes if change.location.name))
    if len(names) > _NAMED:
        names = [*names[: _NAMED - 1], f"{len(names) - _NAMED + 1} more"]
    names += last if names else ()
    return f"{', '.join(names[:-1])} and {names[-1]}" if names[1:] else "".join(names)
