"""Decides whether a compile repeats an earlier one.

Compiles are grouped in *families*: one piece of code, under one stack of transformations. The
first of a family is never accused.
"""

import contextlib
import enum
import gc
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jitonce._compat import core, frames
from jitonce._programs.content import Content
from jitonce._programs.digest import Likeness, differing
from jitonce.observe.diagnosis import comparison
from jitonce.observe.diagnosis.changes import Cause, Change, Detail
from jitonce.observe.diagnosis.compiled import Compiled, Kind
from jitonce.observe.diagnosis.signature import Signature, Traced
from jitonce.observe.records import Repeat
from jitonce.observe.stack import Via

MAX_FAMILIES = 1024
REMEMBERED = 12  # compiles in each family

_NEAR = 3  # lines


class Patience(enum.IntEnum):
    """How many repeats it takes before they are reported, those so far included.

    Equal programs are waste at once. Where programs differ, set-up code can look like a loop.
    """

    NONE = 1
    VARIANTS = 3  # of one function, all in use, with other numbers; or in one call of a library
    OPERATIONS = 4  # calls that run an operation on new shapes
    KINDS = 8  # of program from one factory, all in use or around other code
    SET_UP = 16  # arrays that are created, or operations in one call of a library
    LAYERS = 64  # operations on a model's parameters


class Verdict(NamedTuple):
    earlier: Compiled | None
    changes: list[Change]
    patience: Patience = Patience.NONE


@dataclass
class _Family:
    compiles: deque[Compiled] = field(default_factory=lambda: deque(maxlen=REMEMBERED))
    suspected: list[tuple[object, Repeat]] = field(default_factory=list)  # with the user's call
    first_call: object = None
    is_convicted: bool = False


class History:
    """All that has compiled while watching. `warm` holds functions that had compiled before."""

    def __init__(self, warm: dict[int, Any]) -> None:
        self._warm = warm
        self._families: OrderedDict[Hashable, _Family] = OrderedDict()
        self._set_up: dict[tuple[str, int], Patience] = {}  # lines that work on parameters

    def add(self, now: Compiled) -> Verdict | None:
        """None for a compile that repeats nothing."""
        family = self._families.setdefault(now.family, _Family(first_call=now.users_call))
        self._families.move_to_end(now.family)
        if len(self._families) > MAX_FAMILIES:
            self._families.popitem(last=False)
        if now.is_sampling and now.model_call is now.users_call:  # An `init` is one call anyway.
            self._note_set_up(now, 0, Patience.SET_UP)
        earlier = list(reversed(family.compiles))  # the latest first
        family.compiles.append(now)
        if now.kind is not Kind.FUNCTION:
            return self._operation(now, earlier) if earlier else None
        if same := [other for other in earlier if now.is_same_function(other)]:
            verdict = _same_function(now, same)
        else:
            verdict = self._since_before_watching(now) or _new_function(now, earlier)
        if verdict is None or verdict.earlier is None:
            return verdict
        if _serves_another_end(now, verdict.earlier, verdict.changes):
            if now.package is not None or now.library is not None:
                return None
            return verdict if same else verdict._replace(patience=Patience.KINDS)
        is_one_call = now.is_a_librarys and verdict.earlier.users_call is now.users_call
        return (
            verdict._replace(patience=max(verdict.patience, Patience.VARIANTS))
            if is_one_call
            else verdict
        )

    def accuse(self, now: Compiled, repeat: Repeat, patience: Patience) -> list[Repeat]:
        """The recompiles that a repeat brings to light: none, itself, or earlier ones too."""
        family = self._families[now.family]
        family.suspected.append((now.users_call, repeat))
        found, count = family.suspected, len(family.suspected)
        if patience is Patience.OPERATIONS:  # A library may run one on several shapes in each call.
            found = [pair for pair in found if pair[0] is not family.first_call]
            count = len({call for call, _ in found})
        if count < patience and not family.is_convicted:
            return []
        family.suspected = []
        family.is_convicted |= patience > Patience.NONE
        return [repeat for _, repeat in found]

    def _operation(self, now: Compiled, earlier: list[Compiled]) -> Verdict | None:
        verdict, last = _nearest(now, earlier), earlier[0]
        nearest = verdict.earlier or last
        if verdict.changes and verdict.changes[0].cause is Cause.CACHES_CLEARED:
            return verdict
        is_alike = now.likeness(nearest) in (Likeness.SAME, Likeness.DATA)
        is_anew = now.is_in_shard_map or any(change.is_rebuilt for change in verdict.changes)
        if is_alike and is_anew and nearest.model_call is not now.model_call:
            return verdict._replace(changes=[Change(Cause.NEW_FUNCTION)])
        if last.model_call is now.model_call:
            return None  # one call may need several programs
        if now.kind is Kind.UNREAD:
            return verdict
        if _is_other_layer(now, last):
            return verdict._replace(patience=Patience.LAYERS)
        if _looks_like_layers(now, earlier):
            self._note_set_up(now, _NEAR, Patience.LAYERS)
        is_set_up = now.is_creation or now.is_sampling or last.users_call is now.users_call
        patience = Patience.SET_UP if is_set_up else Patience.OPERATIONS
        return verdict._replace(patience=self._set_up.get(now.place[:2], patience))

    def _note_set_up(self, now: Compiled, reach: int, patience: Patience) -> None:
        file, line, _ = now.place
        if len(self._set_up) < MAX_FAMILIES * _NEAR:
            for near in range(line - reach, line + reach + 1):
                self._set_up[file, near] = max(patience, self._set_up.get((file, near), patience))

    def _since_before_watching(self, now: Compiled) -> Verdict | None:
        function = now.inner and now.inner()
        if function is None or self._warm.get(id(function), type(None))() is not function:
            return None
        found = []
        if now.via is Via.JIT and now.signature is not None:
            with contextlib.suppress(Exception):  # JAX may not have kept the types
                found = list(_type_changes(function, now.signature))
        # This call is among them. If another had its types too, something else has changed.
        if sum(not changes for changes in found) > 1 or not any(found):
            return Verdict(None, [Change(Cause.UNKNOWN, before="compiled before watching began")])
        return Verdict(None, comparison.in_order(min(filter(None, found), key=len)))


def _is_other_layer(now: Compiled, last: Compiled) -> bool:
    mine, theirs = (compiled.layer and compiled.layer() for compiled in (now, last))
    return mine is not None and theirs is not None and mine is not theirs


def _looks_like_layers(now: Compiled, earlier: list[Compiled]) -> bool:
    """Ragged data keeps its axes. Weights and biases alternate, or pass a size on to the next."""
    here = [other for other in earlier if other.instruction == now.instruction]
    if now.instruction is None or not here or here[0].users_call is now.users_call:
        return False
    last_call = [other for other in here if other.users_call is here[0].users_call]
    return all(any(map(_moves_axes, now.changes_since(other))) for other in last_call)


def _moves_axes(change: Change) -> bool:
    old, new = change.shapes or ((), ())
    moved = [(before, after) for before, after in zip(old, new) if before != after]
    return len(old) != len(new) or bool({size for size, _ in moved} & {size for _, size in moved})


def _type_changes(function: Any, now: Signature) -> Iterator[list[Change]]:
    arrays = list(now.traced())
    for avals in frames.earlier_types(function):
        if len(avals) == len(arrays):
            found: list[Change] = []
            for aval, (path, new) in zip(avals, arrays):
                old = Traced(aval.shape, aval.dtype, core.is_weak(aval), new.placement)
                found += comparison.between_arrays(old, new, path) if old != new else ()
            yield found


def _nearest(now: Compiled, earlier: list[Compiled]) -> Verdict:
    """Against the most similar earlier call, and of those the latest."""
    found = [Verdict(other, now.changes_since(other)) for other in earlier]
    nearest = min(found, key=lambda verdict: _distance(now, verdict))
    assert nearest.earlier is not None
    is_cleared = now.clearing is not nearest.earlier.clearing
    if is_cleared and not nearest.changes and now.could_have_used(nearest.earlier):
        return nearest._replace(changes=[Change(Cause.CACHES_CLEARED)])
    return nearest


def _distance(now: Compiled, verdict: Verdict) -> tuple[int, ...]:
    """A call whose captures differ is preferred, since it shows that they must not be frozen."""
    earlier, changes = verdict.earlier or now, verdict.changes
    return (
        len(changes),
        now.likeness(earlier) is Likeness.OTHER,
        any(change.cause is Cause.SHAPE for change in changes),  # Several sizes may be intended.
        any(len(set(map(len, change.shapes))) > 1 for change in changes),  # another rank
        not any(change.inside for change in changes),
    )


def _same_function(now: Compiled, same: list[Compiled]) -> Verdict | None:
    def is_in_same_loop(other: Compiled) -> bool:
        return other.execution is now.execution and other.site == now.site

    # Another `vmap` may map other arguments. Within one loop under one `vmap`, nothing should.
    batching = now.signature and now.signature.batching
    same = [
        o for o in same if is_in_same_loop(o) or (o.signature and o.signature.batching) == batching
    ]
    if not same:
        return None
    verdict = _nearest(now, same)
    if same[0].execution is now.execution and (now.is_transformed or not verdict.changes):
        is_batching = verdict.changes and verdict.changes[0].detail is Detail.BATCHING
        return verdict if is_batching else None  # one call may need several programs
    # `jvp` and `jacfwd`, say, look alike from here and need different programs.
    return (
        verdict._replace(patience=Patience.OPERATIONS)
        if now.is_transformed and not verdict.changes
        else verdict
    )


def _new_function(now: Compiled, earlier: list[Compiled]) -> Verdict | None:
    """Another object with the same code has been compiled. Does this one do its job?"""
    captures = {other: now.captures_since(other) for other in earlier}
    related = [
        other
        for other in earlier
        if other.place.key == now.place.key
        or now.likeness(other) is Likeness.SAME
        or (now.likeness(other) is None and not captures[other])
    ]
    if not related:
        return None
    here = [other for other in related if other.site == now.site]
    order = [Likeness.DATA, Likeness.SAME, Likeness.OTHER, None]
    nearest = min(here or related, key=lambda o: (order.index(now.likeness(o)), len(captures[o])))
    change = Change(Cause.NEW_FUNCTION, before=now.name, inside=captures[nearest])
    verdict = Verdict(nearest, [change] if frames.CAN_EXPLAIN else [])
    if any(other.is_dropped() for other in related) or any(
        _is_waste(now, other, other in here, captures[other]) for other in related
    ):
        return verdict
    if len(earlier) < Patience.VARIANTS:
        gc.collect()  # a function on a cycle outlives its last use
    if any(other.is_dropped() for other in related):
        return verdict
    if not here:
        return None
    return verdict._replace(
        patience=Patience.VARIANTS if now.likeness(nearest) is Likeness.DATA else Patience.KINDS
    )


def _is_waste(now: Compiled, other: Compiled, is_here: bool, captures: tuple[Change, ...]) -> bool:
    """Whether one program would have done for two functions, even if both are kept."""
    likeness = now.likeness(other)
    if likeness is Likeness.DATA and now.digest and other.digest:
        pairs = differing(other.digest.constants, now.digest.constants)
        has_data = any(type(new) is Content and bool(new.shape) for _, new in pairs)
        return is_here and (has_data or now.via is Via.PMAP)  # `pmap` keeps every function alive
    return likeness is Likeness.SAME or (likeness is None and is_here and not captures)


def _serves_another_end(now: Compiled, earlier: Compiled, changes: list[Change]) -> bool:
    """Whether this is the first compile for another model, optimiser or solver."""
    code = [c for one in changes for c in (one, *one.inside) if c.detail is Detail.CODE]
    if now.likeness(earlier) is Likeness.DATA:  # Two solvers may differ in their tables alone.
        return any(change.cause is Cause.STRUCTURE for change in code)
    is_elsewhere = now.is_a_librarys and earlier.site != now.site
    return now.likeness(earlier) is Likeness.OTHER and (bool(code) or is_elsewhere)
