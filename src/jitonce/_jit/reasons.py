"""Records why calls were traced, and warns when a function keeps recompiling.

The reason is read from the key that missed. Why a call compiled is a question for `observe`, which
words the warning and the remedies that the two have in common.
"""

import collections
import enum
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from jitonce._capture.data import Leaf, Skipped
from jitonce._capture.graph import Graph
from jitonce._capture.node import Impurity, Node
from jitonce._compat import core
from jitonce._compat.types import AbstractValue, ClosedJaxpr
from jitonce._errors import RecompileWarning
from jitonce._jit import cache
from jitonce._jit.state import CallState
from jitonce._jit.tracing import passed_paths
from jitonce._origin import user_stacklevel
from jitonce.observe.repairs import PAD_UNDER_JITONCE, Repair
from jitonce.observe.text import printable

if TYPE_CHECKING:
    from jitonce._programs.padded.family import PadChoice
    from jitonce.observe.warning import RecompileWarner

RECOMPILES_BEFORE_WARNING = 8  # recompiles for one cause
MAX_REASONS = 16  # for one function


class RetraceKind(enum.Enum):
    """What made a call trace. The value is the remedy."""

    FIRST = ""
    CHANGED = "It is static. Keep it the same, or pass the part that varies as an array argument."
    NUMBER = Repair.MAKE_ARRAY.value.text.format(what="it")
    SHAPE = Repair.PAD.value.text.format(pad=PAD_UNDER_JITONCE)
    UNPADDED = Repair.FEW_SIZES.value.text.format(what="it", unpadded="")
    PADDED = "Each size is traced, even where it shares a program."
    TYPE = " ".join(r.value.text.format(what="it") for r in (Repair.DTYPE, Repair.WEAK_TYPE))
    PINNED = "The trace depends on its content or its identity: pass it as an argument."
    HELD_OBJECT = "Each needs a program of its own: keep one, and empty it in place."
    REBUILT = "Keep the function, or move that part out of it."
    FOREIGN = "Keep the function, or vouch for the package with `jitonce.trust`."
    CLEARED = "JAX's settings or code, the enclosing transformation or the caches have changed."


class TraceRecord(NamedTuple):
    """What is known of one trace, besides its call."""

    why: RetraceKind | None  # if the look-up of the entry has shown it already
    pinned: int  # the node whose array has changed, if that is why
    impurity: Impurity | None
    compiles: bool
    jaxpr: ClosedJaxpr
    padding: "PadChoice | None"  # under `pad=True`


class TraceReason(NamedTuple):
    """One reason for which a function was traced, and how often it was, and compiled."""

    function: str
    reason: str
    remedy: str
    traces: int
    compiles: int


class _RetraceCause(NamedTuple):
    """Why a call was traced: the kind of reason, and the words for this case."""

    why: RetraceKind
    what: str  # such as "`rate` changes"


class TraceHistory:
    """The last traced call of one function, and how often each cause has made it trace."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.nodes: Sequence[Node] = ()
        self.types: Sequence[AbstractValue] = ()
        self.traces: collections.Counter[tuple[RetraceKind, str]] = collections.Counter()
        self.compiles: collections.Counter[tuple[RetraceKind, str]] = collections.Counter()
        self.has_warned = False
        self.warner: RecompileWarner | None = None  # notes its compiles, once a warning is near

    def blame(
        self, graph: Graph, types: Sequence[AbstractValue], trace_record: TraceRecord
    ) -> _RetraceCause:
        """Why a call was traced, going by its first difference from the last traced call."""
        if not self.nodes:
            return _RetraceCause(RetraceKind.FIRST, "it is called for the first time")
        if trace_record.why is RetraceKind.PINNED:
            return _changed(trace_record.why, graph.path(trace_record.pinned))
        if trace_record.why is RetraceKind.HELD_OBJECT:
            return _RetraceCause(
                trace_record.why, "a callback or a rule of it holds another object"
            )
        for index, (old, new) in enumerate(zip(self.nodes, graph.nodes)):
            if type(old) is Skipped:
                break  # from here on, the two were read in different ways
            if type(old) is not type(new) or old.token != new.token:
                value = graph.originals[index]
                is_number = hasattr(type(value), "__float__") and not core.is_array(value)
                why = (
                    RetraceKind.NUMBER
                    if is_number and type(new) is not Leaf
                    else RetraceKind.CHANGED
                )
                return _changed(why, graph.path(index))
        for position, (old_type, new_type) in enumerate(zip(self.types, types)):
            if old_type != new_type:
                paths = [*map(graph.path, graph.captured), *passed_paths(graph)]
                is_shape = getattr(old_type, "shape", None) != getattr(new_type, "shape", None)
                return _changed(
                    RetraceKind.SHAPE if is_shape else RetraceKind.TYPE, paths[position]
                )
        if trace_record.why is None and (impurity := trace_record.impurity) is not None:
            what = f"it is rebuilt and reaches {impurity.what}, which {impurity.kind.value}"
            return _RetraceCause(
                RetraceKind.FOREIGN if impurity.is_package else RetraceKind.REBUILT, what
            )
        return _RetraceCause(RetraceKind.CLEARED, "its surroundings change")


def _changed(why: RetraceKind, path: str) -> _RetraceCause:
    return _RetraceCause(why, f"`{path or 'the call'}` changes")


def _under_padding(cause: _RetraceCause, choice: "PadChoice") -> _RetraceCause:
    """Restates a cause under `pad=True`, with why padding has not spared the compile."""
    if (decline := choice.decline) is not None:
        where = f" at {decline.line}" if decline.line else ""
        what = f"`{decline.operation}`{where} is not padded: {decline.reason.value}"
        return _RetraceCause(RetraceKind.UNPADDED, f"{cause.what}, and {what}")
    if choice.is_worth_a_compile:
        return _RetraceCause(
            RetraceKind.PADDED, "padding a size would cost more than its own compile"
        )
    if cause.why is not RetraceKind.SHAPE:
        return cause
    if choice.runner is None:
        return _RetraceCause(
            RetraceKind.UNPADDED, f"{cause.what}, and the program differs in more than sizes"
        )
    return cause._replace(why=RetraceKind.PADDED)


def record(
    code_cache: cache.CodeCache, before: CallState, after: CallState, trace_record: TraceRecord
) -> None:
    """Notes a trace, with the call as it found it and as it has left it."""
    history = code_cache.history = code_cache.history or TraceHistory(before.call.title)
    blame = history.blame(before.graph, before.signature[1:], trace_record)
    blame = blame if trace_record.padding is None else _under_padding(blame, trace_record.padding)
    history.nodes, history.types = after.graph.nodes, after.signature[1:]
    cause = blame.why, blame.what
    if cause in history.traces or len(history.traces) < MAX_REASONS:
        history.traces[cause] += 1
        history.compiles[cause] += trace_record.compiles and not core.is_staging()
    if trace_record.compiles and not (history.has_warned or core.is_tracing()):
        _warn_if_due(code_cache, history, cause, trace_record.jaxpr)


def _warn_if_due(
    code_cache: cache.CodeCache,
    history: TraceHistory,
    cause: tuple[RetraceKind, str],
    jaxpr: ClosedJaxpr,
) -> None:
    if history.compiles[cause] < RECOMPILES_BEFORE_WARNING - 1 or cause[0] is RetraceKind.PADDED:
        return
    hits = sum(entry.calls for entry in list(code_cache.entries))
    if cause[0] in (RetraceKind.SHAPE, RetraceKind.UNPADDED) and history.traces.total() <= hits:
        return  # A few shapes among many calls are buckets.
    from jitonce.observe.warning import RecompileWarner  # here, since few programs get this far

    earlier = history.warner  # read once, since another thread may warn and drop it
    warner = history.warner = earlier or RecompileWarner()
    warner.note(jaxpr)
    if history.compiles[cause] >= RECOMPILES_BEFORE_WARNING and earlier and not history.has_warned:
        history.has_warned, history.warner = True, None
        why, what = cause
        because = f"{what}. {why.value}" if why is RetraceKind.UNPADDED else warner.explanation()
        message = f"{history.name} keeps recompiling because {because}"
        warnings.warn(printable(message), RecompileWarning, stacklevel=user_stacklevel())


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
    histories = [
        code_cache.history for code_cache in list(cache.code_caches.values()) if code_cache.history
    ]
    found = [
        TraceReason(history.name, what, why.value, count, history.compiles[why, what])
        for history in histories
        for (why, what), count in list(history.traces.items())
        if why is not RetraceKind.FIRST
    ]
    return sorted(found, key=lambda reason: -reason.traces)
