"""A call as the root of a graph."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jitonce._capture import classes, containers, data, functions
from jitonce._capture.codegen import FunctionWriter
from jitonce._capture.copies import GraphCopy
from jitonce._capture.facts import ReadOptions
from jitonce._capture.graph import Graph
from jitonce._capture.names import Trait
from jitonce._capture.node import CopyContext, Edge, InputRole, Node
from jitonce._capture.reader import read
from jitonce._jit.markers import unmarked
from jitonce._jit.options import ArgumentSlot, JitOptions, parameter_names
from jitonce._origin import is_our_class

PARAMETERS = ("function", "args", "kwargs")


class Call(NamedTuple):
    """A call as the user made it."""

    function: Callable[..., Any]
    args: tuple[object, ...]
    kwargs: dict[str, object]
    options: JitOptions

    def run_eagerly(self) -> object:
        kwargs = {name: unmarked(value) for name, value in self.kwargs.items()}
        return self.function(*map(unmarked, self.args), **kwargs)

    @property
    def title(self) -> str:
        """The name for messages. That of control flow includes the name of its last body."""
        bodies = [self.args[position] for position in self.options.bodies[-1:]]
        names = [self._replace(function=body).name for body in bodies if callable(body)]
        return f"{self.name.lstrip('_')}({names[0]})" if names else self.name

    @property
    def name(self) -> str:
        function = self.function
        while isinstance(function, functools.partial):
            function = function.func
        is_named = hasattr(function, "__get__") or is_our_class(type(function))
        name = getattr(function, "__name__", None) if is_named else None
        return name if type(name) is str else type(function).__name__


class CallRoot(Node):
    """The root node of a call's graph: the function with its arguments."""

    is_tree = True

    def __init__(self, call: Call) -> None:
        function, args, kwargs, options = call
        self.names = names = parameter_names(function)
        self.count, self.keywords = len(args), tuple(sorted(kwargs))
        self.slots: list[ArgumentSlot] = [*range(self.count), *self.keywords]
        self.static = options.chosen("static", names, self.count)
        self.donated = options.chosen("donate", names, self.count)
        if both := self.static & self.donated:
            raise ValueError(
                f"an argument cannot be both static and donated: {sorted(map(str, both))}"
            )
        self.bodies = options.bodies
        self.token = self.count, self.keywords, frozenset(self.static), frozenset(self.donated)
        self.edges = [Edge(function, "function")]
        for position, value in enumerate(args):
            label = names[position] if position < len(names) else f"args[{position}]"
            role = InputRole.CAPTURED if position in options.bodies else self._role(position)
            chains = functions.argument_chains(function, position)
            self.edges.append(Edge(value, label, role, chains=chains))
        self.edges += [Edge(kwargs[name], name, self._role(name)) for name in self.keywords]

    def _role(self, slot: ArgumentSlot) -> InputRole:
        return InputRole.STATIC if slot in self.static else InputRole.PASSED

    def guard(self, name: str, writer: FunctionWriter) -> Sequence[str]:
        writer.require(f"len(kwargs) == {len(self.keywords)}" if self.keywords else "not kwargs")
        by_name = [f"kwargs[{writer.constant(keyword)}]" for keyword in self.keywords]
        return ["function", *writer.unpack("args", self.count), *by_name]

    def make(self, ctx: CopyContext) -> tuple[object, list[object], dict[str, object]]:
        function, *values = self.copies(ctx)
        return function, values[: self.count], dict(zip(self.keywords, values[self.count :]))


def root_of(graph: Graph) -> CallRoot:
    root = graph.nodes[0]
    assert isinstance(root, CallRoot)
    return root


def read_call(call: Call, read_options: ReadOptions) -> Graph:
    """Reads a call into a graph. Bound numbers are leaves only if tracers can be put in place."""
    graph = read(CallRoot(call), read_options)
    if (bound := bound_leaves(graph)) and not _can_trace(graph, bound):
        return read(CallRoot(call), read_options._replace(binds_numbers=False))
    return graph


def bound_leaves(graph: Graph) -> list[int]:
    """The leaves that are traced only if that works: those of a captured `partial`, and enums."""
    return [index for index in graph.passed if getattr(graph.nodes[index], "is_bound", False)]


def _can_trace(graph: Graph, bound: list[int]) -> bool:
    """Whether the objects that lead to these leaves can be copied without any code noticing."""
    on_path = [graph.nodes[index] for index in graph.above(bound)]
    if any(node.uncopyable or type(node) is classes.Class for node in on_path):
        return False
    is_direct = not any(
        node.shared and not isinstance(node, (containers.Tuple, containers.Dict))
        for node in on_path
    )
    can_tell = {Trait.IDENTIFIES, Trait.INSPECTS, Trait.FORMATS} & graph.facts.known
    return (is_direct or not graph.impurities) and not can_tell


def slots_of_leaves(graph: Graph) -> list[ArgumentSlot | None]:
    """The argument that each passed leaf belongs to, or None if it is bound by `partial`."""
    root, bound = root_of(graph), set(bound_leaves(graph))
    slots = dict(zip(root.children[1:], root.slots))
    found: list[ArgumentSlot | None] = []
    for leaf in graph.passed:
        index = leaf
        while graph.nodes[index].parent:
            index = graph.nodes[index].parent
        found += [None if leaf in bound else slots.get(index)] * len(graph.leaves_at(leaf))
    return found


def rebuild(graph: Graph, leaves: Sequence[object]) -> GraphCopy:
    """The call with other passed leaves. As under JAX, only its pytrees are new objects."""
    rest, given = iter(leaves), dict[int, object]()
    copied, ends = set(), bound_leaves(graph)
    for index in graph.passed:
        node = graph.nodes[index]
        if type(node) is data.LeafTree:
            part = itertools.islice(rest, node.structure.num_leaves)
            given[index] = node.structure.unflatten(list(part))
        else:
            given[index] = next(rest)
    for index, node in enumerate(graph.nodes):
        if node.is_marker and not graph.nodes[node.parent].is_tree:
            ends.append(index)
        elif node.is_tree or node.is_marker:
            copied.add(index)
    if ends:
        on_path = graph.above(ends)
        copied |= set() if any(graph.nodes[index].uncopyable for index in on_path) else on_path
    return GraphCopy(graph, given, copied)
