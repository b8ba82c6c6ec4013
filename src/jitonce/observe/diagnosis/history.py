"""Finds the earlier compile that one repeats.

A recompile is a further compile of code that has compiled before: from any line, or for an eager
operation from the same place. Such compiles are a *family*, one for each stack of transformations.
"""

import contextlib
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from jitonce._compat import core, frames
from jitonce._programs.digest import Similarity
from jitonce.observe.diagnosis import comparison, pairs
from jitonce.observe.diagnosis.changes import Cause, Change, Detail
from jitonce.observe.reading.compiled import CompileKind, ObservedCompile
from jitonce.observe.reading.signature import Signature, TracedArg
from jitonce.observe.reading.stack import Via

MAX_FAMILIES = 1024
REMEMBERED = 12  # compiles in each family

_SETTLING = (Cause.WEAK_TYPE, Cause.DTYPE, Cause.STRUCTURE, Cause.PLACEMENT)


class EarlierCompile(NamedTuple):
    earlier: ObservedCompile | None  # None if it came before watching began
    changes: list[Change]
    family: Sequence[ObservedCompile] = ()  # all the earlier ones, the latest first
    is_in_first_call: bool = False  # of the library that its code first compiled in


class CompileHistory:
    """All that has compiled while watching. `warm` holds functions that had compiled before."""

    def __init__(self, warm: dict[int, Any]) -> None:
        self._warm = warm
        # With the outer call that each family began in.
        self._families: OrderedDict[Hashable, tuple[object, deque[ObservedCompile]]] = OrderedDict()

    def add(self, now: ObservedCompile) -> EarlierCompile | None:
        """None for a compile that repeats nothing."""
        new = now.outer_call, deque[ObservedCompile](maxlen=REMEMBERED)
        first_call, compiles = self._families.setdefault(now.family, new)
        self._families.move_to_end(now.family)
        if len(self._families) > MAX_FAMILIES:
            self._families.popitem(last=False)
        earlier = list(reversed(compiles))
        compiles.append(now)
        if now.kind is not CompileKind.FUNCTION:
            match = _operation(now, earlier) if earlier else None
        elif same := [other for other in earlier if pairs.is_same_function(other, now)]:
            match = _same_function(now, same)
        else:
            match = self._since_before_watching(now) or _new_function(now, earlier)
        is_uncleared = bool(earlier) and now.clearing is earlier[0].clearing
        is_in_first_call = is_uncleared and first_call is now.outer_call
        if match is None or (is_in_first_call and _is_librarys_business(now, match, earlier)):
            return None
        return match._replace(family=earlier, is_in_first_call=is_in_first_call)

    def _since_before_watching(self, now: ObservedCompile) -> EarlierCompile | None:
        function = now.inner and now.inner()
        if function is None or self._warm.get(id(function), type(None))() is not function:
            return None
        found = []
        if now.via is Via.JIT and now.signature is not None:
            with contextlib.suppress(Exception):  # JAX may not have kept the types
                found = list(_type_changes(function, now.signature))
        # This call is among them. If another had its types too, something else has changed.
        if sum(not changes for changes in found) > 1 or not any(found):
            return EarlierCompile(
                None, [Change(Cause.UNKNOWN, before="compiled before watching began")]
            )
        return EarlierCompile(None, comparison.in_order(min(filter(None, found), key=len)))


def _is_librarys_business(
    now: ObservedCompile, match: EarlierCompile, earlier: list[ObservedCompile]
) -> bool:
    """One call of a library, such as a model's `init`, may need many programs."""
    if now.is_in_init or (now.kind is not CompileKind.FUNCTION and not now.is_called_back):
        return True
    # A library that comes back the same way is looping. Its state may take a turn to settle.
    is_looping = any(other.route == now.route for other in earlier)
    is_settling = all(change.cause in _SETTLING for change in match.changes) and len(earlier) == 1
    return now.is_a_librarys and (is_settling or not is_looping)


def _type_changes(function: Any, now: Signature) -> Iterator[list[Change]]:
    arrays = list(now.traced())
    for avals in frames.earlier_types(function):
        if len(avals) == len(arrays):
            found: list[Change] = []
            for aval, (path, new) in zip(avals, arrays):
                old = TracedArg(aval.shape, aval.dtype, core.is_weak(aval), new.placement)
                found += comparison.between_arrays(old, new, path) if old != new else ()
            yield found


def _nearest(now: ObservedCompile, earlier: list[ObservedCompile]) -> EarlierCompile:
    """Against the most similar earlier call, and of those the latest."""
    found = [EarlierCompile(other, pairs.differences(other, now)) for other in earlier]
    nearest = min(found, key=lambda match: _distance(now, match))
    assert nearest.earlier is not None
    is_cleared = now.clearing is not nearest.earlier.clearing
    if is_cleared and not nearest.changes and pairs.could_have_served(nearest.earlier, now):
        return nearest._replace(changes=[Change(Cause.CACHES_CLEARED)])
    return nearest


def _distance(now: ObservedCompile, match: EarlierCompile) -> tuple[int, ...]:
    """A call whose captures differ is preferred, since it shows that they must not be frozen."""
    earlier, changes = match.earlier or now, match.changes
    return (
        now.is_a_librarys and earlier.route != now.route,  # It may have several uses for one.
        len(changes),
        now.likeness(earlier) is Similarity.OTHER,
        any(change.cause is Cause.SHAPE for change in changes),  # Several sizes may be intended.
        any(len(set(map(len, change.shapes))) > 1 for change in changes),  # another rank
        not any(change.inside for change in changes),
    )


def _operation(now: ObservedCompile, earlier: list[ObservedCompile]) -> EarlierCompile | None:
    match = _nearest(now, earlier)
    if {change.cause for change in match.changes} == {Cause.OPTIONS}:
        return None  # A transfer to another sharding or layout is another operation.
    is_alike = now.likeness(match.earlier or now) in (Similarity.SAME, Similarity.DATA)
    is_anew = now.is_in_shard_map or any(change.is_rebuilt for change in match.changes)
    is_cleared = any(change.cause is Cause.CACHES_CLEARED for change in match.changes)
    is_rebuilt = is_alike and is_anew and not is_cleared
    return match._replace(changes=[Change(Cause.NEW_FUNCTION)]) if is_rebuilt else match


def _same_function(now: ObservedCompile, same: list[ObservedCompile]) -> EarlierCompile | None:
    def is_in_same_loop(other: ObservedCompile) -> bool:
        return other.execution is now.execution and other.site == now.site

    # Another `vmap` may map other arguments. Within one loop under one `vmap`, nothing should.
    batching = now.signature and now.signature.batching
    same = [
        o for o in same if is_in_same_loop(o) or (o.signature and o.signature.batching) == batching
    ]
    if not same:
        return None
    match = _nearest(now, same)
    if same[0].execution is now.execution and not (
        match.changes and any(map(is_in_same_loop, same))
    ):
        return None  # One `grad` may need several programs.
    # Two transformations, such as `jvp` and `jacfwd`, can have arguments that look alike.
    is_another = now.is_transformed and all(other.route != now.route for other in same)
    if is_another and not match.changes:
        return None
    return None if now.package and _is_for_other_code(now, match) else match


def _new_function(now: ObservedCompile, earlier: list[ObservedCompile]) -> EarlierCompile | None:
    """Another object with the same code has been compiled."""
    order = [Similarity.DATA, Similarity.SAME, Similarity.OTHER, None]

    ranked = sorted(
        earlier, key=lambda other: (other.site != now.site, order.index(now.likeness(other)))
    )
    matches = (
        EarlierCompile(
            o, [Change(Cause.NEW_FUNCTION, before=now.name, inside=pairs.captures(o, now))]
        )
        for o in ranked
    )
    match = next((m for m in matches if not _is_for_other_code(now, m)), None)
    return match if match is None or frames.CAN_EXPLAIN else match._replace(changes=[])


def _is_for_other_code(now: ObservedCompile, match: EarlierCompile) -> bool:
    """Whether this is the first compile for another model, optimiser or solver."""
    code = [c for one in match.changes for c in (one, *one.inside) if c.detail is Detail.CODE]
    likeness = now.likeness(match.earlier or now)
    if likeness is Similarity.DATA:  # Two solvers may differ in their tables alone.
        return any(change.cause is Cause.STRUCTURE for change in code)
    return likeness is not Similarity.SAME and bool(code)
