"""Why calls missed the shortcut and were traced, and when that is worth a warning.

That is read from the key that missed. Why they compiled is a question for `observe`, which words
the warning and the remedies that the two have in common.
"""

import collections
import enum
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from jitonce._capture.data import Leaf, Skipped
from jitonce._capture.graph import Graph
from jitonce._capture.node import Impurity, Node
from jitonce._compat import core
from jitonce._errors import RecompileWarning
from jitonce._jit import cache
from jitonce._jit.state import State
from jitonce._jit.tracing import passed_paths
from jitonce._origin import distance_to_user
from jitonce.observe.repairs import PAD_UNDER_JITONCE, Repair
from jitonce.observe.text import printable

if TYPE_CHECKING:
    from jitonce._programs.padded.family import Choice

PATIENCE = 8  # recompiles for one cause
MAX_REASONS = 16  # for one function


class Why(enum.Enum):
    """What made a call trace. The value is the remedy."""

    FIRST = ""
    CHANGED = "It is static. Keep it the same, or pass the part that varies as an array argument."
    NUMBER = Repair.MAKE_ARRAY.value.text.format(what="it")
    SHAPE = Repair.PAD.value.text.format(pad=PAD_UNDER_JITONCE)
    UNPADDED = Repair.FEW_SIZES.value.text.format(what="it", unpadded="")
    PADDED = "Each size is traced, even where it shares a program."
    TYPE = " ".join(r.value.text.format(what="it") for r in (Repair.DTYPE, Repair.WEAK_TYPE))
    PINNED = "The trace depends on its content or its identity: pass it as an argument."
    TARGET = "Each needs a program of its own: keep one, and empty it in place."
    REBUILT = "Keep the function, or move that part out of it."
    FOREIGN = "Keep the function, or vouch for the package with `jitonce.trust`."
    CLEARED = "JAX's settings, the enclosing transformation or the caches have changed."


class TraceRecord(NamedTuple):
    """What is known of one trace, besides its call."""

    why: Why | None  # if the entry showed it
    pinned: int  # the node whose array has changed, if that is why
    doubt: Impurity | None
    compiles: bool
    jaxpr: Any
    padding: "Choice | None"  # under `pad=True`


class TraceReason(NamedTuple):
    """One reason for which a function was traced, and how often it was, and compiled."""

    function: str
    reason: str
    remedy: str
    traces: int
    compiles: int


class _RetraceCause(NamedTuple):
    why: Why
    what: str  # such as "`rate` changes"


class TraceHistory:
    """The last trace of one function, and what was to blame for each before it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.nodes: Sequence[Node] = ()
        self.types: Sequence[Any] = ()
        self.traces: collections.Counter[tuple[Why, str]] = collections.Counter()
        self.compiles: collections.Counter[tuple[Why, str]] = collections.Counter()
        self.has_warned = False
        self.witness: Any = None  # of its last compiles, once a warning is near

    def blame(self, graph: Graph, types: Sequence[Any], event: TraceRecord) -> _RetraceCause:
        if not self.nodes:
            return _RetraceCause(Why.FIRST, "it is called for the first time")
        if event.why is Why.PINNED:
            return _changed(event.why, graph.path(event.pinned))
        if event.why is Why.TARGET:
            return _RetraceCause(event.why, "a callback or a rule of it holds another object")
        for index, (old, new) in enumerate(zip(self.nodes, graph.nodes)):
            if type(old) is Skipped:
                break  # from here on, the two were read in different ways
            if type(old) is not type(new) or old.token != new.token:
                value = graph.originals[index]
                is_number = hasattr(type(value), "__float__") and not core.is_array(value)
                why = Why.NUMBER if is_number and type(new) is not Leaf else Why.CHANGED
                return _changed(why, graph.path(index))
        for position, (old, new) in enumerate(zip(self.types, types)):
            if old != new:
                paths = [*map(graph.path, graph.captured), *passed_paths(graph)]
                is_shape = getattr(old, "shape", None) != getattr(new, "shape", None)
                return _changed(Why.SHAPE if is_shape else Why.TYPE, paths[position])
        if event.why is None and (doubt := event.doubt) is not None:
            what = f"it is rebuilt and reaches {doubt.what}, which {doubt.risk.value}"
            return _RetraceCause(Why.FOREIGN if doubt.is_package else Why.REBUILT, what)
        return _RetraceCause(Why.CLEARED, "its surroundings change")


def _changed(why: Why, path: str) -> _RetraceCause:
    return _RetraceCause(why, f"`{path or 'the call'}` changes")


def _under_padding(blame: _RetraceCause, choice: "Choice") -> _RetraceCause:
    if (refusal := choice.refusal) is not None:
        where = f" at {refusal.line}" if refusal.line else ""
        what = f"`{refusal.operation}`{where} is not padded: {refusal.reason.value}"
        return _RetraceCause(Why.UNPADDED, f"{blame.what}, and {what}")
    if choice.is_worth_a_compile:
        return _RetraceCause(Why.PADDED, "padding a size would cost more than its own compile")
    if blame.why is not Why.SHAPE:
        return blame
    if choice.runner is None:
        return _RetraceCause(
            Why.UNPADDED, f"{blame.what}, and the program differs in more than sizes"
        )
    return blame._replace(why=Why.PADDED)


def record(site: cache.CodeCache, before: State, after: State, event: TraceRecord) -> None:
    """Notes a trace, with the call as it found it and as it has left it."""
    history = site.history = site.history or TraceHistory(before.call.title)
    blame = history.blame(before.graph, before.signature[1:], event)
    blame = blame if event.padding is None else _under_padding(blame, event.padding)
    history.nodes, history.types = after.graph.nodes, after.signature[1:]
    cause = blame.why, blame.what
    if cause in history.traces or len(history.traces) < MAX_REASONS:
        history.traces[cause] += 1
        history.compiles[cause] += event.compiles and not core.is_staging()
    if event.compiles and not (history.has_warned or core.is_tracing()):
        _warn_if_due(site, history, cause, event.jaxpr)


def _warn_if_due(
    site: cache.CodeCache, history: TraceHistory, cause: tuple[Why, str], jaxpr: Any
) -> None:
    if history.compiles[cause] < PATIENCE - 1 or cause[0] is Why.PADDED:
        return
    hits = sum(entry.calls for entry in list(site.entries))
    if cause[0] in (Why.SHAPE, Why.UNPADDED) and history.traces.total() <= hits:
        return  # A few shapes among many calls are buckets.
    from jitonce.observe.warning import RecompileWarner  # here, since few programs get this far

    earlier = history.witness  # read once, since another thread may warn and drop it
    witness = history.witness = earlier or RecompileWarner()
    witness.note(jaxpr)
    if history.compiles[cause] >= PATIENCE and earlier and not history.has_warned:
        history.has_warned, history.witness = True, None
        why, what = cause
        because = f"{what}. {why.value}" if why is Why.UNPADDED else witness.explanation()
        message = f"{history.name} keeps recompiling because {because}"
        warnings.warn(printable(message), RecompileWarning, stacklevel=distance_to_user())


def trace_reasons() -> list[TraceReason]:
    """Why functions were traced again since the last `clear_cache()`, the most frequent first.

    Returns a list of `TraceReason`.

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
