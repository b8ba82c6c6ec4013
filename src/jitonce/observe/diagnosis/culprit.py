"""Sets the changes between two calls against their programs, and names them in the user's words."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from jitonce._programs.content import Content, content_of
from jitonce._programs.digest import Likeness, as_content, differing
from jitonce.observe.diagnosis import changes as all_changes
from jitonce.observe.diagnosis import comparison
from jitonce.observe.diagnosis.changes import MAX_CHANGES, Cause, Change, Detail, Trail
from jitonce.observe.diagnosis.compiled import Compiled
from jitonce.observe.diagnosis.description import Description, Sort, describe
from jitonce.observe.diagnosis.scope import Scope
from jitonce.observe.stack import Via

_DATA = (Sort.NUMBER, Sort.ARRAY)
_SEARCHES = 8  # in the user's frames, for one compile

Pairs = list[tuple[Content, Content]]


class Diagnosis(NamedTuple):
    now: Compiled
    earlier: Compiled | None
    program: Likeness | None
    changes: list[Change]  # at least one, and the first is to blame
    is_rebuilt: bool  # The first is a new object, or lies inside one.
    varying: list[Change]  # what the new object holds, and the old one did not
    structural: Sequence[Change] = ()  # taken out of `varying`: they change a program's structure
    idle: Sequence[Change] = ()  # likewise: they have changed no program so far


def diagnose(
    now: Compiled, earlier: Compiled | None, found: list[Change], scope: Scope
) -> Diagnosis:
    program = None if earlier is None else now.likeness(earlier)
    found = found or [Change(Cause.UNKNOWN)]
    if program is not None and any(change.cause is Cause.PLACEMENT for change in found):
        program = Likeness.OTHER
    if now.is_eager:  # The names of an operation's arguments are JAX's.
        return Diagnosis(now, earlier, program, [found[0]._replace(trail=Trail(None))], False, [])
    if program is Likeness.SAME and now.digest and now.digest.is_opaque:
        is_doubtful = any(c.trail.library is None for change in found for c in change.inside)
        program = None if is_doubtful else program
    pairs: Pairs = []
    if program is Likeness.DATA and now.digest and earlier and earlier.digest:
        constants = differing(earlier.digest.constants, now.digest.constants)
        pairs = [
            (as_content(a), as_content(b)) for a, b in itertools.islice(constants, MAX_CHANGES)
        ]
    if now.is_a_librarys:
        found = [_in_users_words(change, now.name, scope) for change in found]
    elif now.package or now.is_transformed:
        found = [*(_with_variable(c, now, scope) for c in found[:_SEARCHES]), *found[_SEARCHES:]]
    plain = [change for change in found if not change.is_rebuilt]
    rebuilt = [change for change in found if change.is_rebuilt]
    varying = _varying(rebuilt, pairs, plain, scope, program) if rebuilt else []
    if rebuilt and not any(change.trail.name for change in varying):
        varying = _given_to_library(now, earlier, scope) or varying
    roots = [*now.descriptions, *(change.value for change in rebuilt if change.value)]
    varying, unread = _split_by_mention(varying, roots)
    is_compiled_in = now.via is Via.JIT and now.library is None  # what it captures and reads
    idle = unread if is_compiled_in and program is Likeness.SAME else []
    if varying and program in (Likeness.DATA, Likeness.OTHER):
        unexplained = {new.likeness for _, new in pairs} - {_likeness(c.value) for c in varying}
        unread = [change for change in unread if _likeness(change.value) in unexplained]
    varying += [] if idle else unread
    if found[0].cause is Cause.NEW_FUNCTION:
        named = [c._replace(cause=Cause.NEW_FUNCTION, trail=_short(c.trail)) for c in varying]
        blamed = named if named and program is not Likeness.SAME else []
        blamed = blamed or [_anew(found[0], program, [*varying, *idle])]
        return Diagnosis(now, earlier, program, blamed, True, varying, idle=idle)
    explains = bool(varying) and program is not Likeness.SAME
    others = varying if explains else [_anew(c, program, [*varying, *idle]) for c in rebuilt]
    blamed = comparison.in_order([*plain, *others]) if others else plain
    is_rebuilt = any(blamed[0] is change for change in others)
    return Diagnosis(now, earlier, program, blamed, is_rebuilt, varying, idle=idle)


def _short(trail: Trail) -> Trail:
    return trail._replace(path=trail.name)


def _anew(change: Change, program: Likeness | None, varying: list[Change]) -> Change:
    """Says no more of a new object than its program has shown."""
    name, others = change.before, [c.trail.name for c in varying[:3] if c.trail.name]
    if others:
        after = f"a new {name}, with another {', '.join(others)}"
    elif program is Likeness.SAME and not varying:
        after = f"another, equal-looking {name}"
    else:
        after = f"a new {name}" + ", with other constants" * (program is Likeness.DATA)
    return change._replace(after=after)


def _in_users_words(change: Change, entry: str, scope: Scope) -> Change:
    """A change in the arguments of a function that is a library's own business."""

    def outside(found: Change) -> Change:
        return found._replace(trail=found.trail._replace(path=None))

    name = _variable_behind(change, scope)
    change = outside(change)._replace(inside=tuple(map(outside, change.inside)))
    if change.is_rebuilt:
        change = change._replace(before=f"function inside {entry}")
    return change._replace(trail=Trail(name)) if name else change


def _with_variable(change: Change, now: Compiled, scope: Scope) -> Change:
    """The repair is made in what the user hands to a library, or to `vmap`."""
    is_outside = now.package is not None or change.detail is Detail.MAPPED
    if not is_outside or change.trail.variable or change.trail.is_field:
        return change
    is_sized = change.cause is Cause.SHAPE or not change.shapes  # A shape alone is a weak sign.
    name = _variable_behind(change, scope) if is_sized else None
    return change._replace(trail=change.trail._replace(variable=name))


def _variable_behind(change: Change, scope: Scope) -> str | None:
    if change.shapes and (shape := change.shapes[1]):
        return scope.name_of(lambda v: v.content is not None and v.content.shape == shape)
    is_number = change.sort is Sort.NUMBER
    return scope.name_of(functools.partial(_is_source, change)) if is_number else None


def _is_source(change: Change, value: Description, sign: int = 1) -> bool:
    """A float may have been copied. An integer must be the very object, as counters abound."""
    held = change.value
    if held is None or value.sort is not held.sort:
        return False
    is_fraction = isinstance(value.number, float) and not value.number.is_integer()
    return value.identity == held.identity or (is_fraction and sign * value.number == held.number)


def _likeness(value: Description | None) -> object:
    if value is None or value.sort is not Sort.NUMBER:
        return value and value.content and value.content.likeness
    return content_of(value.number).likeness


def _by_relevance(found: list[Change], pairs: Pairs) -> list[Change]:
    """First the values that are among the changed constants, and alone if they are all of those."""
    wanted = {new.likeness for _, new in pairs}
    matching = [change for change in found if wanted and _likeness(change.value) in wanted]
    if wanted and wanted == {_likeness(change.value) for change in matching}:
        return matching
    return matching + [change for change in found if not any(change is m for m in matching)]


def _varying(
    rebuilt: list[Change], pairs: Pairs, plain: list[Change], scope: Scope, program: Likeness | None
) -> list[Change]:
    """The user's variables that make new objects differ from the old ones."""
    inside = _by_relevance([c for change in rebuilt for c in change.inside], pairs)
    known = [c for c in inside if c.trail.library is None and c.trail.name]
    # A number that reached the program would have changed it. An array may be passed beside it.
    sorts = (Sort.ARRAY,) if program is Likeness.SAME else _DATA
    hidden = [c for c in inside if c.trail.library is not None and c.sort in sorts]
    explained = {_likeness(change.value) for change in (*known, *plain)} if pairs else set()
    unexplained = [pair for pair in pairs if pair[1].likeness not in explained]
    if pairs and not unexplained:
        return _once_each(known)
    library = next((change.trail.library for change in hidden), None)
    found = [_constant_named(*pair, rebuilt, scope, library) for pair in unexplained[:_SEARCHES]]
    named = [change for change in found if change is not None]
    if not named and not any(change.sort in _DATA for change in known):
        found = [_hidden_named(change, scope) for change in hidden[:_SEARCHES]]
        named = [change for change in found if change is not None]
        named = named or [
            c._replace(before=f"with {c.before}", after=f"with {c.after}") for c in hidden[:1]
        ]
    wanted = {new.likeness for _, new in pairs}
    return _once_each(named + [c for c in known if not named or _likeness(c.value) in wanted])


def _given_to_library(now: Compiled, earlier: Compiled | None, scope: Scope) -> list[Change]:
    """What differs in the user's own call, for a library that has made something else of it."""
    if now.library is None or earlier is None or earlier.library is None:
        return []
    start = Trail(None, library=now.library.package)
    found = all_changes.captured(earlier.library.arguments, now.library.arguments, start)
    data = [change for change in found if change.sort in _DATA][:_SEARCHES]
    named = [
        c if c.trail.library is None and c.trail.name else _hidden_named(c, scope) for c in data
    ]
    return _once_each([c._replace(trail=_short(c.trail)) for c in named if c is not None])


def _split_by_mention(
    varying: list[Change], roots: list[Description]
) -> tuple[list[Change], list[Change]]:
    """An attribute or an item that the user's code never names is unlikely to matter."""
    if not any(change.trail.key for change in varying):
        return varying, []
    parts = (part for root in roots for _, part in all_changes.reached(root, Trail(None)))
    mentioned = {"", *(name for part in parts for name in part.mentions)}
    return (
        [change for change in varying if change.trail.key in mentioned],
        [change for change in varying if change.trail.key not in mentioned],
    )


def _constant_named(
    old: Content, new: Content, rebuilt: list[Change], scope: Scope, library: str | None
) -> Change | None:
    """A changed constant of the program, if the user has a name for it."""
    roots = [(change.value, change.trail) for change in rebuilt if change.value is not None]
    if (trail := trail_to(new, roots, scope)) is None:
        return None
    value = Description(new, new, Sort.ARRAY, content=new) if new.shape else describe(new.head[0])
    after = str(new) + ", with other content" * (str(new) == str(old))
    return Change(Cause.STATIC_VALUE, trail._replace(library=library), str(old), after, value=value)


def trail_to(array: Content, roots: list[tuple[Description, Trail]], scope: Scope) -> Trail | None:
    """The user's way to a constant: through what a function captures, or else from their frames."""

    def is_it(value: Description) -> bool:
        # Any counter may happen to have the value of an integer.
        may_be = value.content is not None or (isinstance(value.number, float) and not array.shape)
        return may_be and _likeness(value) == array.likeness

    for root, start in roots:
        for trail, value in all_changes.reached(root, start):
            if trail.library is None and trail.name and is_it(value):
                return trail
    is_round = not array.shape and array.head[:1] in ((-1,), (0,), (1,), (2,))  # and so anywhere
    name = scope.name_of(is_it, with_parts=not is_round)
    return None if name is None else Trail(name)


def _hidden_named(change: Change, scope: Scope) -> Change | None:
    """A value in a library's closure, if the user has a name for it."""
    name = scope.name_of(functools.partial(_is_source, change))
    was, value = change.was, change.value
    if name is None and was and value and was.sort is value.sort is Sort.NUMBER:
        name = scope.name_of(functools.partial(_is_source, change, sign=-1))  # as in an optimiser
        change = change._replace(before=repr(-was.number), after=repr(-value.number))
    trail = change.trail._replace(path=name, variable=name)
    return None if name is None else change._replace(trail=trail)


def _once_each(found: list[Change]) -> list[Change]:
    by_name: dict[str | None, Change] = {}
    for change in found:
        by_name.setdefault(change.trail.name, change)
    return list(by_name.values())
