"""Finds what a call changes in its own captures, so that the next call need not trace for that.

Counters and logs go on changing, so they are left out of the call's graph. Anything else, such as a
part that was built on first use, is read as the trace has left it.
"""

from collections.abc import Iterator, Sequence
from types import BuiltinMethodType, FunctionType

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
from jitonce._jit.state import CallState, are_same
from jitonce._jit.tracing import Trace


def after_tracing(before: CallState) -> CallState:
    """Reads the call again after tracing. Returns `before` itself if nothing has changed."""
    nodes = before.graph.nodes
    may_change = any(n.mutable or (type(n) is Function and n.names.assigns) for n in nodes)
    if before.impurity and not may_change:
        return before
    after = CallState(before.call, before.read_options)
    is_same = after.graph.key == before.graph.key and are_same(before.leaves, after.leaves)
    return before if is_same else after


def without_logs(before: CallState, after: CallState, run_later: Sequence[object]) -> CallState:
    """The state `after` tracing, with the counters and logs that the call writes to skipped.

    `run_later` is all that the host callbacks and derivative rules of the trace hold.
    """
    paths = set(_written_later(after.graph, run_later))
    if after is not before:
        paths.update(_changed_by_tracing(before.graph, after.graph))
    if paths <= after.read_options.skipped:
        return after
    return CallState(
        after.call, after.read_options._replace(skipped=after.read_options.skipped | paths)
    )


def _changed_by_tracing(before: Graph, after: Graph) -> Iterator[NodePath]:
    """The paths of the numbers, lists and sets that have changed, unless they hold arrays."""
    earlier = {path: before.nodes[index].token for index, path in _candidates(before)}
    for index, path in _candidates(after):
        if path in earlier and earlier[path] != after.nodes[index].token:
            leaves = [i for i in after.below([index]) if type(after.nodes[i]) is Leaf]
            if all(isinstance(leaf, core.Tracer) for leaf in after.at(leaves)):
                yield path


def _candidates(graph: Graph) -> Iterator[tuple[int, NodePath]]:
    """The numbers and lists that may be counters or logs, each with its path.

    That covers sets and deques, since their items are a node of their own, which is a list.
    """
    for index, (node, value) in enumerate(zip(graph.nodes, graph.originals)):
        if type(value) in (*COUNTERS, list) and not (node.is_tree or type(node) is Leaf):
            yield index, graph.node_path(index)


def _written_later(graph: Graph, run_later: Sequence[object]) -> Iterator[NodePath]:
    """The paths that a callback or a rule may assign or add to, going by the names in its code."""
    indices, written = _reach_of(graph, run_later)
    owners = {id(method.__self__) for method in run_later if type(method) is BuiltinMethodType}
    for index, value in zip(indices, graph.at(indices)):
        node, is_container = graph.nodes[index], type(value) in LOGS
        is_data = is_container or not (
            node.children or callable(value) or type(node) is ClosureCell
        )
        is_written = id(value) in owners or (is_data and graph.name(index) in written)
        # Code may add to a log under any name. A dict counts as a log only while it is empty.
        may_be_log = is_container and not (isinstance(value, dict) and value)
        if is_written or (may_be_log and written):
            yield graph.node_path(index)


def _reach_of(graph: Graph, run_later: Sequence[object]) -> tuple[list[int], set[str]]:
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
    """Whether every attribute on the path down to a node is `named`."""
    while (node := graph.nodes[index]).parent in reached:
        holder = graph.nodes[node.parent]
        is_read = isinstance(holder, (Instance, Class)) and is_read_class(holder.cls)
        is_attribute = is_read and node.label[:1] == "."
        if is_attribute and node.label[1:] not in named and not is_dunder(node.label[1:]):
            return False
        index = node.parent
    return True


def trace_still_fits(trace: Trace, before: CallState, after: CallState) -> bool:
    """Whether the passed leaves, and the objects that the trace returns, are still in place."""
    if after is before:
        return True
    old, new = (state.graph.at(state.graph.returnable) for state in (before, after))
    is_in_place = all(p < len(new) and old[p] is new[p] for p in trace.packing.own)
    return is_in_place and are_same(before.passed, after.passed)


def impurity(before: CallState, after: CallState) -> Impurity | None:
    return None if after is before else Impurity(ImpurityKind.EFFECT, "an object that it changes")
