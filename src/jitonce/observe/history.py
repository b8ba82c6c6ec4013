"""Decides whether a compilation is a recompile, and what caused it.

Programs are grouped in *families*: one piece of code, under one stack of transformations. The
first compilation in a family is never accused.
"""

import contextlib
import gc
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jitonce._compat import frames
from jitonce.observe import signature
from jitonce.observe.signature import Change, Signature
from jitonce.observe.stack import Via
from jitonce.observe.subject import Subject

MAX_FAMILIES = 1024
REMEMBERED = 12  # compilations in each family

# How many recompiles it takes before they are reported, those so far included. Set-up code runs
# an eager operation on a few shapes, makes arrays of more, and may keep a few functions that one
# factory made. A loop does so without end.
EAGER_PATIENCE = 4
CREATION_PATIENCE = 16
FACTORY_PATIENCE = 8

UNKNOWN = Change("unknown")


class Finding(NamedTuple):
    function: str
    file: str
    line: int
    change: Change
    seconds: float
    via: Via | None
    is_eager: bool
    count: int = 1  # type: ignore[assignment]


@dataclass
class _Family:
    subjects: deque[Subject] = field(default_factory=lambda: deque(maxlen=REMEMBERED))
    suspected: list[Finding] = field(default_factory=list)
    is_convicted: bool = False


class History:
    """All that has compiled while watching. `warm` holds functions that had compiled before."""

    def __init__(self, warm: dict[int, Any]) -> None:
        self._warm = warm
        self._families: OrderedDict[Hashable, _Family] = OrderedDict()
        self._sampling: dict[Hashable, None] = {}
        self._last: Finding | None = None

    def judge(self, subject: Subject, seconds: float) -> list[Finding]:
        """The recompiles that a compilation brings to light: none, itself, or earlier ones too."""
        family = self._families.setdefault(subject.family, _Family())
        self._families.move_to_end(subject.family)
        if len(self._families) > MAX_FAMILIES:
            self._families.popitem(last=False)
        if subject.is_sampling and len(self._sampling) < MAX_FAMILIES:
            self._sampling[subject.place] = None
        earlier = list(family.subjects)
        family.subjects.append(subject)
        last = self._last
        if subject.is_backward and earlier and last and (last.file, last.line) == subject.place:
            return [last._replace(seconds=seconds, count=0)]  # the other half of one recompile
        verdict = self._verdict(subject, earlier)
        if verdict is None:
            return []
        change, patience = verdict
        finding = Finding(
            subject.name, *subject.place, change, seconds, subject.via, subject.is_eager
        )
        family.suspected.append(finding)
        if len(family.suspected) < patience and not family.is_convicted:
            return []
        found, family.suspected = family.suspected, []
        family.is_convicted = subject.is_eager or patience > 1
        self._last = None if subject.is_backward else finding
        return found

    def _verdict(self, subject: Subject, earlier: list[Subject]) -> tuple[Change, int] | None:
        """The change to blame, and how many such it takes to report them."""
        if subject.is_eager or subject.via is None:
            if not earlier or earlier[-1].execution is subject.execution:
                return None  # one call may need several programs
            creates = subject.is_creation or subject.place in self._sampling
            patience = CREATION_PATIENCE if creates else EAGER_PATIENCE
            change = _nearest(subject, earlier)._replace(path=None)
            return change, patience if subject.is_eager else 1
        same = [other for other in earlier if subject.is_same_function(other)]
        if same:
            change = _nearest(subject, same)
            is_transformed = bool(subject.signature and subject.signature.transformations)
            if same[-1].execution is subject.execution and (change is UNKNOWN or is_transformed):
                return None
            # `jvp` and `jacfwd`, say, look alike from here and need different programs.
            return change, EAGER_PATIENCE if is_transformed and change is UNKNOWN else 1
        if change_since := self._since_before_watching(subject):
            return change_since, 1
        return _new_function(subject, earlier)

    def _since_before_watching(self, subject: Subject) -> Change | None:
        function = subject.inner and subject.inner()
        if function is None or self._warm.get(id(function), type(None))() is not function:
            return None
        found = []
        if subject.via is Via.JIT and subject.signature is not None:
            with contextlib.suppress(Exception):  # JAX may not have kept the types
                found = list(_type_changes(function, subject.signature))
        # This call is among them. If another had its types too, something else has changed.
        if sum(not changes for changes in found) > 1 or not any(found):
            return Change("unknown", None, "compiled before watching began")
        return min(filter(None, found), key=len)[0]


def _type_changes(function: Any, now: Signature) -> Iterator[list[Change]]:
    for avals in frames.earlier_types(function):
        if len(avals) == len(now.traced):
            yield [
                change
                for aval, (path, new) in zip(avals, now.traced.items())
                for change in signature.traced_changes(
                    signature.traced(aval, new.placement), new, path
                )
            ]


def _nearest(subject: Subject, earlier: list[Subject]) -> Change:
    """The change from the most similar earlier call, and of those the latest."""
    if subject.signature is None:
        return UNKNOWN
    found = [
        signature.changes(o.signature, subject.signature) for o in reversed(earlier) if o.signature
    ]
    nearest = min(found, key=len, default=[])
    if subject.is_eager or subject.via is Via.CONTROL_FLOW:  # bounds and lengths follow shapes
        nearest.sort(key=lambda change: change.cause != "shape")
    return nearest[0] if nearest else UNKNOWN


def _new_function(subject: Subject, earlier: list[Subject]) -> tuple[Change, int] | None:
    """Another object with the same code has been compiled. Is this one its replacement?"""
    related = [
        other
        for other in earlier
        if other.place == subject.place
        or [p.looks for p in other.looks] == [p.looks for p in subject.looks]
    ]
    if not related:
        return None
    here = [other for other in related if other.site == subject.site]

    def contents(of: Subject) -> list[Any]:
        return [
            (p.looks, {k: v for k, v in p.identities.items() if k not in p.looks}) for p in of.looks
        ]

    is_certain = any(contents(other) == contents(subject) for other in here)
    if not is_certain and len(earlier) < 3 and not any(other.is_dropped() for other in related):
        gc.collect()  # a function on a cycle outlives its last use
    is_certain = is_certain or any(other.is_dropped() for other in related)
    if not (is_certain or here):
        return None
    change = UNKNOWN
    if frames.CAN_EXPLAIN:
        change = Change(
            "new_function", None, subject.name, f"another, equal-looking {subject.name}"
        )
        for old, new in zip(related[-1].looks, subject.looks):
            inside = signature.difference(old, new)
            if inside is not None and inside.cause == "static_value":
                part = str(inside.path).rpartition(".<")[2].replace(">", "").lstrip(".")
                change = change._replace(
                    before=f"with {part}={inside.before}",
                    after=f"a new one, with {part}={inside.after}",
                )
    return change, 1 if is_certain else FACTORY_PATIENCE
