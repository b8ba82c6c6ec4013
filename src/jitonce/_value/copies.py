"""Builds the copy of a value that JAX traces, and hands its side effects back.

Tracing a copy serves three ends. Tracers take the place of captured arrays without the user's
objects being touched. The copy holds exactly what the cache key says. And its functions are new to
JAX, whose own caches cannot then serve a trace that was made when a global had another value.
"""

import copy
import gc
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, FunctionType, ModuleType
from typing import Any

from jitonce._compat import core
from jitonce._value.data import COUNTERS, Sink
from jitonce._value.functions import is_dunder
from jitonce._value.node import ABSENT, Node, Parts, assign
from jitonce._value.value import Value


class _Namespace(Node):
    """The globals of a module, which all its functions share."""

    def state(self, target: Any) -> dict[Any, Any]:
        return {name: value for name, value in target.items() if not is_dunder(name)}

    def write(self, target: Any, slot: Any, value: Any) -> None:
        assign(target, slot, value)


class Copy:
    """A copy of `value` with other leaves. `root` is the copy of its root node.

    With `rehearsal`, not even a log or a counter is shared with the original.
    """

    def __init__(
        self,
        value: Value,
        leaves: Sequence[Any],
        pinned: set[int] | None = None,
        rehearsal: bool = False,
    ) -> None:
        self._value, self._rehearsal = value, rehearsal
        self.pinned = value.pinned if pinned is None else pinned
        self._namespaces: dict[int, tuple[dict[str, Any], ModuleType]] = {}
        self._shared = {id(value.originals[i]): i for i, n in enumerate(value.nodes) if n.shared}
        self.objects: dict[int, Any] = dict(zip(value.leaves, leaves))
        self.objects.update((index, value.originals[index]) for index in self.pinned)
        for index in value.order:
            node = value.nodes[index]
            made = self._get(index)
            if node.shared and index not in self.pinned:
                node.fill(made, [self._get(child) for child in node.children])
        self.root = self.objects[0]
        self._before = [node.state(made) for node, made, _ in self._writable()]

    def _get(self, index: int) -> Any:
        if index not in self.objects:
            node, original = self._value.nodes[index], self._value.originals[index]
            if type(node) is not Sink:
                parts = Parts(lambda position: self._get(node.children[position]), self._namespace)
                self.objects[index] = node.make(parts)
            elif id(original) in self._shared:
                self.objects[index] = self._get(self._shared[id(original)])
            else:
                self.objects[index] = copy.copy(original) if self._rehearsal else original
        return self.objects[index]

    def _namespace(self, original: dict[str, Any]) -> ModuleType:
        if id(original) not in self._namespaces:
            module = ModuleType("")
            vars(module).update({k: v for k, v in list(original.items()) if is_dunder(k)})
            self._namespaces[id(original)] = original, module
        return self._namespaces[id(original)][1]

    def owns(self, namespace: dict[str, Any]) -> bool:
        """Whether `namespace` is this copy's version of some module's globals."""
        return any(namespace is vars(module) for _, module in self._namespaces.values())

    def _writable(self) -> Iterator[tuple[Node, Any, Any]]:
        for index, node in enumerate(self._value.nodes):
            if node.shared and index not in self.pinned:
                yield node, self.objects[index], self._value.originals[index]
        for original, module in self._namespaces.values():
            yield _Namespace(), vars(module), original

    def changes(self) -> list[tuple[Node, Any, Any, Any, Any]]:
        """What has been written to the copy: (node, original, slot, old value, new value)."""
        found = []
        for (node, made, original), before in zip(self._writable(), self._before):
            after = node.state(made)
            for slot in {**before, **after}:
                old, new = before.get(slot, ABSENT), after.get(slot, ABSENT)
                if not _is_unchanged(old, new):
                    found.append((node, original, slot, old, new))
        return found

    def write_back(self, counters_only: bool = False) -> None:
        """Repeats on the user's objects what has been written to the copy.

        A tracer, or a helper that is bound to the copy, is no use to them. Half of a lazy set-up
        would be worse than none, so if there is such a write, only counters are passed on.
        """
        copies = {
            id(made): self._value.originals[index]
            for index, made in self.objects.items()
            if made is not self._value.originals[index]
            and (self._value.nodes[index].shared or core.is_array(made))
        }

        def restored(item: Any) -> Any:
            if type(item) is tuple:
                return tuple(map(restored, item))
            return copies.get(id(item), item)

        def is_ours(item: Any) -> bool:
            is_bound = isinstance(item, FunctionType) and self.owns(item.__globals__)
            return is_bound or id(item) in copies or isinstance(item, core.Tracer)

        changes = self.changes()
        if not (counters_only or leads_to([restored(change[-1]) for change in changes], is_ours)):
            for node, original, slot, _, new in changes:
                node.write(original, slot, restored(new))
            return
        for node, original, slot, old, new in changes:
            now = None if original is None else node.state(original).get(slot)
            if {type(old), type(new), type(now)} <= COUNTERS:
                node.write(original, slot, now + (new - old))

    def holding_new_tracers(self) -> set[int]:
        """The ids of the user's objects whose copies have had a traced value written to them."""
        return {id(change[1]) for change in self.changes() if holds_tracer(change[-1])}


def _is_unchanged(old: Any, new: Any) -> bool:
    if type(old) is tuple and type(new) is tuple:
        return len(old) == len(new) and all(a is b for a, b in zip(old, new))
    return old is new or (type(old) is bytes and old == new)


def leads_to(value: Any, is_wanted: Callable[[Any], bool]) -> bool:
    """Whether `value` refers, however indirectly, to an object that `is_wanted`."""
    waiting, met = [value], {}
    while waiting:
        item = waiting.pop()
        if id(item) not in met:
            met[id(item)] = item
            if is_wanted(item):
                return True
            waiting += referents(item)
    return False


def referents(item: Any) -> list[Any]:
    """What `item` holds, short of classes, modules and JAX's machinery, which lead everywhere."""
    if isinstance(item, FunctionType):
        return [item.__closure__, item.__defaults__, item.__kwdefaults__]
    is_end = isinstance(item, (type, ModuleType, FrameType, *core.MACHINERY))
    return [] if is_end or core.is_array(item) else gc.get_referents(item)


def holds_tracer(value: Any) -> bool:
    return leads_to(value, lambda item: isinstance(item, core.Tracer))
