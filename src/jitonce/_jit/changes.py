"""What a call itself changes in what it captures. The next call meets that, and must not trace.

Counters and logs go on changing, so they are left out of the call's graph. Anything else, such as
a part that was built on first use, is read as the trace has left it.
"""

from collections.abc import Iterator, Sequence
from types import BuiltinMethodType, FunctionType
from typing import Any

from jitonce._capture.classes import Class
from jitonce._capture.data import COUNTERS, LOGS, Leaf
from jitonce._capture.facts import NodePath
from jitonce._capture.frameworks import is_framework, is_read_class
from jitonce._capture.functions import ClosureCell, Function
from jitonce._capture.graph import Graph
from jitonce._capture.names import is_dunder, names_in
from jitonce._capture.node import Impurity, ImpurityKind
from jitonce._capture.objects import Instance
from jitonce._capture.referents import reached_by
from jitonce._compat import core
from jitonce._jit.state import State, are_same
from jitonce._jit.tracing import Trace


def as_left(before: State) -> State:
    """The call after tracing. That is `before` itself if nothing has changed."""
    nodes = before.graph.nodes
    may_change = any(n.mutable or (type(n) is Function and n.names.assigns) for n in nodes)
    if before.doubt and not may_change:
        return before
    after = State(before.call, before.reading)
    is_same = after.graph.key == before.graph.key and are_same(before.leaves, after.leaves)
    return before if is_same else after


def without_logs(before: State, after: State, run_later: Sequence[Any]) -> State:
    """`run_later` is all that the host callbacks and derivative rules of the trace hold."""
    places = set(_written_later(after.graph, run_later))
    if after is not before:
        places.update(_counted(before.graph, after.graph))
    if places <= after.reading.skipped:
        return after
    return State(after.call, after.reading._replace(skipped=after.reading.skipped | places))


def _counted(before: Graph, after: Graph) -> Iterator[NodePath]:
    """The numbers that have changed, and the lists and sets that have, unless they hold arrays."""
    earlier = {place: before.nodes[index].token for index, place in _candidates(before)}
    for index, place in _candidates(after):
        if place in earlier and earlier[place] != after.nodes[index].token:
            leaves = [i for i in after.below([index]) if type(after.nodes[i]) is Leaf]
            if all(isinstance(leaf, core.Tracer) for leaf in after.at(leaves)):
                yield place


def _candidates(graph: Graph) -> Iterator[tuple[int, NodePath]]:
    """The items of a set or a deque are a node of their own, which is a list."""
    for index, (node, value) in enumerate(zip(graph.nodes, graph.originals)):
        if type(value) in (*COUNTERS, list) and not (node.is_tree or type(node) is Leaf):
            yield index, graph.place(index)


def _written_later(graph: Graph, run_later: Sequence[Any]) -> Iterator[NodePath]:
    """What a callback or a rule may assign to or add to, going by the names in its code."""
    indices, written = _reach_of(graph, run_later)
    owners = {id(method.__self__) for method in run_later if type(method) is BuiltinMethodType}
    for index, value in zip(indices, graph.at(indices)):
        node, is_container = graph.nodes[index], type(value) in LOGS
        is_data = is_container or not (
            node.children or callable(value) or type(node) is ClosureCell
        )
        is_written = id(value) in owners or (is_data and graph.name(index) in written)
        # A log may reach the line that adds to it under any name. A dict that is one starts empty.
        may_be_log = is_container and not (isinstance(value, dict) and value)
        if is_written or (may_be_log and written):
            yield graph.place(index)


def _reach_of(graph: Graph, run_later: Sequence[Any]) -> tuple[list[int], set[str]]:
    """The nodes that this code leads to by the names in it, and the names that it writes to."""
    reached, indices = graph.below(reached_by(graph, run_later)), list[int]()
    while True:
        functions = [f for f in (*run_later, *graph.at(indices)) if type(f) is FunctionType]
        code = [names_in(f.__code__) for f in functions if not is_framework(f.__globals__)]
        written = {name for names in code for name in names.written}
        named = written.union(*[names.attributes for names in code])
        earlier, indices = indices, [i for i in reached if _is_named(graph, i, reached, named)]
        if indices == earlier:
            return indices, written


def _is_named(graph: Graph, index: int, reached: set[int], named: set[str]) -> bool:
    """Whether the way down to a node leads through no attribute that is not `named`."""
    while (node := graph.nodes[index]).parent in reached:
        holder = graph.nodes[node.parent]
        is_read = isinstance(holder, (Instance, Class)) and is_read_class(holder.cls)
        is_attribute = is_read and node.label[:1] == "."
        if is_attribute and node.label[1:] not in named and not is_dunder(node.label[1:]):
            return False
        index = node.parent
    return True


def fits(trace: Trace, before: State, after: State) -> bool:
    """Whether the trace finds its arguments, and the objects that it returns, where it did."""
    if after is before:
        return True
    old, new = (state.graph.at(state.graph.returnable) for state in (before, after))
    is_in_place = all(p < len(new) and old[p] is new[p] for p in trace.packing.own)
    return is_in_place and are_same(before.passed, after.passed)


def doubt(before: State, after: State) -> Impurity | None:
    return None if after is before else Impurity(ImpurityKind.EFFECT, "an object that it changes")
