"""Finds the user's names for values that a library or a program holds."""

import numpy as np

from jitonce._programs.content import Content, content_of
from jitonce.observe.diagnosis import changes as all_changes
from jitonce.observe.diagnosis.changes import Cause, Change, ChangeDetail, ValueLocation
from jitonce.observe.diagnosis.frame_variables import FrameVariables
from jitonce.observe.reading.compiled import ObservedCompile
from jitonce.observe.reading.description import Description, ValueKind, describe

DATA_KINDS = (ValueKind.NUMBER, ValueKind.ARRAY)
MAX_SEARCHES = 8  # of the user's frames, for one compile
_JOINS = ("stack", "concatenate")


def in_users_words(change: Change, entry: str, scope: FrameVariables) -> Change:
    """Restates a change in the arguments of a library's internal function in the user's names."""

    def outside(found: Change) -> Change:
        return found._replace(location=found.location._replace(path=None))

    if change.is_rebuilt and change.value and change.value.written_at:
        return change  # It is the user's own function, and its path shows where it was passed.
    name = _variable_behind(change, scope)
    change = outside(change)._replace(inside=tuple(map(outside, change.inside)))
    if change.is_rebuilt:
        change = change._replace(before=f"function inside {entry}")
    return change._replace(location=ValueLocation(name)) if name else change


def with_variable(change: Change, now: ObservedCompile, scope: FrameVariables) -> Change:
    """Adds the variable that the user passed to a library or to `vmap`, where the repair goes."""
    is_outside = now.package is not None or change.detail is ChangeDetail.MAPPED
    if not is_outside or change.location.variable or change.location.is_field:
        return change
    is_sized = change.cause is Cause.SHAPE or not change.shapes  # A shape alone says little.
    name = _variable_behind(change, scope) if is_sized else None
    return change._replace(location=change.location._replace(variable=name))


def _variable_behind(change: Change, scope: FrameVariables) -> str | None:
    if change.shapes and (shape := change.shapes[1]):
        return scope.name_of(lambda v: v.content is not None and v.content.shape == shape, False)
    is_number = change.kind is ValueKind.NUMBER
    return _source_of(change, scope) if is_number else None


def growing_list(
    now: ObservedCompile, earlier: ObservedCompile | None, scope: FrameVariables
) -> Change | None:
    """Blames a list whose length has changed, if `jnp.stack` or the like has joined its items.

    Such an operation gets each item as an operand of its own.
    """
    if now.name not in _JOINS or not (now.signature and earlier and earlier.signature):
        return None
    old, new = (len(list(s.traced())) for s in (earlier.signature, now.signature))
    if old == new:
        return None

    def matches(value: Description) -> bool:
        kinds = {part.kind for part in value.parts.values()}
        has_length = value.shallow_key in (f"list of {new}", f"tuple of {new}")
        return has_length and kinds <= set(DATA_KINDS)

    before, after = (f"list of {count}" for count in (old, new))
    return Change(
        Cause.STRUCTURE, ValueLocation(scope.name_of(matches)), before, after, ChangeDetail.LENGTH
    )


def given_to_library(
    now: ObservedCompile, earlier: ObservedCompile | None, scope: FrameVariables
) -> list[Change]:
    """Finds what differs in the user's own call of a library that converts its arguments."""
    if now.library is None or earlier is None or earlier.library is None:
        return []
    start = ValueLocation(None, library=now.library.package)
    found = all_changes.captured(earlier.library.arguments, now.library.arguments, start)
    data = [change for change in found if change.kind in DATA_KINDS][:MAX_SEARCHES]
    named = [
        c if c.location.library is None and c.location.name else name_hidden_value(c, scope)
        for c in data
    ]
    return unique_by_name(
        [c._replace(location=with_short_path(c.location)) for c in named if c is not None]
    )


def name_constant(
    old: Content, new: Content, rebuilt: list[Change], scope: FrameVariables, library: str | None
) -> Change | None:
    """Returns the change of a program's constant, if the user has a name for it."""
    roots = [(change.value, change.location) for change in rebuilt if change.value is not None]
    if (location := locate_constant(new, roots, scope)) is None:
        return None
    value = (
        Description(new, new, ValueKind.ARRAY, content=new) if new.shape else describe(new.head[0])
    )
    after = f"{new}, with other content" if str(new) == str(old) else str(new)
    return Change(
        Cause.STATIC_VALUE, location._replace(library=library), str(old), after, value=value
    )


def locate_constant(
    array: Content, roots: list[tuple[Description, ValueLocation]], scope: FrameVariables
) -> ValueLocation | None:
    """Finds a constant among what a function captures, or else in the user's frames."""

    def matches(value: Description) -> bool:
        # Any counter may happen to have the value of an integer.
        may_be = value.content is not None or (isinstance(value.number, float) and not array.shape)
        return may_be and content_key(value) == array.value_hash

    for root, start in roots:
        for location, value in all_changes.reached(root, start):
            if location.library is None and location.name and matches(value):
                return location
    is_round = not array.shape and array.head[:1] in ((-1,), (0,), (1,), (2,))  # too common
    name = scope.name_of(matches, is_specific=not is_round)
    return None if name is None else ValueLocation(name)


def name_hidden_value(change: Change, scope: FrameVariables) -> Change | None:
    """Gives a value in a library's closure the user's name for it. None if there is none."""
    name = _source_of(change, scope)
    was, value = change.was, change.value
    if name is None and was and value and was.kind is value.kind is ValueKind.NUMBER:
        name = _source_of(change, scope, sign=-1)  # as in an optimiser
        change = change._replace(before=repr(-was.number), after=repr(-value.number))
    location = change.location._replace(path=name, variable=name)
    return None if name is None else change._replace(location=location)


def named_by_holder(change: Change) -> Change:
    """Marks a value in a library's closure to be reported by the name of what holds it."""
    return change._replace(detail=ChangeDetail.HELD)


def name_float(change: Change | None, scope: FrameVariables) -> Change | None:
    """As `name_hidden_value`, but never for an integer, which any counter may happen to equal."""
    is_fraction = change and change.value and isinstance(change.value.number, float | np.floating)
    return name_hidden_value(change, scope) if change and is_fraction else None


def name_library_numbers(found: list[Change], scope: FrameVariables) -> list[Change]:
    """Names the numbers inside a library's objects, which `jitonce.jit` compares by value."""
    named = [
        (name_float(c, scope) if position < MAX_SEARCHES else None) or named_by_holder(c)
        for position, c in enumerate(c for c in found if c.is_library_number)
    ]
    return [*(change for change in found if not change.is_library_number), *unique_by_name(named)]


def _source_of(change: Change, scope: FrameVariables, sign: int = 1) -> str | None:
    """Finds the user's variable that a changed value came from.

    A float may have been copied. An integer must be the very object, as counters abound.
    """
    if (held := change.value) is None:
        return None

    def matches(value: Description) -> bool:
        is_fraction = isinstance(value.number, float) and not value.number.is_integer()
        is_copy = is_fraction and sign * value.number == held.number
        return value.kind is held.kind and (value.identity == held.identity or is_copy)

    # Small integers are shared, so their identity says little.
    return scope.name_of(matches, is_specific=type(held.number) is not int)


def content_key(value: Description | None) -> object:
    """Returns a key by which a number or an array can be matched with a program's constant."""
    if value is None or value.kind is not ValueKind.NUMBER:
        return value and value.content and value.content.value_hash
    return content_of(value.number).value_hash


def with_short_path(location: ValueLocation) -> ValueLocation:
    return location._replace(path=location.name)


def unique_by_name(found: list[Change]) -> list[Change]:
    by_name: dict[str | None, Change] = {}
    for change in found:
        by_name.setdefault(change.location.name, change)
    return list(by_name.values())
