"""Why calls were traced, and the warning about a function that keeps recompiling."""

import collections
import enum
import sys
import warnings
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

from jitonce._capture.data import Leaf
from jitonce._capture.graph import Graph
from jitonce._capture.node import Doubt, Node
from jitonce._compat import core
from jitonce._errors import RecompileWarning
from jitonce._jit import cache
from jitonce._origin import is_installed

PATIENCE = 8  # recompiles for one cause
MAX_REASONS = 16  # for one function


class Why(enum.Enum):
    """What made a call trace. The value is the remedy."""

    FIRST = ""
    CHANGED = "It is static. Keep it the same, or pass the part that varies as an array argument."
    NUMBER = (
        "It is static. Pass it as a plain argument, or make it a JAX array with `jnp.asarray` or "
        "`jitonce.dynamic`, so that it is traced."
    )
    SHAPE = "Pad it to a few sizes: `jitonce.pad(x, jitonce.bucket(len(x)))`."
    PINNED = "The trace depends on its content: pass it as an argument."
    REBUILT = "Keep the function, or vouch for a package with `jitonce.trust`."
    UNREAD_CHANGED = "Take what the function needs out of it beforehand."
    CLEARED = "JAX's settings, the enclosing transformation or the caches have changed."


class Event(NamedTuple):
    """What is known of one trace, besides its call."""

    why: Why | None  # if the entry showed it
    changed_pins: Sequence[int]
    doubt: Doubt | None
    program: Hashable
    compiles: bool
    called_back: Collection[int]  # the nodes that a host callback reaches


class TraceReason(NamedTuple):
    """One reason for which a function was traced, and how often it was, and compiled."""

    function: str
    reason: str
    remedy: str
    traces: int
    compiles: int


class _Blame(NamedTuple):
    why: Why
    what: str  # such as "`rate` changes"
    detail: str = ""
    node: int = 0


class History:
    """The last trace of one function, and what was to blame for each before it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.nodes: Sequence[Node] = ()
        self.types: dict[int, str] = {}
        self.program: Hashable = None
        self.traces: collections.Counter[tuple[Why, str]] = collections.Counter()
        self.compiles: collections.Counter[tuple[Why, str]] = collections.Counter()
        self.has_warned = self.is_rebuilt = False

    def blame(self, graph: Graph, types: dict[int, Any], event: Event) -> _Blame:
        if not self.nodes:
            return _Blame(Why.FIRST, "it is called for the first time")
        if event.why is Why.PINNED and event.changed_pins:
            return _Blame(
                Why.PINNED, f"`{graph.path(graph.captured[event.changed_pins[0]])}` changes"
            )
        if event.why is Why.UNREAD_CHANGED:
            what = next(node.doubt.what for node in graph.nodes if node.hidden and node.doubt)
            return _Blame(event.why, f"something in {what} changes")
        for index, (old, new) in enumerate(zip(self.nodes, graph.nodes)):
            if type(old) is not type(new) or old.token != new.token:
                value = graph.originals[index]
                is_number = type(new) is not Leaf and hasattr(type(value), "__float__")
                why = Why.NUMBER if is_number and not core.is_array(value) else Why.CHANGED
                return _changed(why, graph, index, old.describe(), new.describe())
        for index, new_type in types.items():
            if self.types.get(index, new_type) != new_type:
                return _changed(
                    Why.SHAPE, graph, index, *map(_in_words, (self.types[index], new_type))
                )
        if event.why is None and event.doubt is not None:
            what, risk = event.doubt.what, event.doubt.risk.value
            return _Blame(Why.REBUILT, f"it is rebuilt and reaches {what}, which {risk}")
        return _Blame(Why.CLEARED, "its surroundings change")


def _changed(why: Why, graph: Graph, index: int, before: str, after: str) -> _Blame:
    detail = "" if before == after else f" (last from {before} to {after})"
    return _Blame(why, f"`{graph.path(index) or 'the call'}` changes", detail, index)


def _type_of(leaf: Any) -> Any:
    return getattr(leaf, "dtype", type(leaf)), getattr(leaf, "shape", None)


def _in_words(found: Any) -> str:
    dtype, shape = found
    return dtype.__name__ if shape is None else f"{dtype}{list(shape)}"


def record(site: cache.Site, name: str, graph: Graph, event: Event) -> tuple[int, str] | None:
    """Notes a trace. Returns the edge to blame, if a callback reaches it and it changed in vain."""
    history = site.history = site.history or History(name)
    types = {
        index: _type_of(graph.originals[index])
        for index in graph.captured + graph.passed
        if type(graph.nodes[index]) is Leaf
    }
    blame = history.blame(graph, types, event)
    is_futile = history.program == event.program and blame.why in (Why.CHANGED, Why.NUMBER)
    history.nodes, history.types, history.program = graph.nodes, types, event.program
    history.is_rebuilt = blame.why is Why.REBUILT
    cause = blame.why, blame.what
    if cause in history.traces or len(history.traces) < MAX_REASONS:
        history.traces[cause] += 1
        history.compiles[cause] += event.compiles and not core.is_tracing()
    if history.compiles[cause] >= PATIENCE and not history.has_warned:
        # A few shapes among many calls are buckets, and not worth a warning.
        hits = sum(entry.calls for entry in list(site.entries))
        if blame.why is not Why.SHAPE or history.traces.total() > hits:
            history.has_warned = True
            message = (
                f"{name} keeps recompiling because {blame.what}{blame.detail}. {blame.why.value}"
            )
            warnings.warn(message, RecompileWarning, stacklevel=_distance_to_user())
    if is_futile and blame.node in event.called_back:
        node = graph.nodes[blame.node]
        return id(graph.originals[node.parent]), node.label
    return None


def trace_reasons() -> list[TraceReason]:
    """Why functions were traced again since the last `clear_cache()`, the most frequent first.

    >>> jitonce.clear_cache()
    >>> np.random.seed(0)
    >>> for _ in range(3):
    ...     y = jitonce.jit(lambda x: x * np.random.rand(2))(1.0)
    >>> found = jitonce.trace_reasons()[0]
    >>> found.reason, found.traces, found.compiles
    ('it is rebuilt and reaches numpy.random, which keeps hidden state', 2, 0)
    """
    histories = [site.history for site in list(cache.sites.values()) if site.history]
    found = [
        TraceReason(history.name, what, why.value, count, history.compiles[why, what])
        for history in histories
        for (why, what), count in list(history.traces.items())
        if why is not Why.FIRST
    ]
    return sorted(found, key=lambda reason: -reason.traces)


def _distance_to_user() -> int:
    frame, distance = sys._getframe(1), 1
    while frame.f_back and is_installed(frame.f_globals):
        frame, distance = frame.f_back, distance + 1
    return distance
