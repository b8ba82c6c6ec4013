"""Finds the earlier compile that a new one repeats.

A recompile is a further compile of code that has compiled before: from any line, or for an eager
operation from the same place. Such compiles are grouped, with one group for each stack of
transformations.
"""

import contextlib
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from jitonce._compat import core, frames
from jitonce._programs.digest import Similarity
from jitonce.observe.diagnosis import comparison, lru, pairs
from jitonce.observe.diagnosis.changes import Cause, Change, ChangeDetail
from jitonce.observe.reading.compiled import CompileKind, ObservedCompile, Reference
from jitonce.observe.reading.signature import Signature, TracedArg
from jitonce.observe.reading.stack import CallApi

MAX_GROUPS = 1024
REMEMBERED = 12  # compiles in each group

_SETTLING = (Cause.WEAK_TYPE, Cause.DTYPE, Cause.STRUCTURE, Cause.PLACEMENT)


class EarlierCompile(NamedTuple):
    """The compile that a new one repeats, and how the two calls differ."""

    earlier: ObservedCompile | None  # None if it came before watching began
    changes: list[Change]
    group: Sequence[ObservedCompile] = ()  # all the earlier ones, the latest first
    is_in_first_call: bool = False  # still in the library call in which its code first compiled


class CompileHistory:
    """Remembers the latest compiles of each piece of code while watching.

    `precompiled` holds the functions that had compiled before, by their ids.
    """

    def __init__(self, precompiled: Mapping[int, Reference]) -> None:
        self._precompiled = precompiled
        # Each group has the outer call that it began in, and its latest compiles.
        self._groups: OrderedDict[Hashable, tuple[object, deque[ObservedCompile]]] = OrderedDict()

    def add(self, now: ObservedCompile) -> EarlierCompile | None:
        """Remembers a compile, and returns the earlier one that it repeats, if any."""
        new = now.outer_call, deque[ObservedCompile](maxlen=REMEMBERED)
        first_call, compiles = lru.get_or_add(self._groups, now.group_key, new, MAX_GROUPS)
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
        if match is None or (is_in_first_call and _is_part_of_library_call(now, match, earlier)):
            return None
        return match._replace(group=earlier, is_in_first_call=is_in_first_call)

    def _since_before_watching(self, now: ObservedCompile) -> EarlierCompile | None:
        function = now.inner and now.inner()
        if function is None or self._precompiled.get(id(function), type(None))() is not function:
            return None
        found = []
        if now.api is CallApi.JIT and now.signature is not None:
            with contextlib.suppress(Exception):  # JAX may not have kept the types
                found = list(_type_changes(function, now.signature))
        # This call is among them. If another had its types too, something else has changed.
        if sum(not changes for changes in found) > 1 or not any(found):
            return EarlierCompile(
                None, [Change(Cause.UNKNOWN, before="compiled before watching began")]
            )
        return EarlierCompile(None, comparison.in_order(min(filter(None, found), key=len)))


def _is_part_of_library_call(
    now: ObservedCompile, match: EarlierCompile, earlier: list[ObservedCompile]
) -> bool:
    """Whether this is just one of the many programs of a library call, such as a model's `init`."""
    if now.is_in_init or (now.kind is not CompileKind.FUNCTION and not now.is_called_back):
        return True
    # A library that returns by the same path is looping. Its state may need a step to settle.
    is_looping = any(other.library_path == now.library_path for other in earlier)
    is_settling = all(change.cause in _SETTLING for change in match.changes) and len(earlier) == 1
    return now.is_library_internal and (is_settling or not is_looping)


def _type_changes(function: object, now: Signature) -> Iterator[list[Change]]:
    """Yields how the arrays differ from those of each call that JAX has cached for `function`."""
    arrays = list(now.traced())
    for avals in frames.earlier_types(function):
        if len(avals) == len(arrays):
            found: list[Change] = []
            for aval, (path, new) in zip(avals, arrays):
                old = TracedArg(aval.shape, aval.dtype, core.is_weak(aval), new.placement)
                found += comparison.between_arrays(old, new, path) if old != new else ()
            yield found


def _nearest(now: ObservedCompile, earlier: list[ObservedCompile]) -> EarlierCompile:
    """Picks the most similar earlier call, and among equals the latest."""
    found = [EarlierCompile(other, pairs.differences(other, now)) for other in earlier]
    nearest = min(found, key=lambda match: _distance(now, match))
    assert nearest.earlier is not None
    is_cleared = now.clearing is not nearest.earlier.clearing
    if is_cleared and not nearest.changes and pairs.could_have_served(nearest.earlier, now):
        return nearest._replace(changes=[Change(Cause.CACHES_CLEARED)])
    return nearest


def _distance(now: ObservedCompile, match: EarlierCompile) -> tuple[int, ...]:
    """Ranks an earlier call: the lower, the better it explains this compile.

    A call whose captures differ is preferred, since it shows that they must not be frozen.
    """
    earlier, changes = match.earlier or now, match.changes
    return (
        now.is_library_internal
        and earlier.library_path != now.library_path,  # It may have several uses for one.
        len(changes),
        now.similarity(earlier) is Similarity.OTHER,
        any(change.cause is Cause.SHAPE for change in changes),  # Several sizes may be intended.
        any(len(set(map(len, change.shapes))) > 1 for change in changes),  # another rank
        not any(change.inside for change in changes),
    )


def _operation(now: ObservedCompile, earlier: list[ObservedCompile]) -> EarlierCompile | None:
    match = _nearest(now, earlier)
    if {change.cause for change in match.changes} == {Cause.OPTIONS}:
        return None  # A transfer to another sharding or layout is another operation.
    is_alike = now.similarity(match.earlier or now) in (Similarity.SAME, Similarity.DATA)
    is_new = now.is_in_shard_map or any(change.is_rebuilt for change in match.changes)
    is_cleared = any(change.cause is Cause.CACHES_CLEARED for change in match.changes)
    is_rebuilt = is_alike and is_new and not is_cleared
    return match._replace(changes=[Change(Cause.NEW_FUNCTION)]) if is_rebuilt else match


def _same_function(now: ObservedCompile, same: list[ObservedCompile]) -> EarlierCompile | None:
    def is_in_same_loop(other: ObservedCompile) -> bool:
        return other.outer_jax_call is now.outer_jax_call and other.user_path == now.user_path

    # Another `vmap` may map other arguments. Within one loop under one `vmap`, nothing should.
    batching = now.signature and now.signature.batching
    same = [
        o for o in same if is_in_same_loop(o) or (o.signature and o.signature.batching) == batching
    ]
    if not same:
        return None
    match = _nearest(now, same)
    if same[0].outer_jax_call is now.outer_jax_call and not (
        match.changes and any(map(is_in_same_loop, same))
    ):
        return None  # One `grad` may need several programs.
    # Two transformations, such as `jvp` and `jacfwd`, can have arguments that look alike.
    is_another = now.is_transformed and all(
        other.library_path != now.library_path for other in same
    )
    if is_another and not match.changes:
        return None
    return None if now.package and _is_for_other_code(now, match) else match


def _new_function(now: ObservedCompile, earlier: list[ObservedCompile]) -> EarlierCompile | None:
    """Matches a new function object with an earlier one that has the same code."""
    order = [Similarity.DATA, Similarity.SAME, Similarity.OTHER, None]

    ranked = sorted(
        earlier,
        key=lambda other: (other.user_path != now.user_path, order.index(now.similarity(other))),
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
    code = [c for one in match.changes for c in (one, *one.inside) if c.detail is ChangeDetail.CODE]
    similarity = now.similarity(match.earlier or now)
    if similarity is Similarity.DATA:  # Two solvers may differ in their tables alone.
        return any(change.cause is Cause.STRUCTURE for change in code)
    return similarity is not Similarity.SAME and bool(code)
