"""Sets the changes between two calls against their programs, and says which to blame."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from jitonce._programs.content import Content
from jitonce._programs.digest import Similarity, as_content, differing
from jitonce.observe.diagnosis import changes as all_changes
from jitonce.observe.diagnosis import comparison, naming, pairs
from jitonce.observe.diagnosis.changes import MAX_CHANGES, Cause, Change, Trail
from jitonce.observe.diagnosis.naming import DATA, SEARCHES, likeness, once_each
from jitonce.observe.diagnosis.scope import FrameVariables
from jitonce.observe.reading.compiled import ObservedCompile
from jitonce.observe.reading.description import Sort
from jitonce.observe.reading.stack import Via

Constants = list[tuple[Content, Content]]

_BESIDE_THE_JAXPR = (Cause.PLACEMENT, Cause.LAYOUT, Cause.OPTIONS)  # They make another program.


class Diagnosis(NamedTuple):
    now: ObservedCompile
    earlier: ObservedCompile | None
    program: Similarity | None
    changes: list[Change]  # at least one, and the first is to blame
    is_rebuilt: bool  # The first is a new object, or lies inside one.
    varying: list[Change]  # what the new object holds, and the old one did not
    structural: Sequence[Change] = ()  # taken out of `varying`: they change a program's structure
    idle: Sequence[Change] = ()  # likewise: they have changed no program so far
    rebuilt: Sequence[Change] = ()  # the static objects that are new
    resized: Sequence[Change] = ()  # arguments for which a kept function would have recompiled too

    @property
    def is_static(self) -> bool:
        """Whether a static value is to blame, in no new object."""
        return self.changes[0].cause is Cause.STATIC_VALUE and not self.is_rebuilt

    @property
    def needs_clearing(self) -> bool:
        """Whether the results would have gone stale, had the caches not been cleared."""
        is_other = self.program in (Similarity.DATA, Similarity.OTHER) or bool(self.varying)
        return self.changes[0].cause is Cause.CACHES_CLEARED and is_other and not self.now.is_eager


def diagnose(
    now: ObservedCompile,
    earlier: ObservedCompile | None,
    found: list[Change],
    scope: FrameVariables,
) -> Diagnosis:
    program = None if earlier is None else now.likeness(earlier)
    found = found or [Change(Cause.UNKNOWN)]
    is_new = found[0].cause is Cause.NEW_FUNCTION
    since = pairs.differences(earlier, now) if is_new and earlier and not now.is_eager else []
    if any(change.cause in _BESIDE_THE_JAXPR for change in (*found, *since)):
        program = Similarity.OTHER
    if now.is_eager:  # The names of an operation's arguments are JAX's.
        change = naming.growing_list(now, earlier, scope) or _of_operation(now, earlier, found[0])
        return Diagnosis(now, earlier, program, [change], False, [])
    if program is Similarity.SAME and now.digest and now.digest.is_opaque:
        is_doubtful = any(c.trail.library is None for change in found for c in change.inside)
        program = None if is_doubtful else program
    constants: Constants = []
    if program is Similarity.DATA and now.digest and earlier and earlier.digest:
        changed = differing(earlier.digest.constants, now.digest.constants)
        constants = [
            (as_content(a), as_content(b)) for a, b in itertools.islice(changed, MAX_CHANGES)
        ]
    if earlier and found[0].cause is Cause.CACHES_CLEARED and program is not Similarity.SAME:
        read = found[0]._replace(inside=pairs.captures(earlier, now))
        varying = _varying([read], constants, [], scope, program)
        blamed = [c._replace(cause=read.cause, trail=naming.short(c.trail)) for c in varying]
        return Diagnosis(now, earlier, program, blamed or found, False, varying)
    if now.is_a_librarys:
        found = [naming.in_users_words(change, now.name, scope) for change in found]
    elif now.package or now.is_transformed:
        first, others = found[:SEARCHES], found[SEARCHES:]
        found = [naming.with_variable(change, now, scope) for change in first] + others
    if now.via is Via.JITONCE:
        found = comparison.in_order(naming.numbers_named(found, scope))
    plain = [change for change in found if not change.is_rebuilt]
    rebuilt = [change for change in found if change.is_rebuilt]
    varying = _varying(rebuilt, constants, plain, scope, program) if rebuilt else []
    # Control flow passes what its body captures beside the program. A `jit` compiles that in.
    may_capture = varying or program is not Similarity.SAME or now.via is Via.CONTROL_FLOW
    if rebuilt and may_capture and not any(change.trail.name for change in varying):
        varying = naming.given_to_library(now, earlier, scope) or varying
    varying, idle = _sorted_by_use(varying, now, rebuilt, program, constants)
    resized = [c for c in since if c.cause is Cause.SHAPE and not now.is_a_librarys]
    options = [change for change in since if change.cause in (Cause.OPTIONS, Cause.LAYOUT)]
    # A list that grows is mostly a log. It is blamed only if nothing else explains the program.
    if (
        program is Similarity.SAME
        or resized
        or options
        or plain
        or not all(c.is_growth for c in varying)
    ):
        varying = [change for change in varying if not change.is_growth]
    idle = [change for change in idle if not change.is_growth]
    if is_new:
        named = [c._replace(cause=Cause.NEW_FUNCTION, trail=naming.short(c.trail)) for c in varying]
        blamed = named if named and program is not Similarity.SAME else []
        blamed = blamed or [_anew(found[0], program, [*varying, *idle])]
        blamed += options
        return Diagnosis(now, earlier, program, blamed, True, varying, idle=idle, resized=resized)
    explains = bool(varying) and program is not Similarity.SAME
    others = varying if explains else [_anew(c, program, [*varying, *idle]) for c in rebuilt]
    blamed = comparison.in_order([*plain, *others]) if others else plain
    is_rebuilt = any(blamed[0] is change for change in others)
    return Diagnosis(now, earlier, program, blamed, is_rebuilt, varying, idle=idle, rebuilt=rebuilt)


def _of_operation(now: ObservedCompile, earlier: ObservedCompile | None, change: Change) -> Change:
    """A static size, as in `jnp.zeros(n)`, is a shape to the user."""
    shapes = [c.result_shape for c in (earlier, now) if c and c.digest]
    if change.cause is Cause.STATIC_VALUE and len(set(shapes)) > 1:
        before, after = (f"a result of shape {list(shape)}" for shape in shapes)
        return Change(Cause.SHAPE, Trail(None), before, after)
    return change._replace(trail=Trail(None))


def _anew(change: Change, program: Similarity | None, varying: list[Change]) -> Change:
    """Says no more of a new object than its program has shown."""
    name, others = change.before, [c.trail.name for c in varying[:3] if c.trail.name]
    if others:
        after = f"a new {name}, with another {', '.join(others)}"
    elif program is Similarity.SAME and not varying:
        after = f"another, equal-looking {name}"
    else:
        after = f"a new {name}" + ", with other constants" * (program is Similarity.DATA)
    return change._replace(after=after)


def _by_relevance(found: list[Change], constants: Constants) -> list[Change]:
    """First the values that are among the changed constants, and alone if they are all of those."""
    wanted = {new.likeness for _, new in constants}
    matching = [change for change in found if wanted and likeness(change.value) in wanted]
    if wanted and wanted == {likeness(change.value) for change in matching}:
        return matching
    return matching + [change for change in found if not any(change is m for m in matching)]


def _varying(
    rebuilt: list[Change],
    constants: Constants,
    plain: list[Change],
    scope: FrameVariables,
    program: Similarity | None,
) -> list[Change]:
    """The user's variables that make new objects differ from the old ones."""
    inside = _by_relevance([c for change in rebuilt for c in change.inside], constants)
    known = [c for c in inside if c.trail.library is None and c.trail.name]
    # A number that reached the program would have changed it. An array may be passed beside it.
    sorts = (Sort.ARRAY,) if program is Similarity.SAME else DATA
    hidden = [c for c in inside if c.trail.library is not None and c.sort in sorts]
    explained = {likeness(change.value) for change in (*known, *plain)} if constants else set()
    unexplained = [pair for pair in constants if pair[1].likeness not in explained]
    if constants and not unexplained:
        return once_each(known)
    library = next((change.trail.library for change in hidden), None)
    holding = {likeness(change.value): change for change in reversed(hidden)}
    found = [
        naming.constant_named(old, new, rebuilt, scope, library)
        or naming.fraction_named(holding.get(new.likeness), scope)
        for old, new in unexplained[:SEARCHES]
    ]
    named = [change for change in found if change is not None]
    if not named and not any(change.sort in DATA for change in known):
        found = [naming.hidden_named(change, scope) for change in hidden[:SEARCHES]]
        named = [change for change in found if change is not None]
        if (
            not named and program is not Similarity.OTHER
        ):  # where a library's counter would be blamed
            named = [naming.held(change) for change in hidden[:1]]
    wanted = {new.likeness for _, new in constants}
    return once_each(named + [c for c in known if not named or likeness(c.value) in wanted])


def _sorted_by_use(
    varying: list[Change],
    now: ObservedCompile,
    rebuilt: list[Change],
    program: Similarity | None,
    constants: Constants,
) -> tuple[list[Change], list[Change]]:
    """Those that may matter, and the idle ones, by the attributes and items that the code names."""
    if not any(change.trail.key for change in varying):
        return varying, []
    roots = [*now.descriptions, *(change.value for change in rebuilt if change.value)]
    parts = (part for root in roots for _, part in all_changes.reached(root, Trail(None)))
    mentioned = {"", *(name for part in parts for name in part.mentions)}
    read = [change for change in varying if change.trail.key in mentioned]
    others = [change for change in varying if change.trail.key not in mentioned]
    if program is Similarity.SAME and now.via is Via.JIT and now.library is None:
        return read, others  # What it had read would have been compiled in.
    if program is Similarity.DATA:  # Code that names one item of a holder names all that it reads.
        holders = {change.trail.holder for change in read if change.trail.key}
        unexplained = {new.likeness for _, new in constants} - {likeness(c.value) for c in read}
        others = [
            c for c in others if c.trail.holder not in holders or likeness(c.value) in unexplained
        ]
    return read + others, []
