"""A difference between two calls, and those between two descriptions."""

import collections
import enum
from collections.abc import Iterator
from typing import NamedTuple

from jitonce.observe.reading.description import Description, PathStep, Sort, Way

MAX_CHANGES = 64


class Cause(enum.Enum):
    """In the order in which they are blamed when several things have changed at once."""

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


class Detail(enum.Enum):
    """What the repair depends on, besides the cause."""

    NONE = enum.auto()
    CALL_STYLE = enum.auto()
    ABSENT = enum.auto()  # None, in one of the calls
    BATCHING = enum.auto()
    MAPPED = enum.auto()  # another shape under `vmap`
    KEY = enum.auto()  # a typed random key, against a plain one
    LENGTH = enum.auto()  # of a list or a tuple
    LIBRARYS = enum.auto()  # a static field of an installed class
    CODE = enum.auto()  # another function or class
    CLASS = enum.auto()  # that has been defined anew
    HELD = enum.auto()  # The user has a name only for the library's object that holds the value.


class Trail(NamedTuple):
    """The way to a value, as far as the user knows it."""

    path: str | None
    variable: str | None = None  # from the last of the user's variables on
    library: str | None = None  # whose insides the rest of the way leads through
    is_field: bool = False  # It has passed the static part of a pytree node.
    key: str = ""  # of the last attribute or item, unless a variable came after it

    def to(self, step: PathStep) -> "Trail":
        path, variable, library, is_field, _ = self
        if step.way is Way.INSIDE:
            return Trail(path, variable, library or step.label, is_field)
        if step.way is Way.VARIABLE:
            return Trail(path and f"{path}.<{step.label}>", step.label, None, is_field)
        if library is None:
            variable = variable and variable + step.label
        elif step.way is Way.ITEM:
            return self
        if step.way is Way.FIELD and path is None and (library or not variable):
            variable = step.label.lstrip(".")
        return Trail(path and path + step.label, variable, None, is_field, step.key)

    @property
    def name(self) -> str | None:
        return self.variable or self.path

    @property
    def holder(self) -> str:
        """Equal for the attributes, or the items, of one object."""
        return (self.name or "").rpartition(self.key or ".")[0]


class Change(NamedTuple):
    cause: Cause
    trail: Trail = Trail(None)
    before: str | None = None
    after: str | None = None
    detail: Detail = Detail.NONE
    value: Description | None = None  # that is static or captured, as it is now
    shapes: tuple[tuple[int, ...], ...] = ()  # before and after
    inside: tuple["Change", ...] = ()  # an object that is new: how it differs from the old one

    was: Description | None = None  # what `value` has replaced, if it looks different

    @property
    def is_resized(self) -> bool:
        return len(set(self.shapes)) > 1

    @property
    def is_rebuilt(self) -> bool:
        return self.cause in (Cause.NEW_FUNCTION, Cause.STATIC_IDENTITY)

    @property
    def is_growth(self) -> bool:
        """Of a list, such as one that collects results."""
        ends = self.was, self.value
        return all(end is not None and str(end.look).startswith("list of") for end in ends)

    @property
    def is_librarys_number(self) -> bool:
        """Such as the rate in an optimiser."""
        is_inside = self.trail.library is not None and not self.trail.is_field
        return is_inside and self.sort is Sort.NUMBER

    @property
    def sort(self) -> Sort:
        return Sort.OTHER if self.value is None else self.value.sort


def compared(old: Description, new: Description, trail: Trail, depth: int = 16) -> list[Change]:
    """What JAX finds unequal. It never looks inside an object that compares by identity."""
    if old.look != new.look:
        return [_unlike(old, new, trail)]
    if new.compares_by_identity:
        return [] if old.identity == new.identity else [rebuilt(old, new, trail)]
    found = []
    for step, part in new.parts.items() if depth else ():
        if step in old.parts:
            found += compared(old.parts[step], part, trail.to(step), depth - 1)
        else:
            found.append(Change(Cause.STATIC_VALUE, trail.to(step), "absent", str(part.text)))
        if len(found) >= MAX_CHANGES:
            break
    is_hidden = any(change.trail.library for change in found)
    if found and (len(found) > 1 or is_hidden) and all(change.is_rebuilt for change in found):
        return [rebuilt(old, new, trail)]  # such as an optimiser, which is a pair of functions
    return found


def rebuilt(old: Description, new: Description, trail: Trail) -> Change:
    inside = tuple(captured(old, new, trail))
    return Change(
        Cause.STATIC_IDENTITY, trail, str(old.text), str(new.text), Detail.NONE, new, (), inside
    )


def captured(old: Description, new: Description, trail: Trail) -> Iterator[Change]:
    """All that looks different in what two objects reach, the nearest first."""
    waiting, seen, room = collections.deque([(old, new, trail)]), {id(new)}, MAX_CHANGES
    while waiting and room:
        old, new, trail = waiting.popleft()
        if old.look != new.look:
            room -= 1
            yield _unlike(old, new, trail)
            continue
        for step, part in new.parts.items():
            if step in old.parts and (id(part) not in seen or not part.parts):
                seen.add(id(part))
                waiting.append((old.parts[step], part, trail.to(step)))


def reached(root: Description, trail: Trail) -> Iterator[tuple[Trail, Description]]:
    """Everything in a description, the nearest first."""
    waiting, seen = collections.deque([(trail, root)]), {id(root)}
    while waiting:
        trail, found = waiting.popleft()
        yield trail, found
        for step, part in found.parts.items():
            if id(part) not in seen or not part.parts:
                seen.add(id(part))
                waiting.append((trail.to(step), part))


def _is_chain(value: Description) -> bool:
    """Of functions, as in an optimiser."""
    return {part.sort for part in value.parts.values()} == {Sort.CODE}


def _unlike(old: Description, new: Description, trail: Trail) -> Change:
    before, after = str(old.text), str(new.text)
    if before == after:
        after = f"another {after}" if new.sort is Sort.CODE else f"{after}, with other content"
    is_chain = (trail.library or not trail.name) and (_is_chain(old) or _is_chain(new))
    detail = Detail.CODE if is_chain or Sort.CODE in (old.sort, new.sort) else Detail.NONE
    shapes = (old.content.shape, new.content.shape) if old.content and new.content else ()
    return Change(Cause.STATIC_VALUE, trail, before, after, detail, new, shapes, was=old)
