"""Turns a trace into the key, the options and the constants of a program."""

from collections.abc import Hashable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

import jax

from jitonce._capture.frameworks import is_framework
from jitonce._capture.graph import Graph
from jitonce._capture.node import Impurity, ImpurityKind
from jitonce._capture.referents import held_by
from jitonce._compat import backend, core, devices, jaxprs
from jitonce._compat.types import ClosedJaxpr
from jitonce._jit import numbers, tracing
from jitonce._jit.call import Call, root_of, slots_of_leaves
from jitonce._jit.options import for_each_leaf
from jitonce._jit.placement import ConstantPlacer, PlacementRule
from jitonce._programs.callbacks import callback_token
from jitonce._programs.derivative_rules import rule_token
from jitonce._programs.key import constant_token, lift_arrays
from jitonce._programs.parameters import FunctionRole
from jitonce._programs.program import Program, programs
from jitonce._programs.tokens import Key

if TYPE_CHECKING:
    from jitonce._jit.padded import PaddedProgram
    from jitonce._programs.padded.family import PadChoice


class ProgramKey(NamedTuple):
    """All that decides whether two traces can share a compiled program."""

    jaxpr: Hashable
    context: Hashable  # JAX's settings, and its patches
    options: Hashable
    dtypes: Hashable  # of the constants, which may be wider than the jaxpr takes them to be
    functions: Hashable  # its callbacks and its derivative rules
    name: str | None  # which an enclosing jaxpr shows


class Compilable:
    """Splits a trace into a program and its constants. `graph` is the call as the trace left it."""

    def __init__(self, call: Call, graph: Graph, trace: tracing.Trace) -> None:
        self.is_nested, self._name = core.is_tracing(), call.name
        self._pads = call.options.pads and backend.can_reuse() and not self.is_nested
        self.padding: PadChoice | None = None  # once `program` has considered it
        self._lifted = lifted = lift_arrays(trace.jaxpr, keep_rules=self.is_nested)
        self.constants, self.packing = lifted.constants, trace.packing
        found = lifted.fingerprint
        self.embedded = found.arrays  # constants that could not be made inputs
        self._options = _flat_options(call, graph, trace)
        callbacks = [d.function for d in found.deferred if d.role is FunctionRole.CALLBACK]
        roles = (FunctionRole.OTHER, FunctionRole.RULE) if self.is_nested else (FunctionRole.OTHER,)
        rules = [d.function for d in found.deferred if d.role in roles]
        tokens = list(map(rule_token, rules))
        # These are new on every trace and cannot be compared, so nothing is shared.
        others = [rule for rule, token in zip(rules, tokens) if token is None]
        self.has_rules = lifted.has_lost_rules or len(found.deferred) > len(callbacks)
        # All that is held by functions and objects which outlive the trace.
        called_back = list(held_by(callbacks, with_globals=True))
        self.run_later = [*called_back, *held_by(others, with_globals=True)]
        self.retained = [*self.run_later, *held_by(trace.packing.statics, with_globals=True)]
        self.impurity: Impurity | None = None
        if found.foreign:
            self.impurity = Impurity(ImpurityKind.UNREAD, f"the primitive {found.foreign[0].name}")
        elif any(type(f) is FunctionType and not is_framework(f.__globals__) for f in called_back):
            self.impurity = Impurity(ImpurityKind.EFFECT, "a host callback")
        patches = frozenset(patch for patch in graph.patches if patch.is_in_jax)
        is_patched = any(patch.is_foreign_lowering for patch in patches)
        self._is_shared = not (others or found.foreign or is_patched)
        self.key = ProgramKey(
            found.key,
            (core.trace_context(), patches),
            constant_token(sorted(self._options.items())),
            tuple(getattr(constant, "dtype", None) for constant in self.constants),
            (*_callback_tokens(graph, callbacks), *tokens) if self._is_shared else object(),
            call.name if self.is_nested else None,
        )
        named = [*found.objects, *jax.tree_util.tree_leaves(list(self._options.values()))]
        self._places_itself = (
            "backend" in self._options or devices.names_devices(named) or devices.is_under_mesh()
        )
        self._placement_rule = (
            PlacementRule.ITSELF if self._places_itself else PlacementRule.ARGUMENTS
        )
        if call.options.bodies or core.is_staging():
            self._placement_rule = PlacementRule.ALL_INPUTS

    def placer(self, count: int) -> ConstantPlacer:
        """The `ConstantPlacer` for a program that takes `count` constants."""
        donated = _with_constants(count, self._options).get("donate_argnums", ())
        return ConstantPlacer(count, donated, self._placement_rule)

    def program(self, inputs: Sequence[Any]) -> "tuple[Program | PaddedProgram, list[Any]]":
        """The program for these inputs, and the numbers that it takes ahead of them."""
        if (found := programs.get(Key(*self.key))) is not None:
            return found, []
        if self._pads and (program := self._padded(inputs)) is not None:
            return program, []

        def make(jaxpr: ClosedJaxpr, extra: int, key: Hashable) -> Program:
            options = _with_constants(extra + len(self.constants), self._options)
            program = Program(self._name, jaxpr, self._lifted.fingerprint, options)
            return programs.setdefault(key, program)

        def as_traced() -> Program:
            return make(self._lifted.jaxpr, 0, Key(*self.key))

        # Lifting is known to be exact only for a whole program, with XLA's usual options.
        is_usual = backend.can_reuse() and not self._options.get("compiler_options")
        if self.is_nested or not (self._is_shared and is_usual):
            return as_traced(), []
        is_spread = self._places_itself or any(map(devices.is_spread, inputs))
        request = numbers.LiftRequest(self._lifted.jaxpr, inputs, Key(*self.key[1:]), is_spread)
        return numbers.program_for(request, as_traced, make)

    def _padded(self, inputs: Sequence[Any]) -> "PaddedProgram | None":
        from jitonce._jit import padded  # here, since old JAX releases cannot import it

        options = _with_constants(len(self.constants), self._options)
        self.padding = padded.choose(self._name, self._lifted.jaxpr, inputs, options)
        runner, has_compiled = self.padding[:2]
        return None if runner is None else padded.PaddedProgram(runner, inputs, has_compiled)


def _callback_tokens(graph: Graph, callbacks: list[object]) -> list[Hashable]:
    known = set(map(id, graph.originals)) if callbacks else set()
    is_complete = not graph.has_impurity(ImpurityKind.UNREAD, ImpurityKind.STATE)
    return [
        callback_token(callback, lambda cell: is_complete and id(cell) not in known)
        for callback in callbacks
    ]


def _flat_options(call: Call, graph: Graph, trace: tracing.Trace) -> dict[str, Any]:
    """The call's `jax.jit` options, restated for a program that takes the flat passed leaves."""
    options, root = dict(call.options.others), root_of(graph)
    prefix = options.pop("in_shardings", None)
    slots = slots_of_leaves(graph) if root.donated or prefix is not None else []
    if donated := tuple(p for p, slot in enumerate(slots) if slot in root.donated):
        options["donate_argnums"] = donated
    if prefix is not None and not jaxprs.is_unspecified(prefix):
        if any(name not in root.static for name in root.keywords):
            raise ValueError("jit does not support kwargs when in_shardings is specified.")
        arguments = tuple(a for slot, a in enumerate(call.args) if slot not in root.static)
        prefix = tuple(prefix) if type(prefix) is list else prefix
        entries = for_each_leaf("in_shardings", prefix, arguments, graph.passed_leaves())
        options["in_shardings"] = tuple(entries)
    if (shardings := trace.out_shardings) is not None:
        options["out_shardings"] = shardings[0] if len(shardings) == 1 else shardings
    return options


def _with_constants(count: int, options: dict[str, Any]) -> dict[str, Any]:
    """The options once `count` constants have been put ahead of the passed leaves."""
    moved = dict(options)
    if "donate_argnums" in options:
        moved["donate_argnums"] = tuple(count + position for position in options["donate_argnums"])
    if "in_shardings" in options:
        moved["in_shardings"] = (None,) * count + options["in_shardings"]
    return moved
