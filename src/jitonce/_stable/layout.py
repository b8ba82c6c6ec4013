"""Which arrays of a callable are the leaves of its `stable`, and in what order.

Checkpoints hold the leaves by position, so these rules are a stored format: they must stay as they
are, whatever else the graph comes to hold. tests/library/released/ has a table of their results.

They go through a part of the graph, depth first. Installed code is left out, and so are the
attributes of an object that the code can be seen not to use.
"""

import dataclasses
import functools
import inspect
import types
import weakref
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from jitonce._capture import classes, data, functions, instances, modules, objects
from jitonce._capture.facts import AllAttributes, Escapes
from jitonce._capture.graph import Graph, closure
from jitonce._capture.names import CONSTRUCTORS, is_dunder
from jitonce._compat import core, libraries
from jitonce._jit.wrappers import JittedNode
from jitonce._origin import is_installed, is_installed_class, is_installed_constant
from jitonce._stable.dataflow import Dependence, Symbol, argument_use, usage_of, uses_of

K = TypeVar("K")

_IMPLICIT = frozenset({"__setattr__", "__setitem__", "__iadd__", "__get__"})
_CONSTRUCTING = frozenset({"type", "__class__", "replace", "clone"})
_CLOSED = (*weakref.ProxyTypes, inspect.Signature)
_SINKS = data.COUNTERS | data.LOGS


class _Visit(NamedTuple):
    """A node that the walk is to visit, how code uses it, and the global that holds it, if any."""

    node: int
    use: Dependence = Dependence.WHOLE
    variable: Hashable = None


def _is_users_class(cls: type) -> bool:
    return not all(map(is_installed_class, cls.__mro__))


class LeafLayout:
    """Walks the graph of a callable to choose its leaves, and their order.

    If any facts are `wanted`, the graph lacks a part that counts here, and must be read again with
    them.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._attributes: dict[str, Dependence] = {}
        # The greatest use of each node or variable that was met more than once.
        self._uses: dict[Hashable, Dependence] = {}
        self.names: set[str] = set()
        self.wanted: set[AllAttributes | Escapes] = set()
        self._is_outdated = True
        while self._is_outdated:
            self._is_outdated = self._was_consulted = False
            self._walk()
        nodes = graph.nodes
        self.sinks = self._sinks - self.children.keys()  # counters and logs that are only added to
        # No trace tells us here what a callback reaches, so it counts as reaching everything.
        calls_back = any(name.endswith(("callback", "id_tap")) for name in self.names)
        # The objects that a call may write to, so it must get the user's own.
        self.live = self.sinks | {i for i in self.children if calls_back and self._may_change(i)}
        ends = self.live | {i for i in self.children if nodes[i].uncopyable}
        ends.update(named_classes(graph, self.children))
        # No other array can be put behind what cannot be copied, so its arrays are constants.
        self.fixed = closure(ends, lambda index: self.children.get(index, ()))
        met = (index for index in self.children if type(nodes[index]) is data.Leaf)
        self.leaves = [index for index in met if index not in self.fixed]

    def _may_change(self, index: int) -> bool:
        node = self._graph.nodes[index]
        if type(node) is not functions.Function or is_installed(node.globals):
            return node.mutable
        return not usage_of(node.code).rebound.isdisjoint([*node.read, *node.code.co_freevars])

    def _walk(self) -> None:
        self.children: dict[int, list[int]] = {0: []}  # in the order in which they are met
        self._sinks: set[int] = set()
        met: dict[Hashable, Dependence] = {}
        stack = [(0, iter([_Visit(1, Dependence.CALLED)]))]
        while stack:
            if (visit := next(stack[-1][1], None)) is None:
                stack.pop()
                continue
            index, use, variable = visit
            node, value = self._graph.nodes[index], self._graph.originals[index]
            use = max(use, *[self._uses.get(key, Dependence.SINK) for key in (index, variable)])
            if index in met or variable in met:
                key = index if index in met else variable
                depends = (
                    functions.ClosureCell,
                    objects.Instance,
                    classes.Class,
                    modules.PythonModule,
                )
                if use > met[key] and (key is variable or type(node) in depends):
                    self._uses[key], self._is_outdated = use, True
            elif type(node) is data.Skipped or (use is Dependence.SINK and type(value) in _SINKS):
                self._sinks.add(index)
                met.update({} if variable is None else {variable: use})
            else:
                met[index], self.children[index] = use, []
                self.children[stack[-1][0]].append(index)
                stack.append((index, iter(self._visits(index, use))))
                continue
            if index in met:
                self.children[stack[-1][0]].append(index)

    def _learn(self, uses: Mapping[Symbol, Dependence]) -> None:
        for (kind, name), use in uses.items():
            self.names.add(name)
            if kind == "attribute" and use > self._attributes.get(name, -1):
                self._attributes[name] = use
                self._is_outdated |= self._was_consulted

    def _named(self) -> dict[str, Dependence]:
        """The attributes that code is known to use. If more turn up later, the walk is repeated."""
        self._was_consulted = True
        return self._attributes

    def _visits(self, index: int, use: Dependence) -> list[_Visit]:
        """The visits to the children of a node, in the order that fixes that of the leaves."""
        node, value = self._graph.nodes[index], self._graph.originals[index]
        children, at_least = node.children, max(use, Dependence.ATTRIBUTES)
        if type(node) is functions.ClosureCell:
            return [_Visit(child, use) for child in children]
        if type(node) is modules.Import:
            return [_Visit(children[0], Dependence.ATTRIBUTES)]
        if type(node) is modules.PythonModule:
            return [] if is_installed(vars(value)) else self._module(node, at_least)
        if type(node) is classes.Class:
            return self._class(node, at_least) if _is_users_class(value) else []
        if type(node) is functions.Method:
            return [_Visit(children[0]), _Visit(children[1], argument_use(value.__func__, 0))]
        if self._is_installed_function(value):
            return []
        if type(node) is functions.Function:
            return self._function(node, value)
        if isinstance(node, JittedNode):
            return [_Visit(children[0], Dependence.CALLED)]
        if type(node) is objects.Instance:
            is_open = _is_users_class(node.cls) or instances.is_record(value)
            return self._instance(node, value, at_least) if is_open else []
        if type(value) is core.PyTreeDef and children:  # its metadata, and not its classes
            return [_Visit(self._graph.nodes[children[0]].children[0])]
        if type(node) is objects.Opaque and not _is_users_class(node.cls):
            is_closed = node.cls in _CLOSED or core.pytree_rule(node.cls)
            children = [] if is_closed else children
        self.names.update(getattr(node, "code_names", ()))
        visits = list(map(_Visit, children))
        if data.class_edges(type(value)) and self._graph.at(children[-1:]) == [type(value)]:
            visits[-1] = _Visit(children[-1], Dependence.MEMBERS)
        if type(node) is functions.Partial:
            visits[0] = _Visit(children[0], Dependence.CALLED)
            for position in range(node.count):
                visits[1 + position] = _Visit(
                    children[1 + position], argument_use(value.func, position)
                )
        elif type(node) is objects.EquinoxModule:
            fields = objects.module_fields(value, libraries.equinox_fields(node.cls) or {})
            del visits[len(fields.keys() & node.names) : len(node.names)]
        return visits

    def _is_installed_function(self, value: Any) -> bool:
        cls = type(value)
        is_special = issubclass(cls, (type, functools.partial)) or libraries.equinox_fields(cls)
        if is_special or not (callable(value) and is_installed_class(cls)):
            return False
        if cls.__module__.startswith("jitonce") or not is_installed_constant(value):
            return False
        self.names.add(value.__name__)
        return True

    def _function(self, node: functions.Function, function: types.FunctionType) -> list[_Visit]:
        is_users, code = not is_installed(node.globals), node.code
        uses = uses_of(function) if is_users else {}
        self._learn(uses)
        named = self._named() if is_users and node.attributes else {}

        def use(name: str) -> Dependence:
            if name == "__class__":
                return Dependence.ATTRIBUTES
            return (
                Dependence.WHOLE
                if node.reflects
                else uses.get(("variable", name), Dependence.WHOLE)
            )

        rest = iter(node.children)
        visits = [_Visit(child, use(name)) for name, child in zip(code.co_freevars, rest)]
        variables = dict(zip(node.read, rest))
        order = (
            node.read if node.reflects else [n for n in usage_of(code).globals if n in variables]
        )
        visits += [_Visit(variables[n], use(n), (id(node.globals), n)) for n in order if is_users]
        visits += [
            _Visit(child, named.get(n, Dependence.WHOLE)) for n, child in zip(node.attributes, rest)
        ]
        visits += [_Visit(child) for _, child in zip(node.defaults, rest)]
        return visits + [_Visit(child) for child in rest if is_users]

    def _entries(self, namespace: Mapping[str, object], use: Dependence) -> dict[str, Dependence]:
        """The entries of a namespace that code can read, given its `use` of their owner."""
        named = self._named()
        if use is Dependence.WHOLE or "__dict__" in named:
            return dict.fromkeys(namespace, Dependence.WHOLE)
        return {name: named[name] for name in sorted(named.keys() & namespace.keys())}

    def _visits_for(
        self, entries: Mapping[K, Dependence], children: Mapping[K, int], owner: object
    ) -> dict[K, _Visit]:
        """The visits for these entries. If the graph lacks one, all of `owner` is `wanted`."""
        if not entries.keys() <= children.keys():
            self.wanted.add(AllAttributes(id(owner)))
        return {key: _Visit(children[key], use) for key, use in entries.items() if key in children}

    def _module(self, node: modules.PythonModule, use: Dependence) -> list[_Visit]:
        namespace = vars(node.module)
        if "__getattr__" in namespace:
            self._learn({("attribute", "__getattr__"): Dependence.CALLED})
        entries = self._entries(namespace, use)
        entries = {n: u for n, u in entries.items() if not is_dunder(n) or n in self._attributes}
        visits = self._visits_for(entries, dict(zip(node.names, node.children)), node.module)
        return [visit._replace(variable=(id(namespace), name)) for name, visit in visits.items()]

    def _instance(self, node: objects.Instance, value: object, use: Dependence) -> list[_Visit]:
        if use is Dependence.CALLED:
            self._learn({("attribute", "__call__"): Dependence.CALLED})
        if use is not Dependence.WHOLE and not self._keeps_to_named_attributes(node.cls):
            use = Dependence.WHOLE
        self.names.add(node.cls.__name__)
        present = {name: None for name in node.present if name not in node.ignored_values}
        children = dict(zip(node.names, node.children))
        visits = list(self._visits_for(self._entries(present, use), children, value).values())
        visits += map(_Visit, node.children[len(node.names) : node.class_position])
        is_whole = use is Dependence.WHOLE or "__dict__" in self._attributes
        owner = Dependence.MEMBERS if is_whole else Dependence.ATTRIBUTES
        return visits + [_Visit(child, owner) for child in node.children[node.class_position :]]

    def _keeps_to_named_attributes(self, cls: type) -> bool:
        """Whether the methods that can be reached use `self` only to name attributes."""
        if core.pytree_rule(cls) or hasattr(cls, "__getattr__"):
            return False
        bases = classes.active_bases(cls)
        if any(is_installed_class(base) or "__getattribute__" in vars(base) for base in bases):
            return False
        named, done = self._named(), set[str]()
        while waiting := (named.keys() | _IMPLICIT) - done:
            done |= waiting
            for function in _methods(cls, bases, waiting):
                if argument_use(function, 0) is Dependence.WHOLE:
                    return False
                if isinstance(function, types.FunctionType):
                    self._learn(uses_of(function))
        return "__class__" not in named

    def _class(self, node: classes.Class, use: Dependence) -> list[_Visit]:
        cls, named = node.cls, self._named()
        members = {
            (base, name): member
            for base in node.bases
            for name, member in vars(base).items()
            if not (is_installed_class(base) or classes.is_generated(cls, base, name, member))
        }
        if any(
            isinstance(member, classmethod) and n in named for (_, n), member in members.items()
        ):
            use = Dependence.WHOLE
        constructs = use >= Dependence.CALLED or not self.names.isdisjoint(_CONSTRUCTING)
        entries = {}
        for base, name in members:
            if use < Dependence.MEMBERS:
                if name in named or name in _IMPLICIT:
                    entries[base, name] = named.get(name, Dependence.WHOLE)
            elif constructs or name in named or name not in CONSTRUCTORS:
                entries[base, name] = (
                    Dependence.SINK if named.get(name) is Dependence.SINK else Dependence.WHOLE
                )
        if (
            constructs
            and (use >= Dependence.MEMBERS or dataclasses.is_dataclass(cls))
            and not node.constructs
        ):
            self.wanted.add(Escapes(id(cls)))
        visits = list(
            self._visits_for(entries, dict(zip(node.members, node.children)), cls).values()
        )
        others = node.children[len(node.members) :]
        visits += [
            _Visit(child, Dependence.MEMBERS)
            for child in others[: len(others) - len(node.constructor_parts)]
        ]
        if constructs and node.factories and (parts := self._graph.nodes[others[-1]].children):
            visits.append(_Visit(parts[0]))
        return visits


def _methods(cls: type, bases: list[type], names: set[str]) -> Iterator[object]:
    """The functions that get the instance when one of `names` is looked up on it."""
    for base in bases:
        for name in names & vars(base).keys():
            if not classes.is_generated(cls, base, name, vars(base)[name]):
                yield from classes.functions_in(vars(base)[name])


def named_classes(graph: Graph, children: Mapping[int, list[int]]) -> Iterator[int]:
    """The class nodes that are reached other than as the class of an instance.

    A subclass can stand in for the class of an instance, but for none of these.
    """
    for index, found in children.items():
        node = graph.nodes[index]
        own = node.children[node.class_position :] if type(node) is objects.Instance else []
        for child in found:
            if type(graph.nodes[child]) is classes.Class and found.count(child) > own.count(child):
                yield child
