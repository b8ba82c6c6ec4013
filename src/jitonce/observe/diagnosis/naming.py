"""Finds the user's names for values that a library or a program holds."""

import numpy as np

from jitonce._programs.content import Content, content_of
from jitonce.observe.diagnosis import changes as all_changes
from jitonce.observe.diagnosis.changes import Cause, Change, Detail, Trail
from jitonce.observe.diagnosis.scope import FrameVariables
from jitonce.observe.reading.compiled import ObservedCompile
from jitonce.observe.reading.description import Description, Sort, describe

DATA = (Sort.NUMBER, Sort.ARRAY)
SEARCHES = 8  # in the user's frames, for one compile
_JOINS = ("stack", "concatenate")


def in_users_words(change: Change, entry: str, scope: FrameVariables) -> Change:
    """A change in the arguments of a function that is a library's own business."""

    def outside(found: Change) -> Change:
        return found._replace(trail=found.trail._replace(path=None))

    if change.is_rebuilt and change.value and change.value.written_at:
        return change  # It is the user's own function, and its path shows where it was passed.
    name = _variable_behind(change, scope)
    change = outside(change)._replace(inside=tuple(map(outside, change.inside)))
    if change.is_rebuilt:
        change = change._replace(before=f"function inside {entry}")
    return change._replace(trail=Trail(name)) if name else change


def with_variable(change: Change, now: ObservedCompile, scope: FrameVariables) -> Change:
    """The repair is made in what the user hands to a library, or to `vmap`."""
    is_outside = now.package is not None or change.detail is Detail.MAPPED
    if not is_outside or change.trail.variable or change.trail.is_field:
        return change
    is_sized = change.cause is Cause.SHAPE or not change.shapes  # A shape alone is a weak sign.
    name = _variable_behind(change, scope) if is_sized else None
    return change._replace(trail=change.trail._replace(variable=name))


def _variable_behind(change: Change, scope: FrameVariables) -> str | None:
    if change.shapes and (shape := change.shapes[1]):
        return scope.name_of(lambda v: v.content is not None and v.content.shape == shape, False)
    is_number = change.sort is Sort.NUMBER
    return _source_of(change, scope) if is_number else None


def growing_list(
    now: ObservedCompile, earlier: ObservedCompile | None, scope: FrameVariables
) -> Change | None:
    """An operation, such as `jnp.stack`, gets the items of a list as so many operands."""
    if now.name not in _JOINS or not (now.signature and earlier and earlier.signature):
        return None
    old, new = (len(list(s.traced())) for s in (earlier.signature, now.signature))
    if old == new:
        return None

    def is_it(value: Description) -> bool:
        sorts = {part.sort for part in value.parts.values()}
        return value.look in (f"list of {new}", f"tuple of {new}") and sorts <= set(DATA)

    before, after = (f"list of {count}" for count in (old, new))
    return Change(Cause.STRUCTURE, Trail(scope.name_of(is_it)), before, after, Detail.LENGTH)


def given_to_library(
    now: ObservedCompile, earlier: ObservedCompile | None, scope: FrameVariables
) -> list[Change]:
    """What differs in the user's own call, for a library that has made something else of it."""
    if now.library is None or earlier is None or earlier.library is None:
        return []
    start = Trail(None, library=now.library.package)
    found = all_changes.captured(earlier.library.arguments, now.library.arguments, start)
    data = [change for change in found if change.sort in DATA][:SEARCHES]
    named = [
        c if c.trail.library is None and c.trail.name else hidden_named(c, scope) for c in data
    ]
    return once_each([c._replace(trail=short(c.trail)) for c in named if c is not None])


def constant_named(
    old: Content, new: Content, rebuilt: list[Change], scope: FrameVariables, library: str | None
) -> Change | None:
    """A changed constant of the program, if the user has a name for it."""
    roots = [(change.value, change.trail) for change in rebuilt if change.value is not None]
    if (trail := trail_to(new, roots, scope)) is None:
        return None
    value = Description(new, new, Sort.ARRAY, content=new) if new.shape else describe(new.head[0])
    after = str(new) + ", with other content" * (str(new) == str(old))
    return Change(Cause.STATIC_VALUE, trail._replace(library=library), str(old), after, value=value)


def trail_to(
    array: Content, roots: list[tuple[Description, Trail]], scope: FrameVariables
) -> Trail | None:
    """The user's way to a constant: through what a function captures, or else from their frames."""

    def is_it(value: Description) -> bool:
        # Any counter may happen to have the value of an integer.
        may_be = value.content is not None or (isinstance(value.number, float) and not array.shape)
        return may_be and likeness(value) == array.likeness

    for root, start in roots:
        for trail, value in all_changes.reached(root, start):
            if trail.library is None and trail.name and is_it(value):
                return trail
    is_round = not array.shape and array.head[:1] in ((-1,), (0,), (1,), (2,))  # and so anywhere
    name = scope.name_of(is_it, is_sure=not is_round)
    return None if name is None else Trail(name)


def hidden_named(change: Change, scope: FrameVariables) -> Change | None:
    """A value in a library's closure, if the user has a name for it."""
    name = _source_of(change, scope)
    was, value = change.was, change.value
    if name is None and was and value and was.sort is value.sort is Sort.NUMBER:
        name = _source_of(change, scope, sign=-1)  # as in an optimiser
        change = change._replace(before=repr(-was.number), after=repr(-value.number))
    trail = change.trail._replace(path=name, variable=name)
    return None if name is None else change._replace(trail=trail)


def held(change: Change) -> Change:
    """A value in a library's closure, by the name of what holds it."""
    return change._replace(detail=Detail.HELD)


def fraction_named(change: Change | None, scope: FrameVariables) -> Change | None:
    """As `hidden_named`, but never for an integer, which any counter may happen to equal."""
    is_fraction = change and change.value and isinstance(change.value.number, float | np.floating)
    return hidden_named(change, scope) if change and is_fraction else None


def numbers_named(found: list[Change], scope: FrameVariables) -> list[Change]:
    """For `jitonce.jit`, which compares the numbers inside a library's objects."""
    named = [
        (fraction_named(c, scope) if position < SEARCHES else None) or held(c)
        for position, c in enumerate(c for c in found if c.is_librarys_number)
    ]
    return [*(change for change in found if not change.is_librarys_number), *once_each(named)]


def _source_of(change: Change, scope: FrameVariables, sign: int = 1) -> str | None:
    """A float may have been copied. An integer must be the very object, as counters abound."""
    if (held := change.value) is None:
        return None

    def is_it(value: Description) -> bool:
        is_fraction = isinstance(value.number, float) and not value.number.is_integer()
        is_copy = is_fraction and sign * value.number == held.number
        return value.sort is held.sort and (value.identity == held.identity or is_copy)

    return scope.name_of(is_it, is_sure=type(held.number) is not int)  # Small ones are shared.


def likeness(value: Description | None) -> object:
    if value is None or value.sort is not Sort.NUMBER:
        return value and value.content and value.content.likeness
    return content_of(value.number).likeness


def short(trail: Trail) -> Trail:
    return trail._replace(path=trail.name)


def once_each(found: list[Change]) -> list[Change]:
    by_name: dict[str | None, Change] = {}
    for change in found:
        by_name.setdefault(change.trail.name, change)
    return list(by_name.values())
