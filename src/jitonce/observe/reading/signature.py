"""What JAX keys a call on, as a tree that holds none of the user's arrays or functions.

It is taken on every compile, so paths and texts are left to `comparison`, which is rare.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jitonce._compat import core, frames, libraries
from jitonce._origin import is_installed_class
from jitonce.observe.reading.description import (
    Description,
    Fields,
    attributes,
    describe,
    parameter_names,
)
from jitonce.observe.reading.stack import CallOnStack, Via

_NUMBERS = (bool, int, float, complex)


class TracedArg(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any
    is_weak: bool
    placement: str
    batched: tuple[int, ...] = ()  # the axes that `vmap` maps


class StaticArg(NamedTuple):
    """`compared` is what JAX compares. `named`, if any, is the same under the user's names."""

    compared: Description
    hash: int | None
    named: Description | None = None
    is_librarys: bool = False  # the metadata of an installed class


class ContainerArg(NamedTuple):
    """A container. `keys` are those of a dict, labels for a class, and None for a sequence."""

    kind: str
    keys: tuple[Any, ...] | None
    children: tuple["Tree", ...]
    metadata: StaticArg | None = None
    cls: int = 0  # its id

    def labels(self) -> Sequence[str]:
        if self.keys is None:
            return [f"[{index}]" for index in range(len(self.children))]
        return [f"[{key!r}]" for key in self.keys] if self.kind == "dict" else self.keys


Tree = TracedArg | StaticArg | ContainerArg
NONE = ContainerArg("None", None, ())


class Signature(NamedTuple):
    style: tuple[str, ...]  # the names of the arguments, with `=` after those passed by keyword
    arguments: dict[str, Tree]
    transformations: frozenset[tuple[str, tuple[str, ...]]]  # of each argument, besides `vmap`
    batching: frozenset[tuple[str, tuple[int, ...]]]
    keyed_settings: list[str]
    settings: dict[str, Any]

    def traced(self) -> Iterator[tuple[str, TracedArg]]:
        for name, tree in self.arguments.items():
            yield from _traced_in(tree, name)


def _traced_in(tree: Tree, path: str) -> Iterator[tuple[str, TracedArg]]:
    if isinstance(tree, TracedArg):
        yield path, tree
    elif isinstance(tree, ContainerArg):
        for label, child in zip(tree.labels(), tree.children):
            yield from _traced_in(child, path + label)


def sign(call: CallOnStack) -> Signature:
    names, walker, arguments = parameter_names(call.function, len(call.args)), _Walker(call.via), {}
    given: list[tuple[int | str, str, Any]] = [
        *zip(range(len(names)), names, call.args),
        *((name, name, value) for name, value in sorted(call.kwargs.items())),
    ]
    is_filtered = call.via is Via.FILTER_JIT
    if is_filtered and core.pytree_rule(type(call.function)):
        given.insert(0, ("", "self", call.function))
    for slot, walker.argument, value in given:
        is_static = slot in call.static or (
            isinstance(slot, int) and slot - len(names) in call.static
        )
        arguments[walker.argument] = (
            walker.static(value) if is_static else walker.trees([value], is_filtered)[0]
        )
    has_style = call.via in (Via.JIT, Via.NNX)
    style = (*names, *(f"{name}=" for name in sorted(call.kwargs))) if has_style else ()
    under = frozenset(walker.transformations), frozenset(walker.batching)
    return Signature(style, arguments, *under, *frames.settings())


class _Walker:
    """A model has the same metadata, functions and placement many times, so each is read once."""

    def __init__(self, via: Via) -> None:
        self.via, self.argument = via, ""
        self.transformations: set[tuple[str, tuple[str, ...]]] = set()
        self.batching: set[tuple[str, tuple[int, ...]]] = set()
        self._statics: dict[int, tuple[StaticArg, Any]] = {}
        self._classes: dict[Any, tuple[tuple[str, ...], StaticArg]] = {}
        self._arrays: dict[Hashable, TracedArg] = {}
        self._avals: list[Any] = []  # held, so that their ids stay their own
        self._nodes: dict[Any, ContainerArg] = {}
        self._placements: dict[int, str] = {}
        self._rule_for: Any = functools.cache(self._rule)

    def trees(self, values: Iterable[Any], numbers_are_static: bool) -> tuple[Tree, ...]:
        """One loop, since a further call for each of many layers would show in a compile's time."""
        found: list[Tree] = []
        array, commitment = core.ArrayImpl, core.commitment
        for value in values:
            if (cls := type(value)) is array:
                key = id(value.aval), commitment(value)
                found.append(self._arrays.get(key) or self._array(value, key))
            elif (rule := self._rule_for(cls)) is None:
                found.append(self._unregistered(value, numbers_are_static))
            else:
                items, data = rule[0](value)
                items, alike, inner = tuple(items), [cls, data], {}
                for item in items:
                    if type(item) is array:
                        alike += id(item.aval), commitment(item)
                    else:
                        if id(item) not in inner:
                            inner[id(item)] = self.trees([item], numbers_are_static or rule[1])[0]
                        alike.append(id(inner[id(item)]))
                try:
                    found.append(self._nodes[tuple(alike)])
                except Exception:  # It is new, or cannot be hashed.
                    found.append(self._node(value, items, data, inner, tuple(alike)))
        return tuple(found)

    def _node(
        self, value: Any, items: Sequence[Any], data: Any, inner: dict[int, Tree], key: Any
    ) -> ContainerArg:
        """`inner` has the trees of the items that are no arrays, by their ids."""
        arrays = iter(self.trees([item for item in items if id(item) not in inner], False))
        children = tuple([inner.get(id(item)) or next(arrays) for item in items])
        labels, metadata = self._class_of(value, items, data)
        node = ContainerArg(type(value).__name__, labels, children, metadata, id(type(value)))
        with contextlib.suppress(Exception):
            self._nodes[key] = node
        return node

    def _rule(self, cls: type) -> tuple[Callable[..., Any], bool] | None:
        """How a registered class is flattened, and whether the numbers in it are static."""
        rule = None if cls in (dict, list, tuple, type(None)) else core.pytree_rule(cls)
        return rule and (
            rule[0],
            self.via is Via.JITONCE and libraries.equinox_fields(cls) is not None,
        )

    def _array(self, value: Any, key: tuple[int, int]) -> TracedArg:
        self._avals.append(aval := value.aval)
        where = self._placements[key[1]] = self._placements.get(key[1]) or core.placement(value)
        found = self._arrays[key] = TracedArg(aval.shape, aval.dtype, aval.weak_type, where)
        return found

    def _unregistered(self, value: Any, numbers_are_static: bool) -> Tree:
        cls, items = type(value), value
        keys: tuple[Any, ...] | None = None
        if value is None:
            return NONE
        if cls is dict:
            keys = tuple(sorted(value))
            items = map(value.__getitem__, keys)
        elif core.is_named_tuple(value):
            keys = tuple(core.item_labels(value))
        elif cls is not tuple and cls is not list:
            return self._leaf(value, numbers_are_static)
        return ContainerArg(
            cls.__name__, keys, self.trees(items, numbers_are_static), None, id(cls)
        )

    def _leaf(self, value: Any, numbers_are_static: bool) -> Tree:
        is_number = type(value) in _NUMBERS and not numbers_are_static
        is_host = isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind not in "OSU"
        is_placeholder = isinstance(value, jax.ShapeDtypeStruct)
        if not (is_number or is_host or is_placeholder or core.is_array(value)):
            return self.static(value)
        aval = value if is_placeholder else core.type_of(value)
        kinds, axes = core.transformations(value)
        if kinds:
            self.transformations.add((self.argument, kinds))
        if axes:
            self.batching.add((self.argument, axes))
        return TracedArg(aval.shape, aval.dtype, core.is_weak(aval), core.placement(value), axes)

    def static(self, value: Any) -> StaticArg:
        if id(value) not in self._statics:
            self._statics[id(value)] = StaticArg(describe(value), _hash(value)), value
        return self._statics[id(value)][0]

    def _class_of(
        self, node: Any, items: Sequence[Any], data: Any
    ) -> tuple[tuple[str, ...], StaticArg]:
        """The labels of a registered node's children, and its metadata."""
        key = type(node), len(items), data
        try:
            return self._classes[key]
        except Exception:  # It is new, or cannot be hashed.
            named = attributes(node)
        labels = core.child_labels(node) or [None] * len(items)
        for position, item in enumerate(items):
            if labels[position] is None:
                free = (f".{n}" for n, v in named.items() if v is item and f".{n}" not in labels)
                labels[position] = next(free, f"[{position}]")
        children = {id(item) for item in items}
        fields = Fields(
            (name, item)
            for name, item in named.items()
            if f".{name}" not in labels and id(item) not in children and not name.startswith("_")
        )
        static = StaticArg(
            describe(data), _hash(data), describe(fields), is_installed_class(type(node))
        )
        found = tuple(map(str, labels)), static
        with contextlib.suppress(Exception):
            self._classes[key] = found
        return found


def _hash(value: Any) -> int | None:
    try:
        return hash(value)
    except Exception:
        return None
