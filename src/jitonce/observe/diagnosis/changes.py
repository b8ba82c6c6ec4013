"""Defines a difference between two calls, and finds those between two described objects."""

import collections
import enum
from collections.abc import Iterator
from typing import NamedTuple

from jitonce.observe.reading.description import Description, PathStep, StepKind, ValueKind

MAX_CHANGES = 64


class Cause(enum.Enum):
    """The causes of a recompile, in the order of blame when several have changed at once."""

    NEW_FUNCTION = "new_function"
    STRUCTURE = "structure"
    STATIC_VALUE = "static_value"
    SHAPE = "shape"
    DTYPE = "dtype"
    WEAK_TYPE = "weak_type"
    STATIC_IDENTITY = "static_identity"
    CONTEXT = "context"
    PLACEMENT = "placement"
    LAYOUT = "layout"
    OPTIONS = "options"
    CACHES_CLEARED = "caches_cleared"
    UNKNOWN = "unknown"


class ChangeDetail(enum.Enum):
    """What the repair depends on, besides the cause."""

    NONE = enum.auto()
    CALL_STYLE = enum.auto()
    ABSENT = enum.auto()  # None, in one of the calls
    BATCHING = enum.auto()
    MAPPED = enum.auto()  # another shape under `vmap`
    KEY = enum.auto()  # a typed random key, against a plain one
    LENGTH = enum.auto()  # of a list or a tuple
    LIBRARY_FIELD = enum.auto()  # a static field of an installed class
    CODE = enum.auto()  # another function or class
    CLASS = enum.auto()  # that has been defined anew
    HELD = enum.auto()  # The user has a name only for the library's object that holds the value.


class ValueLocation(NamedTuple):
    """Where a value lies inside an argument or a function, in the names that the user knows."""

    path: str | None
    variable: str | None = None  # from the last of the user's variables on
    library: str | None = None  # whose internals the rest of the path leads through
    is_field: bool = False  # It has passed the static part of a pytree node.
    key: str = ""  # of the last attribute or item, unless a variable came after it

    def to(self, step: PathStep) -> "ValueLocation":
        """Returns the location one step further in."""
        path, variable, library, is_field, _ = self
        if step.kind is StepKind.INSIDE:
            return ValueLocation(path, variable, library or step.label, is_field)
        if step.kind is StepKind.VARIABLE:
            return ValueLocation(path and f"{path}.<{step.label}>", step.label, None, is_field)
        if library is None:
            variable = variable and variable + step.label
        elif step.kind is StepKind.ITEM:
            return self
        if step.kind is StepKind.FIELD and path is None and (library or not variable):
            variable = step.label.lstrip(".")
        return ValueLocation(path and path + step.label, variable, None, is_field, step.key)

    @property
    def name(self) -> str | None:
        return self.variable or self.path

    @property
    def holder(self) -> str:
        """The name of the object that has this attribute or item."""
        return (self.name or "").rpartition(self.key or ".")[0]


class Change(NamedTuple):
    """One thing that differs between two calls, with its old and new value as text."""

    cause: Cause
    location: ValueLocation = ValueLocation(None)
    before: str | None = None
    after: str | None = None
    detail: ChangeDetail = ChangeDetail.NONE
    value: Description | None = None  # the new value, if it is static or captured
    shapes: tuple[tuple[int, ...], ...] = ()  # before and after
    inside: tuple["Change", ...] = ()  # how a new object differs from the old one
    was: Description | None = None  # what `value` has replaced, if it looks different

    @property
    def is_resized(self) -> bool:
        return len(set(self.shapes)) > 1

    @property
    def is_rebuilt(self) -> bool:
        return self.cause in (Cause.NEW_FUNCTION, Cause.STATIC_IDENTITY)

    @property
    def is_growth(self) -> bool:
        """Whether a list has changed its length, as one that collects results does."""
        ends = self.was, self.value
        return all(end is not None and str(end.shallow_key).startswith("list of") for end in ends)

    @property
    def is_library_number(self) -> bool:
        """Whether the value is a number inside a library's object, such as an optimiser's rate."""
        is_inside = self.location.library is not None and not self.location.is_field
        return is_inside and self.kind is ValueKind.NUMBER

    @property
    def kind(self) -> ValueKind:
        return ValueKind.OTHER if self.value is None else self.value.kind


def compared(
    old: Description, new: Description, location: ValueLocation, depth: int = 16
) -> list[Change]:
    """Lists what JAX finds unequal. JAX never looks inside an object that compares by identity."""
    if old.shallow_key != new.shallow_key:
        return [_value_change(old, new, location)]
    if new.compares_by_identity:
        return [] if old.identity == new.identity else [rebuilt(old, new, location)]
    found = []
    for step, part in new.parts.items() if depth else ():
        if step in old.parts:
            found += compared(old.parts[step], part, location.to(step), depth - 1)
        else:
            found.append(Change(Cause.STATIC_VALUE, location.to(step), "absent", str(part.text)))
        if len(found) >= MAX_CHANGES:
            break
    is_hidden = any(change.location.library for change in found)
    if found and (len(found) > 1 or is_hidden) and all(change.is_rebuilt for change in found):
        return [rebuilt(old, new, location)]  # such as an optimiser, which is a pair of functions
    return found


def rebuilt(old: Description, new: Description, location: ValueLocation) -> Change:
    """Returns the change for an object that a new one has replaced, with what differs inside."""
    inside = tuple(captured(old, new, location))
    return Change(
        Cause.STATIC_IDENTITY,
        location,
        str(old.text),
        str(new.text),
        ChangeDetail.NONE,
        new,
        (),
        inside,
    )


def captured(old: Description, new: Description, location: ValueLocation) -> Iterator[Change]:
    """Yields all that differs in what two objects reach, the nearest first."""
    waiting, seen, remaining = collections.deque([(old, new, location)]), {id(new)}, MAX_CHANGES
    while waiting and remaining:
        old, new, location = waiting.popleft()
        if old.shallow_key != new.shallow_key:
            remaining -= 1
            yield _value_change(old, new, location)
            continue
        for step, part in new.parts.items():
            if step in old.parts and (id(part) not in seen or not part.parts):
                seen.add(id(part))
                waiting.append((old.parts[step], part, location.to(step)))


def reached(
    root: Description, location: ValueLocation
) -> Iterator[tuple[ValueLocation, Description]]:
    """Yields everything in a description with its location, the nearest first."""
    waiting, seen = collections.deque([(location, root)]), {id(root)}
    while waiting:
        location, found = waiting.popleft()
        yield location, found
        for step, part in found.parts.items():
            if id(part) not in seen or not part.parts:
                seen.add(id(part))
                waiting.append((location.to(step), part))


def _is_chain(value: Description) -> bool:
    """Whether a value consists of functions alone, as an optimiser does."""
    return {part.kind for part in value.parts.values()} == {ValueKind.CODE}


def _value_change(old: Description, new: Description, location: ValueLocation) -> Change:
    before, after = str(old.text), str(new.text)
    if before == after:
        after = f"another {after}" if new.kind is ValueKind.CODE else f"{after}, with other content"
    is_chain = (location.library or not location.name) and (_is_chain(old) or _is_chain(new))
    detail = (
        ChangeDetail.CODE
        if is_chain or ValueKind.CODE in (old.kind, new.kind)
        else ChangeDetail.NONE
    )
    shapes = (old.content.shape, new.content.shape) if old.content and new.content else ()
    return Change(Cause.STATIC_VALUE, location, before, after, detail, new, shapes, was=old)
