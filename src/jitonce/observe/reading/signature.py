"""What JAX keys a call on, as a tree that holds none of the user's arrays or functions.

It is built on every compile, so paths and texts are left to `comparison`, which runs rarely.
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
from jitonce.observe.reading.stack import CallApi, CallOnStack

_NUMBERS = (bool, int, float, complex)

_FlattenRule = tuple[Callable[..., Any], bool]


class TracedArg(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any
    is_weak: bool
    placement: str
    batched: tuple[int, ...] = ()  # the axes that `vmap` maps


class StaticArg(NamedTuple):
    """A static argument, or the metadata of a pytree node.

    `compared` is what JAX compares. `named`, if any, is the same under the user's field names.
    """

    compared: Description
    hash: int | None
    named: Description | None = None
    is_library_field: bool = False  # the metadata of an installed class


class ContainerArg(NamedTuple):
    """A pytree node. `keys` are those of a dict, labels for a class, and None for a sequence."""

    kind: str
    keys: tuple[Any, ...] | None
    children: tuple["ArgTree", ...]
    metadata: StaticArg | None = None
    cls: int = 0  # its id

    def labels(self) -> Sequence[str]:
        if self.keys is None:
            return [f"[{index}]" for index in range(len(self.children))]
        return [f"[{key!r}]" for key in self.keys] if self.kind == "dict" else self.keys


ArgTree = TracedArg | StaticArg | ContainerArg
NONE = ContainerArg("None", None, ())


class Signature(NamedTuple):
    """The arguments of one call, with the transformations and settings that it ran under."""

    style: tuple[str, ...]  # the names of the arguments, with `=` after those passed by keyword
    arguments: dict[str, ArgTree]
    transformations: frozenset[tuple[str, tuple[str, ...]]]  # of each argument, besides `vmap`
    batching: frozenset[tuple[str, tuple[int, ...]]]
    keyed_settings: list[str]
    settings: dict[str, object]

    def traced(self) -> Iterator[tuple[str, TracedArg]]:
        for name, tree in self.arguments.items():
            yield from _traced_in(tree, name)


def _traced_in(tree: ArgTree, path: str) -> Iterator[tuple[str, TracedArg]]:
    if isinstance(tree, TracedArg):
        yield path, tree
    elif isinstance(tree, ContainerArg):
        for label, child in zip(tree.labels(), tree.children):
            yield from _traced_in(child, path + label)


def signature_of(call: CallOnStack) -> Signature:
    names, builder, arguments = (
        parameter_names(call.function, len(call.args)),
        _SignatureBuilder(call.api),
        {},
    )
    given: list[tuple[int | str, str, object]] = [
        *zip(range(len(names)), names, call.args),
        *((name, name, value) for name, value in sorted(call.kwargs.items())),
    ]
    is_filtered = call.api is CallApi.FILTER_JIT
    if is_filtered and core.pytree_rule(type(call.function)):
        given.insert(0, ("", "self", call.function))
    for slot, builder.argument, value in given:
        is_static = slot in call.static or (
            isinstance(slot, int) and slot - len(names) in call.static
        )
        arguments[builder.argument] = (
            builder.static(value) if is_static else builder.trees([value], is_filtered)[0]
        )
    has_style = call.api in (CallApi.JIT, CallApi.NNX)
    style = (*names, *(f"{name}=" for name in sorted(call.kwargs))) if has_style else ()
    under = frozenset(builder.transformations), frozenset(builder.batching)
    return Signature(style, arguments, *under, *frames.settings())


class _SignatureBuilder:
    """Turns the arguments of one call into trees.

    A model has the same metadata, functions and placement many times, so each is read once.
    """

    def __init__(self, api: CallApi) -> None:
        self.api, self.argument = api, ""
        self.transformations: set[tuple[str, tuple[str, ...]]] = set()
        self.batching: set[tuple[str, tuple[int, ...]]] = set()
        self._statics: dict[int, tuple[StaticArg, object]] = {}
        self._classes: dict[Hashable, tuple[tuple[str, ...], StaticArg]] = {}
        self._arrays: dict[Hashable, TracedArg] = {}
        self._avals: list[object] = []  # held, so that their ids stay their own
        self._nodes: dict[object, ContainerArg] = {}
        self._placements: dict[int, str] = {}
        self._rule_for: Callable[[type], _FlattenRule | None] = functools.cache(self._rule)

    def trees(self, values: Iterable[Any], numbers_are_static: bool) -> tuple[ArgTree, ...]:
        """Returns a tree for each value.

        It is one loop, since a further call for each of many layers would show in a compile's time.
        """
        found: list[ArgTree] = []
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
        self,
        value: object,
        items: Sequence[object],
        data: object,
        inner: dict[int, ArgTree],
        key: object,
    ) -> ContainerArg:
        """Builds and caches a registered node. `inner` has the trees of its non-arrays, by id."""
        arrays = iter(self.trees([item for item in items if id(item) not in inner], False))
        children = tuple([inner.get(id(item)) or next(arrays) for item in items])
        labels, metadata = self._class_of(value, items, data)
        node = ContainerArg(type(value).__name__, labels, children, metadata, id(type(value)))
        with contextlib.suppress(Exception):
            self._nodes[key] = node
        return node

    def _rule(self, cls: type) -> _FlattenRule | None:
        """Returns how a registered class is flattened, and whether the numbers in it are static."""
        rule = None if cls in (dict, list, tuple, type(None)) else core.pytree_rule(cls)
        return rule and (
            rule[0],
            self.api is CallApi.JITONCE and libraries.equinox_fields(cls) is not None,
        )

    def _array(self, value: Any, key: tuple[int, int]) -> TracedArg:
        self._avals.append(aval := value.aval)
        where = self._placements[key[1]] = self._placements.get(key[1]) or core.placement(value)
        found = self._arrays[key] = TracedArg(aval.shape, aval.dtype, aval.weak_type, where)
        return found

    def _unregistered(self, value: Any, numbers_are_static: bool) -> ArgTree:
        cls, items = type(value), value
        keys: tuple[Hashable, ...] | None = None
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

    def _leaf(self, value: Any, numbers_are_static: bool) -> ArgTree:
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

    def static(self, value: object) -> StaticArg:
        if id(value) not in self._statics:
            self._statics[id(value)] = StaticArg(describe(value), _hash(value)), value
        return self._statics[id(value)][0]

    def _class_of(
        self, node: object, items: Sequence[object], data: object
    ) -> tuple[tuple[str, ...], StaticArg]:
        """Returns the labels of a registered node's children, and its metadata."""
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


def _hash(value: object) -> int | None:
    try:
        return hash(value)
    except Exception:
        return None
