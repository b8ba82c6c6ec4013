"""Checks the changes between two calls against their programs, and says which to blame."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from jitonce._programs.content import Content
from jitonce._programs.digest import Similarity, as_content, differing
from jitonce.observe.diagnosis import changes as all_changes
from jitonce.observe.diagnosis import comparison, naming, pairs
from jitonce.observe.diagnosis.changes import MAX_CHANGES, Cause, Change, ValueLocation
from jitonce.observe.diagnosis.frame_variables import FrameVariables
from jitonce.observe.diagnosis.naming import DATA_KINDS, MAX_SEARCHES, content_key, unique_by_name
from jitonce.observe.reading.compiled import ObservedCompile
from jitonce.observe.reading.description import ValueKind
from jitonce.observe.reading.stack import CallApi

Constants = list[tuple[Content, Content]]

_OUTSIDE_THE_JAXPR = (Cause.PLACEMENT, Cause.LAYOUT, Cause.OPTIONS)  # They make another program.


class Diagnosis(NamedTuple):
    """Why the compile `now` was needed, given the `earlier` one that it repeats."""

    now: ObservedCompile
    earlier: ObservedCompile | None
    program: Similarity | None
    changes: list[Change]  # at least one, and the first is to blame
    is_rebuilt: bool  # The first is a new object, or lies inside one.
    varying: list[Change]  # what the new object holds, and the old one did not
    structural: Sequence[Change] = ()  # taken out of `varying`: they change a program's structure
    unused: Sequence[Change] = ()  # also taken out: they have changed no program so far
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
    program = None if earlier is None else now.similarity(earlier)
    found = found or [Change(Cause.UNKNOWN)]
    is_new = found[0].cause is Cause.NEW_FUNCTION
    since = pairs.differences(earlier, now) if is_new and earlier and not now.is_eager else []
    if any(change.cause in _OUTSIDE_THE_JAXPR for change in (*found, *since)):
        program = Similarity.OTHER
    if now.is_eager:  # The names of an operation's arguments are JAX's.
        change = naming.growing_list(now, earlier, scope) or _operation_change(
            now, earlier, found[0]
        )
        return Diagnosis(now, earlier, program, [change], False, [])
    if program is Similarity.SAME and now.digest and now.digest.is_opaque:
        may_differ = any(c.location.library is None for change in found for c in change.inside)
        program = None if may_differ else program
    constants: Constants = []
    if program is Similarity.DATA and now.digest and earlier and earlier.digest:
        changed = differing(earlier.digest.constants, now.digest.constants)
        constants = [
            (as_content(a), as_content(b)) for a, b in itertools.islice(changed, MAX_CHANGES)
        ]
    if earlier and found[0].cause is Cause.CACHES_CLEARED and program is not Similarity.SAME:
        read = found[0]._replace(inside=pairs.captures(earlier, now))
        varying = _varying([read], constants, [], scope, program)
        blamed = [
            c._replace(cause=read.cause, location=naming.with_short_path(c.location))
            for c in varying
        ]
        return Diagnosis(now, earlier, program, blamed or found, False, varying)
    if now.is_library_internal:
        found = [naming.in_users_words(change, now.name, scope) for change in found]
    elif now.package or now.is_transformed:
        first, others = found[:MAX_SEARCHES], found[MAX_SEARCHES:]
        found = [naming.with_variable(change, now, scope) for change in first] + others
    if now.api is CallApi.JITONCE:
        found = comparison.in_order(naming.name_library_numbers(found, scope))
    plain = [change for change in found if not change.is_rebuilt]
    rebuilt = [change for change in found if change.is_rebuilt]
    varying = _varying(rebuilt, constants, plain, scope, program) if rebuilt else []
    # Control flow passes what its body captures beside the program. A `jit` compiles that in.
    may_capture = varying or program is not Similarity.SAME or now.api is CallApi.CONTROL_FLOW
    if rebuilt and may_capture and not any(change.location.name for change in varying):
        varying = naming.given_to_library(now, earlier, scope) or varying
    varying, unused = _split_by_use(varying, now, rebuilt, program, constants)
    resized = [c for c in since if c.cause is Cause.SHAPE and not now.is_library_internal]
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
    unused = [change for change in unused if not change.is_growth]
    if is_new:
        named = [
            c._replace(cause=Cause.NEW_FUNCTION, location=naming.with_short_path(c.location))
            for c in varying
        ]
        blamed = named if named and program is not Similarity.SAME else []
        blamed = blamed or [_describe_new(found[0], program, [*varying, *unused])]
        blamed += options
        return Diagnosis(
            now, earlier, program, blamed, True, varying, unused=unused, resized=resized
        )
    explains = bool(varying) and program is not Similarity.SAME
    others = (
        varying if explains else [_describe_new(c, program, [*varying, *unused]) for c in rebuilt]
    )
    blamed = comparison.in_order([*plain, *others]) if others else plain
    is_rebuilt = any(blamed[0] is change for change in others)
    return Diagnosis(
        now, earlier, program, blamed, is_rebuilt, varying, unused=unused, rebuilt=rebuilt
    )


def _operation_change(
    now: ObservedCompile, earlier: ObservedCompile | None, change: Change
) -> Change:
    """Rewords a change in an eager operation: a static size, as in `jnp.zeros(n)`, is a shape."""
    shapes = [c.result_shape for c in (earlier, now) if c and c.digest]
    if change.cause is Cause.STATIC_VALUE and len(set(shapes)) > 1:
        before, after = (f"a result of shape {list(shape)}" for shape in shapes)
        return Change(Cause.SHAPE, ValueLocation(None), before, after)
    return change._replace(location=ValueLocation(None))


def _describe_new(change: Change, program: Similarity | None, varying: list[Change]) -> Change:
    """Describes a new object, and claims no more about it than its program has shown."""
    name, others = change.before, [c.location.name for c in varying[:3] if c.location.name]
    if others:
        after = f"a new {name}, with another {', '.join(others)}"
    elif program is Similarity.SAME and not varying:
        after = f"another, equal-looking {name}"
    else:
        after = f"a new {name}" + (", with other constants" if program is Similarity.DATA else "")
    return change._replace(after=after)


def _by_relevance(found: list[Change], constants: Constants) -> list[Change]:
    """Puts first the values that are changed constants, and drops the rest if those cover all."""
    wanted = {new.value_hash for _, new in constants}
    matching = [change for change in found if wanted and content_key(change.value) in wanted]
    if wanted and wanted == {content_key(change.value) for change in matching}:
        return matching
    return matching + [change for change in found if not any(change is m for m in matching)]


def _varying(
    rebuilt: list[Change],
    constants: Constants,
    plain: list[Change],
    scope: FrameVariables,
    program: Similarity | None,
) -> list[Change]:
    """Finds the user's variables that make new objects differ from the old ones."""
    inside = _by_relevance([c for change in rebuilt for c in change.inside], constants)
    known = [c for c in inside if c.location.library is None and c.location.name]
    # A number that reached the program would have changed it. An array may be passed beside it.
    kinds = (ValueKind.ARRAY,) if program is Similarity.SAME else DATA_KINDS
    hidden = [c for c in inside if c.location.library is not None and c.kind in kinds]
    explained = {content_key(change.value) for change in (*known, *plain)} if constants else set()
    unexplained = [pair for pair in constants if pair[1].value_hash not in explained]
    if constants and not unexplained:
        return unique_by_name(known)
    library = next((change.location.library for change in hidden), None)
    holding = {content_key(change.value): change for change in reversed(hidden)}
    found = [
        naming.name_constant(old, new, rebuilt, scope, library)
        or naming.name_float(holding.get(new.value_hash), scope)
        for old, new in unexplained[:MAX_SEARCHES]
    ]
    named = [change for change in found if change is not None]
    if not named and not any(change.kind in DATA_KINDS for change in known):
        found = [naming.name_hidden_value(change, scope) for change in hidden[:MAX_SEARCHES]]
        named = [change for change in found if change is not None]
        # For a program that really differs, this would blame a library's counter.
        if not named and program is not Similarity.OTHER:
            named = [naming.named_by_holder(change) for change in hidden[:1]]
    wanted = {new.value_hash for _, new in constants}
    return unique_by_name(named + [c for c in known if not named or content_key(c.value) in wanted])


def _split_by_use(
    varying: list[Change],
    now: ObservedCompile,
    rebuilt: list[Change],
    program: Similarity | None,
    constants: Constants,
) -> tuple[list[Change], list[Change]]:
    """Splits changes into those that may matter and the unused, by the names in the code."""
    if not any(change.location.key for change in varying):
        return varying, []
    roots = [*now.descriptions, *(change.value for change in rebuilt if change.value)]
    parts = (part for root in roots for _, part in all_changes.reached(root, ValueLocation(None)))
    mentioned = {"", *(name for part in parts for name in part.mentions)}
    read = [change for change in varying if change.location.key in mentioned]
    others = [change for change in varying if change.location.key not in mentioned]
    if program is Similarity.SAME and now.api is CallApi.JIT and now.library is None:
        return read, others  # What it had read would have been compiled in.
    if program is Similarity.DATA:  # Code that names one item of a holder names all that it reads.
        holders = {change.location.holder for change in read if change.location.key}
        unexplained = {new.value_hash for _, new in constants} - {
            content_key(c.value) for c in read
        }
        others = [
            c
            for c in others
            if c.location.holder not in holders or content_key(c.value) in unexplained
        ]
    return read + others, []
