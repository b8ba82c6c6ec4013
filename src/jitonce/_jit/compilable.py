"""Turns a trace into the key, the options and the constants of a program."""

import functools
from collections.abc import Hashable
from types import FunctionType
from typing import Any, NamedTuple

from jitonce._capture.graph import Graph
from jitonce._capture.node import Doubt, Risk
from jitonce._capture.referents import held_by
from jitonce._compat import core, jaxprs
from jitonce._jit import tracing
from jitonce._jit.call import Call, root_of, slots_of_leaves
from jitonce._jit.options import for_each_leaf
from jitonce._origin import is_installed
from jitonce._programs.callbacks import callback_token
from jitonce._programs.key import constant_token, lift_arrays
from jitonce._programs.parameters import Role
from jitonce._programs.program import program_for
from jitonce._programs.rules import rule_token
from jitonce._programs.tokens import Key


class ProgramKey(NamedTuple):
    jaxpr: Hashable
    context: Hashable
    options: Hashable
    dtypes: Hashable  # of the constants, which may be wider than the jaxpr takes them to be
    callbacks: Hashable


class Compilable:
    """A trace as a program and its constants. `graph` is the call as the trace left it."""

    def __init__(self, call: Call, graph: Graph, trace: tracing.Trace) -> None:
        self.is_nested = core.is_tracing()
        lifted = lift_arrays(trace.jaxpr, keep_rules=self.is_nested)
        self.constants, self.packing = lifted.constants, trace.packing
        found = lifted.fingerprint
        self.embedded = found.arrays  # where no input could be handed down to
        options = _flat_options(call, graph, trace, len(self.constants))
        self.donated = options.get("donate_argnums", ())
        callbacks = [d.function for d in found.deferred if d.role is Role.CALLBACK]
        rules = [d.function for d in found.deferred if d.role is Role.RULE and self.is_nested]
        tokens = list(map(rule_token, rules))
        # These are new on every trace and cannot be compared, so nothing is shared.
        others = [rule for rule, token in zip(rules, tokens) if token is None]
        others += [d.function for d in found.deferred if d.role is Role.OTHER]
        self.has_rules = lifted.has_lost_rules or len(found.deferred) > len(callbacks)
        self._note_reach(graph, callbacks, [*others, *trace.packing.statics])
        self.key = ProgramKey(
            found.key,
            core.trace_context(),
            constant_token(sorted(options.items())),
            tuple(getattr(constant, "dtype", None) for constant in self.constants),
            self._callback_tokens(graph, callbacks),
        )
        name = call.name if self.is_nested else None  # which the enclosing jaxpr shows
        key = Key(*self.key, name, object() if others else tuple(tokens))
        self.program = functools.partial(program_for, key, call.name, lifted.jaxpr, found, options)

    def _note_reach(self, graph: Graph, callbacks: list[Any], others: list[Any]) -> None:
        """Finds what of the call is held by functions and objects that outlive the trace."""
        self.held: set[int] = set()  # nodes whose very objects they hold
        self.reached: set[int] = set()  # those, and all below
        self.called_back: set[int] = set()  # those of them that a host callback reaches
        self.doubt: Doubt | None = None
        if callbacks:
            items = list(held_by(callbacks, with_globals=True))
            if any(type(f) is FunctionType and not is_installed(f.__globals__) for f in items):
                self.doubt = Doubt(Risk.EFFECT, "a host callback")
            self.called_back = self._reach(graph, items)
        if others:
            self._reach(graph, list(held_by(others, with_globals=True)))

    def _reach(self, graph: Graph, items: list[Any]) -> set[int]:
        ids, nodes = set(map(id, items)), graph.nodes
        direct = [i for i, v in enumerate(graph.originals) if id(v) in ids and not nodes[i].is_tree]
        self.held.update(direct)
        self.reached |= (found := graph.below(direct))
        return found

    @staticmethod
    def _callback_tokens(graph: Graph, callbacks: list[Any]) -> Hashable:
        if not callbacks:
            return ()
        known, is_complete = set(map(id, graph.originals)), not graph.risks(Risk.UNREAD, Risk.STATE)
        return tuple(
            callback_token(callback, lambda cell: is_complete and id(cell) not in known)
            for callback in callbacks
        )


def _flat_options(call: Call, graph: Graph, trace: tracing.Trace, first: int) -> dict[str, Any]:
    """The options of a program that takes `first` constants and then the passed leaves."""
    options, root = dict(call.options.others), root_of(graph)
    prefix = options.get("in_shardings")
    slots = slots_of_leaves(graph) if root.donated or prefix is not None else []
    if donated := tuple(first + p for p, slot in enumerate(slots) if slot in root.donated):
        options["donate_argnums"] = donated
    if prefix is not None and not jaxprs.is_unspecified(prefix):
        if any(name not in root.static for name in root.keywords):
            raise ValueError("jit does not support kwargs when in_shardings is specified.")
        arguments = tuple(a for slot, a in enumerate(call.args) if slot not in root.static)
        prefix = tuple(prefix) if type(prefix) is list else prefix
        entries = for_each_leaf("in_shardings", prefix, arguments, graph.passed_leaves())
        options["in_shardings"] = (None,) * first + tuple(entries)
    if (shardings := trace.out_shardings) is not None:
        options["out_shardings"] = shardings[0] if len(shardings) == 1 else shardings
    return options
